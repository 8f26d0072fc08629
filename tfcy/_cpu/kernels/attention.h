/* Attention: softmax(Q K) V, with elementwise work before and after the softmax, such as a scale
 * and a mask. The scores of a few queries at a time stay in the thread's scratch, so memory is
 * linear in the length. */

typedef struct {
    int64_t block_rows, blocks;
    int64_t score_stride; /* in bytes, and at least whole vectors */
    int64_t first_words;  /* the length of the first of the two epilogues that follow */
} AttentionParameters;

/* Replaces `count` vectors by exp(x - top), and returns their sum. */
INLINE f32 exponentiate(f32 *scores, f32 top, const int count) {
    f32 x[ABREAST], total = splat(0);
    EACH_ONE x[n] = (scores[n] - top) * LOG2_E;
    two_to_the(x, count);
    EACH_ONE total += scores[n] = x[n];
    return total;
}

/* Replaces `keys` scores by their softmax. It may overwrite the rest of their last vector. */
static void weigh_scores(f32 *scores, int64_t keys) {
    const int count = ABREAST;
    const int64_t vectors = padded(keys) / LANES, whole = vectors / count * count;
    f32 *last = &scores[vectors - 1];
    *last = choose(first_lanes(keys - (vectors - 1) * LANES), *last, splat(-INFINITY));
    /* This skips a NaN, which reaches the total all the same. */
    f32 tops[ABREAST], top = splat(-INFINITY), total = splat(0);
    EACH_ONE tops[n] = top;
    for (int64_t i = 0; i < whole; i += count)
        EACH_ONE tops[n] = if_greater(scores[i + n], tops[n]);
    for (int64_t i = whole; i < vectors; i++) top = if_greater(scores[i], top);
    EACH_ONE top = if_greater(tops[n], top);
    FOLD_LANES(if_greater, top)
    for (int64_t i = 0; i < whole; i += count) total += exponentiate(scores + i, top, count);
    for (int64_t i = whole; i < vectors; i++) total += exponentiate(scores + i, top, 1);
    FOLD_LANES(add_lanes, total)
    const f32 scale = 1 / total;
    for (int64_t i = 0; i < vectors; i++) scores[i] *= scale;
}

/* Loops: those of the batch, the queries, the keys, the width of a key, and that of a value.
 * Operands: the result, Q, packed K, packed V, and those of the epilogues. The rows of the first
 * two are dense. A unit is a block of queries. */
static bool attention(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const AttentionParameters *p = (const AttentionParameters *)task->parameters;
    const Epilogue *before = (const Epilogue *)(p + 1);
    const Epilogue *after = (const Epilogue *)((const int64_t *)before + p->first_words);
    const int64_t loops = step->rank - 4, *dims = step->dims + loops, keys = dims[1];
    const Window scores = {task->scratch, p->score_stride, 4};
    Window windows[MAX_OPERANDS];
    Tile tile = {.windows = windows};
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t top = unit % p->blocks * p->block_rows;
        int64_t rows = smaller(dims[0] - top, p->block_rows);
        find_matrices(task, loops, unit / p->blocks, loops, windows);
        for (int64_t i = 0; i < step->operand_count; i++) windows[i] = moved(windows[i], top, 0);
        const Window result = {windows[0].data, windows[0].row_stride, 4};
        windows[0] = scores;
        if (!multiply_block(step, &tile, before, windows[1], windows[2].data, rows, dims[2], keys))
            return false;
        for (int64_t row = 0; row < rows; row++)
            weigh_scores((f32 *)moved(scores, row, 0).data, keys);
        if (!is_empty(after) && !finish_sums(step, after, windows, scores, 0, rows, 0, keys))
            return false;
        windows[0] = result;
        multiply_block(step, &tile, NULL, scores, windows[3].data, rows, keys, dims[3]);
    }
    return true;
}
