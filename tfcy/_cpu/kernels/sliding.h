/* A window that slides over images and treats each channel alone: depthwise convolution and
 * pooling. Where it overhangs an image it reads a vector of fillers, so no padded copy is made.
 *
 * The rows of a tile are pixels that follow one another in a line, and its columns are channels. */

typedef struct {
    int64_t size, byte_stride; /* of the image */
    int64_t taps, stride, dilation, padding;
} SlidingAxis;

typedef struct {
    int64_t kind, block_pixels, blocks;
    int64_t has_weights; /* For TAKE_GREATEST, they are added to the pixels. */
    int64_t is_large;    /* the images do not fit the cache */
    SlidingAxis y, x;
} SlidingParameters;

/* What a tile reads. For each line of the window it has `span` pixels, as offsets from `base`. The
 * window of each row begins `step` of those after that of the row before. */
typedef struct {
    Tile tile;
    const SlidingParameters *parameters;
    const uintptr_t *pixels;
    int64_t span, step;
    uintptr_t base;
    Window weights;
    int64_t panels; /* that one call of a tile's function computes, side by side */
} SlidingTile;

/* Finds the pixels of a tile whose first tap is at `top` and `left`. One outside the image gets
 * `filler`. */
INLINE void find_taps(const SlidingTile *own, int64_t top, int64_t left, uintptr_t filler,
                      uintptr_t *restrict pixels) {
    const SlidingAxis y = own->parameters->y, x = own->parameters->x;
    const int64_t span = own->span, step = own->step;
    const bool has_gaps = x.stride != step || x.dilation != 1;
    for (int64_t i = 0; i < y.taps * y.dilation; i += y.dilation) {
        uint64_t size = top + i >= 0 && top + i < y.size ? x.size : 0;
        for (int64_t j = 0; j < span; j++) {
            int64_t column = has_gaps ? j / step * x.stride + j % step * x.dilation : j;
            uintptr_t offset = i * y.byte_stride + column * x.byte_stride;
            *pixels++ = (uint64_t)(left + column) < size ? offset : filler;
        }
    }
}

/* Weighs whole vectors with a window of a known width. Each pixel of a line is then loaded once,
 * for all the windows that cover it. */
INLINE void weigh_lines(Sums sums, const SlidingTile *own, int64_t right, const int taps,
                        const int stride, const int rows, const int vectors) {
    const uintptr_t *pixels = own->pixels, base = own->base + right * 4;
    Window line = moved(own->weights, 0, right);
    for (int64_t i = own->parameters->y.taps; i; i--, pixels += own->span) {
        EACH_VECTOR {
            f32 weights[5];
            UNROLLED for (int j = 0; j < taps; j++) weights[j] =
                VECTOR_AT(f32, line.data + j * line.row_stride + v * sizeof(f32));
            PRAGMA(GCC unroll 16)
            for (int at = 0; at < (rows - 1) * stride + taps; at++) {
                f32 x = in_register(VECTOR_AT(f32, base + pixels[at] + v * sizeof(f32)));
                UNROLLED for (int j = 0; j < taps; j++) {
                    int r = (at - j) / stride;
                    if (at >= j && (at - j) % stride == 0 && r < rows)
                        sums[r][v] = accumulate(sums[r][v], x, weights[j]);
                }
            }
        }
        line = moved(line, taps, 0);
    }
}

/* Combines the taps of any window. As in TensorFlow's pooling, the greatest element is never NaN,
 * nor below all finite floats. */
INLINE void combine_taps(Sums sums, const SlidingTile *own, int64_t right, int64_t last_lanes,
                         const int rows, const int vectors) {
    const SlidingParameters *p = own->parameters;
    const uintptr_t base = own->base + right * 4;
    if (p->kind == TAKE_GREATEST) EACH_SUM sums[r][v] = splat(-FLT_MAX);
    for (int64_t i = 0; i < p->y.taps; i++) {
        for (int64_t j = 0; j < p->x.taps; j++) {
            const uintptr_t *tap = own->pixels + i * own->span + j;
#define TAPPED LOAD_VECTOR(base + tap[r * own->step])
            if (p->has_weights) {
                f32 weights[GROUP_VECTORS];
                EACH_VECTOR weights[v] =
                    LOAD_VECTOR(moved(own->weights, i * p->x.taps + j, right).data);
                if (p->kind == WEIGH) {
                    EACH_SUM sums[r][v] = multiply_add(TAPPED, weights[v], sums[r][v]);
                } else {
                    EACH_SUM sums[r][v] = if_greater(TAPPED + weights[v], sums[r][v]);
                }
            } else if (p->kind == TAKE_SUM) {
                EACH_SUM sums[r][v] += TAPPED;
            } else {
                EACH_SUM sums[r][v] = if_greater(TAPPED, sums[r][v]);
            }
#undef TAPPED
        }
    }
}

/* Fetches what the same tile in the next line of the result will read for the first time. A
 * hardware prefetcher does not follow a tile's strides. */
INLINE void fetch_next_line(const SlidingTile *own, int64_t right, const int rows,
                            const int vectors) {
    const SlidingAxis y = own->parameters->y, x = own->parameters->x;
    for (int64_t i = y.stride > y.taps ? y.stride : y.taps; i < y.taps + y.stride; i++) {
        char *first = (char *)(own->base + i * y.byte_stride + right * 4);
        for (int64_t j = 0; j < own->step; j++) {
            const Window pixels = {first + j * x.byte_stride, x.stride * x.byte_stride, 4};
            FETCH_TILE(pixels, false);
        }
    }
}

INLINE void slide_tiles(const SlidingTile *own, const int rows, const int vectors) {
    const SlidingAxis x = own->parameters->x;
    const int64_t last_lanes = own->tile.last_lanes;
    const bool is_plain = own->parameters->kind == WEIGH && last_lanes == LANES && x.dilation == 1;
    for (int64_t right = 0; right < own->panels * PANEL; right += PANEL) {
        if (own->parameters->is_large) fetch_next_line(own, right, rows, vectors);
        Sums sums;
        EACH_SUM sums[r][v] = splat(0);
        if (is_plain && x.taps == 3 && x.stride == 1) {
            weigh_lines(sums, own, right, 3, 1, rows, vectors);
        } else if (is_plain && x.taps == 3 && x.stride == 2) {
            weigh_lines(sums, own, right, 3, 2, rows, vectors);
        } else if (is_plain && x.taps == 5 && x.stride == 1) {
            weigh_lines(sums, own, right, 5, 1, rows, vectors);
        } else if (is_plain && x.taps == 5 && x.stride == 2) {
            weigh_lines(sums, own, right, 5, 2, rows, vectors);
        } else {
            combine_taps(sums, own, right, last_lanes, rows, vectors);
        }
        adjust_and_store(sums, &own->tile, 0, right, last_lanes, rows, vectors);
    }
}

#define DEFINE_SLIDING_TILE(r, v)                                                        \
    static void sliding_tile_##r##_##v(const Tile *restrict tile, UNUSED int64_t rows) { \
        slide_tiles((const SlidingTile *)tile, r, v);                                    \
    }
#define SLIDING_TILE_ENTRY(r, v) [r][v] = sliding_tile_##r##_##v,
FOR_PANEL_TILES(DEFINE_SLIDING_TILE)
static TileFamily sliding_tiles = {FOR_PANEL_TILES(SLIDING_TILE_ENTRY)};

/* Slides the window. Loops: the images, and the height, width and channels of the result. Operands:
 * the result, the images, the fillers, a row of weights for each tap, and those of the epilogue,
 * which follows the parameters. A unit is a block of pixels in one line of the result. */
static bool slide(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const SlidingParameters *p = (const SlidingParameters *)task->parameters;
    const SlidingAxis y = p->y, x = p->x;
    const int64_t channels = step->dims[3];
    const int64_t height = (y.taps - 1) * y.dilation + 1, width = (x.taps - 1) * x.dilation + 1;
    uintptr_t inner_pixels[MAX_TAPS * TILE_ROWS], edge_pixels[MAX_TAPS * TILE_ROWS];
    Window windows[MAX_OPERANDS];
    SlidingTile own = {.parameters = p,
                       .step = x.dilation > 1 ? x.taps : smaller(x.stride, x.taps)};
    own.span = (TILE_ROWS - 1) * own.step + x.taps;
    Tile *tile = &own.tile;
    *tile = (Tile){.family = &sliding_tiles, .windows = windows};
    tile->rows_ahead = p->is_large * step->dims[2];
    tile->epilogue = (const Epilogue *)(p + 1);
    const bool has_chain = chain_of(tile->epilogue)->length;
    find_taps(&own, 0, 0, 0, inner_pixels);
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t line = unit / p->blocks, pixel = unit % p->blocks * p->block_pixels;
        int64_t stop = smaller(pixel + p->block_pixels, step->dims[2]);
        int64_t top = line % step->dims[1] * y.stride - y.padding;
        find_matrices(task, 2, line, 2, windows);
        for (int64_t rows; pixel < stop; pixel += rows) {
            int64_t left = pixel * x.stride - x.padding;
            uintptr_t base =
                (uintptr_t)windows[1].data + top * y.byte_stride + left * x.byte_stride;
            rows = tile_rows(stop - pixel);
            bool is_inner = top >= 0 && top + height <= y.size && left >= 0 &&
                            left + (rows - 1) * x.stride + width <= x.size;
            if (!is_inner)
                find_taps(&own, top, left, (uintptr_t)windows[2].data - base, edge_pixels);
            own.pixels = is_inner ? inner_pixels : edge_pixels;
            for (tile->column = 0; tile->column < channels; tile->column += own.panels * PANEL) {
                const int64_t rest = channels - tile->column;
                own.panels = has_chain || rest < PANEL ? 1 : rest / PANEL;
                own.weights =
                    (Window){windows[3].data + tile->column * 4, windows[3].row_stride, 4};
                own.base = base + tile->column * 4;
                if (!run_tiles(step, tile, pixel, pixel + rows, smaller(rest, PANEL))) return false;
            }
        }
    }
    return true;
}
