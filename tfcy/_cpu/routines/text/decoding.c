/* Routines for raw bytes, Base64 and CSV. */
#include "numerals.h"

/* Copies each string into a row of `bytes`, which is cut or padded with zeros. It then reverses
 * each run of as many bytes as the parameter says. */
static void copy_rows(Invocation *call, char *target, int64_t bytes) {
    const Array *x = &call->inputs[0];
    for (int64_t i = 0; i < x->count; i++) {
        Text text = text_at(x, i);
        if (text.size > bytes) text.size = bytes;
        memset(copy_text(target + i * bytes, text), 0, bytes - text.size);
    }
    const int64_t unit = call->parameters[0];
    for (int64_t start = 0; unit > 1 && start < x->count * bytes; start += unit) {
        for (int64_t low = start, high = start + unit - 1; low < high; low++, high--) {
            const char byte = target[low];
            target[low] = target[high], target[high] = byte;
        }
    }
}

ROUTINE(decode_raw_bytes) {
    const Array *x = &call->inputs[0];
    const int64_t bytes = x->count ? text_at(x, 0).size : 0, itemsize = call->outputs[0].itemsize;
    for (int64_t i = 0; i < x->count; i++) {
        if (text_at(x, i).size != bytes)
            return INVALID("the strings must all be the same size, but element %" PRId64
                           " has size %" PRId64 " != %" PRId64,
                           i, text_at(x, i).size, bytes);
    }
    if (bytes % itemsize)
        return INVALID("the input has length %" PRId64 " that is not a multiple of %" PRId64, bytes,
                       itemsize);
    char *target = output(call, 0, size_product(x->count, call->found[0] = bytes / itemsize));
    if (target) copy_rows(call, target, bytes);
    return target != NULL;
}

ROUTINE(decode_padded_bytes) {
    const Output *rows = &call->outputs[0];
    if (rows->count) copy_rows(call, rows->data, rows->dims[rows->rank - 1] * rows->itemsize);
    return true;
}

/* The parameter says whether to pad. */
ROUTINE(encode_base64) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        const Text text = text_at(&call->inputs[0], i);
        const int64_t digits = (4 * text.size + 2) / 3;
        const int64_t size = call->parameters[0] ? (digits + 3) / 4 * 4 : digits;
        char *target = new_string(call, (String *)call->outputs[0].data + i, size);
        if (!target) return false;
        for (int64_t k = 0; k < digits; k++) {
            const int64_t at = 6 * k / 8;
            const uint8_t high = text.data[at], low = at + 1 < text.size ? text.data[at + 1] : 0;
            target[k] = DIGITS[(high << 8 | low) >> (10 - 6 * k % 8) & 63];
        }
        memset(target + digits, '=', size - digits);
    }
    return true;
}

static int base64_value(char digit) {
    if (digit >= 'A' && digit <= 'Z') return digit - 'A';
    if (digit >= 'a' && digit <= 'z') return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9') return digit - '0' + 52;
    return digit == '-' ? 62 : digit == '_' ? 63 : -1;
}

ROUTINE(decode_base64) {
    for (int64_t i = 0; i < call->inputs[0].count; i++) {
        Text text = text_at(&call->inputs[0], i);
        if (text.size % 4 == 1) return INVALID("Base64 string length cannot be 1 modulo 4");
        if (text.size && text.size % 4 == 0 && text.data[text.size - 1] == '=')
            text.size -= text.data[text.size - 2] == '=' ? 2 : 1;
        char *target = new_string(call, (String *)call->outputs[0].data + i, 3 * text.size / 4);
        if (!target) return false;
        uint32_t bits = 0;
        for (int64_t at = 0; at < text.size; at++) {
            const int value = base64_value(text.data[at]);
            if (value < 0)
                return INVALID("Invalid character found in base64, at byte %" PRId64
                               " of element %" PRId64,
                               at, i);
            bits = bits << 6 | value;
            if (at % 4) *target++ = bits >> (6 - at % 4 * 2);
        }
    }
    return true;
}

typedef struct {
    Invocation *call;
    char delimiter;
    bool has_quotes;
    const int64_t *selected; /* the columns to keep, or NULL for all */
    Draft unquoted, spare;
    int64_t row;
} CsvReader;

static bool is_line_break(char byte) { return byte == '\n' || byte == '\r'; }

/* Reads the field at `*at`, and moves past the delimiter after it. */
static bool read_field(CsvReader *reader, Text line, int64_t *at, Text *field) {
    Invocation *call = reader->call;
    int64_t end = *at;
    if (!reader->has_quotes || line.data[end] != '"') {
        for (; end < line.size && line.data[end] != reader->delimiter; end++) {
            if (is_line_break(line.data[end]) || (reader->has_quotes && line.data[end] == '"'))
                return INVALID(
                    "Unquoted fields cannot have quotes/CRLFs inside, in record %" PRId64,
                    reader->row);
        }
        *field = part_of(line, *at, end), *at = end + 1;
        return true;
    }
    reader->unquoted.size = 0;
    for (end++; end < line.size; end++) {
        if (line.data[end] == '"') {
            if (++end == line.size || line.data[end] == reader->delimiter) {
                *field = (Text){reader->unquoted.data, reader->unquoted.size}, *at = end + 1;
                return field->data != NULL;
            }
            if (line.data[end] != '"') break;
        }
        append_byte(&reader->unquoted, line.data[end]);
    }
    return INVALID(
        "Quoted field has to end with quote followed by delim or end, in record %" PRId64,
        reader->row);
}

static bool store_field(CsvReader *reader, int64_t column, Text field) {
    Invocation *call = reader->call;
    if (column == call->output_count)
        return INVALID("Expect %" PRId64 " fields but have more in record %" PRId64, column,
                       reader->row);
    Output *values = &call->outputs[column];
    void *target = (char *)values->data + reader->row * values->itemsize;
    if (!field.size || are_texts_equal(field, text_at(&call->inputs[1], 0))) {
        const Array *fallback = &call->inputs[2 + column];
        if (!fallback->count)
            return INVALID("Field %" PRId64 " is required but missing in record %" PRId64, column,
                           reader->row);
        memcpy(target, fallback->data, values->itemsize);
        return true;
    }
    if (values->dtype != DT_STRING) return read_numeral(&reader->spare, field, values, reader->row);
    return field.data == reader->unquoted.data ? finish(&reader->unquoted, target)
                                               : new_view(call, target, field);
}

static bool read_record(CsvReader *reader, Text line) {
    Invocation *call = reader->call;
    int64_t stored = 0, seen = 0, at = 0;
    bool has_last = line.size && line.data[line.size - 1] == reader->delimiter;
    while (!reader->selected || stored < call->output_count) {
        while (at < line.size && is_line_break(line.data[at])) at++;
        Text field = {"", 0};
        if (at < line.size) {
            if (!read_field(reader, line, &at, &field)) return false;
        } else if (has_last) {
            has_last = false;
        } else {
            break;
        }
        const bool is_kept = !reader->selected || reader->selected[stored] == seen++;
        if (is_kept && !store_field(reader, stored++, field)) return false;
    }
    return stored == call->output_count ||
           INVALID("Expect %" PRId64 " fields but have %" PRId64 " in record %" PRId64,
                   call->output_count, stored, reader->row);
}

/* Takes records, the text for a missing value, and a default or none for each result. The
 * parameters are the delimiter, whether quotes count, and the selected columns if there are any. */
ROUTINE(decode_csv) {
    CsvReader reader = {call, call->parameters[0], call->parameters[1],
                        .selected = call->parameter_count > 2 ? call->parameters + 2 : NULL};
    open_draft(&reader.unquoted, call);
    open_draft(&reader.spare, call);
    for (; reader.row < call->inputs[0].count; reader.row++) {
        const Text line = text_at(&call->inputs[0], reader.row);
        if (!read_record(&reader, line) || !may_work_on(call, line.size)) return false;
    }
    return true;
}
