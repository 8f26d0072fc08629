/* Routines that change the case of letters. The parameter of each is 'A' to lower it, or 'a'. */
#include "utf8.h"

enum { CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2, LONGEST_MAPPING = 3 };

static inline bool changes(char byte, char first) { return (uint8_t)(byte - first) < 26; }
static inline char changed(char byte, char first) {
    return changes(byte, first) ? byte ^ 32 : byte;
}

ROUTINE(change_ascii_case) {
    const char first = call->parameters[0];
    String *results = call->outputs[0].data;
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        const Text text = text_at(&call->inputs[0], i);
        char *target = new_string(call, &results[i], text.size);
        if (!target) return false;
        for (int64_t at = 0; at < text.size; at++) target[at] = changed(text.data[at], first);
    }
    return true;
}

static bool is_within(const Array *bounds, int32_t character) {
    return rank_among(bounds->data, bounds->count, character) % 2;
}

/* Tells whether the nearest character from `at` on that counts has a case. `step` is 1 or -1. */
static bool meets_cased(const Invocation *call, Text text, int64_t at, int step) {
    while (step > 0 ? at < text.size : at > 0) {
        int32_t character;
        if (step > 0) {
            character = next_character(text, &at);
        } else {
            const int64_t end = at;
            do at--;
            while (at > 0 && end - at < 4 && is_continuation(text.data[at]));
            int64_t after = at;
            character = next_character(text, &after);
            if (after != end) return false;
        }
        if (!is_within(&call->inputs[4], character)) return is_within(&call->inputs[3], character);
    }
    return false;
}

/* Takes strings, the characters that change, and a row for each with what it becomes. To tell where
 * a sigma ends a word, it also takes the ranges that have a case, and those that do not count. */
ROUTINE(change_unicode_case) {
    const Array *keys = &call->inputs[1];
    const char first = call->parameters[0];
    Draft draft;
    open_draft(&draft, call);
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        const Text text = text_at(&call->inputs[0], i);
        for (int64_t at = 0; at < text.size && text.data[at];) { /* TensorFlow stops at a NUL. */
            const int64_t start = at;
            const int32_t character = next_character(text, &at);
            if (character == MALFORMED) {
                append_character(&draft, REPLACEMENT_CHARACTER);
            } else if (character < 0x80) {
                append_byte(&draft, changed(character, first));
            } else if (character == CAPITAL_SIGMA && first == 'A' &&
                       meets_cased(call, text, start, -1) && !meets_cased(call, text, at, 1)) {
                append_character(&draft, FINAL_SIGMA);
            } else {
                const int64_t row = rank_among(keys->data, keys->count, character) - 1;
                if (row < 0 || index_at(keys, row) != character) {
                    append_character(&draft, character);
                    continue;
                }
                const int32_t *others =
                    (const int32_t *)call->inputs[2].data + LONGEST_MAPPING * row;
                for (int k = 0; k < LONGEST_MAPPING && others[k]; k++)
                    append_character(&draft, others[k]);
            }
        }
        if (!finish(&draft, (String *)call->outputs[0].data + i)) return false;
    }
    return true;
}
