/* The matrix product C = A B. It is also the convolution, where each row of A is a patch of an
 * image and is read in place.
 *
 * Every element is summed in the same order whatever its tile: a few hundred terms at a time from
 * zero, and then those partial sums in turn. So a row's bits depend on neither its batch nor the
 * threads. */

typedef struct {
    int64_t length, stride;
} Axis;

typedef struct {
    int64_t block_rows, row_blocks, group_columns, groups;
    int64_t fetch_step;          /* as in Terms */
    int64_t is_large;            /* the result does not fit the cache */
    int64_t max_runs, max_depth; /* of one tile. It has one run if that is not whole. */
    int64_t panel_rows;
    int64_t group_words; /* as in narrow.h */
    Axis rows[2];        /* how A goes through the rows of an image */
    Axis runs[2];        /* where, in a row of A, the runs of terms start */
} ProductParameters;

INLINE const char *find_image(const Task *task, const char *a, int64_t image) {
    const Operand *operand = &task->step->operands[1];
    int64_t stride = operand->strides[task->step->rank - 4];
    if (!task->rows) return a + image * stride;
    if (task->per_row == 1) return task->rows[image] + operand->offset;
    return task->rows[image / task->per_row] + image % task->per_row * stride + operand->offset;
}

/* Finds `count` rows of A from the row `top` on. */
INLINE void find_rows(const Task *task, const char *a, int64_t top, int64_t count,
                      const char **restrict starts) {
    const Axis *axes = ((const ProductParameters *)task->parameters)->rows;
    const Axis down = axes[0], across = axes[1];
    if (down.length * across.length == 1) {
        const int64_t stride = task->step->operands[1].strides[task->step->rank - 4];
        for (int64_t i = 0; task->rows && i < count; i++) starts[i] = find_image(task, a, top + i);
        for (int64_t i = 0; !task->rows && i < count; i++) starts[i] = a + (top + i) * stride;
        return;
    }
    for (int64_t line = top / across.length, x = top % across.length; count > 0; line++, x = 0) {
        const char *start =
            find_image(task, a, line / down.length) + line % down.length * down.stride;
        for (int64_t end = smaller(across.length, x + count); x < end; x++, count--)
            *starts++ = start + x * across.stride;
    }
}

/* Computes `width` columns of some rows, from `tile->column` on. */
INLINE bool multiply_panel(const Task *task, Tile *tile, int64_t top, int64_t bottom,
                           int64_t width) {
    const ProductParameters *p = (const ProductParameters *)task->parameters;
    const int64_t runs = p->runs[0].length * p->runs[1].length;
    const int64_t length = task->step->dims[task->step->rank - 1];
    const int64_t row_bytes = smaller(padded(width), PANEL) * 4;
    int64_t offsets[MAX_RUNS], outer = 0, inner = 0;
    Terms *terms = &tile->terms;
    terms->offsets = offsets;
    terms->b = tile->windows[2].data + tile->column * p->panel_rows * 4;
    const char *next_panel = terms->b + p->panel_rows * row_bytes;
    for (int64_t run = 0; run < runs; run += terms->runs) {
        terms->runs = smaller(runs - run, p->max_runs);
        for (int64_t i = 0; i < terms->runs; i++) {
            offsets[i] = outer * p->runs[0].stride + inner * p->runs[1].stride;
            if (++inner == p->runs[1].length) inner = 0, outer++;
        }
        for (int64_t from = 0; from < length; from += terms->depth) {
            terms->depth = smaller(length - from, p->max_depth);
            bool is_last = run + terms->runs == runs && from + terms->depth == length;
            tile->epilogue = is_last ? (const Epilogue *)(p + 1) : NULL;
            const char *next_b =
                is_last ? next_panel : terms->b + terms->runs * terms->depth * row_bytes;
            terms->upcoming = (uintptr_t)next_b;
            tile->earlier = moved(tile->windows[0], top, tile->column);
            if (!run && !from) tile->earlier.data = NULL;
            if (!run_tiles(task->step, tile, top, bottom, width)) return false;
            terms->b = next_b;
            offsets[0] += terms->depth * terms->a_step;
        }
    }
    return true;
}

/* Multiplies with a family of tiles. Loops: those of the batch, the images, the rows of one, N, and
 * the terms of one run. A plain matrix has an image for each row. Operands: C, A, B and those of
 * the epilogue, which follows the parameters. A unit is a block of rows by a group of columns. */
static bool multiply(const Task *task, const TileFamily *family, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const ProductParameters *p = (const ProductParameters *)task->parameters;
    const int64_t loops = step->rank - 4, *dims = step->dims + loops;
    const char *starts[MAX_BLOCK_ROWS];
    Window windows[MAX_OPERANDS];
    Tile tile;
    tile.family = family;
    tile.windows = windows;
    tile.rows_ahead = tile.columns_ahead = 0;
    tile.terms.a = starts;
    tile.terms.a_step = step->operands[1].strides[loops + 3];
    tile.terms.panel_stride = p->panel_rows * PANEL * 4;
    tile.terms.fetch_step = p->fetch_step;
    tile.terms.group_words = p->group_words;
    for (int64_t block = begin ? begin / p->groups : 0; begin < end; block++) {
        int64_t top = block ? block % p->row_blocks * p->block_rows : 0;
        int64_t bottom = smaller(top + p->block_rows, dims[0] * dims[1]);
        find_matrices(task, loops, loops ? block / p->row_blocks : 0, loops + 1, windows);
        find_rows(task, windows[1].data, top, bottom - top, starts);
        int64_t first = block * p->groups, stop = smaller(first + p->groups, end);
        int64_t right = smaller((stop - first) * p->group_columns, dims[2]);
        tile.column = (begin - first) * p->group_columns;
        for (int64_t width; tile.column < right && top < bottom; tile.column += width) {
            width = tile_columns(bottom - top, right - tile.column);
            if (p->is_large) { /* the next panel, or the first of the next block */
                const bool is_last = tile.column + width == dims[2];
                tile.rows_ahead = is_last ? bottom - top : 0;
                tile.columns_ahead = is_last ? -tile.column : width;
            }
            if (!multiply_panel(task, &tile, top, bottom, width)) return false;
        }
        begin = stop;
    }
    return true;
}

static bool product(const Task *task, int64_t begin, int64_t end) {
    return multiply(task, &float_tiles, begin, end);
}
