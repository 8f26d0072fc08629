/* Routines that split each string of a vector into words, which are views of it. */
#define _GNU_SOURCE /* for memmem, whose time is linear */
#include "common.h"

typedef struct {
    Invocation *call;
    Text separator;
    int64_t setting;
    bool separates[256];
    String *words;
    int64_t count, capacity;
} Splitter;

static inline bool add_word(Splitter *s, Text text, int64_t start, int64_t end) {
    if (s->count == s->capacity && !(s->words = output(s->call, 0, s->capacity *= 2))) return false;
    return new_view(s->call, &s->words[s->count++], part_of(text, start, end));
}

static bool split_into_bytes(Splitter *s, Text text) {
    for (int64_t at = 0; at < text.size; at++) {
        if (!add_word(s, text, at, at + 1)) return false;
    }
    return true;
}

/* The setting says whether to skip empty words. */
static bool split_at_any_byte(Splitter *s, Text text) {
    for (int64_t start = 0, at = 0; at <= text.size && text.size; at++) {
        if (at < text.size && !s->separates[(uint8_t)text.data[at]]) continue;
        if ((at > start || !s->setting) && !add_word(s, text, start, at)) return false;
        start = at + 1;
    }
    return true;
}

/* The setting is the most splits, unless it is negative. */
static bool split_at_blanks(Splitter *s, Text text) {
    for (int64_t at = 0, splits = 0;; splits++) {
        while (at < text.size && is_blank(text.data[at])) at++;
        if (splits == s->setting) return add_word(s, text, at, text.size);
        if (at == text.size) return true;
        const int64_t start = at;
        while (at < text.size && !is_blank(text.data[at])) at++;
        if (!add_word(s, text, start, at)) return false;
    }
}

/* The setting is the most splits, unless it is negative. */
static bool split_at_separator(Splitter *s, Text text) {
    for (int64_t splits = 0; splits != s->setting; splits++) {
        const char *found = memmem(text.data, text.size, s->separator.data, s->separator.size);
        if (!found) break;
        if (!add_word(s, text, 0, found - text.data)) return false;
        text = part_of(text, found - text.data + s->separator.size, text.size);
    }
    return add_word(s, text, 0, text.size);
}

/* Takes strings, a separator and a setting as the parameter. It gives the words, their indices, and
 * the most that a string has. */
static bool split_all(Invocation *call, bool (*split)(Splitter *, Text)) {
    const Array *x = &call->inputs[0];
    Splitter s = {call, text_at(x + 1, 0), call->parameters[0], .capacity = 64 + 4 * x->count};
    for (int64_t i = 0; i < s.separator.size; i++) s.separates[(uint8_t)s.separator.data[i]] = true;
    int64_t *counts = scratch(call, x->count, sizeof *counts), longest = 0;
    if (!counts || !(s.words = output(call, 0, s.capacity))) return false;
    for (int64_t row = 0; row < x->count; row++) {
        const int64_t before = s.count;
        const Text text = text_at(x, row);
        if (!split(&s, text) || !may_work_on(call, text.size)) return false;
        counts[row] = s.count - before;
        if (counts[row] > longest) longest = counts[row];
    }
    int64_t *indices = output(call, 1, 2 * s.count);
    if (!indices || !output(call, 0, call->found[0] = s.count)) return false;
    for (int64_t row = 0; row < x->count; row++) {
        for (int64_t i = 0; i < counts[row]; i++) *indices++ = row, *indices++ = i;
    }
    set_index(&call->outputs[2], 0, longest);
    return true;
}

ROUTINE(split_at_delimiters) {
    return split_all(call,
                     text_at(&call->inputs[1], 0).size ? split_at_any_byte : split_into_bytes);
}

ROUTINE(split_as_python_does) {
    const bool uses_blanks = !text_at(&call->inputs[1], 0).size && call->parameters[0];
    return split_all(call, uses_blanks ? split_at_blanks : split_at_separator);
}
