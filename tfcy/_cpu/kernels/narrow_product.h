/* The product of product.h, on the words of narrow.h. A tile takes all terms at once. */

/* Adds to each lane the products of the four unsigned bytes in `weights` with those in `row`. */
INLINE i32 add_int7_products(i32 sums, i32 weights, i32 row) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    /* In assembly, since a tile of AVX2 leaves no register for the ones, nor for moving a sum. */
    static const _Alignas(64) int16_t ones[32] = {[0 ... 31] = 1};
    i32 pairs;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(pairs)
            : "v"(weights), "v"(row), "m"(ones));
    return sums;
#else
    UNROLLED for (int shift = 0; shift < 32; shift += 8) sums +=
        (weights >> shift & 0xff) * ((i32)((u32)row << (24 - shift)) >> 24);
    return sums;
#endif
}

/* The extensions are written as assembly, so that the compiler uses them nowhere else. */
INLINE i32 add_products(i32 sums, i32 weights, i32 row, UNUSED const WordKind kind) {
#if defined(USE_AVX512)
    if (kind == INT8) __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(row));
    if (kind == BFLOAT16) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(row));
    if (kind != INT7) return sums;
#endif
    return add_int7_products(sums, weights, row);
}

typedef i32 WordSums[TILE_ROWS][GROUP_VECTORS];

/* Adds the products of `count` words of each row, from the byte `along` on. */
INLINE void add_words(WordSums sums, const Terms *terms, const char *const *a, int64_t along,
                      int64_t count, const char **b, uintptr_t *upcoming, const WordKind kind,
                      const int rows, const int vectors) {
    for (const int64_t end = along + count * 4; along < end; along += 4, *b += PANEL_ROW_BYTES) {
        if (rows > 2 && vectors > 1)
            __builtin_prefetch((char *)(*upcoming += terms->fetch_step), 0, 2);
        i32 weights[GROUP_VECTORS];
        EACH_VECTOR weights[v] = VECTOR_AT(i32, IN_PANELS(*b, terms->panel_stride));
        EACH_ROW {
            i32 row = ELEMENT_AT(i32, a[r] + along, 0) + (i32){0};
            EACH_VECTOR sums[r][v] = add_products(sums[r][v], weights[v], row, kind);
        }
    }
}

/* Writes a tile's sums to `totals`, row by row. */
INLINE void sum_words(f32 *totals, const Terms *terms, int64_t first_row, uintptr_t *upcoming,
                      const WordKind kind, const int rows, const int vectors) {
    const char *a[TILE_ROWS], *b = terms->b;
    EACH_ROW a[r] = terms->a[first_row + r];
    WordSums sums;
    if (kind == BFLOAT16) {
        EACH_SUM sums[r][v] = (i32){0};
        for (int64_t run = 0; run < terms->runs; run++)
            add_words(sums, terms, a, terms->offsets[run], terms->depth, &b, upcoming, kind, rows,
                      vectors);
        EACH_SUM totals[r * vectors + v] = (f32)sums[r][v];
        return;
    }
    EACH_SUM totals[r * vectors + v] = splat(0);
    for (int64_t run = 0; run < terms->runs; run++) {
        const int64_t start = terms->offsets[run], end = start + terms->depth * 4;
        for (int64_t group = start; group < end; group += (GROUP_HEADER + terms->group_words) * 4) {
            EACH_SUM sums[r][v] = ELEMENT_AT(i32, a[r] + group, 1) + (i32){0};
            add_words(sums, terms, a, group + GROUP_HEADER * 4, terms->group_words, &b, upcoming,
                      kind, rows, vectors);
            EACH_SUM totals[r * vectors + v] =
                multiply_add(CONVERT(sums[r][v], f32), splat(ELEMENT_AT(f32, a[r] + group, 0)),
                             totals[r * vectors + v]);
            __asm__("" : : "r"(totals) : "memory"); /* or the totals compete for the registers */
        }
    }
    EACH_SUM totals[r * vectors + v] *= VECTOR_AT(f32, IN_PANELS(b, terms->panel_stride));
}

/* The epilogue is left to the tiles of floats, which keeps the code small. */
INLINE void multiply_word_tiles(const Tile *tile, int64_t count, const WordKind kind,
                                const int rows, const int vectors) {
    const int64_t done = tile->row - tile->top;
    uintptr_t upcoming = upcoming_after(&tile->terms, done);
    f32 totals[TILE_ROWS * PANEL_VECTORS];
    Tile finished = *tile;
    finished.terms.runs = 0;
    finished.earlier = (Window){(char *)totals, vectors * sizeof(f32), 4};
    for (int64_t down = 0; down < count; down += rows) {
        sum_words(totals, &tile->terms, done + down, &upcoming, kind, rows, vectors);
        finished.row = finished.top = tile->row + down;
        finished.target = moved(tile->target, down, 0);
        float_tiles[rows][vectors](&finished, rows);
    }
}

#define DEFINE_WORD_TILE(name, kind, r, v)                                       \
    static void name##_tile_##r##_##v(const Tile *restrict tile, int64_t rows) { \
        multiply_word_tiles(tile, rows, kind, r, v);                             \
    }
#define DEFINE_WORD_PRODUCT(name, DEFINE_TILE, TILE_ENTRY)                     \
    FOR_ALL_TILES(DEFINE_TILE)                                                 \
    static TileFamily name##_tiles = {FOR_ALL_TILES(TILE_ENTRY)};              \
    static bool product_##name(const Task *task, int64_t begin, int64_t end) { \
        return multiply(task, &name##_tiles, begin, end);                      \
    }

#define DEFINE_INT7_TILE(r, v) DEFINE_WORD_TILE(int7, INT7, r, v)
#define INT7_TILE_ENTRY(r, v) [r][v] = int7_tile_##r##_##v,
DEFINE_WORD_PRODUCT(int7, DEFINE_INT7_TILE, INT7_TILE_ENTRY)

#ifdef USE_AVX512 /* These run only on a CPU that reports their extensions. */
#define DEFINE_INT8_TILE(r, v) DEFINE_WORD_TILE(int8, INT8, r, v)
#define INT8_TILE_ENTRY(r, v) [r][v] = int8_tile_##r##_##v,
DEFINE_WORD_PRODUCT(int8, DEFINE_INT8_TILE, INT8_TILE_ENTRY)

#define DEFINE_BFLOAT16_TILE(r, v) DEFINE_WORD_TILE(bfloat16, BFLOAT16, r, v)
#define BFLOAT16_TILE_ENTRY(r, v) [r][v] = bfloat16_tile_##r##_##v,
DEFINE_WORD_PRODUCT(bfloat16, DEFINE_BFLOAT16_TILE, BFLOAT16_TILE_ENTRY)

#define NARROW_PRODUCTS(X) X(product_int7) X(product_int8) X(product_bfloat16)
#else
#define NARROW_PRODUCTS(X) X(product_int7)
#endif
