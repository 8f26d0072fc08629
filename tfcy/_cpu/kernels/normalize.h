/* Layer normalization and RMS normalization. Their scale and their offset are in the epilogue. */

typedef struct {
    int64_t centers; /* it subtracts the mean */
} NormalizeParameters;

typedef struct {
    f32 distances, squares;
} Moments;

INLINE Moments with_distance(Moments sums, f32 distance) {
    return (Moments){sums.distances + distance, multiply_add(distance, distance, sums.squares)};
}

/* Sums the distances from `center` and their squares, in each lane. */
static Moments moments_in_lanes(const char *data, int64_t count, f32 center) {
    if (count > PLAIN_SUM_VECTORS * LANES) {
        int64_t half = padded(count / 2);
        Moments a = moments_in_lanes(data, half, center);
        Moments b = moments_in_lanes(data + half * 4, count - half, center);
        return (Moments){a.distances + b.distances, a.squares + b.squares};
    }
    Moments sums = {splat(0), splat(0)};
    for (; count >= LANES; count -= LANES, data += sizeof(f32))
        sums = with_distance(sums, VECTOR_AT(f32, data) - center);
    if (!count) return sums;
    return with_distance(sums,
                         choose(first_lanes(count), load_part(data, count) - center, splat(0)));
}

/* A kernel on rows. Operands: the result, the rows, the epsilon that is added to their variance,
 * and those of the epilogue, which follows the parameters. */
static bool normalize(const Task *task, int64_t begin, int64_t end) {
    const NormalizeParameters *p = (const NormalizeParameters *)task->parameters;
    const Epilogue *epilogue = (const Epilogue *)(p + 1);
    const int64_t count = task->step->dims[1];
    const float share = 1.f / count;
    Window windows[MAX_OPERANDS];
    find_matrices(task, 0, 0, 0, windows);
    for (int64_t rows; begin < end; begin += rows) {
        rows = tile_rows(end - begin);
        /* Each pass takes all rows, whose sums then need not wait for one another. */
        f32 means[TILE_ROWS], errors[TILE_ROWS], scales[TILE_ROWS];
        for (int64_t r = 0; r < rows; r++)
            means[r] = p->centers ? add_of(ROW_AT(1, begin + r), count) * share : splat(0);
        for (int64_t r = 0; r < rows; r++) {
            Moments sums = moments_in_lanes(ROW_AT(1, begin + r), count, means[r]);
            FOLD_LANES(add_lanes, sums.distances)
            FOLD_LANES(add_lanes, sums.squares)
            /* The mean's own rounding matters in a row that lies far from zero. */
            errors[r] = p->centers ? sums.distances * share : splat(0);
            /* If the squares overflow, the variance is infinite rather than NaN. */
            f32 excess = at_most(errors[r] * errors[r], FLT_MAX);
            f32 variance = at_least(sums.squares * share - excess, 0);
            scales[r] = 1 / square_root(variance + ELEMENT_AT(f32, task->data[2], 0));
        }
        for (int64_t r = 0; r < rows; r++) {
            char *result = ROW_AT(0, begin + r);
            const char *data = ROW_AT(1, begin + r);
            const f32 mean = means[r], error = errors[r], scale = scales[r];
            MAP_ROW(result, data, count, ((x - mean) - error) * scale)
        }
        if (!is_empty(epilogue) &&
            !finish_sums(task->step, epilogue, windows, moved(windows[0], begin, 0), begin,
                         begin + rows, 0, count))
            return false;
    }
    return true;
}
