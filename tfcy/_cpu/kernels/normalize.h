/* Layer normalization and RMS normalization. Their scale and their offset are in the epilogue. */

typedef struct {
    int64_t centers; /* it subtracts the mean */
} NormalizeParameters;

static f32 squared_distances_in_lanes(const char *data, int64_t count, f32 center) {
    if (count > PLAIN_SUM_VECTORS * LANES) {
        int64_t half = padded(count / 2);
        return squared_distances_in_lanes(data, half, center) +
               squared_distances_in_lanes(data + half * 4, count - half, center);
    }
    f32 total = splat(0);
    for (; count >= LANES; count -= LANES, data += sizeof(f32)) {
        f32 distance = VECTOR_AT(f32, data) - center;
        total = multiply_add(distance, distance, total);
    }
    if (!count) return total;
    f32 distance = choose(first_lanes(count), load_part(data, count) - center, splat(0));
    return multiply_add(distance, distance, total);
}

/* A kernel on rows. Operands: the result, the rows, the epsilon that is added to their variance, and
 * those of the epilogue, which follows the parameters. */
static bool normalize(const Task *task, int64_t begin, int64_t end) {
    const NormalizeParameters *p = (const NormalizeParameters *)task->parameters;
    const Epilogue *epilogue = (const Epilogue *)(p + 1);
    const int64_t count = task->step->dims[1];
    Window windows[MAX_OPERANDS];
    find_matrices(task, 0, 0, 0, windows);
    for (int64_t rows; begin < end; begin += rows) {
        rows = tile_rows(end - begin);
        /* Each pass takes all rows, whose sums then need not wait for one another. */
        f32 means[TILE_ROWS], scales[TILE_ROWS];
        for (int64_t r = 0; r < rows; r++)
            means[r] = p->centers ? add_of(ROW_AT(1, begin + r), count) / (float)count : splat(0);
        for (int64_t r = 0; r < rows; r++) {
            f32 total = squared_distances_in_lanes(ROW_AT(1, begin + r), count, means[r]);
            FOLD_LANES(add_lanes, total)
            scales[r] = 1 / square_root(total / (float)count + ELEMENT_AT(f32, task->data[2], 0));
        }
        for (int64_t r = 0; r < rows; r++) {
            char *result = ROW_AT(0, begin + r);
            const char *data = ROW_AT(1, begin + r);
            const f32 mean = means[r], scale = scales[r];
            MAP_ROW(result, data, count, (x - mean) * scale)
        }
        if (!is_empty(epilogue) && !finish_sums(task->step, epilogue, windows,
                                                moved(windows[0], begin, 0), begin, begin + rows, 0, count))
            return false;
    }
    return true;
}
