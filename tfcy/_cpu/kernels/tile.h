/* A tile is a few rows by a few vectors of a result. It is summed in registers, and goes through
 * the step's epilogue before it is stored: the elementwise ops that follow, such as a bias, a batch
 * normalization, a residual and an activation. Each rounds as it would alone.
 *
 * Each way to make the sums has a family of functions, with one for each shape of tile. */

enum { PANEL = PANEL_VECTORS * LANES };

/* For each kind of adjustment, 0 or the position of its operand. RECTIFY has 1, and APPLY one more
 * than the number of its operation. One round has all that most layers need, in straight code. */
typedef int64_t Round[ADJUSTMENT_KINDS];

/* The adjustments of a step, followed by a chain, which may be empty. The chain finds the tile in
 * the register after its own, and does what adjustments cannot. */
typedef struct {
    int64_t count;
    Round rounds[];
} Epilogue;

INLINE const Chain *chain_of(const Epilogue *epilogue) {
    return (const Chain *)(epilogue->rounds + epilogue->count);
}

INLINE bool is_empty(const Epilogue *epilogue) {
    return !epilogue->count && !chain_of(epilogue)->length;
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

/* The terms of a product's sums: `runs` runs of `depth`. A run starts at its offset in each row of
 * A, and the rows of B follow one another. */
typedef struct {
    const char *const *a, *b;
    const int64_t *offsets;
    int64_t runs, depth, a_step, panel_stride;
    /* The next part of B is fetched meanwhile, by so many bytes for each term. */
    uintptr_t upcoming;
    int64_t fetch_step;
    int64_t group_words; /* as in narrow.h */
} Terms;

typedef struct Tile Tile;

/* Computes `rows` rows, which are a multiple of its own height. */
typedef void TileFunction(const Tile *tile, int64_t rows);
typedef TileFunction *const TileFamily[TILE_ROWS + 1][GROUP_VECTORS + 1];

struct Tile {
    const TileFamily *family;
    Terms terms;
    /* For a result that does not fit the cache, how far away the tile is to fetch meanwhile. */
    int64_t rows_ahead, columns_ahead;
    const Epilogue *epilogue; /* NULL while more terms will follow */
    const Window *windows;    /* on the operands */
    int64_t row, column;      /* its place in those */
    int64_t top;              /* the row at which A and `earlier` begin */
    int64_t last_lanes;       /* of its last vector */
    Window earlier, target;   /* sums to add, unless the data is NULL, and the place for all */
};

typedef f32 Sums[TILE_ROWS][GROUP_VECTORS];

// clang-format off
#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)
#define EACH_SUM EACH_ROW EACH_VECTOR

/* These call X with the rows and the vectors of each shape that a family needs. Few rows leave
 * registers for more than a panel. */
#define FOR_ALL_ROWS(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v)
#if PANEL_VECTORS == 4
#define FOR_PANEL_TILES(X) FOR_ALL_ROWS(X, 1) FOR_ALL_ROWS(X, 2) FOR_ALL_ROWS(X, 3) FOR_ALL_ROWS(X, 4)
#define FOR_ALL_TILES(X) FOR_PANEL_TILES(X) X(1, 8) X(2, 8)
#else
#define FOR_PANEL_TILES(X) FOR_ALL_ROWS(X, 1) FOR_ALL_ROWS(X, 2)
#define FOR_ALL_TILES(X) FOR_PANEL_TILES(X) X(1, 4) X(2, 4) X(1, 8)
#endif
// clang-format on
#define LANES_OF(v) (v == vectors - 1 ? last_lanes : LANES)
#define LOAD_VECTOR(row) load_lanes((const char *)(row) + v * sizeof(f32), LANES_OF(v))

/* Runs a statement for each sum, with `at` as its place in a window. The assembly keeps the
 * compiler from working out all those places beforehand, for which it has no registers. */
#define EACH_SUM_IN(window, ...)                   \
    do {                                           \
        const Window whole = window;               \
        char *line = whole.data;                   \
        EACH_ROW {                                 \
            EACH_VECTOR {                          \
                char *at = line + v * sizeof(f32); \
                __VA_ARGS__;                       \
            }                                      \
            line += whole.row_stride;              \
            __asm__("" : "+r"(line));              \
        }                                          \
    } while (0)

#define FETCH_TILE(window, is_written) \
    EACH_SUM_IN(window, if (v * sizeof(f32) % 64 == 0) __builtin_prefetch(at, is_written, 2))

#define FETCH_AHEAD(window, is_written)         \
    if (tile->rows_ahead | tile->columns_ahead) \
    FETCH_TILE(moved(window, tile->rows_ahead, tile->columns_ahead), is_written)

/* Applies the adjustments to the tile that is `down` rows and `right` columns from `tile`. */
INLINE void adjust(Sums sums, const Tile *tile, int64_t down, int64_t right, int64_t last_lanes,
                   const int rows, const int vectors) {
    const Window *windows = tile->windows;
    const int64_t row = tile->row + down, column = tile->column + right;
    const Round *round = tile->epilogue->rounds;
    for (int64_t left = tile->epilogue->count; left; left--, round++) {
#define OPERAND(kind) windows[(*round)[kind]]
#define BY_ROW(kind, assign)                                                                   \
    if ((*round)[kind]) {                                                                      \
        const Window other = OPERAND(kind);                                                    \
        EACH_VECTOR {                                                                          \
            f32 x = __builtin_expect(other.stride, 4) ? LOAD_VECTOR(other.data + column * 4)   \
                                                      : splat(ELEMENT_AT(f32, other.data, 0)); \
            EACH_ROW sums[r][v] assign x;                                                      \
        }                                                                                      \
    }
#define BY_MATRIX(kind, assign)                                            \
    if ((*round)[kind]) {                                                  \
        const Window other = moved(OPERAND(kind), row, column);            \
        EACH_SUM_IN(other, sums[r][v] assign load_lanes(at, LANES_OF(v))); \
        FETCH_AHEAD(other, false);                                         \
    }
        BY_ROW(PLUS, +=)
        BY_ROW(TIMES, *=)
        BY_ROW(THEN_PLUS, +=)
        BY_MATRIX(PLUS_MATRIX, +=)
        if ((*round)[RECTIFY]) EACH_SUM sums[r][v] = at_least(sums[r][v], 0);
        if ((*round)[AT_MOST])
            EACH_SUM sums[r][v] = at_most(sums[r][v], ELEMENT_AT(f32, OPERAND(AT_MOST).data, 0));
        if (!((*round)[APPLY] | (*round)[TIMES_MATRIX] | (*round)[MINUS])) continue;
        if ((*round)[APPLY]) {
            f32 all[TILE_ROWS * PANEL_VECTORS];
            EACH_SUM all[r * vectors + v] = sums[r][v];
            operation_at[(*round)[APPLY] - 1]((char *)all, &(Source){(char *)all, 1},
                                              rows * vectors * LANES);
            EACH_SUM sums[r][v] = all[r * vectors + v];
        }
        BY_MATRIX(TIMES_MATRIX, *=)
        BY_ROW(MINUS, -=)
#undef OPERAND
#undef BY_ROW
#undef BY_MATRIX
    }
}

INLINE void adjust_and_store(Sums sums, const Tile *tile, int64_t down, int64_t right,
                             int64_t last_lanes, const int rows, const int vectors) {
    const Window target = moved(tile->target, down, right);
    if (tile->epilogue) adjust(sums, tile, down, right, last_lanes, rows, vectors);
    if (last_lanes == LANES) {
        EACH_SUM_IN(target, VECTOR_AT(f32, at) = sums[r][v]);
    } else {
        EACH_SUM_IN(target, store_lanes(at, sums[r][v], LANES_OF(v)));
    }
    FETCH_AHEAD(target, true);
}

/* Returns the height of the next tile. Two tiles of four rows are faster than one of six and one of
 * two. */
INLINE int64_t tile_rows(int64_t rows_left) {
    return rows_left <= TILE_ROWS ? rows_left : rows_left <= 10 ? (rows_left + 1) / 2 : TILE_ROWS;
}

static bool run_tile_and_chain(const Step *step, Tile *tile, const Block *block) {
    Register registers[MAX_REGISTERS + 1];
    Window windows[MAX_OPERANDS];
    tile->target = window_on_register(&registers[MAX_REGISTERS], block, sizeof(float));
    (*tile->family)[block->rows][padded(block->width) / LANES](tile, block->rows);
    for (int64_t i = 0; i < step->operand_count; i++)
        windows[i] = moved(tile->windows[i], tile->row, tile->column);
    return run_chain(chain_of(tile->epilogue), step->operands, windows, block, registers);
}

/* Computes `width` columns of the rows from `top` to `bottom`. */
INLINE bool run_tiles(const Step *step, Tile *tile, int64_t top, int64_t bottom, int64_t width) {
    tile->last_lanes = width - padded(width) + LANES;
    tile->row = tile->top = top;
    for (int64_t rows, left; (left = bottom - tile->row); tile->row += rows) {
        rows = tile_rows(left);
        if (tile->epilogue && chain_of(tile->epilogue)->length) {
            if (!run_tile_and_chain(step, tile, &(Block){.rows = rows, .width = width}))
                return false;
        } else {
            int64_t each = rows;
            if (left > 10) rows = (left - 5) / TILE_ROWS * TILE_ROWS;
            tile->target = moved(tile->windows[0], tile->row, tile->column);
            (*tile->family)[each][padded(width) / LANES](tile, rows);
        }
    }
    return true;
}
