/* Reductions, running sums and softmax. Long sums are halved, which keeps their error small. The
 * order depends only on the length, and no sum is split between threads. */

enum { PLAIN_SUM_VECTORS = 32 };

/* For the kernels on rows. Loops: the rows, and the contiguous elements of one. A unit is a row. */
#define ROW_AT(operand, row) \
    (task->data[operand] + (row) * task->step->operands[operand].strides[0])

#define DEFINE_FLOAT_REDUCTION(name, combine, identity)                                          \
    static f32 name##_in_lanes(const char *data, int64_t count) {                                \
        if (count > PLAIN_SUM_VECTORS * LANES) {                                                 \
            int64_t half = padded(count / 2);                                                    \
            return combine(name##_in_lanes(data, half),                                          \
                           name##_in_lanes(data + half * 4, count - half));                      \
        }                                                                                        \
        f32 x = splat(identity);                                                                 \
        for (; count >= LANES; count -= LANES, data += sizeof(f32))                              \
            x = combine(x, VECTOR_AT(f32, data));                                                \
        if (count)                                                                               \
            x = combine(x, choose(first_lanes(count), load_part(data, count), splat(identity))); \
        return x;                                                                                \
    }                                                                                            \
    INLINE f32 name##_of(const char *data, int64_t count) {                                      \
        f32 x = name##_in_lanes(data, count);                                                    \
        FOLD_LANES(combine, x)                                                                   \
        return x;                                                                                \
    }                                                                                            \
    static bool name##_rows_f32(const Task *task, int64_t begin, int64_t end) {                  \
        for (int64_t row = begin; row < end; row++) {                                            \
            ELEMENT_AT(f32, ROW_AT(0, row), 0) =                                                 \
                name##_of(ROW_AT(1, row), task->step->dims[1])[0];                               \
        }                                                                                        \
        return true;                                                                             \
    }

DEFINE_FLOAT_REDUCTION(add, add_lanes, 0)
DEFINE_FLOAT_REDUCTION(maximum, maximum, -INFINITY)
DEFINE_FLOAT_REDUCTION(minimum, minimum, INFINITY)

static double sum_of_doubles(const char *data, int64_t count) {
    if (count > PLAIN_SUM_VECTORS * LANES) {
        int64_t half = padded(count / 2);
        return sum_of_doubles(data, half) + sum_of_doubles(data + half * 8, count - half);
    }
    d64 sums = {0};
    for (; count >= DOUBLE_LANES; count -= DOUBLE_LANES, data += sizeof(d64))
        sums += VECTOR_AT(d64, data);
    double sum = 0;
    for (int i = 0; i < DOUBLE_LANES; i++) sum += sums[i];
    for (int i = 0; i < count; i++) sum += ELEMENT_AT(f64, data, i);
    return sum;
}

static bool add_rows_f64(const Task *task, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row++)
        ELEMENT_AT(f64, ROW_AT(0, row), 0) = sum_of_doubles(ROW_AT(1, row), task->step->dims[1]);
    return true;
}

/* Returns log(exp(a) + exp(b)). */
static double add_logarithms(double a, double b) {
    double most = a > b || a != a ? a : b;
    return isinf(most) ? most : most + log1p(exp(-fabs(a - b)));
}

/* Runs `each` for the elements x of a row in order, and then `finish`. */
#define DEFINE_ROW_SCAN(name, T, start, each, finish)                  \
    static bool name(const Task *task, int64_t begin, int64_t end) {   \
        for (int64_t row = begin; row < end; row++) {                  \
            char *result = ROW_AT(0, row);                             \
            const char *data = ROW_AT(1, row);                         \
            T##_element best = start;                                  \
            UNUSED int64_t where = 0;                                  \
            for (int64_t i = 0, n = task->step->dims[1]; i < n; i++) { \
                T##_element x = ELEMENT_AT(T, data, i);                \
                each;                                                  \
            }                                                          \
            finish;                                                    \
        }                                                              \
        return true;                                                   \
    }

// clang-format off
#define DEFINE_FOLD(name, T, start, next) \
    DEFINE_ROW_SCAN(name, T, start, best = next, ELEMENT_AT(T, result, 0) = best)
/* As in TensorFlow, the first of equal elements wins, and NaN never does. */
#define DEFINE_SEARCH(name, T, start, beats) \
    DEFINE_ROW_SCAN(name, T, start, if (x beats best) (best = x, where = i), ELEMENT_AT(i64, result, 0) = where)
/* The parameter says whether each running result leaves out its own element. */
#define DEFINE_RUNNING(name, T, start, next)                              \
    DEFINE_ROW_SCAN(name, T, start, T##_element before = best; best = next; \
                    ELEMENT_AT(T, result, i) = task->parameters[0] ? before : best, (void)0)
#define DEFINE_FOR_NUMBERS(T, U, least, most)               \
    DEFINE_FOLD(multiply_rows_##T, U, 1, best * x)          \
    DEFINE_SEARCH(argmax_rows_##T, T, least, >)             \
    DEFINE_SEARCH(argmin_rows_##T, T, most, <)              \
    DEFINE_RUNNING(cumsum_rows_##T, U, 0, best + x)         \
    DEFINE_RUNNING(cumprod_rows_##T, U, 1, best * x)
#define DEFINE_FOR_INTEGERS(T, U, least, most)                      \
    DEFINE_FOR_NUMBERS(T, U, least, most)                           \
    DEFINE_FOLD(add_rows_##T, U, 0, best + x)                       \
    DEFINE_FOLD(maximum_rows_##T, T, least, x > best ? x : best)    \
    DEFINE_FOLD(minimum_rows_##T, T, most, x < best ? x : best)

DEFINE_FOR_NUMBERS(f32, f32, -FLT_MAX, FLT_MAX)
DEFINE_FOR_INTEGERS(i32, u32, INT32_MIN, INT32_MAX)
DEFINE_FOR_INTEGERS(i64, u64, INT64_MIN, INT64_MAX)
DEFINE_FOR_INTEGERS(u64, u64, 0, UINT64_MAX)
DEFINE_FOR_NUMBERS(f64, f64, -DBL_MAX, DBL_MAX)
DEFINE_FOLD(maximum_rows_f64, f64, -INFINITY, x > best || x != x ? x : best)
DEFINE_FOLD(minimum_rows_f64, f64, INFINITY, x < best || x != x ? x : best)
DEFINE_FOLD(and_rows_b8, b8, 1, best & x)
DEFINE_FOLD(or_rows_b8, b8, 0, best | x)
DEFINE_RUNNING(cumlogsumexp_rows_f64, f64, -INFINITY, add_logarithms(best, x))

#define REDUCTIONS_OF(X, T)                                                         \
    X(add_rows_##T) X(multiply_rows_##T) X(maximum_rows_##T) X(minimum_rows_##T)    \
    X(argmax_rows_##T) X(argmin_rows_##T) X(cumsum_rows_##T) X(cumprod_rows_##T)
#define REDUCTIONS(X)                                                                       \
    REDUCTIONS_OF(X, f32) REDUCTIONS_OF(X, f64) REDUCTIONS_OF(X, i32) REDUCTIONS_OF(X, i64) \
    REDUCTIONS_OF(X, u64) X(and_rows_b8) X(or_rows_b8) X(cumlogsumexp_rows_f64)
// clang-format on

typedef struct {
    int64_t operation, length, stride;
} ColumnParameters;

static void fold_blocks(const ColumnParameters *p, Window window, int64_t length,
                        const Block *block, int64_t itemsize, Register *total) {
    Operation *combine = operation_at[p->operation];
    int64_t count = block->rows * block->width, whole = padded(count);
    Register other;
    if (length > 4 * PLAIN_SUM_VECTORS) {
        fold_blocks(p, window, length / 2, block, itemsize, total);
        window.data += length / 2 * p->stride;
        fold_blocks(p, window, length - length / 2, block, itemsize, &other);
        combine(total->bytes, (Source[]){{total->bytes, 1}, {other.bytes, 1}}, whole);
        return;
    }
    copy_window(window_on_register(total, block, itemsize), window, block, itemsize);
    bool is_in_place = count == whole && is_usable_in_place(window, block, itemsize);
    for (int64_t i = 1; i < length; i++) {
        window.data += p->stride;
        if (!is_in_place) {
            copy_window(window_on_register(&other, block, itemsize), window, block, itemsize);
        }
        Source sources[] = {{total->bytes, 1}, {is_in_place ? window.data : other.bytes, 1}};
        combine(total->bytes, sources, whole);
    }
}

/* Reduces along an axis that is not the innermost, with an elementwise operation. Its loops and
 * units are those of an elementwise step on the result. */
static bool reduce_columns(const Task *task, int64_t begin, int64_t end) {
    const ColumnParameters *p = (const ColumnParameters *)task->parameters;
    int64_t itemsize = task->step->operands[0].itemsize;
    Register total;
    for (Block block; begin < end;) {
        begin += find_block(task->step, begin, smaller(end - begin, BLOCK), &block);
        fold_blocks(p, window_on(task, 1, &block), p->length, &block, itemsize, &total);
        copy_window(window_on(task, 0, &block), window_on_register(&total, &block, itemsize),
                    &block, itemsize);
    }
    return true;
}

/* Sets the elements of `result` to an expression of those of `data`, which it calls x. */
#define MAP_ROW(result, data, count, expression)        \
    for (int64_t i = 0; i < count; i += LANES) {        \
        int64_t lanes = smaller(count - i, LANES);      \
        f32 x = load_lanes(data + i * 4, lanes);        \
        store_lanes(result + i * 4, expression, lanes); \
    }

/* Computes the softmax of each row, or its logarithm if the parameter is not 0. */
static bool softmax(const Task *task, int64_t begin, int64_t end) {
    const int64_t count = task->step->dims[1];
    for (int64_t row = begin; row < end; row++) {
        char *result = ROW_AT(0, row);
        const char *data = ROW_AT(1, row);
        if (count <= LANES) { /* which is common, and fits a register */
            i32 used = first_lanes(count);
            f32 x = choose(used, load_lanes(data, count), splat(-INFINITY)), top = x;
            FOLD_LANES(maximum, top)
            f32 e = exponential(x - top), total = e;
            FOLD_LANES(add_lanes, total)
            store_lanes(result, task->parameters[0] ? (x - top) - logarithm(total) : e / total,
                        count);
            continue;
        }
        f32 top = maximum_of(data, count);
        MAP_ROW(result, data, count, exponential(x - top))
        f32 total = add_of(result, count);
        if (task->parameters[0]) {
            f32 shift = logarithm(total);
            MAP_ROW(result, data, count, (x - top) - shift)
        } else {
            f32 scale = 1 / total;
            MAP_ROW(result, result, count, x * scale)
        }
    }
    return true;
}
