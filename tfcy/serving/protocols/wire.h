/* Reads and writes the integers of protobuf's wire format. */
#ifndef TFCY_WIRE_H
#define TFCY_WIRE_H

#include <stdint.h>

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_DELIMITED = 2, WIRE_FIXED32 = 5 };
enum { MAX_VARINT_BYTES = 10 };

/* Stops at `end` or after the longest varint, whether or not the varint is complete by then. */
static inline uint64_t read_varint(const uint8_t **at, const uint8_t *end) {
    uint64_t value = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        value |= (uint64_t)(**at & 127) << shift;
        if (*(*at)++ < 128) {
            break;
        }
    }
    return value;
}

/* Returns the place past the varint. */
static inline uint8_t *write_varint(uint8_t *at, uint64_t value) {
    for (; value > 127; value >>= 7) {
        *at++ = (uint8_t)value | 128;
    }
    *at = (uint8_t)value;
    return at + 1;
}

#endif
