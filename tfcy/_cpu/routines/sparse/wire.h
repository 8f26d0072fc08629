/* Reads the protobuf messages of `tf.Example` as TensorFlow's own parser does.
 *
 * That differs from protobuf's. It knows most tags only in their shortest form, takes unknown
 * fields only in the outermost message, and reads only the first list of a feature. A message that
 * claims more bytes than there are ends with the one around it. */
#pragma once

#include "items.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };
#define TAG(field, wire_type) ((field) << 3 | (wire_type))

typedef struct {
    const uint8_t *at, *end;
} Reader;

static inline Reader reader_of(Text text) {
    return (Reader){(const uint8_t *)text.data, (const uint8_t *)text.data + text.size};
}

static inline bool is_done(const Reader *reader) { return reader->at == reader->end; }

static inline bool skip_bytes(Reader *reader, int64_t count) {
    if (reader->end - reader->at < count) return false;
    reader->at += count;
    return true;
}

static inline bool take_tag(Reader *reader, uint8_t tag) {
    return !is_done(reader) && *reader->at == tag && skip_bytes(reader, 1);
}

static inline bool take_varint(Reader *reader, uint64_t *number) {
    if (!is_done(reader) && *reader->at < 0x80) {
        *number = *reader->at++;
        return true;
    }
    *number = 0;
    for (int shift = 0; shift < 64 && !is_done(reader); shift += 7) {
        const uint64_t byte = *reader->at++;
        *number |= (byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

/* Reads a length, of which only 32 bits count. */
static inline bool take_length(Reader *reader, int64_t *length) {
    uint64_t number = 0;
    const bool is_read = take_varint(reader, &number);
    *length = (uint32_t)number;
    return is_read;
}

static inline bool take_text(Reader *reader, Text *text) {
    if (!take_length(reader, &text->size)) return false;
    text->data = (const char *)reader->at;
    return skip_bytes(reader, text->size);
}

/* Returns a reader for a message of `length` bytes. Afterwards `reader` goes on from where that one
 * has stopped, even if it is short of the message's end. */
static inline Reader inside(const Reader *reader, int64_t length) {
    return (Reader){reader->at,
                    length < reader->end - reader->at ? reader->at + length : reader->end};
}

static inline bool skip_field(Reader *reader) {
    uint64_t tag, number;
    int64_t length;
    if (!take_varint(reader, &tag)) return false;
    switch (tag & 7) {
        case WIRE_VARINT:
            return take_varint(reader, &number);
        case WIRE_FIXED64:
            return skip_bytes(reader, 8);
        case WIRE_FIXED32:
            return skip_bytes(reader, 4);
        case WIRE_BYTES:
            if (!take_length(reader, &length)) return false;
            if (length <= INT32_MAX) reader->at = inside(reader, length).end;
            return true;
        default:
            return false;
    }
}

/* Reads an entry of a map from strings to messages. It has two fields, which only in a
 * `SequenceExample` must be the key and then the value. */
static inline bool take_entry(Reader *map, Text *key, Text *value, bool is_sequence) {
    int64_t length, tag;
    if (!take_tag(map, TAG(1, WIRE_BYTES)) || !take_length(map, &length)) return false;
    Reader entry = inside(map, length);
    map->at = entry.end;
    *key = *value = (Text){"", 0};
    for (int field = 1; field <= 2; field++) {
        if (take_tag(&entry, TAG(field, WIRE_BYTES))) {
            if (!take_text(&entry, field == 1 ? key : value)) return false;
        } else if (is_sequence || !take_length(&entry, &tag) ||
                   (tag != TAG(1, WIRE_BYTES) && tag != TAG(2, WIRE_BYTES)) ||
                   !take_text(&entry, tag == TAG(1, WIRE_BYTES) ? key : value)) {
            return false;
        }
    }
    return is_done(&entry);
}

/* Returns the tag of the list in a `Feature` that holds a dtype. */
static inline uint8_t tag_for(int64_t dtype) {
    return TAG(dtype == DT_STRING ? 1 : dtype == DT_FLOAT ? 2 : 3, WIRE_BYTES);
}

static inline bool is_list_tag(uint8_t tag) {
    return tag == tag_for(DT_STRING) || tag == tag_for(DT_FLOAT) || tag == tag_for(DT_INT64);
}

/* The functions below read a list. They store as many values as there is `room` for, and return how
 * many it has or one of these. */
enum { DAMAGED = -1, FAILED = -2 };

static inline int64_t take_strings(Invocation *call, Reader *list, String *values, int64_t room) {
    int64_t count = 0;
    for (Text text; !is_done(list); count++) {
        if (!take_tag(list, TAG(1, WIRE_BYTES)) || !take_text(list, &text)) return DAMAGED;
        if (count < room && !new_view(call, &values[count], text)) return FAILED;
    }
    return count;
}

static inline int64_t take_integers(Reader *list, int64_t *values, int64_t room) {
    const bool is_packed = take_tag(list, TAG(1, WIRE_BYTES));
    int64_t count = 0, length;
    if (is_packed) {
        if (!take_length(list, &length)) return DAMAGED;
        *list = inside(list, length);
    }
    for (uint64_t number; !is_done(list); count++) {
        if (!is_packed && !take_tag(list, TAG(1, WIRE_VARINT))) return DAMAGED;
        if (!take_varint(list, &number)) return DAMAGED;
        if (count < room) values[count] = (int64_t)number;
    }
    return count;
}

static inline int64_t take_floats(Reader *list, float *values, int64_t room, bool is_sequence) {
    int64_t count = 0, length;
    if (take_tag(list, TAG(1, WIRE_BYTES))) {
        if (!take_length(list, &length)) return DAMAGED;
        const uint8_t *start = list->at;
        length = is_sequence ? inside(list, length).end - start : length / 4 * 4;
        if (length % 4 || !skip_bytes(list, length)) return DAMAGED;
        if (length / 4 <= room) copy_item(values, 0, start, 0, length);
        return length / 4;
    }
    for (; !is_done(list); count++) {
        if (!take_tag(list, TAG(1, WIRE_FIXED32)) || !skip_bytes(list, 4)) return DAMAGED;
        if (count < room) memcpy(&values[count], list->at - 4, 4);
    }
    return count;
}

/* Reads the list that follows the tag of a `Feature`. The parser for a `SequenceExample` differs in
 * what it makes of a list that has been cut short. */
static inline int64_t take_list(Invocation *call, Reader *feature, int64_t dtype, void *values,
                                int64_t room, bool is_sequence) {
    int64_t length;
    if (!take_length(feature, &length)) return DAMAGED;
    Reader list = inside(feature, length);
    if (is_sequence && length && is_done(&list) && dtype != DT_STRING) return DAMAGED;
    const int64_t count = dtype == DT_FLOAT   ? take_floats(&list, values, room, is_sequence)
                          : dtype == DT_INT64 ? take_integers(&list, values, room)
                                              : take_strings(call, &list, values, room);
    feature->at = list.at;
    return count;
}
