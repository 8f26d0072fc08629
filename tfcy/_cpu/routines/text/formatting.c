/* Puts summaries of tensors into a template. */
#include "numerals.h"

static void append_quoted(Draft *draft, Text text) {
    static const char ESCAPED[] = "\n\r\t\"'\\", LETTERS[] = "nrt\"'\\";
    append_byte(draft, '"');
    for (int64_t at = 0; at < text.size; at++) {
        const uint8_t byte = text.data[at];
        const char *escaped = byte ? strchr(ESCAPED, byte) : NULL;
        if (escaped) {
            append(draft, (Text){(char[]){'\\', LETTERS[escaped - ESCAPED]}, 2});
        } else if (byte < ' ' || byte == 0x7F) {
            append_printed(draft, "\\%03o", byte);
        } else {
            append_byte(draft, byte);
        }
    }
    append_byte(draft, '"');
}

static void append_element(Draft *draft, const Array *x, int64_t i) {
    if (x->dtype == DT_STRING) {
        append_quoted(draft, text_at(x, i));
    } else if (x->dtype == DT_FLOAT || x->dtype == DT_DOUBLE) {
        append_real(draft, x, i);
    } else if (x->dtype == DT_UINT64) {
        append_printed(draft, "%" PRIu64, (uint64_t)index_at(x, i));
    } else {
        append_integer(draft, index_at(x, i));
    }
}

static void append_gap(Draft *draft, const Array *x, int64_t axis) {
    for (int64_t i = axis + 1; i < x->rank; i++) append_byte(draft, '\n');
    for (int64_t i = axis + 1 < x->rank ? axis : 0; i >= 0; i--) append_byte(draft, ' ');
}

/* Shows the item with this number among those that have the axes from `axis` on. Of each axis it
 * shows `edge` items at either end. */
static void append_item(Draft *draft, const Array *x, int64_t axis, int64_t number, int64_t edge) {
    if (axis == x->rank) {
        append_element(draft, x, number);
        return;
    }
    const int64_t size = x->dims[axis];
    append_byte(draft, '[');
    for (int64_t i = 0; i < size; i++) {
        const bool is_left_out = i == edge && size > 2 * edge;
        if (i || is_left_out) append_gap(draft, x, axis);
        if (is_left_out) {
            append(draft, (Text){"...", 3});
            i = size - edge - 1;
        } else {
            append_item(draft, x, axis + 1, number * size + i, edge);
        }
    }
    append_byte(draft, ']');
}

/* Takes the texts of the template, and the tensors that go between them. The parameter is how many
 * items to show at each end of an axis, or negative for all. */
ROUTINE(format_tensors) {
    const int64_t most = call->parameters[0];
    Draft draft;
    open_draft(&draft, call);
    append(&draft, text_at(call->inputs, 0));
    for (int64_t i = 1; i < call->input_count; i++) {
        const Array *x = &call->inputs[i];
        append_item(&draft, x, 0, 0, most < 0 || most > x->count ? x->count : most);
        append(&draft, text_at(call->inputs, i));
    }
    return finish(&draft, call->outputs[0].data);
}
