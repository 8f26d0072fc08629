/* Routines that compare, measure and cut each string. */
#include "utf8.h"

/* The parameter is the answer for two equal strings. */
ROUTINE(compare_strings) {
    const Array *x = &call->inputs[0], *y = &call->inputs[1];
    uint8_t *answers = call->outputs[0].data;
    for (int64_t i = 0; i < call->outputs[0].count; i++) {
        const Text a = text_at(x, place_in(x, i)), b = text_at(y, place_in(y, i));
        answers[i] = are_texts_equal(a, b) == call->parameters[0];
        if (!may_work_on(call, a.size)) return false;
    }
    return true;
}

/* The parameter says whether to count characters, and not bytes. */
ROUTINE(string_lengths) {
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        Text text = text_at(&call->inputs[0], i);
        int64_t length = text.size;
        if (call->parameters[0]) {
            for (int64_t at = 0; at < text.size; at++) length -= is_continuation(text.data[at]);
            if (!may_work_on(call, text.size)) return false;
        }
        set_index(&call->outputs[0], i, length);
    }
    return true;
}

ROUTINE(strip_strings) {
    String *results = call->outputs[0].data;
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        Text text = text_at(&call->inputs[0], i), bare = without_blanks(text);
        results[i] = string_at(&call->inputs[0], i);
        if (bare.size < text.size && !new_view(call, &results[i], bare)) return false;
        if (!may_work_on(call, text.size - bare.size)) return false;
    }
    return true;
}

/* The parameters are a width, the most bytes to keep, and whether the blanks go at the end. */
ROUTINE(pad_strings) {
    const int64_t width = call->parameters[0], most = call->parameters[1];
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        Text text = text_at(&call->inputs[0], i);
        if (most >= 0 && text.size > most) text.size = most;
        int64_t size = text.size > width ? text.size : width;
        char *target = new_string(call, (String *)call->outputs[0].data + i, size);
        if (!target) return false;
        memset(target, ' ', size);
        copy_text(call->parameters[2] ? target : target + size - text.size, text);
    }
    return true;
}

/* Moves `*at` over `count` characters, which is backwards if that is negative. Tells whether there
 * were as many. */
static bool move_over(Text text, int64_t *at, int64_t count) {
    for (; count > 0 && *at < text.size; count--) {
        do ++*at;
        while (*at < text.size && is_continuation(text.data[*at]));
    }
    for (; count < 0 && *at > 0; count++) {
        do --*at;
        while (*at > 0 && is_continuation(text.data[*at]));
    }
    return !count;
}

static bool cut_bytes(Text *text, int64_t position, int64_t length) {
    if (position < -text->size || position > text->size) return false;
    *text = part_of(*text, position < 0 ? text->size + position : position, text->size);
    if (length >= 0 && length < text->size) text->size = length;
    return true;
}

/* A negative length gives nothing here, or fails, although among bytes it gives all that follows.
 */
static bool cut_characters(Text *text, int64_t position, int64_t length) {
    int64_t start = position < 0 ? text->size : 0;
    if (!move_over(*text, &start, position) || (position < 0 && length < 0)) return false;
    int64_t end = start;
    move_over(*text, &end, length < 0 ? 0 : length);
    *text = part_of(*text, start, end);
    return true;
}

/* Takes strings, positions and lengths. The parameter says whether those count characters. */
ROUTINE(substrings) {
    const Array *x = &call->inputs[0], *positions = x + 1, *lengths = x + 2;
    for (int64_t i = 0; i < call->outputs[0].count; i++) {
        Text text = text_at(x, place_in(x, i));
        if (!may_work_on(call, text.size)) return false;
        int64_t position = index_at(positions, place_in(positions, i));
        int64_t length = index_at(lengths, place_in(lengths, i));
        if (!(call->parameters[0] ? cut_characters : cut_bytes)(&text, position, length))
            return INVALID("pos %" PRId64 " out of range for string b'%.*s' at index %" PRId64,
                           position, SHOWN(text), i);
        if (!new_view(call, (String *)call->outputs[0].data + i, text)) return false;
    }
    return true;
}
