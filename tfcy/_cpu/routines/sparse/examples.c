/* The parser for `tf.Example` and `tf.SequenceExample`. */
#include "wire.h"

/* These are numbered as in rules/sparse/examples.py. */
typedef enum {
    FIXED, /* It has `width` values in each example. Its result is those. */
    LIST,  /* It has any number of items of that width. It gives those, and their row splits. */
    ROWS,  /* It is a feature list. It gives values, and the splits of the examples and the rows. */
} Form;

/* The parameters that describe a feature. */
typedef struct {
    int64_t form;
    int64_t width;       /* for `ROWS`, the values that each row must have, or -1 */
    int64_t is_required; /* A `FIXED` feature that is not has a default among the inputs. */
    int64_t takes_blank; /* A `Feature` without a list counts, and hides an earlier one. */
    int64_t input, output, found; /* where its own begin */
} Feature;

/* What the parser knows about a feature so far. */
typedef struct {
    Text message; /* in the current example, with NULL for its data if there is none */
    int64_t values, rows;
} Progress;

typedef struct {
    Invocation *call;
    const Array *keys, *table;
    const Feature *features;
    Progress *progress;
    bool is_sequence;
    int64_t example;
} Parser;

static inline uint64_t hash_key(Text key) {
    uint64_t hash = key.size, word = 0;
    if (key.size < 8) {
        for (int64_t i = 0; i < key.size; i++) word = word << 8 | (uint8_t)key.data[i];
    } else {
        for (int64_t i = 0; i + 8 < key.size; i += 8) {
            memcpy(&word, key.data + i, 8);
            hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
            hash ^= hash >> 32;
        }
        memcpy(&word, key.data + key.size - 8, 8);
    }
    const __uint128_t product = (__uint128_t)(hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return (uint64_t)(product >> 64) ^ (uint64_t)product >> 32;
}

/* Makes a hash table of the positions of keys, with -1 in its gaps. Its size is a power of two. */
ROUTINE(index_features) {
    const Array *keys = &call->inputs[0];
    int32_t *table = call->outputs->data;
    const int64_t mask = call->outputs->count - 1;
    memset(table, -1, (mask + 1) * sizeof *table);
    for (int64_t i = 0; i < keys->count; i++) {
        int64_t at = hash_key(text_at(keys, i)) & mask;
        while (table[at] >= 0) at = (at + 1) & mask;
        table[at] = (int32_t)i;
    }
    return true;
}

static inline int64_t find_feature(const Parser *p, Text key, bool is_rows) {
    const int32_t *table = p->table->data;
    const int64_t mask = p->table->count - 1;
    int64_t at = hash_key(key) & mask;
    for (; table[at] >= 0; at = (at + 1) & mask) {
        const Text own = text_at(p->keys, table[at]);
        if (own.size == key.size && !memcmp(own.data, key.data, key.size) &&
            (p->features[table[at]].form == ROWS) == is_rows)
            break;
    }
    return table[at];
}

__attribute__((cold)) static bool bad_feature(const Parser *p, int64_t i, const char *fault) {
    return fail(p->call, ERROR_INVALID_ARGUMENT, "Key: %.*s, Index: %" PRId64 ".  %s",
                SHOWN(text_at(p->keys, i)), p->example, fault);
}

__attribute__((cold)) static bool bad_example(const Parser *p) {
    return fail(p->call, ERROR_INVALID_ARGUMENT, "Could not parse example input, Index: %" PRId64,
                p->example);
}

__attribute__((cold)) static bool bad_count(const Parser *p, int64_t i, int64_t count) {
    return fail(p->call, ERROR_INVALID_ARGUMENT,
                "Key: %.*s, Index: %" PRId64 ".  Number of values != expected: there are %" PRId64
                ", and its shape needs %s%" PRId64,
                SHOWN(text_at(p->keys, i)), p->example, count,
                p->features[i].form == LIST ? "a multiple of " : "", p->features[i].width);
}

__attribute__((cold)) static bool missing(const Parser *p, int64_t i) {
    return fail(p->call, ERROR_INVALID_ARGUMENT,
                "Index: %" PRId64 ", Feature: %.*s is required but could not be found", p->example,
                SHOWN(text_at(p->keys, i)));
}

/* Finds the message of each feature in an example. Of several, the last one counts. */
static bool find_messages(const Parser *p, Text example) {
    for (Reader reader = reader_of(example); !is_done(&reader);) {
        const bool is_rows = p->is_sequence && take_tag(&reader, TAG(2, WIRE_BYTES));
        if (!is_rows && !take_tag(&reader, TAG(1, WIRE_BYTES))) {
            if (!skip_field(&reader)) return bad_example(p);
            continue;
        }
        int64_t length;
        if (!take_length(&reader, &length)) return bad_example(p);
        Reader map = inside(&reader, length);
        for (reader.at = map.end; !is_done(&map);) {
            Text key, message;
            if (!take_entry(&map, &key, &message, p->is_sequence)) return bad_example(p);
            const int64_t i = find_feature(p, key, is_rows);
            if (i < 0 || !(message.size || p->features[i].takes_blank)) continue;
            if (!p->is_sequence && message.size && !is_list_tag(*message.data))
                return bad_feature(p, i, "Unsupported datatype");
            p->progress[i].message = message;
        }
    }
    return true;
}

/* Reads a `Feature` into the `room` that its first result has from `start` on. It returns how many
 * values there are, or a negative number once it has recorded an error. */
static inline int64_t take_values(const Parser *p, int64_t i, Reader *reader, int64_t start,
                                  int64_t room) {
    const Output *values = &p->call->outputs[p->features[i].output];
    if (!take_tag(reader, tag_for(values->dtype))) {
        bad_feature(p, i,
                    values->dtype == DT_STRING  ? "Data types don't match. Expected type: string"
                    : values->dtype == DT_FLOAT ? "Data types don't match. Expected type: float"
                                                : "Data types don't match. Expected type: int64");
        return FAILED;
    }
    void *target = room ? (char *)values->data + start * values->itemsize : NULL;
    const int64_t count = take_list(p->call, reader, values->dtype, target, room, p->is_sequence);
    if (count == DAMAGED) bad_feature(p, i, "Can't parse serialized Example");
    return count;
}

/* Makes a result that grows hold at least `count` elements. */
static inline bool make_room(Invocation *call, int64_t position, int64_t count) {
    return call->outputs[position].count >= count || output(call, position, 2 * count);
}

/* Reads a `Feature` to the end of the values so far. It returns as `take_values` does. */
static inline int64_t append_values(const Parser *p, int64_t i, Reader *reader) {
    const int64_t position = p->features[i].output, start = p->progress[i].values;
    for (const Reader first = *reader;; *reader = first) {
        const int64_t room = p->call->outputs[position].count - start;
        const int64_t count = take_values(p, i, reader, start, room);
        if (count <= room) {
            p->progress[i].values += count;
            return count;
        }
        if (!make_room(p->call, position, start + count)) return FAILED;
    }
}

static inline bool store_fixed(const Parser *p, int64_t i, Text message) {
    const Feature *feature = &p->features[i];
    if (!message.data) {
        if (feature->is_required) return missing(p, i);
        const Array *fallback = &p->call->inputs[feature->input];
        copy_item(p->call->outputs[feature->output].data, p->example, fallback->data, 0,
                  feature->width * fallback->itemsize);
        return true;
    }
    Reader reader = reader_of(message);
    const int64_t start = p->example * feature->width;
    const int64_t count = message.size ? take_values(p, i, &reader, start, feature->width) : 0;
    return count == feature->width || (count >= 0 && bad_count(p, i, count));
}

static inline bool store_list(const Parser *p, int64_t i, Text message) {
    const Feature *feature = &p->features[i];
    if (message.size) {
        Reader reader = reader_of(message);
        const int64_t count = append_values(p, i, &reader);
        if (count < 0) return false;
        if (feature->width > 1 && count % feature->width) return bad_count(p, i, count);
        p->progress[i].rows += feature->width > 1 ? count / feature->width : count;
    }
    return true;
}

static bool store_rows(const Parser *p, int64_t i, Text message) {
    const Feature *feature = &p->features[i];
    if (!message.data) return !feature->is_required || missing(p, i);
    for (Reader list = reader_of(message); !is_done(&list);) {
        int64_t length, count = 0;
        if (!take_tag(&list, TAG(1, WIRE_BYTES)) || !take_length(&list, &length) || length == 1)
            return bad_feature(p, i, "Error in sequence feature");
        if (length == 2) {
            if (!take_tag(&list, tag_for(p->call->outputs[feature->output].dtype)) ||
                !take_length(&list, &length) || length)
                return bad_feature(p, i, "Data types don't match");
        } else if (length) {
            Reader row = inside(&list, length);
            if ((count = append_values(p, i, &row)) < 0) return false;
            list.at = row.at;
        }
        if (feature->width >= 0 && count != feature->width) return bad_count(p, i, count);
        const int64_t rows = ++p->progress[i].rows;
        if (!make_room(p->call, feature->output + 2, rows + 1)) return false;
        set_index(&p->call->outputs[feature->output + 2], rows, p->progress[i].values);
    }
    return true;
}

static bool store_features(const Parser *p) {
    for (int64_t i = 0; i < p->keys->count; i++) {
        const Feature *feature = &p->features[i];
        const Text message = p->progress[i].message;
        p->progress[i].message = (Text){0};
        if (feature->form == FIXED) {
            if (!store_fixed(p, i, message)) return false;
        } else {
            if (!(feature->form == LIST ? store_list(p, i, message) : store_rows(p, i, message)))
                return false;
            set_index(&p->call->outputs[feature->output + 1], p->example + 1, p->progress[i].rows);
        }
    }
    return true;
}

/* Starts the results of a feature that is not `FIXED`. */
static bool begin_feature(Invocation *call, const Feature *feature) {
    if (!output(call, feature->output, call->inputs->count)) return false;
    if (feature->form == ROWS && !output(call, feature->output + 2, 1)) return false;
    for (int64_t i = 1; i <= (feature->form == ROWS ? 2 : 1); i++)
        set_index(&call->outputs[feature->output + i], 0, 0);
    return true;
}

/* Cuts those results to their sizes. It finds the items of a `LIST`, or values and row splits. */
static bool end_feature(Invocation *call, const Feature *feature, const Progress *progress) {
    if (call->outputs[feature->output + 1].itemsize == 4 &&
        (progress->values > INT32_MAX || progress->rows > INT32_MAX))
        return INVALID("the row splits overflow int32");
    int64_t *found = &call->found[feature->found];
    found[0] = feature->form == LIST ? progress->rows : progress->values;
    return output(call, feature->output, progress->values) &&
           (feature->form == LIST ||
            output(call, feature->output + 2, found[1] = progress->rows + 1));
}

/* Takes the examples, the keys, their table and the defaults. Its first parameter says whether they
 * are sequence examples, and the others are a `Feature` for each key. */
ROUTINE(parse_examples) {
    const Array *examples = &call->inputs[0], *keys = &call->inputs[1];
    Parser p = {
        .call = call,
        .keys = keys,
        .table = &call->inputs[2],
        .features = (const Feature *)(call->parameters + 1),
        .progress = zeroed_scratch(call, keys->count, sizeof(Progress)),
        .is_sequence = call->parameters[0],
    };
    if (!p.progress) return false;
    for (int64_t i = 0; i < keys->count; i++) {
        if (p.features[i].form != FIXED && !begin_feature(call, &p.features[i])) return false;
    }
    for (; p.example < examples->count; p.example++) {
        const Text example = text_at(examples, p.example);
        if (example.size > INT32_MAX) return bad_example(&p);
        if (!find_messages(&p, example) || !store_features(&p)) return false;
        if (!may_work_on(call, 4 * (example.size + keys->count))) return false;
    }
    for (int64_t i = 0; i < keys->count; i++) {
        if (p.features[i].form != FIXED && !end_feature(call, &p.features[i], &p.progress[i]))
            return false;
    }
    return true;
}
