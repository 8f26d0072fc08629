/* Routines that join strings. The first input of each is the separator. */
#include "common.h"

/* Joins the elements that have the same place in all other inputs. */
ROUTINE(join_inputs) {
    const Text separator = text_at(&call->inputs[0], 0);
    const Array *first = call->inputs + 1, *end = call->inputs + call->input_count;
    for (int64_t i = 0; i < call->outputs[0].count; i++) {
        int64_t size = -separator.size;
        for (const Array *x = first; x < end; x++)
            size += separator.size + text_at(x, place_in(x, i)).size;
        char *target = new_string(call, (String *)call->outputs[0].data + i, size);
        if (!target) return false;
        for (const Array *x = first; x < end; x++) {
            if (x > first) target = copy_text(target, separator);
            target = copy_text(target, text_at(x, place_in(x, i)));
        }
    }
    return true;
}

ROUTINE(join_rows) {
    const Text separator = text_at(&call->inputs[0], 0);
    const Array *x = &call->inputs[1];
    const int64_t width = x->dims[1];
    for (int64_t row = 0; row < x->dims[0]; row++) {
        int64_t size = width ? (width - 1) * separator.size : 0;
        for (int64_t i = 0; i < width; i++) size += text_at(x, row * width + i).size;
        char *target = new_string(call, (String *)call->outputs[0].data + row, size);
        if (!target) return false;
        for (int64_t i = 0; i < width; i++) {
            if (i) target = copy_text(target, separator);
            target = copy_text(target, text_at(x, row * width + i));
        }
    }
    return true;
}

/* Joins the rows of a matrix that have the same segment. No separator follows an empty start. */
ROUTINE(join_segments) {
    const Text separator = text_at(&call->inputs[0], 0);
    const Array *x = &call->inputs[1], *segments = &call->inputs[2];
    const int64_t width = x->dims[1], count = call->outputs[0].count;
    for (int64_t row = 0; row < segments->count; row++) {
        int64_t segment = index_at(segments, row), limit = call->outputs[0].dims[0];
        if (segment < 0 || segment >= limit)
            return INVALID("segment_ids[%" PRId64 "] = %" PRId64 " is not in [0, %" PRId64 ")", row,
                           segment, limit);
    }
    int64_t *sizes = zeroed_scratch(call, count, sizeof *sizes);
    char **starts = scratch(call, count, sizeof *starts);
    if (!sizes || !starts) return false;
    for (int64_t i = 0; i < x->count; i++) {
        int64_t *size = &sizes[index_at(segments, i / width) * width + i % width];
        *size += (*size ? separator.size : 0) + text_at(x, i).size;
    }
    for (int64_t i = 0; i < count; i++) {
        if (!(starts[i] = new_string(call, (String *)call->outputs[0].data + i, sizes[i])))
            return false;
        sizes[i] = 0;
    }
    for (int64_t i = 0; i < x->count; i++) {
        int64_t at = index_at(segments, i / width) * width + i % width;
        char *end = starts[at] + sizes[at];
        if (sizes[at]) end = copy_text(end, separator);
        sizes[at] = copy_text(end, text_at(x, i)) - starts[at];
    }
    return true;
}

/* The words of one row, and what is needed to make its n-grams. */
typedef struct {
    const String *words;
    int64_t count, padding; /* A negative padding is as much as a width allows. */
    Text separator, left, right;
} Sentence;

static int64_t padding_for(const Sentence *s, int64_t width) {
    return s->padding < 0 || s->padding >= width ? width - 1 : s->padding;
}

static int64_t ngram_count(const Sentence *s, int64_t width) {
    int64_t count = s->count + 2 * padding_for(s, width) - width + 1;
    return count > 0 ? count : 0;
}

/* Makes the n-grams of one width, and returns the end of those or NULL. */
static String *make_ngrams(Draft *draft, const Sentence *s, int64_t width, String *ngrams) {
    const int64_t first = -padding_for(s, width), end = first + ngram_count(s, width);
    for (int64_t start = first; start < end; start++, ngrams++) {
        if (width == 1) {
            *ngrams = s->words[start];
            continue;
        }
        for (int64_t i = start; i < start + width; i++) {
            if (i > start) append(draft, s->separator);
            append(draft, i < 0 ? s->left : i >= s->count ? s->right : text_of(s->words[i]));
        }
        if (!finish(draft, ngrams) || !may_work_on(draft->call, width)) return NULL;
    }
    return ngrams;
}

/* Takes the separator with the two pads, words, and their row splits. The parameters are the
 * padding, whether a row that is too short gives one n-gram, and the widths. */
ROUTINE(join_ngrams) {
    const Array *texts = &call->inputs[0], *words = texts + 1, *splits = texts + 2;
    const int64_t *widths = call->parameters + 2, width_count = call->parameter_count - 2;
    if (!check_row_splits(call, splits, words->count)) return false;
    Sentence s = {
        NULL, 0, call->parameters[0], text_at(texts, 0), text_at(texts, 1), text_at(texts, 2)};
    Output *ends = &call->outputs[1];
    int64_t total = 0;
    for (int64_t row = 0; row < splits->count; row++) {
        if (row && words->count) { /* Without any word, TensorFlow pads nothing. */
            int64_t count = 0;
            s.count = index_at(splits, row) - index_at(splits, row - 1);
            for (int64_t i = 0; i < width_count; i++) count += ngram_count(&s, widths[i]);
            total += count ? count : call->parameters[1] && s.count;
        }
        if (total > INT32_MAX) return fail(call, ERROR_DECLINED, "there are too many n-grams");
        set_index(ends, row, total);
    }
    String *ngrams = output(call, 0, call->found[0] = total);
    if (!ngrams) return false;
    Draft draft;
    open_draft(&draft, call);
    for (int64_t row = 1; row < splits->count && total; row++) {
        String *first = ngrams;
        s.words = (const String *)words->data + index_at(splits, row - 1);
        s.count = index_at(splits, row) - index_at(splits, row - 1);
        for (int64_t i = 0; i < width_count && ngrams; i++)
            ngrams = make_ngrams(&draft, &s, widths[i], ngrams);
        if (ngrams == first && call->parameters[1] && s.count)
            ngrams = make_ngrams(&draft, &s, s.count + 2 * s.padding, ngrams);
        if (!ngrams) return false;
    }
    return true;
}
