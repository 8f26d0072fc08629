/* Routines for decoding labels. */
#include <inttypes.h>

#include "tfcy/_cpu/routines/routine.h"

static double score_at(const Array *scores, int64_t i) {
    return scores->itemsize == 4 ? ((const float *)scores->data)[i]
                                 : ((const double *)scores->data)[i];
}

/* Returns the first class that no later one beats, and stores its score. */
static int64_t best_class(const Array *scores, int64_t step, int64_t row, double *most) {
    const int64_t classes = scores->dims[2], first = (step * scores->dims[1] + row) * classes;
    int64_t best = 0;
    *most = score_at(scores, first);
    for (int64_t i = 1; i < classes; i++) {
        if (score_at(scores, first + i) > *most) *most = score_at(scores, first + i), best = i;
    }
    return best;
}

/* Takes scores [time, row, class], and each row's length. It gives the labels as a sparse matrix,
 * and each row's negated sum of scores. The parameters are the blank class, and whether to merge
 * repeats. */
ROUTINE(decode_greedily) {
    const Array *scores = &call->inputs[0], *lengths = &call->inputs[1];
    const int64_t steps = scores->dims[0], rows = scores->dims[1];
    if (lengths->count != rows)
        return fail(call, ERROR_FAILED_PRECONDITION, "len(sequence_length) != batch_size");
    int64_t *places = output(call, 0, 2 * steps * rows), *labels = output(call, 1, steps * rows);
    int64_t *shape = output(call, 2, 2), count = 0;
    void *costs = output(call, 3, rows);
    if (!places || !labels || !shape || !costs) return false;
    shape[0] = rows, shape[1] = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t length = index_at(lengths, row), first = count;
        if (length > steps)
            return fail(call, ERROR_FAILED_PRECONDITION,
                        "sequence_length(%" PRId64 ") is above %" PRId64, row, steps);
        double cost = 0, score;
        for (int64_t step = 0, last = -1; step < length; step++) {
            const int64_t best = best_class(scores, step, row, &score);
            cost -= score;
            if (best != call->parameters[0] && !(call->parameters[1] && best == last)) {
                places[2 * count] = row, places[2 * count + 1] = count - first;
                labels[count++] = best;
            }
            last = best;
        }
        if (scores->itemsize == 4) ((float *)costs)[row] = (float)cost;
        if (scores->itemsize == 8) ((double *)costs)[row] = cost;
        if (count - first > shape[1]) shape[1] = count - first;
    }
    call->found[0] = count;
    return output(call, 0, 2 * count) && output(call, 1, count);
}
