/* Estimates the memory that a parser would take for a request, without parsing it. */
#ifndef TFCY_PARSED_SIZE_H
#define TFCY_PARSED_SIZE_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "tfcy/serving/protocols/wire.h"

enum { OBJECT_BYTES = 64, CONTAINER_BYTES = 128, NUMBER_BYTES = 16 };
/* A string that is a value counts twice, since it is copied on its way into a tensor. */
enum { STRING_COPY_BYTES = 64 };
/* A huge hash table is slow to grow, and no model has that many inputs or features. */
enum { MANY_KEYS = 1 << 14, SURPLUS_KEY_BYTES = 1024 };

static int64_t count_commas(const char *text, int64_t length) {
    int64_t count = 0;
    for (int64_t i = 0; i < length;) {
        uint8_t some = 0; /* A narrow sum lets the compiler use full vectors. */
        for (int64_t stop = length - i < 224 ? length : i + 224; i < stop; i++) {
            some += text[i] == ',';
        }
        count += some;
    }
    return count;
}

/* `at` is past an opening quote. Returns the place past the closing one, or that of the NUL. */
static const char *skip_json_string(const char *at) {
    at += strcspn(at, "\"\\");
    while (at[0] == '\\' && at[1]) {
        at += 2 + strcspn(at + 2, "\"\\");
    }
    return at + (*at != 0);
}

/* A comma or a colon comes with each value and each key. The text ends with a NUL. */
static int64_t json_parsed_size(const char *at, int64_t length) {
    /* In UTF-16 and UTF-32, the byte of a quote may be a part of another character. */
    bool knows_strings = memchr(at, 0, length) == NULL;
    int64_t size = 0, keys = 0;
    for (const char *end = at + length; at < end;) {
        switch (*at++) {
            case '{':
                keys = 0;
                size += CONTAINER_BYTES;
                break;
            case '[':
                size += CONTAINER_BYTES;
                break;
            case ',':
                size += OBJECT_BYTES;
                break;
            case ':':
                size += ++keys > MANY_KEYS ? SURPLUS_KEY_BYTES : OBJECT_BYTES;
                break;
            case '"':
                if (knows_strings) {
                    at = skip_json_string(at);
                    size += *at == ':' ? 0 : STRING_COPY_BYTES;
                }
        }
    }
    return size;
}

/* A schema has one of these for each type of message and each field number below FIELDS. */
typedef struct {
    int16_t extra_bytes;  /* what each occurrence takes beyond an ordinary object */
    int16_t message_type; /* or 0 if it holds no message */
    uint8_t varint_bytes; /* what each packed integer takes, or 0 if it holds none */
    bool is_map;
} Field;

enum { FIELDS = 1024 };
enum { MAX_MESSAGE_DEPTH = 128 }; /* Protobuf refuses more than 100. */

static int64_t count_varints(const uint8_t *at, int64_t length) {
    int64_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        count += at[i] < 128;
    }
    return count;
}

/* Damage ends only the innermost message, so this never stops before protobuf's parser does. */
static int64_t message_parsed_size(const uint8_t *at, const uint8_t *end, const Field *schema,
                                   int type, int depth) {
    int64_t size = 0, keys = 0;
    while (at < end && depth < MAX_MESSAGE_DEPTH) {
        uint64_t tag = read_varint(&at, end);
        uint32_t number = (uint32_t)tag >> 3, wire = tag & 7;
        uint64_t length = wire == WIRE_FIXED64 ? 8 : wire == WIRE_FIXED32 ? 4 : 0;
        if (wire == WIRE_DELIMITED) {
            length = read_varint(&at, end);
        } else if (wire == WIRE_VARINT) {
            read_varint(&at, end);
        }
        if (length > (uint64_t)(end - at)) {
            break;
        }
        size += wire == WIRE_DELIMITED ? OBJECT_BYTES : NUMBER_BYTES;
        if (wire == WIRE_DELIMITED && number < FIELDS) {
            Field field = schema[type * FIELDS + number];
            size += field.extra_bytes;
            size += field.is_map && ++keys > MANY_KEYS ? SURPLUS_KEY_BYTES : 0;
            if (field.varint_bytes) {
                size += count_varints(at, length) * field.varint_bytes;
            } else if (field.message_type) {
                size += message_parsed_size(at, at + length, schema, field.message_type, depth + 1);
            }
        }
        at += length;
    }
    return size;
}

#endif
