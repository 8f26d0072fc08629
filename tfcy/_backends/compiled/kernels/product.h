/* The matrix product C = A B, with a bias and ReLU applied before the store.
 *
 * B is packed into panels of PANEL columns, each stored row by row. The last panel is as many whole
 * vectors wide as it needs, and is padded with zeros.
 *
 * Every element is summed in the same order whatever its tile: DEPTH terms at a time from zero, and
 * then those partial sums in turn. So a row's bits depend on neither its batch nor the threads. */

enum {
    PANEL = PANEL_VECTORS * LANES,
    GROUP = GROUP_VECTORS * LANES, /* the columns of a unit, and of the tile for a single row */
    DEPTH = 256,
};

/* Adds the offsets of one matrix of a batch, whose loops are the first `loops`. */
INLINE void find_matrix(const Task *task, int64_t loops, int64_t position, char **data, int count) {
    for (int i = 0; i < count; i++) data[i] = task->data[i];
    for (int64_t loop = loops - 1; loop >= 0; loop--) {
        int64_t index = position % task->step->dims[loop];
        for (int i = 0; i < count; i++) data[i] += index * task->step->operands[i].strides[loop];
        position /= task->step->dims[loop];
    }
}

/* Loops: those of the batch, K and N. A unit is one panel. */
static bool pack(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    int64_t loops = step->rank - 2, depth = step->dims[loops], columns = step->dims[loops + 1];
    const int64_t *strides = step->operands[1].strides + loops;
    int64_t panels = (columns + PANEL - 1) / PANEL;
    for (int64_t unit = begin; unit < end; unit++) {
        char *data[2];
        find_matrix(task, loops, unit / panels, data, 2);
        int64_t first = unit % panels * PANEL, width = smaller(columns - first, PANEL);
        Window target = {data[0] + first * depth * 4, padded(width) * 4, 4};
        if (width % LANES) memset(target.data, 0, depth * target.row_stride);
        Window source = {data[1] + first * strides[1], strides[0], strides[1]};
        copy_window(target, source, &(Block){.rows = depth, .width = width}, 4);
    }
    return true;
}

typedef struct {
    const char *a[TILE_ROWS], *b;
    char *c;
    const char *bias; /* or NULL */
    int64_t depth, a_step, panel_stride, c_stride;
    int64_t last_lanes; /* of the last vector */
    bool continues;     /* C holds the sum of earlier terms */
    bool rectifies;
} Tile;

INLINE void multiply_tile(const Tile *tile, const int rows, const int vectors) {
    const int width = vectors < PANEL_VECTORS ? vectors : PANEL_VECTORS;
    f32 sums[TILE_ROWS][GROUP_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }
    const char *b = tile->b;
    int64_t along = 0;
    PRAGMA(GCC unroll 2)
    for (int64_t k = tile->depth; k > 0; k--, along += tile->a_step, b += width * sizeof(f32)) {
        f32 row[GROUP_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            row[v] = VECTOR_AT(f32, b + v / width * tile->panel_stride + v % width * sizeof(f32));
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            f32 a = splat(ELEMENT_AT(f32, tile->a[r] + along, 0));
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] =
                multiply_add(a, row[v], sums[r][v]);
        }
    }
    const Tile end = *tile; /* or each store would make the compiler read it again */
    UNROLLED for (int v = 0; v < vectors; v++) {
        int64_t lanes = v == vectors - 1 ? end.last_lanes : LANES;
        f32 bias = end.bias ? load_lanes(end.bias + v * sizeof(f32), lanes) : splat(-0.f);
        UNROLLED for (int r = 0; r < rows; r++) {
            char *c = end.c + r * end.c_stride + v * sizeof(f32);
            f32 sum = sums[r][v];
            if (end.continues) sum += load_lanes(c, lanes);
            sum += bias;
            if (end.rectifies) sum = rectify(sum);
            store_lanes(c, sum, lanes);
        }
    }
}

// clang-format off
#define FOR_ALL_ROWS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#if PANEL_VECTORS == 4
#define FOR_ALL_TILES(X) FOR_ALL_ROWS(X, 1) FOR_ALL_ROWS(X, 2) FOR_ALL_ROWS(X, 3) FOR_ALL_ROWS(X, 4) X(1, 8) X(2, 8)
#else
#define FOR_ALL_TILES(X) FOR_ALL_ROWS(X, 1) FOR_ALL_ROWS(X, 2) X(1, 4) X(2, 4) X(1, 8)
#endif
#define DEFINE_TILE(r, v) static void tile_##r##_##v(const Tile *t) { multiply_tile(t, r, v); }
#define TILE_ENTRY(r, v) [r][v] = tile_##r##_##v,
FOR_ALL_TILES(DEFINE_TILE)
static void (*const tiles[TILE_ROWS + 1][GROUP_VECTORS + 1])(const Tile *) = {FOR_ALL_TILES(TILE_ENTRY)};
// clang-format on

/* Few rows need more columns than a panel has, or each sum would wait for the one before. */
INLINE int64_t tile_columns(int64_t rows, int64_t columns_left) {
    for (int64_t vectors = GROUP_VECTORS; rows <= 2 && vectors > PANEL_VECTORS; vectors /= 2) {
        if (tiles[rows][vectors] && columns_left >= vectors * LANES) return vectors * LANES;
    }
    return smaller(columns_left, PANEL);
}

INLINE const char *row_of_a(const Task *task, const char *a, int64_t stride, int64_t row) {
    if (!task->rows) return a + row * stride;
    a = task->per_row == 1 ? task->rows[row]
                           : task->rows[row / task->per_row] + row % task->per_row * stride;
    return a + task->step->operands[1].offset;
}

typedef struct {
    int64_t rectifies, block_rows, row_blocks, groups;
} ProductParameters;

/* Loops: those of the batch, M, N and K. Operands: C, A, B and perhaps the bias. A unit is a block
 * of rows by a group of columns. */
static bool product(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const ProductParameters *p = (const ProductParameters *)task->parameters;
    const int64_t loops = step->rank - 3, *a_strides = step->operands[1].strides + loops;
    const int64_t m = step->dims[loops], n = step->dims[loops + 1], k = step->dims[loops + 2];
    Tile tile;
    tile.a_step = a_strides[2];
    tile.c_stride = step->operands[0].strides[loops];
    tile.panel_stride = k * PANEL * 4;
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t group = unit ? unit % p->groups : 0, block = unit ? unit / p->groups : 0;
        char *data[3];
        find_matrix(task, loops, loops ? block / p->row_blocks : 0, data, 3);
        int64_t top = block ? block % p->row_blocks * p->block_rows : 0;
        int64_t bottom = smaller(top + p->block_rows, m), right = smaller((group + 1) * GROUP, n);
        for (int64_t left = group * GROUP, width; left < right && top < bottom; left += width) {
            width = tile_columns(bottom - top, right - left);
            int64_t vectors = padded(width) / LANES;
            tile.last_lanes = width - (vectors - 1) * LANES;
            for (int64_t from = 0; from < k; from += DEPTH) {
                bool is_last = from + DEPTH >= k;
                tile.depth = smaller(k - from, DEPTH);
                tile.b = data[2] + (left * k + from * smaller(vectors * LANES, PANEL)) * 4;
                tile.continues = from > 0;
                tile.bias = is_last && step->operand_count > 3 ? task->data[3] + left * 4 : NULL;
                tile.rectifies = is_last && p->rectifies;
                for (int64_t row = top, rows; row < bottom; row += rows) {
                    /* Two tiles of four rows are faster than one of six and one of two. */
                    rows = bottom - row > 8 || bottom - row <= 6 ? smaller(bottom - row, TILE_ROWS)
                                                                 : 4;
                    for (int64_t r = 0; r < rows; r++) {
                        tile.a[r] =
                            row_of_a(task, data[1], a_strides[0], row + r) + from * tile.a_step;
                    }
                    tile.c = data[0] + row * tile.c_stride + left * 4;
                    tiles[rows][vectors](&tile);
                }
            }
        }
    }
    return true;
}
