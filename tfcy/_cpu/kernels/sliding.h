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

/* Slides the window. Loops: the images, and the height, width and channels of the result. Operands:
 * the result, the images, the fillers, a row of weights for each tap, and those of the epilogue,
 * which follows the parameters. A unit is a block of pixels in one line of the result. */
static bool slide(const Task *task, int64_t begin, int64_t end) {
    const Step *step = task->step;
    const SlidingParameters *p = (const SlidingParameters *)task->parameters;
    const SlidingAxis y = p->y, x = p->x;
    const int64_t channels = step->dims[3];
    Taps inner_taps[MAX_TAPS], edge_taps[MAX_TAPS];
    Window windows[MAX_OPERANDS];
    Tile tile = {.depth = y.taps * x.taps, .a_step = x.stride * x.byte_stride, .kind = p->kind};
    tile.is_large = p->is_large;
    tile.epilogue = (const Epilogue *)(p + 1);
    tile.windows = windows;
    find_taps(p, 0, 0, 0, inner_taps);
    for (int64_t unit = begin; unit < end; unit++) {
        int64_t line = unit / p->blocks, pixel = unit % p->blocks * p->block_pixels;
        int64_t stop = smaller(pixel + p->block_pixels, step->dims[2]);
        int64_t top = line % step->dims[1] * y.stride - y.padding;
        find_matrices(task, 2, line, 2, windows);
        tile.panel_stride = windows[3].row_stride;
        for (int64_t rows; pixel < stop; pixel += rows) {
            int64_t left = pixel * x.stride - x.padding;
            uintptr_t base =
                (uintptr_t)windows[1].data + top * y.byte_stride + left * x.byte_stride;
            rows = tile_rows(stop - pixel);
            bool is_inner = top >= 0 && top + y.taps <= y.size && left >= 0 &&
                            left + (rows - 1) * x.stride + x.taps <= x.size;
            if (!is_inner) find_taps(p, top, left, (uintptr_t)windows[2].data - base, edge_taps);
            tile.taps = is_inner ? inner_taps : edge_taps;
            for (tile.column = 0; tile.column < channels; tile.column += PANEL) {
                tile.b = windows[3].data + tile.column * 4;
                tile.base = base + tile.column * 4;
                tile.row = pixel;
                if (!run_tiles(step, &tile, rows, smaller(channels - tile.column, PANEL)))
                    return false;
            }
        }
    }
    return true;
}
