/* The matrix product C = A B. It is also the convolution, where each row of A is a patch of an
 * image and is read in place.
 *
 * B is packed into panels of PANEL columns, each stored row by row. The last panel is as many whole
 * vectors wide as it needs, and is padded with zeros.
 *
 * Every element is summed in the same order whatever its tile: a few hundred terms at a time from
 * zero, and then those partial sums in turn. So a row's bits depend on neither its batch nor the
 * threads. */

/* Loops: those of the batch, K and N. A unit is one panel. */
static bool pack(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    int64_t loops = step->rank - 2, depth = step->dims[loops], columns = step->dims[loops + 1];
    int64_t panels = (columns + PANEL - 1) / PANEL;
    for (int64_t unit = begin; unit < end; unit++) {
        Window matrices[2];
        find_matrices(task, loops, unit / panels, loops, matrices);
        int64_t first = unit % panels * PANEL, width = smaller(columns - first, PANEL);
        Window target = {matrices[0].data + first * depth * 4, padded(width) * 4, 4};
        if (width % LANES) memset(target.data, 0, depth * target.row_stride);
        copy_window(target, moved(matrices[1], 0, first), &(Block){.rows = depth, .width = width}, 4);
    }
    return true;
}

/* Few rows need more columns than a panel has, or each sum would wait for the one before. */
INLINE int64_t tile_columns(int64_t rows, int64_t columns_left) {
    for (int64_t vectors = GROUP_VECTORS; rows <= 2 && vectors > PANEL_VECTORS; vectors /= 2) {
        if (tiles[rows][vectors] && columns_left >= vectors * LANES) return vectors * LANES;
    }
    return smaller(columns_left, PANEL);
}

typedef struct {
    int64_t length, stride;
} Axis;

typedef struct {
    int64_t block_rows, row_blocks, group_columns, groups;
    int64_t most_runs, most_depth; /* of one tile. It has one run if that is not whole. */
    Axis rows[2];                  /* how A goes through the rows of an image */
    Axis runs[2];                  /* where, in a row of A, the runs of terms start */
} ProductParameters;

/* Finds `count` rows of A from the row `top` on. */
INLINE void find_rows(const Task *task, const char *a, int64_t top, int64_t count,
                      const char **starts) {
    const Axis *axes = ((const ProductParameters *)task->parameters)->rows;
    const Operand *operand = &task->step->operands[1];
    int64_t stride = operand->strides[task->step->rank - 4], image = top, y = 0, x = 0;
    if (top && axes[0].length * axes[1].length > 1) {
        x = top % axes[1].length;
        y = top / axes[1].length % axes[0].length;
        image = top / axes[1].length / axes[0].length;
    }
    for (int64_t i = 0; i < count; i++) {
        const char *start = !task->rows        ? a + image * stride
                            : task->per_row == 1 ? task->rows[image] + operand->offset
                                                 : task->rows[image / task->per_row] +
                                                       image % task->per_row * stride +
                                                       operand->offset;
        starts[i] = start + y * axes[0].stride + x * axes[1].stride;
        if (++x < axes[1].length) continue;
        x = 0;
        if (++y == axes[0].length) y = 0, image++;
    }
}

/* Computes `width` columns of some rows, from `tile->column` on. */
INLINE bool multiply_panel(const Task *task, Tile *tile, const char **starts, int64_t top,
                           int64_t bottom, int64_t width) {
    const ProductParameters *p = (const ProductParameters *)task->parameters;
    const int64_t runs = p->runs[0].length * p->runs[1].length;
    const int64_t length = task->step->dims[task->step->rank - 1];
    const int64_t row_bytes = smaller(padded(width), PANEL) * 4;
    int64_t offsets[MAX_RUNS], outer = 0, inner = 0;
    tile->offsets = offsets;
    tile->panel_stride = runs * length * PANEL * 4;
    tile->b = tile->windows[2].data + tile->column * runs * length * 4;
    for (int64_t run = 0; run < runs; run += tile->runs) {
        tile->runs = smaller(runs - run, p->most_runs);
        for (int64_t i = 0; i < tile->runs; i++) {
            offsets[i] = outer * p->runs[0].stride + inner * p->runs[1].stride;
            if (++inner == p->runs[1].length) inner = 0, outer++;
        }
        for (int64_t from = 0; from < length; from += tile->depth) {
            tile->depth = smaller(length - from, p->most_depth);
            bool is_last = run + tile->runs == runs && from + tile->depth == length;
            tile->epilogue = is_last ? (const Epilogue *)(p + 1) : NULL;
            int64_t terms = tile->runs * tile->depth, fetched = 0;
            const char *next_b = tile->b + terms * row_bytes;
            for (int64_t row = top, rows; row < bottom; row += rows) {
                rows = tile_rows(bottom - row);
                tile->a = starts + (row - top);
                tile->row = row;
                tile->earlier = moved(tile->windows[0], row, tile->column);
                if (!run && !from) tile->earlier.data = NULL;
                /* The first tiles fetch the next part of B, each its share. */
                tile->upcoming = fetched < PANEL_VECTORS ? next_b + fetched++ * terms * sizeof(f32)
                                                         : tile->b;
                if (!run_tile(task->step, tile, rows, width)) return false;
            }
            tile->b = next_b;
            offsets[0] += tile->depth * tile->a_step;
        }
    }
    return true;
}

/* Loops: those of the batch, the images, the rows of one, N, and the terms of one run. A plain
 * matrix has an image for each row. Operands: C, A, B and those of the epilogue, which follows the
 * parameters. A unit is a block of rows by a group of columns. */
static bool product(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const ProductParameters *p = (const ProductParameters *)task->parameters;
    const int64_t loops = step->rank - 4, *dims = step->dims + loops;
    const char *starts[MAX_BLOCK_ROWS];
    Window windows[MAX_OPERANDS];
    Tile tile;
    tile.windows = windows;
    tile.a_step = step->operands[1].strides[loops + 3];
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
            if (!multiply_panel(task, &tile, starts, top, bottom, width)) return false;
        }
        begin = stop;
    }
    return true;
}
