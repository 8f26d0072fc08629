/* A window that slides over images and treats each channel alone: depthwise convolution and
 * pooling. Where it overhangs an image it reads a vector of fillers, so no padded copy is made. */

typedef struct {
    int64_t size, byte_stride; /* of the image */
    int64_t taps, stride, dilation, padding;
} SlidingAxis;

typedef struct {
    int64_t kind, block_pixels, blocks;
    SlidingAxis y, x;
} SlidingParameters;

/* For each tap, the pixel that it reads for each row of a tile. */
typedef const char *Taps[TILE_ROWS];

/* Writes whole vectors to `result`, PANEL floats apart. As TensorFlow's pooling does, the greatest
 * element is at least the least finite float, and is never NaN. */
INLINE void combine_taps(Taps *taps, int64_t count, Window weights, int64_t offset,
                         int64_t last_lanes, f32 *result, const int kind, const int rows,
                         const int vectors) {
    f32 sums[TILE_ROWS][PANEL_VECTORS], weight[PANEL_VECTORS];
    EACH_SUM sums[r][v] = splat(kind == TAKE_GREATEST ? -FLT_MAX : 0);
    for (int64_t tap = 0; tap < count; tap++, weights.data += weights.row_stride) {
        if (kind == WEIGH)
            EACH_VECTOR weight[v] = load_lanes(weights.data + offset + v * sizeof(f32), LANES_OF(v));
        EACH_SUM {
            f32 x = load_lanes(taps[tap][r] + offset + v * sizeof(f32), LANES_OF(v));
            sums[r][v] = kind == WEIGH      ? multiply_add(x, weight[v], sums[r][v])
                         : kind == TAKE_SUM ? x + sums[r][v]
                                            : if_greater(x, sums[r][v]);
        }
    }
    EACH_SUM result[r * PANEL_VECTORS + v] = sums[r][v];
}

/* Each takes a whole panel, or else one vector at a time. */
#define DEFINE_COMBINER(rows, kind)                                                               \
    static void combine_##kind##_##rows(Taps *taps, int64_t count, Window weights, int64_t first, \
                                        int64_t width, f32 *result) {                             \
        if (width == PANEL) {                                                                     \
            combine_taps(taps, count, weights, first * 4, LANES, result, kind, rows,              \
                         PANEL_VECTORS);                                                          \
            return;                                                                               \
        }                                                                                         \
        for (; width >= LANES; width -= LANES, first += LANES)                                    \
            combine_taps(taps, count, weights, first * 4, LANES, result++, kind, rows, 1);        \
        if (width) combine_taps(taps, count, weights, first * 4, width, result, kind, rows, 1);   \
    }

// clang-format off
#define FOR_ALL_COMBINERS(X) FOR_ALL_ROWS(X, WEIGH) FOR_ALL_ROWS(X, TAKE_SUM) FOR_ALL_ROWS(X, TAKE_GREATEST)
#define COMBINER_ENTRY(rows, kind) [kind][rows] = combine_##kind##_##rows,
FOR_ALL_COMBINERS(DEFINE_COMBINER)
static void (*const combiners[][TILE_ROWS + 1])(Taps *, int64_t, Window, int64_t, int64_t, f32 *) = {
    FOR_ALL_COMBINERS(COMBINER_ENTRY)
};
// clang-format on

/* Finds what `rows` neighboring pixels of the result read, from the one at `top` and `left` on. */
INLINE void find_taps(const SlidingParameters *p, const char *image, const char *filler,
                      int64_t top, int64_t left, int64_t rows, Taps *taps) {
    const SlidingAxis y = p->y, x = p->x;
    for (int64_t i = 0, row = top * y.stride - y.padding; i < y.taps; i++, row += y.dilation) {
        uint64_t size = row >= 0 && row < y.size ? x.size : 0;
        for (int64_t j = 0; j < x.taps; j++, taps++) {
            int64_t column = left * x.stride - x.padding + j * x.dilation;
            const char *pixel = image + row * y.byte_stride + column * x.byte_stride;
            for (int64_t r = 0; r < rows; r++) {
                (*taps)[r] = (uint64_t)column < size ? pixel : filler;
                column += x.stride;
                pixel += x.stride * x.byte_stride;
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
    const int64_t channels = step->dims[3];
    Taps taps[MAX_TAPS];
    f32 sums[TILE_ROWS * PANEL_VECTORS];
    Window windows[MAX_OPERANDS];
    Tile tile = {.earlier = {(char *)sums, PANEL * 4, 4},
                 .epilogue = (const Epilogue *)(p + 1),
                 .windows = windows};
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t line = unit / p->blocks, left = unit % p->blocks * p->block_pixels;
        int64_t right = smaller(left + p->block_pixels, step->dims[2]), top = line % step->dims[1];
        find_matrices(task, 2, line, 2, windows);
        for (int64_t rows; left < right; left += rows) {
            rows = tile_rows(right - left);
            find_taps(p, windows[1].data, windows[2].data, top, left, rows, taps);
            tile.row = left;
            for (tile.column = 0; tile.column < channels; tile.column += PANEL) {
                int64_t width = smaller(channels - tile.column, PANEL);
                combiners[p->kind][rows](taps, p->y.taps * p->x.taps, windows[3], tile.column,
                                         width, sums);
                if (!run_tile(step, &tile, rows, width)) return false;
            }
        }
    }
    return true;
}
