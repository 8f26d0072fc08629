/* Routines for the Fourier transforms of the rows of matrices, or of their columns.
 *
 * A complex input comes as two matrices, and a complex result as one array of both. */
typedef float Real;

#include "transform.h"

typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));

#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

INLINE void transpose(Four x[4]) {
    Four a = PICK(x[0], x[1], 0, 4, 1, 5), b = PICK(x[0], x[1], 2, 6, 3, 7);
    Four c = PICK(x[2], x[3], 0, 4, 1, 5), d = PICK(x[2], x[3], 2, 6, 3, 7);
    x[0] = PICK(a, c, 0, 1, 4, 5), x[1] = PICK(a, c, 2, 3, 6, 7);
    x[2] = PICK(b, d, 0, 1, 4, 5), x[3] = PICK(b, d, 2, 3, 6, 7);
}

/* Where the even and the odd columns of some rows are in the planes, and a factor for each. */
typedef struct {
    float *starts[2];
    int64_t stride; /* from a column to the next but one */
    float scales[2];
} Columns;

static Columns in_plane(const Transform *t, float *plane, float scale) {
    return (Columns){{plane, plane + t->width}, 2 * t->width, {scale, scale}};
}

INLINE float *column_at(Columns columns, int64_t pair, int offset) {
    return columns.starts[offset % 2] + (pair + offset / 2) * columns.stride;
}

/* Copies `width` rows of a matrix into the planes, or back. Adding 0 leaves no negative zero, which
 * would give silence a phase. */
INLINE void exchange(float *matrix, int64_t count, int64_t width, Columns columns,
                     const bool is_back) {
    const float *scales = columns.scales;
    int64_t row = 0;
    for (; count >= 4 && row + 4 <= width; row += 4) {
        for (int64_t k = 0; k + 4 <= count; k += 4) {
            Four x[4];
            for (int i = 0; i < 4; i++) {
                if (is_back) x[i] = *(Four *)(column_at(columns, k / 2, i) + row) * scales[i % 2];
                if (!is_back) x[i] = *(Four *)(matrix + (row + i) * count + k);
            }
            transpose(x);
            for (int i = 0; i < 4; i++) {
                if (is_back) *(Four *)(matrix + (row + i) * count + k) = x[i] + 0;
                if (!is_back) *(Four *)(column_at(columns, k / 2, i) + row) = x[i] * scales[i % 2];
            }
        }
    }
    for (int64_t r = 0; r < width; r++) {
        for (int offset = 0; offset < 2; offset++) {
            for (int64_t k = r < row ? count / 4 * 4 : 0; k + offset < count; k += 2) {
                float *own = column_at(columns, k / 2, offset) + r;
                if (is_back) matrix[r * count + k + offset] = *own * scales[offset] + 0;
                if (!is_back) *own = matrix[r * count + k + offset] * scales[offset];
            }
        }
    }
}

static void read_rows(const Transform *t, Columns to, const Array *matrix, int64_t row) {
    const int64_t count = matrix->dims[1];
    exchange((float *)matrix->data + row * count, count, t->width, to, false);
}

/* The rows of a complex result's imaginary part follow those of its real part. */
static void write_rows(const Transform *t, Columns from, const Output *result, int64_t row) {
    const int64_t count = result->dims[result->rank - 1];
    exchange((float *)result->data + row * count, count, t->width, from, true);
}

/* Transforms `t->width` rows, from `row` on. */
typedef void Work(const Invocation *call, Transform *t, int64_t row);

static bool for_all_rows(Invocation *call, Work *work, int64_t length, bool is_packed) {
    const int64_t rows = call->inputs->dims[0];
    if (!call->outputs->count) return true;
    Transform t;
    if (!prepare(call, &t, is_packed ? length / 2 : length, rows, is_packed)) return false;
    for (int64_t row = 0; row < rows; row += t.width) {
        t.width = smaller(t.width, rows - row);
        work(call, &t, row);
    }
    return true;
}

static void write_parts(const Invocation *call, const Transform *t, int64_t row, float re,
                        float im) {
    write_rows(t, in_plane(t, t->data.re, re), call->outputs, row);
    write_rows(t, in_plane(t, t->data.im, im), call->outputs, call->inputs->dims[0] + row);
}

/* An inverse transform, which the parameter asks for, is a forward one between conjugates. */
static float sign_of(const Invocation *call) { return call->parameters[0] ? -1 : 1; }
static float scale_of(const Invocation *call) {
    return call->parameters[0] ? 1.0 / call->inputs->dims[1] : 1;
}

static void complex_rows(const Invocation *call, Transform *t, int64_t row) {
    const float sign = sign_of(call), scale = scale_of(call);
    read_rows(t, in_plane(t, t->data.re, 1), &call->inputs[0], row);
    read_rows(t, in_plane(t, t->data.im, sign), &call->inputs[1], row);
    transform(t);
    write_parts(call, t, row, scale, sign * scale);
}

static void even_real_rows(const Invocation *call, Transform *t, int64_t row) {
    read_rows(t, (Columns){{t->data.re, t->data.im}, t->width, {1, 1}}, call->inputs, row);
    transform_packed(t);
    write_parts(call, t, row, 0.5f, 0.5f);
}

static void odd_real_rows(const Invocation *call, Transform *t, int64_t row) {
    read_rows(t, in_plane(t, t->data.re, 1), call->inputs, row);
    memset(t->data.im, 0, t->length * t->width * sizeof(float));
    transform(t);
    memset(t->data.im, 0, t->width * sizeof(float));
    write_parts(call, t, row, 1, 1);
}

static void read_conjugates(const Invocation *call, Transform *t, int64_t row) {
    read_rows(t, in_plane(t, t->data.re, 1), &call->inputs[0], row);
    read_rows(t, in_plane(t, t->data.im, -1), &call->inputs[1], row);
}

static void even_spectra(const Invocation *call, Transform *t, int64_t row) {
    const float scale = 0.5 / t->length;
    read_conjugates(call, t, row);
    for (int64_t r = 0; r < t->width; r++) {
        float first = t->data.re[r], last = t->data.re[t->length * t->width + r];
        t->spare.re[r] = first + last, t->spare.im[r] = last - first;
    }
    untangle(t->spare, t->data, t->length, t->width, t->real_roots);
    swap_planes(t);
    transform(t);
    Columns samples = {{t->data.re, t->data.im}, t->width, {scale, -scale}};
    write_rows(t, samples, call->outputs, row);
}

static void odd_spectra(const Invocation *call, Transform *t, int64_t row) {
    const int64_t n = t->length, width = t->width;
    read_conjugates(call, t, row);
    memset(t->data.im, 0, width * sizeof(float));
    for (int64_t k = 1; k <= n / 2; k++) {
        for (int64_t r = 0; r < width; r++) {
            t->data.re[(n - k) * width + r] = t->data.re[k * width + r];
            t->data.im[(n - k) * width + r] = -t->data.im[k * width + r];
        }
    }
    transform(t);
    write_rows(t, in_plane(t, t->data.re, 1.0 / n), call->outputs, row);
}

/* Copies `t->length` runs of `t->width` floats, with a factor. */
WIDE static void copy_runs(const Transform *t, float *to, int64_t to_stride, const float *from,
                           int64_t from_stride, float scale) {
    const int64_t length = t->length, width = t->width;
    for (int64_t k = 0; k < length; k++, to += to_stride, from += from_stride) {
        if (width == LANES) *(Vector *)to = *(const Vector *)from * scale + 0;
        for (int64_t i = 0; i < width % LANES; i++) to[i] = from[i] * scale + 0;
    }
}

ROUTINE(fft) { return for_all_rows(call, complex_rows, call->inputs->dims[1], false); }

/* Takes parts [matrices, rows, columns], whose columns are interleaved as they are. */
ROUTINE(fft_of_columns) {
    const int64_t *dims = call->inputs->dims, columns = dims[2], count = call->inputs->count;
    const float *re = call->inputs[0].data, *im = call->inputs[1].data;
    float *result = call->outputs->data;
    if (!count) return true;
    Transform t;
    if (!prepare(call, &t, dims[1], columns, false)) return false;
    const float sign = sign_of(call), scale = scale_of(call);
    for (int64_t matrix = 0, most = t.width; matrix < count; matrix += dims[1] * columns) {
        for (int64_t at = matrix; at < matrix + columns; at += most) {
            t.width = smaller(most, matrix + columns - at);
            copy_runs(&t, t.data.re, t.width, re + at, columns, 1);
            copy_runs(&t, t.data.im, t.width, im + at, columns, sign);
            transform(&t);
            copy_runs(&t, result + at, columns, t.data.re, t.width, scale);
            copy_runs(&t, result + count + at, columns, t.data.im, t.width, sign * scale);
        }
    }
    return true;
}

/* Gives n / 2 + 1 elements for n real ones. */
ROUTINE(real_fft) {
    const int64_t n = call->inputs->dims[1];
    return for_all_rows(call, n % 2 ? odd_real_rows : even_real_rows, n, n % 2 == 0);
}

/* Gives n real elements for n / 2 + 1. It ignores the imaginary parts that would have to be 0. */
ROUTINE(inverse_real_fft) {
    const int64_t n = call->outputs->dims[1];
    return for_all_rows(call, n % 2 ? odd_spectra : even_spectra, n, n % 2 == 0);
}
