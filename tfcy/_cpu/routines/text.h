/* Strings as a program holds them. */
#pragma once

#include <stdint.h>

/* TensorFlow's TF_TString, as _values/tstrings.pxd describes it. Feeds are arrays of these. */
typedef union {
    struct {
        uint8_t tagged_size;
        char data[23];
    } small;
    struct {
        uint32_t tagged_size, offset;
    } relative;
    struct {
        uint64_t tagged_size, capacity;
        const char *data;
    } large;
    struct {
        uint64_t tagged_size;
        const char *data;
    } view;
} StoredString;

typedef enum { STORED_SMALL, STORED_LARGE, STORED_RELATIVE, STORED_VIEW } Storage;

/* An element of a string tensor. Kernels move it as they move an int64. NULL is the empty string.
 *
 * What it points to never changes, and lasts as long as the run. */
typedef const StoredString *String;

/* The bytes of a string, which may hold NUL and need not end with one. `data` is never NULL. */
typedef struct {
    const char *data;
    int64_t size;
} Text;

static inline Text text_of(String string) {
    if (!string) return (Text){"", 0};
    switch (string->small.tagged_size & 3) {
        case STORED_SMALL:
            return (Text){string->small.data, string->small.tagged_size >> 2};
        case STORED_LARGE:
            return (Text){string->large.data, string->large.tagged_size >> 2};
        case STORED_RELATIVE:
            return (Text){(const char *)string + string->relative.offset,
                          string->relative.tagged_size >> 2};
        default:
            return (Text){string->view.data ? string->view.data : "",
                          string->view.tagged_size >> 2};
    }
}

static inline StoredString view_of(Text text) {
    return (StoredString){.view = {(uint64_t)text.size << 2 | STORED_VIEW, text.data}};
}
