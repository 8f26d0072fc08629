#include "common.h"

StoredString one_byte_strings[256];

__attribute__((constructor)) static void make_one_byte_strings(void) {
    for (int byte = 0; byte < 256; byte++)
        one_byte_strings[byte] = (StoredString){.small = {1 << 2 | STORED_SMALL, {byte}}};
}
