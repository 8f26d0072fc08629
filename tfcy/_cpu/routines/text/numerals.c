#include "numerals.h"

#include <float.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

/* The process may have a locale whose decimal point is a comma. */
static locale_t plain_locale;

__attribute__((constructor)) static void make_plain_locale(void) {
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

void append_integer(Draft *draft, int64_t number) {
    char digits[20], *end = digits + sizeof digits, *start = end;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do *--start = '0' + rest % 10;
    while (rest /= 10);
    if (number < 0) *--start = '-';
    append(draft, (Text){start, end - start});
}

void append_printed(Draft *draft, const char *format, ...) {
    const locale_t own = uselocale(plain_locale);
    char *end;
    for (int64_t size = 0; (end = room_in(draft, size + 1));) {
        const int64_t room = draft->capacity - draft->size;
        va_list arguments;
        va_start(arguments, format);
        size = vsnprintf(end, room, format, arguments);
        va_end(arguments);
        if (size < 0) size = INT64_MAX / 2; /* It lacked memory, which `room_in` then reports. */
        if (size < room) {
            draft->size += size;
            break;
        }
    }
    uselocale(own);
}

static bool read_integer(Text text, Output *numbers, int64_t i) {
    const bool is_signed = numbers->dtype == DT_INT32 || numbers->dtype == DT_INT64;
    const bool is_negative = text.data[0] == '-';
    int64_t at = is_negative || text.data[0] == '+';
    if (at == text.size || (is_negative && !is_signed)) return false;
    uint64_t magnitude = 0, most = UINT64_MAX >> (64 - 8 * numbers->itemsize + is_signed);
    for (; at < text.size; at++) {
        unsigned digit = text.data[at] - '0';
        if (digit > 9 || __builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, digit, &magnitude))
            return false;
    }
    set_index(numbers, i, is_negative ? -magnitude : magnitude);
    return magnitude <= most + is_negative;
}

/* Reads a short decimal as the quotient of two exact numbers, which one division rounds rightly. */
static bool read_short_real(Text text, Output *numbers, int64_t i) {
    if (text.size > 17) return false;
    const bool is_negative = text.data[0] == '-';
    int64_t whole = 0, scale = 1, digits = 0;
    bool has_point = false;
    for (int64_t at = is_negative; at < text.size; at++) {
        unsigned digit = text.data[at] - '0';
        if (digit <= 9) {
            whole = 10 * whole + digit, digits++, scale *= has_point ? 10 : 1;
        } else if (text.data[at] == '.' && !has_point) {
            has_point = true;
        } else {
            return false;
        }
    }
    const int sign = is_negative ? -1 : 1;
    if (numbers->dtype == DT_DOUBLE) {
        ((double *)numbers->data)[i] = (double)whole / (double)(sign * scale);
        return digits && whole <= INT64_C(1) << 53;
    }
    ((float *)numbers->data)[i] = (float)whole / (float)(sign * scale);
    return digits && whole <= 1 << 24 && scale <= INT64_C(10000000000);
}

static bool read_real(const char *start, int64_t size, Output *numbers, int64_t i) {
    const locale_t own = uselocale(plain_locale);
    char *end;
    if (numbers->dtype == DT_DOUBLE) {
        ((double *)numbers->data)[i] = strtod(start, &end);
    } else {
        ((float *)numbers->data)[i] = strtof(start, &end);
    }
    uselocale(own);
    return end == start + size;
}

double printed_real(const Array *x, int64_t i) {
    const double number = x->itemsize == 4 ? ((float *)x->data)[i] : ((double *)x->data)[i];
    return fabs(number) < DBL_MIN ? copysign(0, number) : number;
}

void append_real(Draft *draft, const Array *x, int64_t i) {
    const double number = printed_real(x, i);
    const bool is_double = x->dtype == DT_DOUBLE;
    const int64_t start = draft->size;
    append_printed(draft, "%.*g", is_double ? DBL_DIG : FLT_DIG, number);
    if (!draft->data) return;
    union {
        float narrow;
        double wide;
    } again;
    read_real(draft->data + start, draft->size - start, &(Output){&again, .dtype = x->dtype}, 0);
    if (memcmp(&again, (const char *)x->data + i * x->itemsize, x->itemsize)) {
        draft->size = start;
        append_printed(draft, "%.*g", is_double ? DBL_DECIMAL_DIG : FLT_DECIMAL_DIG, number);
    }
}

bool read_numeral(Draft *spare, Text text, Output *numbers, int64_t i) {
    Invocation *call = spare->call;
    if (!may_work_on(call, text.size)) return false;
    const Text bare = without_blanks(text);
    const bool is_real = numbers->dtype == DT_FLOAT || numbers->dtype == DT_DOUBLE;
    if (bare.size && (is_real ? read_short_real : read_integer)(bare, numbers, i)) return true;
    if (bare.size && is_real) {
        char *copy = room_in(spare, bare.size + 1);
        if (!copy) return false;
        *copy_text(copy, bare) = 0;
        if (read_real(copy, bare.size, numbers, i)) return true;
    }
    return INVALID("could not convert the string '%.*s' to %s of %d bits, in element %" PRId64,
                   SHOWN(text), is_real ? "a float" : "an integer", 8 * (int)numbers->itemsize, i);
}

ROUTINE(strings_to_numbers) {
    Draft spare;
    open_draft(&spare, call);
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        if (!read_numeral(&spare, text_at(&call->inputs[0], i), &call->outputs[0], i)) return false;
    }
    return true;
}

/* The parameters are the flag, the width, the precision and the conversion of `printf`. */
ROUTINE(numbers_to_strings) {
    const Array *x = &call->inputs[0];
    const char flag = call->parameters[0], conversion = call->parameters[3];
    const int width = call->parameters[1], precision = call->parameters[2];
    const bool is_real = x->dtype == DT_FLOAT || x->dtype == DT_DOUBLE;
    char format[12] = {'%', flag};
    *copy_text(format + (flag ? 2 : 1), (Text){"*.*ll", is_real ? 3 : 5}) = conversion;
    Draft draft;
    open_draft(&draft, call);
    for (int64_t i = 0; i < x->count; i++) {
        if (is_real) {
            append_printed(&draft, format, width, precision, printed_real(x, i));
        } else if (flag || width || conversion != 'd') {
            append_printed(&draft, format, width, precision, (long long)index_at(x, i));
        } else {
            append_integer(&draft, index_at(x, i));
        }
        if (!finish(&draft, (String *)call->outputs[0].data + i)) return false;
    }
    return true;
}
