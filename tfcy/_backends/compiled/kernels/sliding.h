/* A window that slides over images and treats each channel alone: depthwise convolution and
 * pooling. Where it overhangs an image it reads a vector of fillers, so no padded copy is made. */

typedef struct {
    int64_t size, byte_stride; /* of the image */
    int64_t taps, stride, padding;
} SlidingAxis;

typedef struct {
    int64_t kind, is_large, block_pixels, blocks;
    SlidingAxis y, x;
} SlidingParameters;

/* For one tap, the pixel that it reads for each row of a tile, as an offset from some base. */
typedef uintptr_t Taps[TILE_ROWS];

/* Writes whole vectors to `result`, PANEL floats apart. As TensorFlow's pooling does, the greatest
 * element is at least the least finite float, and is never NaN. */
INLINE void combine_taps(Taps *taps, int64_t count, Window weights, uintptr_t base,
                         int64_t last_lanes, f32 *result, const int kind, const int rows,
                         const int vectors) {
    f32 sums[TILE_ROWS][PANEL_VECTORS], weight[PANEL_VECTORS];
    EACH_SUM sums[r][v] = splat(kind == TAKE_GREATEST ? -FLT_MAX : 0);
    for (int64_t tap = 0; tap < count; tap++, weights.data += weights.row_stride) {
        if (kind == WEIGH)
            EACH_VECTOR weight[v] = load_lanes(weights.data + v * sizeof(f32), LANES_OF(v));
        EACH_SUM {
            f32 x = load_lanes((const char *)(base + taps[tap][r]) + v * sizeof(f32), LANES_OF(v));
            sums[r][v] = kind == WEIGH      ? multiply_add(x, weight[v], sums[r][v])
                         : kind == TAKE_SUM ? x + sums[r][v]
                                            : if_greater(x, sums[r][v]);
        }
    }
    EACH_SUM result[r * PANEL_VECTORS + v] = sums[r][v];
}

/* Each takes a whole panel, or else one vector at a time. */
#define DEFINE_COMBINER(rows, kind) \
    static void combine_##kind##_##rows(Taps *taps, int64_t count, Window weights, uintptr_t base, int64_t width, f32 *result) { \
        if (width == PANEL) { \
            combine_taps(taps, count, weights, base, LANES, result, kind, rows, PANEL_VECTORS); \
            return; \
        } \
        for (; width >= LANES; width -= LANES, base += sizeof(f32), weights.data += sizeof(f32)) \
            combine_taps(taps, count, weights, base, LANES, result++, kind, rows, 1); \
        if (width) combine_taps(taps, count, weights, base, width, result, kind, rows, 1); \
    }

// clang-format off
#define FOR_ALL_COMBINERS(X) FOR_ALL_ROWS(X, WEIGH) FOR_ALL_ROWS(X, TAKE_SUM) FOR_ALL_ROWS(X, TAKE_GREATEST)
#define COMBINER_ENTRY(rows, kind) [kind][rows] = combine_##kind##_##rows,
FOR_ALL_COMBINERS(DEFINE_COMBINER)
static void (*const combiners[][TILE_ROWS + 1])(Taps *, int64_t, Window, uintptr_t, int64_t, f32 *) = {
    FOR_ALL_COMBINERS(COMBINER_ENTRY)
};
// clang-format on

/* Finds what the pixels of a tile read, if the first tap of the first is at `top` and `left`. A tap
 * outside the image gets `filler`. */
INLINE void find_taps(const SlidingParameters *p, int64_t top, int64_t left, uintptr_t filler,
                      Taps *restrict taps) {
    const SlidingAxis y = p->y, x = p->x;
    for (int64_t i = 0; i < y.taps; i++) {
        uint64_t size = top + i >= 0 && top + i < y.size ? x.size : 0;
        for (int64_t j = 0; j < x.taps; j++, taps++) {
            for (int64_t r = 0, column = j; r < TILE_ROWS; r++, column += x.stride) {
                bool is_inside = (uint64_t)(left + column) < size;
                uintptr_t offset = i * y.byte_stride + column * x.byte_stride;
                (*taps)[r] = is_inside ? offset : filler;
            }
        }
    }
}

/* Loops: the images, and the height, width and channels of the result. Operands: the result, the
 * images, the fillers, a row of weights for each tap, and those of the epilogue, which follows the
 * parameters. A unit is a block of pixels in one line of the result. */
static bool slide(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const SlidingParameters *p = (const SlidingParameters *)task->parameters;
    const SlidingAxis y = p->y, x = p->x;
    const int64_t channels = step->dims[3];
    Taps inner_taps[MAX_TAPS], edge_taps[MAX_TAPS];
    f32 sums[TILE_ROWS * PANEL_VECTORS];
    Window windows[MAX_OPERANDS];
    Tile tile = {.is_large = p->is_large, .epilogue = (const Epilogue *)(p + 1), .windows = windows};
    find_taps(p, 0, 0, 0, inner_taps);
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t line = unit / p->blocks, pixel = unit % p->blocks * p->block_pixels;
        int64_t stop = smaller(pixel + p->block_pixels, step->dims[2]);
        int64_t top = line % step->dims[1] * y.stride - y.padding;
        find_matrices(task, 2, line, 2, windows);
        for (int64_t rows; pixel < stop; pixel += rows) {
            rows = tile_rows(stop - pixel);
            int64_t left = pixel * x.stride - x.padding;
            uintptr_t base = (uintptr_t)windows[1].data + top * y.byte_stride + left * x.byte_stride;
            bool is_inner = top >= 0 && top + y.taps <= y.size && left >= 0 &&
                            left + (rows - 1) * x.stride + x.taps <= x.size;
            if (!is_inner) find_taps(p, top, left, (uintptr_t)windows[2].data - base, edge_taps);
            for (tile.column = 0; tile.column < channels; tile.column += PANEL) {
                int64_t width = smaller(channels - tile.column, PANEL);
                Window weights = {windows[3].data + tile.column * 4, windows[3].row_stride, 4};
                combiners[p->kind][rows](is_inner ? inner_taps : edge_taps, y.taps * x.taps, weights,
                                         base + tile.column * 4, width, sums);
                tile.row = pixel;
                tile.earlier = (Window){(char *)sums, PANEL * 4, 4};
                if (!run_tiles(step, &tile, rows, width)) return false;
            }
        }
    }
    return true;
}
