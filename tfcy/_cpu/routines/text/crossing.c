/* Crosses of dense, sparse and ragged columns: in each row, all ways to take one item of each. */
#include "hashes.h"
#include "numerals.h"

/* How a column's rows are found. A sparse one ends at an index that is out of order, unless it is
 * lenient: then that item joins the present row. */
enum { DENSE, SPARSE, LENIENT_SPARSE, RAGGED };

enum { STEP_WORK = 16 }; /* what a row or an item counts for in `may_work_on` */

/* The elements of the first input, which matter only for hashes. */
typedef struct {
    int64_t buckets, is_strong, key[2];
} Settings;

typedef struct {
    const Array *values, *layout;
    int64_t kind;
    int64_t start, end, at; /* the items of the present row, and the one that is taken */
} Column;

typedef struct {
    Invocation *call;
    const Settings *settings;
    Column *columns, *last;
    bool is_salted; /* The key is SipHash's. Otherwise its first half begins each hash. */
} Cross;

/* Moves on to `row`, which is 0 or the next one. Returns its number of crosses, or -1. */
static int64_t enter_row(Cross *cross, int64_t row) {
    int64_t count = 1;
    bool is_empty = false;
    for (Column *c = cross->columns; c <= cross->last; c++) {
        c->at = c->start = c->end = row ? c->end : 0;
        if (c->kind == DENSE) {
            c->end += c->values->dims[1];
        } else if (c->kind == RAGGED) {
            c->end = index_at(c->layout, row + 1);
        } else {
            for (const int64_t *indices = c->layout->data; c->end < c->values->count; c->end++) {
                int64_t own = indices[2 * c->end];
                if (own > row || (own < row && c->kind == SPARSE)) break;
            }
        }
        count = size_product(count, c->end - c->start);
        is_empty |= c->end == c->start;
    }
    return is_empty ? 0 : count;
}

static void take_next(Cross *cross) {
    for (Column *c = cross->last; ++c->at == c->end && c > cross->columns; c--) c->at = c->start;
}

static uint64_t item_hash(const Cross *cross, const Column *c) {
    Text text;
    if (c->values->dtype == DT_STRING) {
        text = text_at(c->values, c->at);
        cross->call->work += text.size;
    } else if (cross->is_salted && c->kind == SPARSE) { /* TensorFlow hashes just four bytes. */
        text = (Text){(const char *)c->values->data + 8 * c->at, 4};
    } else {
        return index_at(c->values, c->at);
    }
    const Settings *settings = cross->settings;
    return settings->is_strong ? sip_hash(text, settings->key[0], settings->key[1])
                               : farm_hash(text);
}

static int64_t hashed_cross(const Cross *cross) {
    const Column *c = cross->columns;
    uint64_t hash = cross->is_salted ? item_hash(cross, c++) : (uint64_t)cross->settings->key[0];
    for (; c <= cross->last; c++) hash = paired_hash(hash, item_hash(cross, c));
    return hash % (cross->settings->buckets > 0 ? cross->settings->buckets : INT64_MAX);
}

static bool joined_cross(const Cross *cross, Draft *draft, String *string) {
    for (const Column *c = cross->columns; c <= cross->last; c++) {
        if (c > cross->columns) append(draft, text_at(&cross->call->inputs[1], 0));
        if (c->values->dtype == DT_STRING) {
            append(draft, text_at(c->values, c->at));
        } else {
            append_integer(draft, index_at(c->values, c->at));
        }
    }
    return finish(draft, string);
}

/* Counts the crosses, and the most that a row has. A sparse column may claim any number of rows. */
static bool count_crosses(Cross *cross, int64_t rows, int64_t *total, int64_t *longest) {
    Invocation *call = cross->call;
    *total = *longest = 0;
    for (int64_t row = 0; row < rows; row++) {
        int64_t count = enter_row(cross, row);
        if (count < 0 || __builtin_add_overflow(*total, count, total))
            return INVALID("the number of crosses overflows int64");
        if (count > *longest) *longest = count;
        if (!may_work_on(call, STEP_WORK)) return false;
    }
    return true;
}

/* Takes the `Settings`, a separator, and the values and the layout of each column. The parameters
 * are the number of rows, `is_salted`, and the kind of each column.
 *
 * It gives the crosses and their layout: either row splits, or indices and the longest row. */
ROUTINE(cross_columns) {
    const int64_t rows = call->parameters[0], width = call->parameter_count - 2;
    Column *columns = scratch(call, width, sizeof *columns);
    if (!columns) return false;
    for (int64_t i = 0; i < width; i++) {
        const Array *own = &call->inputs[2 + 2 * i];
        columns[i] = (Column){.values = own, .layout = own + 1, .kind = call->parameters[2 + i]};
        if (columns[i].kind == RAGGED && !check_row_splits(call, own + 1, own->count)) return false;
    }
    Cross cross = {call, call->inputs[0].data, columns, columns + width - 1, call->parameters[1]};
    int64_t total, longest;
    if (!count_crosses(&cross, rows, &total, &longest)) return false;
    const bool is_sparse = call->output_count == 3;
    if (!is_sparse && call->outputs[1].itemsize == 4 && total > INT32_MAX)
        return INVALID("the number of crosses overflows int32");
    void *values = output(call, 0, total);
    int64_t *indices = is_sparse && values ? output(call, 1, size_product(total, 2)) : NULL;
    if (!values || (is_sparse && !indices)) return false;
    if (call->outputs[0].slot) call->found[0] = total;
    set_index(&call->outputs[is_sparse ? 2 : 1], 0, is_sparse ? longest : 0);
    Draft draft;
    open_draft(&draft, call);
    for (int64_t row = 0, done = 0; row < rows; row++) {
        for (int64_t i = 0, count = enter_row(&cross, row); i < count; i++, done++) {
            if (is_sparse) *indices++ = row, *indices++ = i;
            if (call->outputs[0].dtype == DT_INT64) {
                ((int64_t *)values)[done] = hashed_cross(&cross);
            } else if (!joined_cross(&cross, &draft, (String *)values + done)) {
                return false;
            }
            take_next(&cross);
            if (!may_work_on(call, STEP_WORK * width)) return false;
        }
        if (!is_sparse) set_index(&call->outputs[1], row + 1, done);
        if (!may_work_on(call, STEP_WORK)) return false;
    }
    return true;
}
