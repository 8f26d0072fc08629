/* Routines that decode UTF-8, and encode characters. */
#include "utf8.h"

enum { STRICT, REPLACE, IGNORE };
enum { DROPPED = -2 };

/* The parameters of these routines. A unit is the bytes of one code in the result's encoding. */
typedef struct {
    int64_t errors, replacement, replaces_controls, unit;
} Policy;

static inline bool is_unwanted(const Policy *policy, int32_t character) {
    return character < (policy->replaces_controls ? ' ' : 0);
}

static inline int32_t substitute(const Policy *policy) {
    return policy->errors == IGNORE ? DROPPED : policy->replacement;
}

static bool refuse_text(Invocation *call, int64_t position, int64_t at) {
    return INVALID("Invalid formatting on input string %" PRId64 ", at byte %" PRId64, position,
                   at);
}

static inline void append_encoded(Draft *draft, int32_t character, int unit) {
    if (character == DROPPED) return;
    if (unit == 1) {
        append_character(draft, character);
        return;
    }
    if (unit == 2 && character > 0xFFFF) {
        append_encoded(draft, 0xD7C0 + (character >> 10), unit);
        character = 0xDC00 | (character & 0x3FF);
    }
    while (unit--) append_byte(draft, character >> 8 * unit);
}

/* Gives row splits, the characters, and if there is a third result, the byte at which each starts.
 */
ROUTINE(decode_characters) {
    const Array *x = &call->inputs[0];
    const Policy policy = *(const Policy *)call->parameters;
    int64_t most = 0, count = 0;
    for (int64_t i = 0; i < x->count; i++) most += text_at(x, i).size;
    int32_t *characters = output(call, 1, most);
    int64_t *starts = call->output_count == 3 ? output(call, 2, most) : NULL;
    if (!characters || (call->output_count == 3 && !starts)) return false;
    set_index(&call->outputs[0], 0, 0);
    for (int64_t i = 0; i < x->count; i++) {
        const Text text = text_at(x, i);
        if (!may_work_on(call, text.size)) return false;
        for (int64_t at = 0; at < text.size;) {
            const int64_t start = at;
            int32_t character = next_character(text, &at);
            if (is_unwanted(&policy, character)) {
                if (character == MALFORMED && policy.errors == STRICT)
                    return refuse_text(call, i, start);
                if ((character = substitute(&policy)) == DROPPED) continue;
            }
            if (starts) starts[count] = start;
            characters[count++] = character;
        }
        set_index(&call->outputs[0], i + 1, count);
    }
    if (call->outputs[0].itemsize == 4 && count > INT32_MAX)
        return INVALID("the number of characters overflows int32");
    call->found[0] = count;
    return output(call, 1, count) && (!starts || output(call, 2, count));
}

/* Takes characters and their row splits. */
ROUTINE(encode_characters) {
    const Array *splits = &call->inputs[1];
    const int32_t *characters = call->inputs[0].data;
    const Policy policy = *(const Policy *)call->parameters;
    if (!check_row_splits(call, splits, call->inputs[0].count)) return false;
    Draft draft;
    open_draft(&draft, call);
    for (int64_t row = 0, i = 0; row + 1 < splits->count; row++) {
        for (const int64_t end = index_at(splits, row + 1); i < end; i++) {
            int32_t character = characters[i];
            if (character < 0 || character > LAST_CHARACTER || (character & ~0x7FF) == 0xD800) {
                if (policy.errors == STRICT)
                    return INVALID("Code point %d is out of range for Unicode, or is a surrogate",
                                   character);
                character = substitute(&policy);
            }
            append_encoded(&draft, character, policy.unit);
        }
        if (!finish(&draft, (String *)call->outputs[0].data + row)) return false;
    }
    return true;
}

ROUTINE(transcode_strings) {
    const Policy policy = *(const Policy *)call->parameters;
    Draft draft;
    open_draft(&draft, call);
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        const Text text = text_at(&call->inputs[0], i);
        if (!may_work_on(call, text.size)) return false;
        for (int64_t at = 0; at < text.size;) {
            const int64_t start = at;
            int32_t character = next_character(text, &at);
            if (is_unwanted(&policy, character)) {
                if (policy.errors == STRICT) return refuse_text(call, i, start);
                character = substitute(&policy);
            }
            append_encoded(&draft, character, policy.unit);
        }
        if (!finish(&draft, (String *)call->outputs[0].data + i)) return false;
    }
    return true;
}

/* Takes characters, the starts of ranges, and a value for each gap between those. */
ROUTINE(classify_characters) {
    const Array *x = &call->inputs[0], *starts = x + 1, *values = x + 2;
    for (int64_t i = 0; i < x->count; i++) {
        int64_t range = rank_among(starts->data, starts->count, index_at(x, i));
        set_index(&call->outputs[0], i, index_at(values, range));
    }
    return true;
}
