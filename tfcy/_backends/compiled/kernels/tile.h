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
    const char *upcoming; /* a part of B to fetch meanwhile */
    Window earlier;       /* sums to add, unless its data is NULL */
    const Epilogue *epilogue; /* NULL while more terms will follow */
    const Window *windows;
    int64_t row, column, last_lanes; /* its place in the windows, and the lanes of its last vector */
    Window target;
} Tile;

// clang-format off
#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)
#define EACH_SUM EACH_ROW EACH_VECTOR
// clang-format on
#define LANES_OF(v) (v == vectors - 1 ? last_lanes : LANES)
#define LOAD_TILE(window) load_lanes(window.data + r * window.row_stride + v * sizeof(f32), LANES_OF(v))

/* Few rows take more vectors than a panel has. They come from the panels that follow. */
INLINE void compute_tile(const Tile *tile, const int rows, const int vectors) {
    const int width = vectors < PANEL_VECTORS ? vectors : PANEL_VECTORS;
    f32 sums[TILE_ROWS][GROUP_VECTORS], row[GROUP_VECTORS];
    EACH_SUM sums[r][v] = splat(tile->runs ? 0 : -0.f);
    const char *b = tile->b, *upcoming = tile->upcoming;
    for (int64_t run = 0; run < tile->runs; run++) {
        int64_t along = tile->offsets[run];
        PRAGMA(GCC unroll 2)
        for (int64_t k = tile->depth; k > 0; k--, along += tile->a_step, b += width * sizeof(f32)) {
            EACH_VECTOR row[v] =
                VECTOR_AT(f32, b + v / width * tile->panel_stride + v % width * sizeof(f32));
            if (rows > 2 && vectors == PANEL_VECTORS) __builtin_prefetch(upcoming += sizeof(f32), 0, 2);
            EACH_ROW {
                f32 a = splat(ELEMENT_AT(f32, tile->a[r] + along, 0));
                EACH_VECTOR sums[r][v] = multiply_add(a, row[v], sums[r][v]);
            }
        }
    }
    const int64_t last_lanes = tile->last_lanes;
    if (tile->earlier.data) EACH_SUM sums[r][v] += LOAD_TILE(tile->earlier);
    for (int64_t i = 0; tile->epilogue && i < tile->epilogue->count; i++) {
        Adjustment now = tile->epilogue->adjustments[i];
        Window other = moved(tile->windows[now.operand], tile->row, tile->column);
        if (now.kind == RECTIFY) {
            EACH_SUM sums[r][v] = rectify(sums[r][v]);
        } else if (now.kind == PLUS_MATRIX) {
            EACH_SUM sums[r][v] += LOAD_TILE(other);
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
    const Window target = tile->target;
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
#define DEFINE_TILE(r, v) static void tile_##r##_##v(const Tile *t) { compute_tile(t, r, v); }
#define TILE_ENTRY(r, v) [r][v] = tile_##r##_##v,
FOR_ALL_TILES(DEFINE_TILE)
static void (*const tiles[TILE_ROWS + 1][GROUP_VECTORS + 1])(const Tile *) = {FOR_ALL_TILES(TILE_ENTRY)};
// clang-format on

/* Two tiles of four rows are faster than one of six and one of two. */
INLINE int64_t tile_rows(int64_t rows_left) {
    return rows_left <= TILE_ROWS ? rows_left : rows_left <= 10 ? (rows_left + 1) / 2 : TILE_ROWS;
}

static bool run_tile_and_chain(const Step *step, Tile *tile, const Block *block) {
    Register registers[MAX_REGISTERS + 1];
    Window windows[MAX_OPERANDS];
    tile->target = window_on_register(&registers[MAX_REGISTERS], block, sizeof(float));
    tiles[block->rows][padded(block->width) / LANES](tile);
    for (int64_t i = 0; i < step->operand_count; i++)
        windows[i] = moved(tile->windows[i], tile->row, tile->column);
    return run_chain(chain_of(tile->epilogue), step->operands, windows, block, registers);
}

INLINE bool run_tile(const Step *step, Tile *tile, int64_t rows, int64_t width) {
    tile->last_lanes = width - padded(width) + LANES;
    if (tile->epilogue && chain_of(tile->epilogue)->length)
        return run_tile_and_chain(step, tile, &(Block){.rows = rows, .width = width});
    tile->target = moved(tile->windows[0], tile->row, tile->column);
    tiles[rows][padded(width) / LANES](tile);
    return true;
}
