/* Reads regular JSON arrays of numbers. Whatever it declines is left to the general parser. */
#ifndef TFCY_JSON_ARRAYS_H
#define TFCY_JSON_ARRAYS_H

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { JSON_MAX_RANK = 32, JSON_MAX_DIGITS = 19, JSON_MAX_POWER = 27 };

typedef union {
    int64_t integer;
    double real;
} JsonNumber;

typedef struct {
    const char *at; /* in text that ends with a NUL */
    JsonNumber *numbers;
    int64_t count, capacity;
    bool is_real; /* Otherwise all the numbers so far are integers. */
    int rank;     /* 0 until the first number */
    int64_t dims[JSON_MAX_RANK];
    locale_t locale; /* "C", since the process's own may have a decimal comma */
} JsonArray;

static const long double json_powers[JSON_MAX_POWER + 1] = {
    1e0L,  1e1L,  1e2L,  1e3L,  1e4L,  1e5L,  1e6L,  1e7L,  1e8L,  1e9L,
    1e10L, 1e11L, 1e12L, 1e13L, 1e14L, 1e15L, 1e16L, 1e17L, 1e18L, 1e19L,
    1e20L, 1e21L, 1e22L, 1e23L, 1e24L, 1e25L, 1e26L, 1e27L};

static inline const char *json_skip_spaces(const char *at) {
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') {
        at++;
    }
    return at;
}

static inline const char *json_add_digits(const char *at, uint64_t *value) {
    uint64_t sum = *value;
    for (unsigned digit; (digit = (unsigned char)*at - '0') < 10; at++) {
        sum = sum * 10 + digit;
    }
    *value = sum;
    return at;
}

/* Both factors are exact in a long double, so the product is rounded once. Rounding that again
 * gives the nearest double, unless it lies too close to the middle between two. */
static inline bool json_scale(uint64_t digits, int64_t power, double *result) {
    if (LDBL_MANT_DIG < 64 || power < -JSON_MAX_POWER || power > JSON_MAX_POWER) {
        return false;
    }
    long double wide = power < 0 ? digits / json_powers[-power] : digits * json_powers[power];
    *result = (double)(wide * (1 - 0x1p-62L));
    return *result == (double)(wide * (1 + 0x1p-62L));
}

static inline void json_add_real(JsonArray *array, double value) {
    for (int64_t i = 0; !array->is_real && i < array->count; i++) {
        array->numbers[i].real = (double)array->numbers[i].integer;
    }
    array->is_real = true;
    array->numbers[array->count++].real = value;
}

static bool json_read_named_number(JsonArray *array) {
    static const char *const names[] = {"NaN", "Infinity", "-Infinity"};
    static const double values[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < 3; i++) {
        if (strncmp(array->at, names[i], strlen(names[i])) == 0) {
            array->at += strlen(names[i]);
            json_add_real(array, values[i]);
            return true;
        }
    }
    return false;
}

static inline bool json_read_number(JsonArray *array) {
    const char *start = array->at, *first = start + (*start == '-');
    uint64_t digits = 0, exponent = 0;
    const char *at = json_add_digits(first, &digits), *whole_end = at;
    int64_t count = at - first, power = 0;
    if ((count > 1 && *first == '0') || array->count == array->capacity) {
        return false;
    }
    if (count == 0) {
        return json_read_named_number(array);
    }
    if (*at == '.') {
        at = json_add_digits(at + 1, &digits);
        if ((power = whole_end + 1 - at) == 0) {
            return false;
        }
        count -= power;
        for (const char *zero = first; zero < at && (*zero == '0' || *zero == '.'); zero++) {
            count -= *zero == '0';
        }
    }
    if ((*at | ' ') == 'e') {
        const char *sign = at + 1, *from = sign + (*sign == '-' || *sign == '+');
        at = json_add_digits(from, &exponent);
        if (at == from || at - from > 9) {
            return false;
        }
        power += *sign == '-' ? -(int64_t)exponent : (int64_t)exponent;
    }
    array->at = at;
    if (at == whole_end && !array->is_real) {
        array->numbers[array->count++].integer = start == first ? digits : -digits;
        return count < JSON_MAX_DIGITS;
    }
    double value;
    if (count > JSON_MAX_DIGITS || !json_scale(digits, power, &value)) {
        value = strtod_l(first, NULL, array->locale);
    }
    json_add_real(array, start == first ? value : -value);
    return true;
}

/* `at` is at an opening bracket, and moves past the closing one. */
static bool json_read_list(JsonArray *array, int axis) {
    int64_t length = 0;
    if (axis == JSON_MAX_RANK) {
        return false;
    }
    do {
        array->at = json_skip_spaces(array->at + 1);
        bool is_list = *array->at == '[';
        if (!is_list && !array->rank) {
            array->rank = axis + 1;
        }
        if (is_list ? !json_read_list(array, axis + 1)
                    : array->rank != axis + 1 || !json_read_number(array)) {
            return false;
        }
        array->at = json_skip_spaces(array->at);
        length++;
    } while (*array->at == ',');
    if (*array->at != ']' || (array->dims[axis] && array->dims[axis] != length)) {
        return false;
    }
    array->dims[axis] = length;
    array->at++;
    return true;
}

#endif
