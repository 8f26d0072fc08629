/* The product of matrices of doubles. Each sum takes its terms in order, whatever its tile. */

enum {
    DOUBLE_PANEL = 16, /* columns, as primitives/double_product.py arranges them */
    DOUBLE_VECTORS = DOUBLE_PANEL / DOUBLE_LANES,
    DOUBLE_ROWS = LANES == 16 ? 6
    : LANES == 8              ? 3
                              : 1, /* whose sums fit the registers */
};

typedef struct {
    int64_t rows, terms, columns, block_rows;
    int64_t result_stride, row_stride, term_stride; /* in bytes */
} DoubleProductParameters;

INLINE void double_tile(const DoubleProductParameters *p, char *result, const char *a,
                        const char *panel, int64_t width, const int rows) {
    d64 sums[DOUBLE_ROWS][DOUBLE_VECTORS] = {0};
    const int64_t row_stride = p->row_stride, term_stride = p->term_stride;
    for (int64_t left = p->terms; left; left--, a += term_stride, panel += DOUBLE_PANEL * 8) {
        d64 factors[DOUBLE_ROWS];
        UNROLLED for (int row = 0; row < rows; row++) {
            factors[row] = splat_double(ELEMENT_AT(f64, a + row * row_stride, 0));
        }
        UNROLLED for (int v = 0; v < DOUBLE_VECTORS; v++) {
            d64 weights = (d64)in_register(VECTOR_AT(f32, panel + v * sizeof(d64)));
            UNROLLED for (int row = 0; row < rows; row++) {
                sums[row][v] = double_multiply_add(factors[row], weights, sums[row][v]);
            }
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        d64 part[DOUBLE_VECTORS];
        char *to = result + row * p->result_stride;
        char *whole = width == DOUBLE_PANEL ? to : (char *)part;
        UNROLLED for (int v = 0; v < DOUBLE_VECTORS; v++) {
            VECTOR_AT(d64, whole + v * sizeof(d64)) = sums[row][v];
        }
        if (width != DOUBLE_PANEL) memcpy(to, part, width * 8);
    }
}

/* Operands: the result, the rows, and the dense panels of the matrix. The loops are those over the
 * matrices, and a unit is one panel for one block of rows. */
static bool double_product(const Task *task, int64_t begin, int64_t end) {
    const DoubleProductParameters *p = (const DoubleProductParameters *)task->parameters;
    const int64_t panels = (p->columns + DOUBLE_PANEL - 1) / DOUBLE_PANEL;
    const int64_t blocks = (p->rows + p->block_rows - 1) / p->block_rows;
    for (int64_t unit = begin; unit < end; unit++) {
        Block matrix;
        find_block(task->step, unit / (panels * blocks), 1, &matrix);
        int64_t column = unit % panels * DOUBLE_PANEL, row = unit / panels % blocks * p->block_rows;
        int64_t width = smaller(p->columns - column, DOUBLE_PANEL);
        char *result = window_on(task, 0, &matrix).data + column * 8;
        const char *a = window_on(task, 1, &matrix).data;
        const char *panel = window_on(task, 2, &matrix).data + column * p->terms * 8;
        int64_t stop = smaller(row + p->block_rows, p->rows);
        for (; row + DOUBLE_ROWS <= stop; row += DOUBLE_ROWS) {
            double_tile(p, result + row * p->result_stride, a + row * p->row_stride, panel, width,
                        DOUBLE_ROWS);
        }
        for (; row < stop; row++)
            double_tile(p, result + row * p->result_stride, a + row * p->row_stride, panel, width,
                        1);
    }
    return true;
}
