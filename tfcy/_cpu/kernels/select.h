/* Kernels that pick elements by index, or find the indices. */

typedef struct {
    int64_t limit, stride, bytes;
    int64_t wraps; /* a negative index counts from the end */
} GatherParameters;

/* Looks up indices in a table. Operands: the result, the table and the indices. The loops are those
 * of an elementwise step, and each of its elements is a contiguous piece of `bytes`. */
static bool gather(const Task *task, int64_t begin, int64_t end) {
    const GatherParameters p = *(const GatherParameters *)task->parameters;
    bool is_wide = task->step->operands[2].itemsize == 8;
    for (Block block; begin < end;) {
        begin += find_block(task->step, begin, end - begin, &block);
        Window result = window_on(task, 0, &block), table = window_on(task, 1, &block);
        Window indices = window_on(task, 2, &block);
        for (int64_t row = 0; row < block.rows; row++) {
            for (int64_t i = 0; i < block.width; i++) {
                const char *at = moved(indices, row, i).data;
                int64_t index = is_wide ? ELEMENT_AT(i64, at, 0) : ELEMENT_AT(i32, at, 0);
                if (index < 0 && p.wraps) index += p.limit;
                if (index < 0 || index >= p.limit) return false;
                copy_bytes(moved(result, row, i).data, moved(table, row, i).data + index * p.stride,
                           p.bytes);
            }
        }
    }
    return true;
}

INLINE bool ranks_lower(const char *values, int32_t a, int32_t b) {
    float x = ELEMENT_AT(f32, values, a), y = ELEMENT_AT(f32, values, b);
    return x < y || (x == y && a > b);
}

/* Puts `index` into the gap at `position` of a heap whose root ranks lowest. */
static void sift_down(int32_t *heap, int64_t size, int64_t position, int32_t index,
                      const char *values) {
    for (int64_t child; (child = 2 * position + 1) < size; position = child) {
        child += child + 1 < size && ranks_lower(values, heap[child + 1], heap[child]);
        if (!ranks_lower(values, heap[child], index)) break;
        heap[position] = heap[child];
    }
    heap[position] = index;
}

/* A kernel on rows, which gives the indices of the k greatest floats in order. The parameter is k.
 * It fails on NaN, and leaves that rare call to the fallback. */
static bool top_k(const Task *task, int64_t begin, int64_t end) {
    const int64_t count = task->step->dims[1], k = task->parameters[0];
    for (int64_t row = begin; row < end; row++) {
        int32_t *heap = (int32_t *)ROW_AT(0, row);
        const char *values = ROW_AT(1, row);
        if (isnan(maximum_of(values, count)[0])) return false;
        for (int64_t i = k - 1; i >= 0; i--) sift_down(heap, k, i, i, values);
        for (int64_t i = k; i < count; i++) {
            if (ranks_lower(values, heap[0], i)) sift_down(heap, k, 0, i, values);
        }
        for (int64_t size = k - 1; size > 0; size--) {
            int32_t lowest = heap[0];
            sift_down(heap, size, 0, heap[size], values);
            heap[size] = lowest;
        }
    }
    return true;
}

/* A kernel on rows, which counts as int32 how often each index occurs. The parameter is the number
 * of bins. An index beyond them is left out. */
static bool bincount(const Task *task, int64_t begin, int64_t end) {
    const int64_t bins = task->parameters[0];
    bool is_wide = task->step->operands[1].itemsize == 8;
    for (int64_t row = begin; row < end; row++) {
        int32_t *counts = memset(ROW_AT(0, row), 0, bins * sizeof(int32_t));
        const char *indices = ROW_AT(1, row);
        for (int64_t i = 0; i < task->step->dims[1]; i++) {
            int64_t index = is_wide ? ELEMENT_AT(i64, indices, i) : ELEMENT_AT(i32, indices, i);
            if (index < 0) return false;
            if (index < bins) counts[index]++;
        }
    }
    return true;
}

/* Finds the bucket of each float. Operands: the result as int32, floats, and sorted boundaries, of
 * which the parameter is the number. The loops are those of an elementwise step. NaN goes into the
 * last bucket. */
static bool bucketize(const Task *task, int64_t begin, int64_t end) {
    for (Block block; begin < end;) {
        begin += find_block(task->step, begin, end - begin, &block);
        Window result = window_on(task, 0, &block), values = window_on(task, 1, &block);
        for (int64_t row = 0; row < block.rows; row++) {
            for (int64_t i = 0; i < block.width; i++) {
                float x = ELEMENT_AT(f32, moved(values, row, i).data, 0);
                int64_t low = 0;
                /* A binary search without a branch on the value, which could not be predicted. */
                for (int64_t count = task->parameters[0]; count > 1; count -= count / 2) {
                    bool is_below = x < ELEMENT_AT(f32, task->data[2], low + count / 2 - 1);
                    low += count / 2 & -(int64_t)!is_below;
                }
                low += !(x < ELEMENT_AT(f32, task->data[2], low));
                ELEMENT_AT(i32, moved(result, row, i).data, 0) = low;
            }
        }
    }
    return true;
}
