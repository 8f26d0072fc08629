/* Routines for lookup tables.
 *
 * A table is one block of int64 that holds no address, so processes can share it. A program knows
 * only where it begins, and so does not depend on its contents. */
#include <inttypes.h>

#include "routine.h"

/* These are numbered as in _cpu/tables.py. */
typedef enum { IMMUTABLE, MUTABLE, DENSE } Kind;

/* The slots, the keys, the values and the bytes of all strings follow this, in that order.
 *
 * A slot is 0, or the upper half of a key's hash with its row plus 1. A key is an int64 or an
 * `Entry`. A dense table has two more keys than `rows`, which mark its free and deleted buckets. */
typedef struct {
    int64_t kind, key_dtype, value_dtype;
    int64_t width; /* the elements in each value */
    int64_t rows;  /* as they were given, of which some may be repeated or unused */
    int64_t size;  /* the number of keys that can be found */
    int64_t mask;  /* the number of slots, less 1 */
    int64_t keys_at, values_at;
} Table;

/* As much of a `StoredString` as one of the kind STORED_RELATIVE needs. */
typedef struct {
    uint32_t tagged_size, offset;
} Entry;

typedef struct {
    uint64_t hash;
    int64_t number;
    Text text;
} Key;

enum { MAX_STRING_BYTES = (1 << 30) - 1, KEYS_AT_ONCE = 64 };

static uint64_t *slots_of(const Table *table) { return (uint64_t *)(table + 1); }
static char *keys_of(const Table *table) { return (char *)table + table->keys_at; }
static char *values_of(const Table *table) { return (char *)table + table->values_at; }
static String string_at(const char *entries, int64_t i) { return (String)((Entry *)entries + i); }

static inline uint64_t fold(uint64_t word) {
    __uint128_t product = (__uint128_t)word * UINT64_C(0x9E3779B97F4A7C15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t load(const char *bytes, int count) {
    uint64_t word = 0;
    memcpy(&word, bytes, count);
    return word;
}

/* Returns a word for the last eight bytes of a text. Texts of one size up to 8 differ in it. */
static inline uint64_t last_word(Text text) {
    const char *at = text.data, *end = at + text.size;
    if (text.size >= 8) return load(end - 8, 8);
    if (text.size >= 4) return load(at, 4) << 32 | load(end - 4, 4);
    return text.size ? load(at, 1) << 16 | load(at + text.size / 2, 1) << 8 | load(end - 1, 1) : 0;
}

static inline uint64_t hash_text(Text text) {
    const char *at = text.data, *end = at + text.size;
    uint64_t hash = fold(~text.size);
    for (; end - at > 8; at += 8) hash = fold(hash ^ load(at, 8));
    return fold(hash ^ last_word(text));
}

static inline Key key_at(const Array *keys, int64_t i) {
    if (keys->dtype == DT_STRING) {
        Text text = text_at(keys, i);
        return (Key){.hash = fold(hash_text(text)), .text = text};
    }
    int64_t number = index_at(keys, i);
    return (Key){.hash = fold(fold(number)), .number = number};
}

static inline bool same_text(Text a, Text b) {
    if (a.size != b.size || last_word(a) != last_word(b)) return false;
    if (a.size <= 16) return a.size <= 8 || load(a.data, 8) == load(b.data, 8);
    return !memcmp(a.data, b.data, a.size);
}

static inline int64_t row_in(uint64_t slot) { return (int64_t)(uint32_t)slot - 1; }

/* Returns the first slot from `at` on that is free, or has the upper half of this hash. */
static inline uint64_t *next_candidate(const Table *table, uint64_t hash, uint64_t at) {
    for (;; at++) {
        uint64_t *slot = slots_of(table) + (at & table->mask);
        if (!((*slot ^ hash) >> 32) || !*slot) return slot;
    }
}

static inline bool has_key(const Table *table, int64_t row, Key key) {
    return table->key_dtype == DT_STRING
               ? same_text(key.text, text_of(string_at(keys_of(table), row)))
               : key.number == ((int64_t *)keys_of(table))[row];
}

/* Returns the slot that has a key, or else the free one in which it belongs. */
static inline uint64_t *slot_for(const Table *table, Key key) {
    uint64_t *slot = next_candidate(table, key.hash, key.hash);
    while (*slot && !has_key(table, row_in(*slot), key))
        slot = next_candidate(table, key.hash, slot - slots_of(table) + 1);
    return slot;
}

static void set_slot(uint64_t *slot, Key key, int64_t row) {
    *slot = key.hash >> 32 << 32 | (uint64_t)(row + 1);
}

/* Returns the bytes of an array's strings, or -1 if one is too long for an `Entry`. */
static int64_t text_bytes(const Array *array) {
    int64_t total = 0;
    for (int64_t i = 0; array->dtype == DT_STRING && i < array->count; i++) {
        if (text_at(array, i).size > MAX_STRING_BYTES) return -1;
        total += text_at(array, i).size;
    }
    return total;
}

/* Copies strings to `*bytes`, which it advances, and makes an entry for each. */
static void store_strings(const Array *strings, Entry *entries, char **bytes) {
    for (int64_t i = 0; i < strings->count; i++) {
        Text text = text_at(strings, i);
        entries[i] = (Entry){text.size << 2 | STORED_RELATIVE, *bytes - (char *)&entries[i]};
        *bytes = (char *)memcpy(*bytes, text.data, text.size) + text.size;
    }
}

static void store_keys(const Array *keys, char *target, char **bytes) {
    if (keys->dtype == DT_STRING) return store_strings(keys, (Entry *)target, bytes);
    for (int64_t i = 0; i < keys->count; i++) ((int64_t *)target)[i] = index_at(keys, i);
}

static bool same_values(const Array *values, int64_t a, int64_t b) {
    const char *data = values->data;
    if (values->dtype == DT_STRING) return same_text(text_at(values, a), text_at(values, b));
    if (values->dtype == DT_FLOAT) return ((float *)data)[a] == ((float *)data)[b];
    if (values->dtype == DT_DOUBLE) return ((double *)data)[a] == ((double *)data)[b];
    return !memcmp(data + a * values->itemsize, data + b * values->itemsize, values->itemsize);
}

/* Makes a table of the kind in the parameter. It takes a vector of keys, a matrix with a row for
 * each, and the keys that mark a dense table's unused buckets. */
ROUTINE(build_table) {
    const Array *keys = &call->inputs[0], *values = &call->inputs[1], *marks = &call->inputs[2];
    const int64_t rows = keys->count, all_rows = rows + marks->count;
    int64_t capacity = 8;
    while (capacity < 2 * all_rows) capacity *= 2;
    const int64_t keys_at = sizeof(Table) + 8 * capacity, values_at = keys_at + 8 * all_rows;
    const int64_t strings_at = values_at + values->count * values->itemsize;
    const int64_t sizes[] = {text_bytes(keys), text_bytes(values), text_bytes(marks)};
    const int64_t end = strings_at + sizes[0] + sizes[1] + sizes[2];
    const bool has_strings = keys->dtype == DT_STRING || values->dtype == DT_STRING;
    if (all_rows >= UINT32_MAX || (sizes[0] | sizes[1] | sizes[2]) < 0 ||
        (has_strings && end - keys_at > UINT32_MAX))
        return fail(call, ERROR_DECLINED, "a table's keys and values take more than 4 GiB");
    /* The last entry, too, is read as a whole `StoredString`. */
    call->found[0] = (end + sizeof(StoredString) + 7) / 8;
    Table *table = output(call, 0, call->found[0]);
    if (!table) return false;
    memset(table, 0, 8 * call->found[0]);
    *table = (Table){call->parameters[0], keys->dtype, values->dtype, values->dims[1], rows, 0,
                     capacity - 1,        keys_at,     values_at};

    char *bytes = (char *)table + strings_at;
    store_keys(keys, keys_of(table), &bytes);
    store_keys(marks, keys_of(table) + 8 * rows, &bytes);
    if (values->dtype == DT_STRING) {
        store_strings(values, (Entry *)values_of(table), &bytes);
    } else {
        memcpy(values_of(table), values->data, values->count * values->itemsize);
    }

    for (int64_t i = 0; i < marks->count; i++) {
        Key key = key_at(marks, i);
        if (*slot_for(table, key)) return INVALID("Empty and deleted keys cannot be equal");
        set_slot(slot_for(table, key), key, rows + i);
    }
    for (int64_t row = 0; row < rows; row++) {
        Key key = key_at(keys, row);
        uint64_t *slot = slot_for(table, key);
        const int64_t earlier = row_in(*slot);
        if (earlier < 0 || table->kind == MUTABLE) set_slot(slot, key, row);
        table->size += earlier < 0;
        if (earlier >= 0 && table->kind == IMMUTABLE && !same_values(values, earlier, row))
            return fail(call, ERROR_FAILED_PRECONDITION,
                        "HashTable has different value for same key: entries %" PRId64
                        " and %" PRId64 " differ",
                        earlier, row);
    }
    return true;
}

/* Two ops may open one table with different types, so the rule's word is not enough. */
static bool check_types(Invocation *call, const Table *table, int64_t key_dtype,
                        int64_t value_dtype, int64_t width) {
    if (table->key_dtype == key_dtype && table->value_dtype == value_dtype && table->width == width)
        return true;
    return INVALID("Conflicting key/value dtypes or shapes for a table");
}

static inline void copy_row(char *target, const char *source, int64_t bytes) {
    if (bytes == 8) {
        memcpy(target, source, 8);
    } else {
        memcpy(target, source, bytes);
    }
}

static inline void read_value(const Table *table, int64_t row, char *target, int64_t bytes) {
    if (table->value_dtype != DT_STRING)
        return copy_row(target, values_of(table) + row * bytes, bytes);
    for (int64_t i = 0; i < table->width; i++)
        ((String *)target)[i] = string_at(values_of(table), row * table->width + i);
}

/* Finds the row of each of some keys, or -1, and returns the bytes of their texts.
 *
 * Each stage is a loop of its own. A branch that goes astray then does not first have to wait for
 * the loads of the stages before it, and the loads for many keys overlap. */
static inline int64_t find_rows(const Table *table, const Array *keys, int64_t first, int64_t count,
                                int64_t *rows) {
    Key wanted[KEYS_AT_ONCE];
    int64_t text_bytes = 0;
    for (int64_t i = 0; i < count; i++) {
        wanted[i] = key_at(keys, first + i);
        text_bytes += wanted[i].text.size;
        __builtin_prefetch(slots_of(table) + (wanted[i].hash & table->mask));
    }
    for (int64_t i = 0; i < count; i++) {
        rows[i] = row_in(*next_candidate(table, wanted[i].hash, wanted[i].hash));
        __builtin_prefetch((int64_t *)keys_of(table) + rows[i]);
    }
    for (int64_t i = 0; i < count; i++) {
        if (rows[i] >= 0 && !has_key(table, rows[i], wanted[i]))
            rows[i] = row_in(*slot_for(table, wanted[i]));
    }
    return text_bytes;
}

/* Takes a table, keys, and one default or one for each key. The parameter is a value's width. */
ROUTINE(find_in_table) {
    const Table *table = call->inputs[0].data;
    const Array *keys = &call->inputs[1], *defaults = &call->inputs[2];
    const int64_t width = call->parameters[0], bytes = width * defaults->itemsize;
    if (!check_types(call, table, keys->dtype, defaults->dtype, width)) return false;
    if (table->kind == DENSE && keys->rank && keys->count != keys->dims[0])
        return INVALID("Expected key shape [%" PRId64 "], since the table is dense", keys->dims[0]);
    char *found = output(call, 0, keys->count * width);
    if (!found) return false;
    /* Only this kind of table looks beyond the first default. */
    const int64_t step = table->kind == MUTABLE && defaults->count > width ? bytes : 0;
    for (int64_t first = 0; first < keys->count; first += KEYS_AT_ONCE) {
        const int64_t count =
            keys->count - first < KEYS_AT_ONCE ? keys->count - first : KEYS_AT_ONCE;
        int64_t rows[KEYS_AT_ONCE];
        if (!may_work_on(call, find_rows(table, keys, first, count, rows))) return false;
        for (int64_t i = 0; i < count; i++, found += bytes) {
            if (rows[i] >= table->rows)
                return INVALID("Using the %s_key as a table key is not allowed",
                               rows[i] == table->rows ? "empty" : "deleted");
            if (rows[i] >= 0) read_value(table, rows[i], found, bytes);
            if (rows[i] < 0)
                copy_row(found, (const char *)defaults->data + (first + i) * step, bytes);
        }
    }
    return true;
}

ROUTINE(table_size) {
    int64_t *size = output(call, 0, 1);
    if (size) *size = ((const Table *)call->inputs[0].data)->size;
    return size != NULL;
}

/* Gives a table's keys and values, whose width is the parameter. A dense one gives all buckets. */
ROUTINE(export_table) {
    const Table *table = call->inputs[0].data;
    Output *keys = &call->outputs[0], *values = &call->outputs[1];
    if (!check_types(call, table, keys->dtype, values->dtype, call->parameters[0])) return false;
    const int64_t count = table->kind == DENSE ? table->rows : table->size;
    const int64_t bytes = table->width * values->itemsize;
    if (!output(call, 0, count) || !output(call, 1, count * table->width)) return false;
    bool *is_used = zeroed_scratch(call, table->rows + 2, sizeof *is_used);
    if (!is_used) return false;
    for (int64_t at = 0; at <= table->mask; at++) {
        if (slots_of(table)[at]) is_used[row_in(slots_of(table)[at])] = true;
    }
    for (int64_t row = 0, i = 0; row < table->rows; row++) {
        if (!is_used[row] && table->kind != DENSE) continue;
        if (keys->dtype == DT_STRING) {
            ((String *)keys->data)[i] = string_at(keys_of(table), row);
        } else {
            set_index(keys, i, ((int64_t *)keys_of(table))[row]);
        }
        read_value(table, row, (char *)values->data + i++ * bytes, bytes);
    }
    call->found[0] = count;
    return true;
}

/* Gives, for each element of a vector of int64, the position of the first that is equal to it. */
ROUTINE(first_positions) {
    const int64_t *items = call->inputs[0].data, count = call->inputs[0].count;
    int64_t capacity = 8;
    while (capacity < 2 * count) capacity *= 2;
    int64_t *slots = zeroed_scratch(call, capacity, sizeof *slots); /* each position, plus 1 */
    int64_t *firsts = output(call, 0, count);
    if (!slots || !firsts) return false;
    for (int64_t i = 0; i < count; i++) {
        /* The address is a seed, so that no input can be made to collide. */
        int64_t at = fold(fold(items[i] ^ (uintptr_t)slots)) & (capacity - 1);
        while (slots[at] && items[slots[at] - 1] != items[i]) at = (at + 1) & (capacity - 1);
        if (!slots[at]) slots[at] = i + 1;
        firsts[i] = slots[at] - 1;
    }
    return true;
}
