/* Routines on stacks of square matrices of float32 or float64. They round each step to the dtype,
 * and pivot as TensorFlow does, so that they find the same matrices singular. */
#include <math.h>

#include "tfcy/_cpu/routines/routine.h"

typedef struct {
    char *data;
    int64_t rows, columns, itemsize;
} Matrix;

static char *address(Matrix m, int64_t row, int64_t column) {
    return m.data + (row * m.columns + column) * m.itemsize;
}

static double get(Matrix m, int64_t row, int64_t column) {
    const char *at = address(m, row, column);
    return m.itemsize == 4 ? *(const float *)at : *(const double *)at;
}

/* Returns the number as it was stored. */
static double set(Matrix m, int64_t row, int64_t column, double number) {
    char *at = address(m, row, column);
    return m.itemsize == 4 ? (*(float *)at = (float)number) : (*(double *)at = number);
}

/* Returns one matrix of an input, to be read only. */
static Matrix matrix_in(const Array *x, int64_t position) {
    Matrix m = {(char *)x->data, x->dims[1], x->dims[2], x->itemsize};
    m.data = address(m, position * m.rows, 0);
    return m;
}

static Matrix copied(Matrix m, void *room) {
    memcpy(room, m.data, m.rows * m.columns * m.itemsize);
    m.data = room;
    return m;
}

#define SUBTRACT(T)                                                           \
    {                                                                         \
        T *restrict a = (T *)address(m, target, 0);                           \
        const T *restrict b = (T *)address(m, source, 0);                     \
        for (int64_t i = first; i < m.columns; i++) a[i] -= (T)factor * b[i]; \
    }

/* Subtracts a multiple of one row from another, from the column `first` on. */
static void subtract_row(Matrix m, int64_t target, double factor, int64_t source, int64_t first) {
    if (m.itemsize == 4) SUBTRACT(float)
    if (m.itemsize == 8) SUBTRACT(double)
}

static void swap_rows(Matrix m, int64_t a, int64_t b) {
    for (int64_t i = 0; i < m.columns; i++) {
        double kept = get(m, a, i);
        set(m, a, i, get(m, b, i));
        set(m, b, i, kept);
    }
}

static bool may_go_on_with(Invocation *call, Matrix m) { return m.rows < 32 || may_go_on(call); }

/* Makes the upper triangle of `m` that of its LU decomposition, and does the same to the rows of
 * `sides`. It negates `*sign` for each swap. */
static bool eliminate(Invocation *call, Matrix m, Matrix sides, double *sign) {
    for (int64_t k = 0; k < m.rows; k++) {
        int64_t best = k;
        for (int64_t row = k + 1; row < m.rows; row++) {
            if (fabs(get(m, row, k)) > fabs(get(m, best, k))) best = row;
        }
        if (best != k) swap_rows(m, k, best), swap_rows(sides, k, best), *sign = -*sign;
        for (int64_t row = k + 1; row < m.rows && get(m, k, k) != 0; row++) {
            double factor = set(m, row, k, get(m, row, k) / get(m, k, k));
            subtract_row(m, row, factor, k, k + 1);
            subtract_row(sides, row, factor, k, 0);
        }
        if (!may_go_on_with(call, m)) return false;
    }
    return true;
}

/* Replaces `sides` by the solutions for one triangle of `m`. */
static bool substitute(Invocation *call, Matrix m, Matrix sides, bool is_lower) {
    for (int64_t done = 0; done < m.rows; done++) {
        const int64_t row = is_lower ? done : m.rows - 1 - done, first = is_lower ? 0 : row + 1;
        for (int64_t k = first; k < first + done; k++)
            subtract_row(sides, row, get(m, row, k), k, 0);
        for (int64_t i = 0; i < sides.columns; i++)
            set(sides, row, i, get(sides, row, i) / get(m, row, row));
        if (!may_go_on_with(call, m)) return false;
    }
    return true;
}

typedef enum { GENERAL, LOWER, UPPER } Form;

/* Takes a stack of matrices, and one of right-hand sides. The parameter is the matrices' `Form`. */
ROUTINE(solve) {
    const Array *x = &call->inputs[0], *given = &call->inputs[1];
    const Form form = call->parameters[0];
    char *result = output(call, 0, given->count);
    if (!result || !given->count) return result;
    void *room = scratch(call, x->count / x->dims[0], x->itemsize);
    if (!room) return false;
    for (int64_t i = 0; i < x->dims[0]; i++) {
        Matrix m = matrix_in(x, i), sides = copied(matrix_in(given, i), result);
        if (form == GENERAL) {
            double sign = 1;
            if (!eliminate(call, m = copied(m, room), sides, &sign)) return false;
            for (int64_t k = 0; k < m.rows; k++) {
                if (get(m, k, k) == 0) return INVALID("Input matrix is not invertible.");
                if (isnan(get(m, k, k))) return fail(call, ERROR_DECLINED, "a matrix has NaN");
            }
        }
        if (!substitute(call, m, sides, form == LOWER)) return false;
        result = address(sides, sides.rows, 0);
    }
    return true;
}

/* Gives the sign of each determinant, the logarithm of its magnitude, and the number itself. */
ROUTINE(determinant) {
    const Array *x = call->inputs;
    const int64_t count = x->dims[0];
    Matrix results[3];
    for (int64_t i = 0; i < 3; i++) {
        results[i] = (Matrix){output(call, i, count), count, 1, x->itemsize};
        if (!results[i].data) return false;
    }
    void *room = scratch(call, count ? x->count / count : 0, x->itemsize);
    if (!room) return false;
    for (int64_t i = 0; i < count; i++) {
        double sign = 1, sum = 0, product = 1;
        if (x->count) {
            Matrix m = copied(matrix_in(x, i), room), none = {room, m.rows, 0, m.itemsize};
            if (!eliminate(call, m, none, &sign)) return false;
            product = sign;
            for (int64_t k = 0; k < m.rows; k++) {
                double pivot = get(m, k, k);
                sum += log(fabs(pivot)), product *= pivot,
                    sign *= pivot < 0   ? -1
                            : pivot > 0 ? 1
                                        : pivot;
            }
        }
        set(results[0], i, 0, sign);
        set(results[1], i, 0, sum);
        set(results[2], i, 0, product);
    }
    return true;
}

/* Reads only lower triangles. One that is not positive definite gives a triangle of NaN. */
ROUTINE(cholesky) {
    const Array *x = call->inputs;
    char *result = output(call, 0, x->count);
    if (!result || !x->count) return result;
    for (int64_t i = 0; i < x->dims[0]; i++) {
        Matrix m = copied(matrix_in(x, i), result);
        bool is_definite = true;
        /* It works on the transpose in the upper triangle, whose rows are contiguous. */
        for (int64_t row = 0; row < m.rows; row++) {
            for (int64_t k = row + 1; k < m.rows; k++) set(m, row, k, get(m, k, row));
        }
        for (int64_t row = 0; row < m.rows; row++) {
            for (int64_t k = 0; k < row; k++) subtract_row(m, row, get(m, k, row), k, row);
            if (get(m, row, row) <= 0) is_definite = false;
            double root = set(m, row, row, sqrt(get(m, row, row)));
            for (int64_t k = row + 1; k < m.rows; k++) set(m, row, k, get(m, row, k) / root);
            if (!may_go_on_with(call, m)) return false;
        }
        for (int64_t row = 0; row < m.rows; row++) {
            for (int64_t k = row; k < m.rows; k++) {
                set(m, k, row, is_definite ? get(m, row, k) : NAN);
                if (k > row) set(m, row, k, 0);
            }
        }
        result = address(m, m.rows, 0);
    }
    return true;
}
