/* The second matrix of a product is packed into panels of PANEL columns, each stored row by row.
 * The last panel is as many whole vectors wide as it needs, and is padded with zeros. This packs
 * them, and has the family of tiles that multiplies by them. */

/* Packs `width` columns of `depth` rows as one panel. */
INLINE void pack_panel(char *panel, Window columns, int64_t depth, int64_t width) {
    Window target = {panel, padded(width) * 4, 4};
    if (width % LANES) memset(panel, 0, depth * target.row_stride);
    copy_window(target, columns, &(Block){.rows = depth, .width = width}, 4);
}

/* Packs matrices. Loops: those of the batch, K and N. A unit is one panel. */
static bool pack(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    int64_t loops = step->rank - 2, depth = step->dims[loops], columns = step->dims[loops + 1];
    int64_t panels = (columns + PANEL - 1) / PANEL;
    for (int64_t unit = begin; unit < end; unit++) {
        Window matrices[2];
        find_matrices(task, loops, unit / panels, loops, matrices);
        int64_t first = unit % panels * PANEL;
        pack_panel(matrices[0].data + first * depth * 4, moved(matrices[1], 0, first), depth,
                   smaller(columns - first, PANEL));
    }
    return true;
}

/* The place of a tile's vector `v` in the row `b` of a panel. A tile that is wider than a panel
 * also reads the panels that follow. */
#define IN_PANELS(b, panel_stride) \
    ((b) + v / PANEL_VECTORS * (panel_stride) + v % PANEL_VECTORS * sizeof(f32))
#define PANEL_ROW_BYTES (smaller(vectors, PANEL_VECTORS) * sizeof(f32))

/* Returns where the tiles below the first `rows` rows go on fetching. */
INLINE uintptr_t upcoming_after(const Terms *terms, int64_t rows) {
    return terms->upcoming + rows * terms->runs * terms->depth * terms->fetch_step / TILE_ROWS;
}

INLINE void add_term(Sums sums, const char *const *a, int64_t along, const char **b,
                     int64_t panel_stride, const int rows, const int vectors) {
    f32 row[GROUP_VECTORS];
    EACH_VECTOR row[v] = VECTOR_AT(f32, IN_PANELS(*b, panel_stride));
    *b += PANEL_ROW_BYTES;
    EACH_SUM {
        const f32 x = splat(ELEMENT_AT(f32, a[r] + along, 0));
        /* A single row uses each vector once, so its instruction can load that too. */
        sums[r][v] =
            rows > 1 ? accumulate(sums[r][v], x, row[v]) : multiply_add(x, row[v], sums[r][v]);
    }
}

INLINE void add_terms(Sums sums, const Terms *terms, int64_t first_row, uintptr_t *upcoming,
                      const int rows, const int vectors) {
    const char *a[TILE_ROWS], *b = terms->b;
    EACH_ROW a[r] = terms->a[first_row + r];
    for (int64_t run = 0; terms->depth == 1 && run < terms->runs; run++)
        add_term(sums, a, terms->offsets[run], &b, terms->panel_stride, rows, vectors);
    for (int64_t run = 0; terms->depth > 1 && run < terms->runs; run++) {
        int64_t along = terms->offsets[run];
        PRAGMA(GCC unroll 2)
        for (int64_t k = terms->depth; k; k--, along += terms->a_step) {
            if (rows > 2 && vectors > 1)
                __builtin_prefetch((char *)(*upcoming += terms->fetch_step), 0, 2);
            add_term(sums, a, along, &b, terms->panel_stride, rows, vectors);
        }
    }
}

/* Adds one run of an even number of terms that follow one another. */
INLINE void add_dense_terms(Sums sums, const Terms *terms, int64_t first_row, uintptr_t *upcoming,
                            const int rows, const int vectors) {
    const char *a[TILE_ROWS], *b = terms->b;
    EACH_ROW a[r] = terms->a[first_row + r];
    int64_t along = terms->offsets[0];
    const int64_t end = along + terms->depth * 4;
    do {
        __builtin_prefetch((char *)(*upcoming += 2 * terms->fetch_step), 0, 2);
        add_term(sums, a, along, &b, 0, rows, vectors);
        add_term(sums, a, along + 4, &b, 0, rows, vectors);
        along += 8;
        __asm__("" : "+r"(along)); /* or each row gets a counter of its own */
    } while (along < end);
}

/* `is_plain` says that the terms are dense and the vectors whole, which spares most of the work
 * around a short sum. */
INLINE void multiply_tiles(const Tile *tile, int64_t count, const bool is_plain, const int rows,
                           const int vectors) {
    const int64_t last_lanes = is_plain ? LANES : tile->last_lanes, done = tile->row - tile->top;
    uintptr_t upcoming = tile->terms.runs ? upcoming_after(&tile->terms, done) : 0;
    for (int64_t down = 0; down < count; down += rows) {
        Sums sums;
        EACH_SUM sums[r][v] = splat(0);
        if (is_plain) {
            add_dense_terms(sums, &tile->terms, done + down, &upcoming, rows, vectors);
        } else if (tile->terms.runs) {
            add_terms(sums, &tile->terms, done + down, &upcoming, rows, vectors);
        }
        if (tile->earlier.data)
            EACH_SUM_IN(moved(tile->earlier, done + down, 0),
                        sums[r][v] += load_lanes(at, LANES_OF(v)));
        adjust_and_store(sums, tile, down, 0, last_lanes, rows, vectors);
    }
}

static __attribute__((noinline)) void plain_tiles(const Tile *restrict tile, int64_t rows) {
    multiply_tiles(tile, rows, true, TILE_ROWS, PANEL_VECTORS);
}

INLINE bool is_plain(const Tile *tile) {
    const Terms *terms = &tile->terms;
    return terms->runs == 1 && terms->a_step == 4 && terms->depth % 2 == 0 &&
           terms->fetch_step <= 32 && tile->last_lanes == LANES;
}

#define DEFINE_FLOAT_TILE(r, v)                                                 \
    static void float_tile_##r##_##v(const Tile *restrict tile, int64_t rows) { \
        if (r == TILE_ROWS && v == PANEL_VECTORS && is_plain(tile)) {           \
            plain_tiles(tile, rows);                                            \
        } else {                                                                \
            multiply_tiles(tile, rows, false, r, v);                            \
        }                                                                       \
    }
#define FLOAT_TILE_ENTRY(r, v) [r][v] = float_tile_##r##_##v,
FOR_ALL_TILES(DEFINE_FLOAT_TILE)
static TileFamily float_tiles = {FOR_ALL_TILES(FLOAT_TILE_ENTRY)};

/* Returns the width of the next tile. One with few rows needs more columns than a panel has, or
 * each sum would wait for the one before. */
INLINE int64_t tile_columns(int64_t rows, int64_t columns_left) {
    for (int64_t vectors = GROUP_VECTORS; rows <= 2 && vectors > PANEL_VECTORS; vectors /= 2) {
        if (float_tiles[rows][vectors] && columns_left >= vectors * LANES) return vectors * LANES;
    }
    return smaller(columns_left, PANEL);
}

/* For sums that were made elsewhere: takes them through an epilogue to their place in the first
 * window, where they may already be. They are `width` columns from `column` on. */
INLINE bool finish_sums(const Step *step, const Epilogue *epilogue, const Window *windows,
                        Window sums, int64_t top, int64_t bottom, int64_t column, int64_t width) {
    Tile tile;
    tile.family = &float_tiles;
    tile.terms.runs = tile.rows_ahead = tile.columns_ahead = 0;
    tile.epilogue = epilogue;
    tile.windows = windows;
    for (int64_t done = 0, each; done < width; done += each) {
        each = tile_columns(bottom - top, width - done);
        tile.column = column + done;
        tile.earlier = moved(sums, 0, done);
        if (!run_tiles(step, &tile, top, bottom, each)) return false;
    }
    return true;
}

/* Multiplies `rows` dense rows of A by a packed matrix, into the first window of `tile`. */
static bool multiply_block(const Step *step, Tile *tile, const Epilogue *epilogue, Window a,
                           const char *packed, int64_t rows, int64_t depth, int64_t columns) {
    const char *starts[MAX_BLOCK_ROWS];
    int64_t from;
    for (int64_t i = 0; i < rows; i++) starts[i] = moved(a, i, 0).data;
    tile->family = &float_tiles;
    tile->terms = (Terms){.a = starts, .offsets = &from, .runs = 1, .a_step = 4};
    tile->terms.panel_stride = depth * PANEL * 4;
    tile->terms.fetch_step = smaller(PANEL * 4 * TILE_ROWS / rows, 64);
    for (int64_t width = tile->column = 0; tile->column < columns; tile->column += width) {
        width = tile_columns(rows, columns - tile->column);
        tile->terms.b = packed + tile->column * depth * 4;
        for (from = 0; from < depth * 4; from += tile->terms.depth * 4) {
            tile->terms.depth = smaller(depth - from / 4, MAX_TERMS);
            const char *next =
                tile->terms.b + tile->terms.depth * smaller(padded(width), PANEL) * 4;
            tile->terms.upcoming = (uintptr_t)next;
            tile->epilogue = from / 4 + tile->terms.depth == depth ? epilogue : NULL;
            tile->earlier = moved(tile->windows[0], 0, tile->column);
            if (!from) tile->earlier.data = NULL;
            if (!run_tiles(step, tile, 0, rows, width)) return false;
            tile->terms.b = next;
        }
    }
    return true;
}
