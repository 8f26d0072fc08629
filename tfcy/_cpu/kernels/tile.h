/* A tile is a few rows by a few vectors of a result. It is summed in registers, and goes through
 * the step's epilogue before it is stored: the elementwise ops that follow, such as a bias, a batch
 * normalization, a residual and an activation. Each rounds as it would alone. */

enum { PANEL = PANEL_VECTORS * LANES };

typedef struct {
    int64_t kind, operand;
} Adjustment;

/* The adjustments of a step, followed by a chain, which may be empty. The chain finds the tile in
 * the register after its own, and does what adjustments cannot. */
typedef struct {
    int64_t count;
    Adjustment adjustments[];
} Epilogue;

INLINE const Chain *chain_of(const Epilogue *epilogue) {
    return (const Chain *)(epilogue->adjustments + epilogue->count);
}

/* Finds each operand's matrix for one iteration of the first `loops` loops. Its rows and columns
 * follow the loop `rows` and the one after that. */
INLINE void find_matrices(const Task *task, int64_t loops, int64_t iteration, int64_t rows,
                          Window *windows) {
    const Step *step = task->step;
    for (int64_t i = 0; i < step->operand_count; i++) {
        const int64_t *strides = step->operands[i].strides + rows;
        windows[i] = (Window){task->data[i], strides[0], strides[1]};
    }
    for (int64_t loop = loops - 1; iteration; loop--) {
        int64_t index = iteration % step->dims[loop];
        for (int64_t i = 0; i < step->operand_count; i++)
            windows[i].data += index * step->operands[i].strides[loop];
        iteration /= step->dims[loop];
    }
}

/* For one tap of a sliding window, where it reads for each row of a tile, from some base on. */
typedef uintptr_t Taps[TILE_ROWS];

typedef struct {
    /* A product has `runs` runs of `depth` terms. A run of A starts at its offset in each row. */
    const char *const *a, *b;
    const int64_t *offsets;
    int64_t runs, depth, a_step, panel_stride;
    /* The next part of B is fetched meanwhile, by so many bytes for each term. */
    const char *upcoming;
    int64_t fetch_step;
    /* A sliding window has `depth` taps, and perhaps a row of B for each. The base moves by
     * `a_step` from one row to the next. */
    Taps *taps;
    uintptr_t base;
    int64_t kind;

    bool is_large;            /* the result does not fit the cache, so it is fetched ahead too */
    const Epilogue *epilogue; /* NULL while more terms will follow */
    const Window *windows;    /* on the operands */
    int64_t row, column;      /* its place in those */
    int64_t last_lanes;       /* of its last vector */
    Window earlier, target;   /* sums to add, unless the data is NULL, and the place for all */
} Tile;

typedef f32 Sums[TILE_ROWS][GROUP_VECTORS];

// clang-format off
#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)
#define EACH_SUM EACH_ROW EACH_VECTOR
// clang-format on
#define LANES_OF(v) (v == vectors - 1 ? last_lanes : LANES)
#define LOAD_VECTOR(row) load_lanes((const char *)(row) + v * sizeof(f32), LANES_OF(v))
#define IN_TILE(window, r) (window.data + (r) * window.row_stride + v * sizeof(f32))

/* Adds one term of a product to each sum. A tile that is wider than a panel also reads the panels
 * that follow. */
INLINE void add_term(Sums sums, const char *const *a, int64_t along, const char **b,
                     int64_t panel_stride, const int rows, const int vectors) {
    const int width = vectors < PANEL_VECTORS ? vectors : PANEL_VECTORS;
    f32 row[GROUP_VECTORS];
    EACH_VECTOR row[v] = VECTOR_AT(f32, *b + v / width * panel_stride + v % width * sizeof(f32));
    *b += width * sizeof(f32);
    EACH_SUM sums[r][v] = multiply_add(splat(ELEMENT_AT(f32, a[r] + along, 0)), row[v], sums[r][v]);
}

INLINE void add_terms(Sums sums, const Tile *tile, int64_t down, const char **upcoming,
                      const int rows, const int vectors) {
    const char *a[TILE_ROWS], *b = tile->b;
    EACH_ROW a[r] = tile->a[down + r];
    for (int64_t run = 0; tile->depth == 1 && run < tile->runs; run++)
        add_term(sums, a, tile->offsets[run], &b, tile->panel_stride, rows, vectors);
    for (int64_t run = 0; tile->depth > 1 && run < tile->runs; run++) {
        PRAGMA(GCC unroll 2)
        for (int64_t k = tile->depth, along = tile->offsets[run]; k; k--, along += tile->a_step) {
            if (rows > 2 && vectors > 1) __builtin_prefetch(*upcoming += tile->fetch_step, 0, 2);
            add_term(sums, a, along, &b, tile->panel_stride, rows, vectors);
        }
    }
}

/* Combines the taps of a sliding window. As in TensorFlow's pooling, the greatest element is never
 * NaN, nor below all finite floats. */
INLINE void add_taps(Sums sums, const Tile *tile, int64_t down, int64_t last_lanes, const int rows,
                     const int vectors) {
    const uintptr_t base = tile->base + down * tile->a_step;
    Taps *tap = tile->taps, *end = tap + tile->depth;
    if (tile->kind == WEIGH) {
        for (const char *b = tile->b; tap < end; tap++, b += tile->panel_stride) {
            f32 weights[GROUP_VECTORS];
            EACH_VECTOR weights[v] = LOAD_VECTOR(b);
            EACH_SUM sums[r][v] =
                multiply_add(LOAD_VECTOR(base + (*tap)[r]), weights[v], sums[r][v]);
        }
    } else if (tile->kind == TAKE_SUM) {
        for (; tap < end; tap++) EACH_SUM sums[r][v] += LOAD_VECTOR(base + (*tap)[r]);
    } else {
        EACH_SUM sums[r][v] = splat(-FLT_MAX);
        for (; tap < end; tap++)
            EACH_SUM sums[r][v] = if_greater(LOAD_VECTOR(base + (*tap)[r]), sums[r][v]);
    }
}

INLINE void adjust(Sums sums, const Tile *tile, int64_t kind, Window other, const int rows,
                   const int vectors) {
    const int64_t last_lanes = tile->last_lanes;
    if (kind == RECTIFY) {
        EACH_SUM sums[r][v] = if_greater(splat(0), sums[r][v]);
    } else if (kind == PLUS_MATRIX) {
        EACH_SUM sums[r][v] += load_lanes(IN_TILE(other, r), LANES_OF(v));
        if (tile->is_large) EACH_SUM __builtin_prefetch(IN_TILE(other, rows + r), 0, 2);
    } else {
        EACH_VECTOR {
            f32 x = other.stride ? LOAD_VECTOR(other.data) : splat(ELEMENT_AT(f32, other.data, 0));
            if (kind == TIMES) {
                EACH_ROW sums[r][v] *= x;
            } else if (kind == AT_MOST) {
                EACH_ROW sums[r][v] = if_less(x, sums[r][v]);
            } else {
                EACH_ROW sums[r][v] += kind == MINUS ? -x : x;
            }
        }
    }
}

/* Computes the tile that is `down` rows below the one described. */
INLINE void compute_tile(const Tile *tile, int64_t down, const char **upcoming, const int rows,
                         const int vectors) {
    const int64_t last_lanes = tile->last_lanes;
    Sums sums;
    EACH_SUM sums[r][v] = splat(0);
    if (vectors > PANEL_VECTORS || !tile->taps) {
        add_terms(sums, tile, down, upcoming, rows, vectors);
    } else if (last_lanes == LANES) {
        add_taps(sums, tile, down, LANES, rows, vectors);
    } else {
        add_taps(sums, tile, down, last_lanes, rows, vectors);
    }
    const Window earlier = moved(tile->earlier, down, 0), target = moved(tile->target, down, 0);
    if (tile->is_large) EACH_SUM __builtin_prefetch(IN_TILE(target, rows + r), 0, 2);
    if (tile->earlier.data) EACH_SUM sums[r][v] += load_lanes(IN_TILE(earlier, r), LANES_OF(v));
    for (int64_t i = 0; tile->epilogue && i < tile->epilogue->count; i++) {
        Adjustment now = tile->epilogue->adjustments[i];
        Window other = moved(tile->windows[now.operand], tile->row + down, tile->column);
        adjust(sums, tile, now.kind, other, rows, vectors);
    }
    EACH_SUM store_lanes(IN_TILE(target, r), sums[r][v], LANES_OF(v));
}

// clang-format off
#define FOR_ALL_ROWS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#if PANEL_VECTORS == 4
#define FOR_ALL_TILES(X) FOR_ALL_ROWS(X, 1) FOR_ALL_ROWS(X, 2) FOR_ALL_ROWS(X, 3) FOR_ALL_ROWS(X, 4) X(1, 8) X(2, 8)
#else
#define FOR_ALL_TILES(X) FOR_ALL_ROWS(X, 1) FOR_ALL_ROWS(X, 2) X(1, 4) X(2, 4) X(1, 8)
#endif
#define DEFINE_TILE(r, v)                                                                    \
    static void tile_##r##_##v(const Tile *restrict tile, int64_t rows) {                    \
        const char *upcoming = tile->upcoming;                                               \
        for (int64_t down = 0; down < rows; down += r) compute_tile(tile, down, &upcoming, r, v); \
    }
#define TILE_ENTRY(r, v) [r][v] = tile_##r##_##v,
FOR_ALL_TILES(DEFINE_TILE)
static void (*const tiles[TILE_ROWS + 1][GROUP_VECTORS + 1])(const Tile *, int64_t) = {FOR_ALL_TILES(TILE_ENTRY)};
// clang-format on

/* Returns the height of the next tile. Two tiles of four rows are faster than one of six and one of
 * two. */
INLINE int64_t tile_rows(int64_t rows_left) {
    return rows_left <= TILE_ROWS ? rows_left : rows_left <= 10 ? (rows_left + 1) / 2 : TILE_ROWS;
}

static bool run_tile_and_chain(const Step *step, Tile *tile, const Block *block) {
    Register registers[MAX_REGISTERS + 1];
    Window windows[MAX_OPERANDS];
    tile->target = window_on_register(&registers[MAX_REGISTERS], block, sizeof(float));
    tiles[block->rows][padded(block->width) / LANES](tile, block->rows);
    for (int64_t i = 0; i < step->operand_count; i++)
        windows[i] = moved(tile->windows[i], tile->row, tile->column);
    return run_chain(chain_of(tile->epilogue), step->operands, windows, block, registers);
}

/* Computes `left` rows of `width` columns, and moves `tile` past them. */
INLINE bool run_tiles(const Step *step, Tile *tile, int64_t left, int64_t width) {
    tile->last_lanes = width - padded(width) + LANES;
    for (int64_t rows; left; left -= rows) {
        rows = tile_rows(left);
        if (tile->epilogue && chain_of(tile->epilogue)->length) {
            if (!run_tile_and_chain(step, tile, &(Block){.rows = rows, .width = width}))
                return false;
        } else {
            int64_t each = rows;
            if (left > 10) rows = (left - 5) / TILE_ROWS * TILE_ROWS;
            tile->target = moved(tile->windows[0], tile->row, tile->column);
            tiles[each][padded(width) / LANES](tile, rows);
        }
        tile->row += rows;
        if (tile->taps) {
            tile->base += rows * tile->a_step;
            continue;
        }
        tile->a += rows;
        tile->upcoming += rows * tile->runs * tile->depth * tile->fetch_step / TILE_ROWS;
        if (tile->earlier.data) tile->earlier = moved(tile->earlier, rows, 0);
    }
    return true;
}
