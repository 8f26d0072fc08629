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

typedef enum { FLOATS, DOUBLES, LONGS } Ranked;

#define RANKS_LOWER(T)                                      \
    (ELEMENT_AT(T, values, a) < ELEMENT_AT(T, values, b) || \
     (ELEMENT_AT(T, values, a) == ELEMENT_AT(T, values, b) && a > b))

INLINE bool ranks_lower(const char *values, Ranked type, int32_t a, int32_t b) {
    return type == FLOATS    ? RANKS_LOWER(f32)
           : type == DOUBLES ? RANKS_LOWER(f64)
                             : RANKS_LOWER(i64);
}

/* Puts `index` into the gap at `position` of a heap whose root ranks lowest. */
INLINE void sift_down(int32_t *heap, int64_t size, int64_t position, int32_t index,
                      const char *values, Ranked type) {
    for (int64_t child; (child = 2 * position + 1) < size; position = child) {
        child += child + 1 < size && ranks_lower(values, type, heap[child + 1], heap[child]);
        if (!ranks_lower(values, type, heap[child], index)) break;
        heap[position] = heap[child];
    }
    heap[position] = index;
}

/* A kernel on rows, which gives the indices of the k greatest elements in order. The parameter is
 * k. It fails on NaN, and leaves that rare call to the fallback. */
INLINE bool find_greatest(const Task *task, int64_t begin, int64_t end, Ranked type) {
    const int64_t count = task->step->dims[1], k = task->parameters[0];
    for (int64_t row = begin; row < end; row++) {
        int32_t *heap = (int32_t *)ROW_AT(0, row);
        const char *values = ROW_AT(1, row);
        if (type == FLOATS && isnan(maximum_of(values, count)[0])) return false;
        for (int64_t i = 0; type == DOUBLES && i < count; i++) {
            if (isnan(ELEMENT_AT(f64, values, i))) return false;
        }
        for (int64_t i = k - 1; i >= 0; i--) sift_down(heap, k, i, i, values, type);
        for (int64_t i = k; i < count; i++) {
            if (ranks_lower(values, type, heap[0], i)) sift_down(heap, k, 0, i, values, type);
        }
        for (int64_t size = k - 1; size > 0; size--) {
            int32_t lowest = heap[0];
            sift_down(heap, size, 0, heap[size], values, type);
            heap[size] = lowest;
        }
    }
    return true;
}

#define DEFINE_TOP_K(name, type)                                     \
    static bool name(const Task *task, int64_t begin, int64_t end) { \
        return find_greatest(task, begin, end, type);                \
    }

DEFINE_TOP_K(top_k, FLOATS)
DEFINE_TOP_K(top_k_rows_f64, DOUBLES)
DEFINE_TOP_K(top_k_rows_i64, LONGS)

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

enum { FEW_BOUNDARIES = 16 * LANES }; /* Comparing with all of these is faster than a search. */

/* Finds the buckets of contiguous floats in whole vectors, and returns how many it has done. */
INLINE int64_t count_boundaries(char *buckets, const char *values, int64_t width,
                                const char *boundaries, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES) {
        f32 x = VECTOR_AT(f32, values + i * sizeof(float));
        i32 reached = (int32_t)count + (i32){0};
        for (int64_t k = 0; k < count; k++) reached += x < ELEMENT_AT(f32, boundaries, k);
        VECTOR_AT(i32, buckets + i * sizeof(int32_t)) = reached;
    }
    return i;
}

/* Finds the bucket of each number. Operands: the result as int32, floats or doubles, and sorted
 * floats as boundaries, of which the parameter is the number. The loops are those of an elementwise
 * step. NaN goes into the last bucket. */
static bool bucketize(const Task *task, int64_t begin, int64_t end) {
    bool is_wide = task->step->operands[1].itemsize == 8;
    for (Block block; begin < end;) {
        begin += find_block(task->step, begin, end - begin, &block);
        Window result = window_on(task, 0, &block), values = window_on(task, 1, &block);
        bool counts = !is_wide && values.stride == sizeof(float) &&
                      result.stride == sizeof(int32_t) && task->parameters[0] <= FEW_BOUNDARIES;
        for (int64_t row = 0; row < block.rows; row++) {
            int64_t i = 0;
            if (counts)
                i = count_boundaries(moved(result, row, 0).data, moved(values, row, 0).data,
                                     block.width, task->data[2], task->parameters[0]);
            for (; i < block.width; i++) {
                const char *at = moved(values, row, i).data;
                double x = is_wide ? ELEMENT_AT(f64, at, 0) : ELEMENT_AT(f32, at, 0);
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
