/* Reads and writes UTF-8. */
#pragma once

#include "common.h"

enum { MALFORMED = -1, REPLACEMENT_CHARACTER = 0xFFFD, LAST_CHARACTER = 0x10FFFF };

static inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/* Returns the number of bytes that the first one announces, or 0 if it begins no character. */
static inline int announced_length(uint8_t first) {
    return first < 0x80   ? 1
           : first < 0xC2 ? 0
           : first < 0xE0 ? 2
           : first < 0xF0 ? 3
           : first < 0xF5 ? 4
                          : 0;
}

/* Reads the character at `*at`, and moves past it. Where there is none, it moves past as many bytes
 * as could have begun one, but at least one, and returns MALFORMED. That is ICU's rule. */
static inline int32_t next_character(Text text, int64_t *at) {
    const uint8_t first = text.data[(*at)++];
    if (first < 0x80) return first;
    const int length = announced_length(first);
    if (!length) return MALFORMED;
    /* The second byte rules out surrogates, and forms that are too long or too large. */
    uint8_t least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    uint8_t most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    int32_t character = first & (0x7F >> length);
    for (int i = 1; i < length; i++, ++*at, least = 0x80, most = 0xBF) {
        const uint8_t byte = *at < text.size ? text.data[*at] : 0;
        if (byte < least || byte > most) return MALFORMED;
        character = character << 6 | (byte & 0x3F);
    }
    return character;
}

static inline int encoded_length(int32_t character) {
    return 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
}

static inline void append_character(Draft *draft, int32_t character) {
    char *end = room_in(draft, 4);
    if (!end) return;
    const int length = encoded_length(character);
    for (int i = length - 1; i > 0; i--, character >>= 6) end[i] = 0x80 | (character & 0x3F);
    end[0] = length == 1 ? character : (0xF00 >> length & 0xFF) | character;
    draft->size += length;
}

/* Returns how many of some ascending numbers are at most `character`. If they are the starts and
 * the ends of ranges in turn, that is odd for a character within one. */
static inline int64_t rank_among(const int32_t *bounds, int64_t count, int32_t character) {
    int64_t low = 0;
    while (low < count) {
        int64_t middle = (low + count) / 2;
        if (bounds[middle] <= character) {
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return low;
}
