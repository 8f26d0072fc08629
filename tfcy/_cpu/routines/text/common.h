/* What the routines for strings share. */
#pragma once

#include <inttypes.h>

#include "tfcy/_cpu/routines/routine.h"

/* Returns the place of an element in an operand that either has the result's shape, or just one. */
static inline int64_t place_in(const Array *array, int64_t i) { return array->count == 1 ? 0 : i; }

static inline String string_at(const Array *array, int64_t i) {
    return ((const String *)array->data)[i];
}

static inline Text part_of(Text text, int64_t start, int64_t end) {
    return (Text){text.data + start, end - start};
}

static inline bool are_texts_equal(Text a, Text b) {
    return a.size == b.size && !memcmp(a.data, b.data, a.size);
}

/* Copies `text`, and returns the end of the copy. */
static inline char *copy_text(char *target, Text text) {
    return (char *)memcpy(target, text.data, text.size) + text.size;
}

static inline bool is_blank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static inline Text without_blanks(Text text) {
    while (text.size && is_blank(text.data[0])) text.data++, text.size--;
    while (text.size && is_blank(text.data[text.size - 1])) text.size--;
    return text;
}

/* Tells whether a vector divides `count` items into rows, or else records an error. */
static inline bool check_row_splits(Invocation *call, const Array *splits, int64_t count) {
    for (int64_t i = 0; i < splits->count; i++) {
        int64_t split = index_at(splits, i);
        bool is_sorted = i ? split >= index_at(splits, i - 1) : split == 0;
        if (!is_sorted || split > count || (i == splits->count - 1 && split != count))
            return INVALID("splits[%" PRId64 "] = %" PRId64
                           ", but the splits must ascend from 0 to %" PRId64,
                           i, split, count);
    }
    return true;
}

/* Bytes whose number is not known beforehand. After an error, it takes no more of them. */
typedef struct {
    Invocation *call;
    char *data;
    int64_t size, capacity;
    _Alignas(8) char first[256];
} Draft;

static inline void open_draft(Draft *draft, Invocation *call) {
    draft->call = call, draft->data = draft->first;
    draft->size = 0, draft->capacity = sizeof draft->first;
}

/* Makes room for `size` more bytes, and returns where they go or NULL. */
static inline char *room_in(Draft *draft, int64_t size) {
    if (size > draft->capacity - draft->size) {
        if (!draft->data) return NULL;
        int64_t capacity = size + draft->size + draft->capacity;
        char *data = scratch(draft->call, capacity, 1);
        if (!data) {
            draft->data = NULL, draft->size = 0, draft->capacity = -1;
            return NULL;
        }
        draft->data = memcpy(data, draft->data, draft->size), draft->capacity = capacity;
    }
    return draft->data + draft->size;
}

static inline void append(Draft *draft, Text text) {
    char *end = room_in(draft, text.size);
    if (end) copy_text(end, text), draft->size += text.size;
}

static inline void append_byte(Draft *draft, char byte) { append(draft, (Text){&byte, 1}); }

/* The string for each byte. With these, a text that is split into letters needs no more memory. */
extern StoredString one_byte_strings[256];

/* Makes a string of the bytes so far, and starts again with none. */
static inline bool finish(Draft *draft, String *string) {
    if (draft->size == 1) {
        *string = &one_byte_strings[(uint8_t)draft->data[--draft->size]];
        return true;
    }
    char *target = draft->data ? new_string(draft->call, string, draft->size) : NULL;
    if (target) memcpy(target, draft->data, draft->size);
    draft->size = 0;
    return target != NULL;
}
