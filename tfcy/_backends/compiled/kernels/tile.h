/* A tile is a few rows by a few vectors of a result. It is summed in registers, and goes through
 * the step's epilogue before it is stored: the elementwise ops that follow, such as a bias, a batch
 * normalization, a residual and an activation. Each rounds as it would alone. */

enum { PANEL = PANEL_VECTORS * LANES };

typedef struct {
    int64_t kind, operand;
} Adjustment;

/* These are followed by a chain, which may be empty. It finds the tile in the register after its
 * own, and does what adjustments cannot. */
typedef struct {
    int64_t count;
    Adjustment adjustments[];
} Epilogue;

INLINE const Chain *chain_of(const Epilogue *epilogue) {
    return (const Chain *)(epilogue->adjustments + epilogue->count);
}

/* Finds each operand's matrix for one turn of the first `loops` loops. Its rows and columns follow
 * the loop `rows` and the one after that. */
INLINE void find_matrices(const Task *task, int64_t loops, int64_t turn, int64_t rows,
                          Window *windows) {
    const Step *step = task->step;
    for (int64_t i = 0; i < step->operand_count; i++) {
        const int64_t *strides = step->operands[i].strides + rows;
        windows[i] = (Window){task->data[i], strides[0], strides[1]};
    }
    for (int64_t loop = loops - 1; turn; loop--) {
        int64_t index = turn % step->dims[loop];
        for (int64_t i = 0; i < step->operand_count; i++)
            windows[i].data += index * step->operands[i].strides[loop];
        turn /= step->dims[loop];
    }
}

typedef struct {
    /* The terms: `runs` runs of `depth` each. A run of A starts at its offset in each row. */
    const char *const *a, *b;
    const int64_t *offsets;
    int64_t runs, depth, a_step, panel_stride;
    const char *upcoming; /* the next part of B, to fetch meanwhile: so many bytes for each term */
    int64_t fetch_step;
    bool is_large;            /* the result does not fit the cache, so it is fetched ahead too */
    const Epilogue *epilogue; /* NULL while more terms will follow */
    const Window *windows;
    int64_t row, column, last_lanes; /* its place in the windows, and the lanes of its last vector */
    Window earlier, target;          /* sums to add, unless the data is NULL, and their place */
} Tile;

// clang-format off
#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)
#define EACH_SUM EACH_ROW EACH_VECTOR
// clang-format on
#define LANES_OF(v) (v == vectors - 1 ? last_lanes : LANES)
#define LOAD_TILE(window) load_lanes(window.data + r * window.row_stride + v * sizeof(f32), LANES_OF(v))

/* Adds one term to each sum. Few rows take more vectors than a panel has, from those that follow. */
#define ADD_TERM(along)                                                                            \
    {                                                                                              \
        EACH_VECTOR row[v] = VECTOR_AT(f32, b + v / width * panel_stride + v % width * sizeof(f32)); \
        b += width * sizeof(f32);                                                                  \
        EACH_ROW {                                                                                 \
            f32 x = splat(ELEMENT_AT(f32, a[r] + along, 0));                                       \
            EACH_VECTOR sums[r][v] = multiply_add(x, row[v], sums[r][v]);                          \
        }                                                                                          \
    }

#define FETCH_NEXT_TILE(window) \
    EACH_SUM __builtin_prefetch(window.data + (rows + r) * window.row_stride + v * sizeof(f32), 0, 2)

/* Computes the tile that is `down` rows below the one described. */
INLINE void compute_tile(const Tile *tile, int64_t down, const char **fetching, const int rows,
                         const int vectors) {
    const int width = vectors < PANEL_VECTORS ? vectors : PANEL_VECTORS;
    const int64_t panel_stride = tile->panel_stride;
    f32 sums[TILE_ROWS][GROUP_VECTORS], row[GROUP_VECTORS];
    EACH_SUM sums[r][v] = splat(tile->runs ? 0 : -0.f);
    const char *a[TILE_ROWS], *b = tile->b, *upcoming = *fetching;
    EACH_ROW a[r] = tile->runs ? tile->a[down + r] : NULL;
    if (tile->depth == 1) {
        for (int64_t run = 0; run < tile->runs; run++) ADD_TERM(tile->offsets[run])
    } else {
        for (int64_t run = 0; run < tile->runs; run++) {
            PRAGMA(GCC unroll 2)
            for (int64_t k = tile->depth, along = tile->offsets[run]; k; k--, along += tile->a_step) {
                if (rows > 2 && vectors > 1) __builtin_prefetch(upcoming += tile->fetch_step, 0, 2);
                ADD_TERM(along)
            }
        }
    }
    const int64_t last_lanes = tile->last_lanes;
    const Window earlier = moved(tile->earlier, down, 0), target = moved(tile->target, down, 0);
    *fetching = upcoming;
    if (tile->is_large) FETCH_NEXT_TILE(target);
    if (tile->earlier.data) EACH_SUM sums[r][v] += LOAD_TILE(earlier);
    for (int64_t i = 0; tile->epilogue && i < tile->epilogue->count; i++) {
        Adjustment now = tile->epilogue->adjustments[i];
        Window other = moved(tile->windows[now.operand], tile->row + down, tile->column);
        if (now.kind == RECTIFY) {
            EACH_SUM sums[r][v] = if_greater(splat(0), sums[r][v]);
        } else if (now.kind == PLUS_MATRIX) {
            EACH_SUM sums[r][v] += LOAD_TILE(other);
            if (tile->is_large) FETCH_NEXT_TILE(other);
        } else {
            EACH_VECTOR {
                f32 x = other.stride ? load_lanes(other.data + v * sizeof(f32), LANES_OF(v))
                                     : splat(ELEMENT_AT(f32, other.data, 0));
                if (now.kind == MINUS) x = -x;
                if (now.kind == TIMES) {
                    EACH_ROW sums[r][v] *= x;
                } else if (now.kind == AT_MOST) {
                    EACH_ROW sums[r][v] = if_less(x, sums[r][v]);
                } else {
                    EACH_ROW sums[r][v] += x;
                }
            }
        }
    }
    EACH_SUM store_lanes(target.data + r * target.row_stride + v * sizeof(f32), sums[r][v],
                         LANES_OF(v));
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

/* Two tiles of four rows are faster than one of six and one of two. */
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
            if (!run_tile_and_chain(step, tile, &(Block){.rows = rows, .width = width})) return false;
        } else {
            int64_t each = rows;
            if (left > 10) rows = (left - 5) / TILE_ROWS * TILE_ROWS;
            tile->target = moved(tile->windows[0], tile->row, tile->column);
            tiles[each][padded(width) / LANES](tile, rows);
        }
        tile->a += rows;
        tile->row += rows;
        tile->upcoming += (rows + TILE_ROWS - 1) / TILE_ROWS * tile->runs * tile->depth * tile->fetch_step;
        if (tile->earlier.data) tile->earlier = moved(tile->earlier, rows, 0);
    }
    return true;
}
