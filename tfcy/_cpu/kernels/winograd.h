/* A 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), which takes 36 multiplications for a
 * square of 16 pixels in place of 144.
 *
 * The 6x6 pixels under a square and the 3x3 weights are each transformed to 36 points. At each
 * point the channels are summed, as a product of matrices, and those sums are transformed back.
 *
 * The weights are transformed in each call, from the panels that a direct convolution would read.
 * Transformed, they are four times as large, and would take longer to fetch from memory than this
 * takes. */

enum { SQUARE = 4, SPAN = 6, POINTS = SPAN * SPAN };

/* The polynomials are evaluated at 0, these two and their negatives, and infinity. That has half
 * the error of the usual 1 and 2, and every constant of the first two transforms is still exact. */
static const float NEAR = 0.6875f, FAR = 1.5f;

typedef struct {
    int64_t size, byte_stride, padding; /* of the image */
    int64_t squares;
} WinogradAxis;

typedef struct {
    int64_t block_squares, groups;
    int64_t channels;
    WinogradAxis y, x;
} WinogradParameters;

INLINE f32 add_multiple(f32 sum, float factor, f32 x) {
    return multiply_add(splat(factor), x, sum);
}

INLINE void transform_pixels(f32 out[SPAN], const f32 in[SPAN]) {
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    f32 even = add_multiple(in[4], -far2, in[2]), odd = add_multiple(in[3], -far2, in[1]);
    out[1] = add_multiple(even, NEAR, odd), out[2] = add_multiple(even, -NEAR, odd);
    even = add_multiple(in[4], -near2, in[2]), odd = add_multiple(in[3], -near2, in[1]);
    out[3] = add_multiple(even, FAR, odd), out[4] = add_multiple(even, -FAR, odd);
    out[0] = add_multiple(add_multiple(in[4], -near2 - far2, in[2]), near2 * far2, in[0]);
    out[5] = add_multiple(add_multiple(in[5], -near2 - far2, in[3]), near2 * far2, in[1]);
}

INLINE void transform_taps(f32 out[SPAN], f32 first, f32 second, f32 third) {
    f32 even = add_multiple(first, NEAR * NEAR, third);
    out[1] = add_multiple(even, NEAR, second), out[2] = add_multiple(even, -NEAR, second);
    even = add_multiple(first, FAR * FAR, third);
    out[3] = add_multiple(even, FAR, second), out[4] = add_multiple(even, -FAR, second);
    out[0] = first, out[5] = third;
}

/* This also divides by the denominators of Lagrange's polynomials. */
INLINE void transform_sums(f32 out[SQUARE], const f32 in[SPAN]) {
    const double near2 = NEAR * NEAR, far2 = FAR * FAR;
    const double near = 0.5 / (near2 * (near2 - far2)), far = 0.5 / (far2 * (far2 - near2));
    f32 near_even = in[1] + in[2], near_odd = in[1] - in[2];
    f32 far_even = in[3] + in[4], far_odd = in[3] - in[4];
    f32 first = in[0] * (float)(1 / (near2 * far2));
    out[0] = add_multiple(add_multiple(first, far, far_even), near, near_even);
    out[1] = add_multiple(far_odd * (float)(far * FAR), near * NEAR, near_odd);
    out[2] = add_multiple(far_even * (float)(far * far2), near * near2, near_even);
    out[3] =
        add_multiple(add_multiple(in[5], far * far2 * FAR, far_odd), near * near2 * NEAR, near_odd);
}

/* A matrix for each point. The extra cache line keeps them from competing for the same sets. */
typedef struct {
    char *data;
    int64_t point_stride;
} PointMatrices;

INLINE PointMatrices take_matrices(char **scratch, int64_t count, int64_t rows, int64_t columns) {
    PointMatrices matrices = {*scratch, rows * columns * 4 + 64};
    *scratch += count * matrices.point_stride;
    return matrices;
}

#define AT_POINT(matrices, i, j, offset) \
    (*(f32 *)(matrices.data + ((i) * SPAN + (j)) * matrices.point_stride + (offset)))
#define EACH(index, count) UNROLLED for (int index = 0; index < count; index++)

typedef struct {
    int64_t image, top, left; /* in the result */
} Square;

INLINE Square find_square(const WinogradParameters *p, int64_t number) {
    int64_t line = number / p->x.squares;
    return (Square){line / p->y.squares, line % p->y.squares * SQUARE,
                    number % p->x.squares * SQUARE};
}

/* Finds the pixels under a square, from the channel `first` on. The padding gets `filler`. */
INLINE void find_pixels(const Task *task, Square square, int64_t first, const void *filler,
                        const char *pixels[SPAN][SPAN]) {
    const WinogradParameters *p = (const WinogradParameters *)task->parameters;
    const WinogradAxis y = p->y, x = p->x;
    const int64_t top = square.top - y.padding, left = square.left - x.padding;
    uintptr_t line = (uintptr_t)task->data[1] + square.image * task->step->operands[1].strides[0] +
                     top * y.byte_stride + left * x.byte_stride + first * 4;
    EACH(i, SPAN)
    EACH(j, SPAN) pixels[i][j] = (char *)(line + i * y.byte_stride + j * x.byte_stride);
    EACH(i, SPAN) {
        if ((uint64_t)(top + i) >= (uint64_t)y.size) EACH(j, SPAN) pixels[i][j] = filler;
        if ((uint64_t)(left + i) >= (uint64_t)x.size) EACH(j, SPAN) pixels[j][i] = filler;
    }
}

/* Transforms `depth` channels of one square, into the row that starts at the byte `row`. */
INLINE void transform_square(const Task *task, Square square, int64_t first, int64_t depth,
                             PointMatrices squares, int64_t row) {
    static const float zeros[WINOGRAD_DEPTH];
    const char *pixels[SPAN][SPAN];
    find_pixels(task, square, first, zeros, pixels);
    for (int64_t channel = 0; channel < depth; channel += LANES) {
        f32 lines[SPAN][SPAN], in[SPAN], out[SPAN];
        EACH(i, SPAN) {
            if (channel + LANES <= depth) {
                EACH(j, SPAN) in[j] = VECTOR_AT(f32, pixels[i][j] + channel * 4);
            } else {
                EACH(j, SPAN) in[j] = load_part(pixels[i][j] + channel * 4, depth - channel);
            }
            transform_pixels(lines[i], in);
        }
        EACH(j, SPAN) {
            EACH(i, SPAN) in[i] = lines[i][j];
            transform_pixels(out, in);
            EACH(i, SPAN) AT_POINT(squares, i, j, row + channel * 4) = out[i];
        }
    }
}

/* The weights of some columns: a panel, whose rows go through the taps and then the channels. */
typedef struct {
    const char *data;
    int64_t row_bytes, tap_bytes;
} WeightPanel;

/* Finds the panel at `column`, from the channel `first` on. */
INLINE WeightPanel find_panel(const Task *task, int64_t column, int64_t first) {
    const int64_t channels = ((const WinogradParameters *)task->parameters)->channels;
    const int64_t row_bytes = smaller(padded(task->step->dims[3] - column), PANEL) * 4;
    return (WeightPanel){task->data[2] + column * 9 * channels * 4 + first * row_bytes, row_bytes,
                         channels * row_bytes};
}

/* The weights are transformed for two lines of points at a time, which share their arithmetic. All
 * six would not stay in the cache. */
enum { LINE_PAIRS = 3 };
static const int LINES[LINE_PAIRS][2] = {{1, 2}, {3, 4}, {0, 5}};

/* Transforms `bytes` of each tap of a panel, into the first two lines of `weights`. */
INLINE void transform_weights(WeightPanel panel, int64_t bytes, PointMatrices weights,
                              const int pair) {
    for (int64_t at = 0; at < bytes; at += sizeof(f32)) {
#define TAP(i, j) VECTOR_AT(f32, panel.data + (3 * (i) + (j)) * panel.tap_bytes + at)
        f32 columns[3][SPAN], out[SPAN];
        EACH(j, 3) transform_taps(columns[j], TAP(0, j), TAP(1, j), TAP(2, j));
        EACH(i, 2) {
            const int line = LINES[pair][i];
            transform_taps(out, columns[0][line], columns[1][line], columns[2][line]);
            EACH(j, SPAN) AT_POINT(weights, i, j, at) = out[j];
        }
#undef TAP
    }
}

/* One unit's memory, and the rows of the first point's matrix of squares. */
typedef struct {
    PointMatrices squares, weights, sums;
    const char *rows[MAX_BLOCK_ROWS];
    int64_t count;
} WinogradBlock;

/* At each point, multiplies the squares' `depth` channels from `first` on by a panel, and adds that
 * to the sums, from their `column` on. Meanwhile it fetches the weights in `next`. */
static void multiply_points(const WinogradBlock *block, WeightPanel panel, WeightPanel next,
                            int64_t first, int64_t depth, int64_t column) {
    int64_t offset;
    Window target = {NULL, WINOGRAD_COLUMNS * 4, 4};
    Tile tile = {.family = &float_tiles, .windows = &target};
    tile.terms = (Terms){.a = block->rows, .offsets = &offset, .runs = 1, .depth = depth};
    tile.terms.a_step = 4;
    /* Four points share the fetching of one tap. */
    const int64_t tiles = (block->count + TILE_ROWS - 1) / TILE_ROWS;
    tile.terms.fetch_step = (next.row_bytes / 4 + tiles - 1) / tiles;
    EACH(pair, LINE_PAIRS) {
        transform_weights(panel, depth * panel.row_bytes, block->weights, pair);
        PRAGMA(GCC unroll 1)
        for (int i = 0; i < 2 * SPAN; i++) {
            const int point = LINES[pair][i / SPAN] * SPAN + i % SPAN, turn = pair * 2 * SPAN + i;
            offset = point * block->squares.point_stride;
            tile.terms.b = block->weights.data + i * block->weights.point_stride;
            tile.terms.upcoming = (uintptr_t)next.data + turn / 4 * next.tap_bytes +
                                  turn % 4 * depth * next.row_bytes / 4;
            target.data = block->sums.data + point * block->sums.point_stride + column * 4;
            if (first) tile.earlier = target;
            run_tiles(NULL, &tile, 0, block->count, panel.row_bytes / 4);
        }
    }
}

/* The pixels of a square, for the columns of a unit. */
typedef f32 SquareSums[SQUARE][SQUARE][WINOGRAD_COLUMNS / LANES];

/* Convolves one vector of a square directly, which is the vector `v` of the unit's `column`. */
static void convolve_square(const Task *task, Square square, int64_t column, int64_t v,
                            SquareSums results) {
    const int64_t channels = ((const WinogradParameters *)task->parameters)->channels;
    const WeightPanel panel = find_panel(task, column + v / PANEL_VECTORS * PANEL, 0);
    const char *pixels[SPAN][SPAN];
    find_pixels(task, square, 0, NULL, pixels);
    for (int i = 0; i < SQUARE; i++) {
        f32 sums[SQUARE] = {0};
        for (int tap = 0; tap < 9; tap++) {
            const char *weights = panel.data + tap * panel.tap_bytes;
            const char *const *line = &pixels[i + tap / 3][tap % 3];
            f32 parts[SQUARE] = {0};
            for (int64_t k = 0; k < channels; k++, weights += panel.row_bytes) {
                f32 weight = VECTOR_AT(f32, weights + v % PANEL_VECTORS * sizeof(f32));
                EACH(j, SQUARE)
                parts[j] =
                    add_multiple(parts[j], line[j] ? ELEMENT_AT(f32, line[j], k) : 0, weight);
            }
            EACH(j, SQUARE) sums[j] += parts[j];
        }
        EACH(j, SQUARE) results[i][j][v] = sums[j];
    }
}

/* Transforms back the sums of one square, whose row starts at the byte `row`, and stores them. The
 * transforms would spread an infinity or a NaN, or could overflow, so a square that has one is
 * convolved again directly. */
INLINE bool finish_square(const Task *task, Square square, PointMatrices sums, int64_t row,
                          int64_t column, int64_t width) {
    const Step *step = task->step;
    SquareSums results;
    for (int64_t v = 0; v * LANES < width; v++) {
        f32 lines[SPAN][SQUARE], in[SPAN], out[SQUARE], total = splat(0);
        EACH(i, SPAN) {
            EACH(j, SPAN) in[j] = AT_POINT(sums, i, j, row + v * sizeof(f32));
            transform_sums(lines[i], in);
        }
        EACH(j, SQUARE) {
            EACH(i, SPAN) in[i] = lines[i][j];
            transform_sums(out, in);
            EACH(i, SQUARE) results[i][j][v] = out[i];
            total += (out[0] + out[1]) + (out[2] + out[3]);
        }
        FOLD_LANES(add_lanes, total)
        if (!isfinite(total[0])) convolve_square(task, square, column, v, results);
    }
    const Epilogue *epilogue = (const Epilogue *)((const WinogradParameters *)task->parameters + 1);
    const int64_t right = smaller(square.left + SQUARE, step->dims[2]);
    Window windows[MAX_OPERANDS];
    find_matrices(task, 1, square.image, 2, windows);
    for (int64_t i = 0, y = square.top; i < SQUARE && y < step->dims[1]; i++, y++) {
        for (int64_t n = 0; n < step->operand_count; n++)
            windows[n].data += (i ? 1 : y) * step->operands[n].strides[1];
        Window line = {(char *)results[i], sizeof results[i][0], 4};
        if (!finish_sums(step, epilogue, windows, line, square.left, right, column, width))
            return false;
    }
    return true;
}

/* Loops: the images, and the height, width and channels of the result. Operands: the result, the
 * images, the packed weights, and those of the epilogue, which follows the parameters. A unit is a
 * block of squares by WINOGRAD_COLUMNS channels. The scratch holds a block's matrices. */
static bool winograd(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const WinogradParameters *p = (const WinogradParameters *)task->parameters;
    const int64_t all_squares = step->dims[0] * p->y.squares * p->x.squares;
    char *scratch = task->scratch;
    WinogradBlock block;
    block.squares = take_matrices(&scratch, POINTS, p->block_squares, WINOGRAD_DEPTH);
    block.weights = take_matrices(&scratch, 2 * SPAN, WINOGRAD_DEPTH, PANEL);
    block.sums = take_matrices(&scratch, POINTS, p->block_squares, WINOGRAD_COLUMNS);
    for (int64_t i = 0; i < p->block_squares; i++)
        block.rows[i] = block.squares.data + i * WINOGRAD_DEPTH * 4;
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t top = unit / p->groups * p->block_squares;
        const int64_t column = unit % p->groups * WINOGRAD_COLUMNS;
        const int64_t width = smaller(step->dims[3] - column, WINOGRAD_COLUMNS);
        block.count = smaller(all_squares - top, p->block_squares);
        for (int64_t first = 0; first < p->channels; first += WINOGRAD_DEPTH) {
            const int64_t depth = smaller(p->channels - first, WINOGRAD_DEPTH);
            for (int64_t i = 0; i < block.count; i++)
                transform_square(task, find_square(p, top + i), first, depth, block.squares,
                                 i * WINOGRAD_DEPTH * 4);
            for (int64_t done = 0; done < width; done += PANEL) {
                WeightPanel next = find_panel(task, (unit + 1) % p->groups * WINOGRAD_COLUMNS, 0);
                if (first + depth < p->channels) next = find_panel(task, column, first + depth);
                if (done + PANEL < width) next = find_panel(task, column + done + PANEL, first);
                multiply_points(&block, find_panel(task, column + done, first), next, first, depth,
                                done);
            }
        }
        for (int64_t i = 0; i < block.count; i++) {
            if (!finish_square(task, find_square(p, top + i), block.sums, i * WINOGRAD_COLUMNS * 4,
                               column, width))
                return false;
        }
    }
    return true;
}
