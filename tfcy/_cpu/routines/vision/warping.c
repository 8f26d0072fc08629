/* Routines that sample images at places which a call gives. */
#include <inttypes.h>

#include "images.h"

/* Finds where the `count` pixels of a crop lie on one axis, between two edges from 0 to 1. One that
 * is outside the image gets a `low` of -1. */
static void place_crop(Between *places, int64_t count, float from, float to, int64_t size,
                       bool blends) {
    const float last = (float)(size - 1);
    const float step = count > 1 ? (to - from) * last / (float)(count - 1) : 0;
    for (int64_t i = 0; i < count; i++) {
        const float place =
            count > 1 ? from * last + (float)i * step : (float)(0.5 * (from + to) * last);
        places[i].low = -1;
        if (place >= 0 && place <= last) places[i] = between(blends ? place : roundf(place), size);
    }
}

ALWAYS_INLINE void crop_line(int64_t channels, float *restrict result, const float *image,
                             int64_t length, Between y, const Between *columns, int64_t width,
                             bool blends, float filler) {
    for (const Between *x = columns; x < columns + width; x++, result += channels) {
        if (y.low < 0 || x->low < 0) {
            for (int64_t c = 0; c < channels; c++) result[c] = filler;
            continue;
        }
        const float *above = image + y.low * length, *below = image + y.high * length;
        const int64_t left = x->low * channels, right = x->high * channels;
        if (!blends) memcpy(result, above + left, channels * sizeof *result);
        for (int64_t c = 0; blends && c < channels; c++)
            result[c] = blend(blend(above[left + c], above[right + c], x->share),
                              blend(below[left + c], below[right + c], x->share), y.share);
    }
}

/* Takes images, boxes, and the image of each box. Its parameters are whether it blends pixels, and
 * what lies outside an image. */
ROUTINE(crop_and_resize) {
    const Shape old = shape_of(call->inputs[0].dims), new = shape_of(call->outputs[0].dims);
    const float *images = call->inputs[0].data, *boxes = call->inputs[1].data;
    const int32_t *owners = call->inputs[2].data;
    for (int64_t i = 0; i < new.count; i++) {
        if (owners[i] < 0 || owners[i] >= old.count)
            return fail(call, ERROR_OUT_OF_RANGE,
                        "box_index[%" PRId64 "] = %d is outside [0, %" PRId64 ")", i, owners[i],
                        old.count);
    }
    for (int64_t i = 0; i < 4 * new.count; i++) {
        if (!isfinite(boxes[i])) return INVALID("boxes[%" PRId64 "] is not finite", i / 4);
    }
    if (!call->outputs[0].count) return true;
    const bool blends = call->parameters[0];
    const float filler = (float)real_parameter(call, 1);
    const int64_t length = old.width * old.channels;
    float *result = call->outputs[0].data;
    Between *rows = zeroed_scratch(call, new.height + new.width, sizeof *rows);
    if (!rows) return false;
    Between *columns = rows + new.height;
    for (int64_t i = 0; i < new.count; i++, boxes += 4) {
        const float *image = images + owners[i] * old.height * length;
        place_crop(rows, new.height, boxes[0], boxes[2], old.height, blends);
        place_crop(columns, new.width, boxes[1], boxes[3], old.width, blends);
        for (int64_t y = 0; y < new.height; y++, result += new.width * new.channels)
            FOR_CHANNELS(crop_line, old.channels, result, image, length, rows[y], columns,
                         new.width, blends, filler);
    }
    return true;
}

typedef enum { FILL_CONSTANT, FILL_NEAREST, FILL_REFLECT, FILL_WRAP } FillMode;

/* Brings a place on one axis into the image, unless that is surrounded by a constant. */
static inline float brought_inside(float place, int64_t size, FillMode mode) {
    const float length = (float)size, last = (float)(size - 1);
    if (mode == FILL_CONSTANT || (place >= 0 && place <= last)) return place;
    if (size == 1) return 0;
    if (mode == FILL_REFLECT) {
        const float rest = place - 2 * length * truncf(place / (2 * length));
        if (place < 0)
            place = rest < -length ? rest + 2 * length : -rest - 1;
        else
            place = rest >= length ? 2 * length - rest - 1 : rest;
    } else if (mode == FILL_WRAP) { /* TensorFlow counts the turns in lengths that are one short */
        place -= length * (truncf(place / last) - (place < 0));
    }
    return place < 0 ? 0 : place > last ? last : place;
}

/* Returns the pixel at a whole place, or `outside`. */
static inline const float *pixel_at(const float *image, Shape shape, float y, float x,
                                    const float *outside) {
    if (!(y >= 0 && y < (float)shape.height && x >= 0 && x < (float)shape.width)) return outside;
    return image + ((int64_t)y * shape.width + (int64_t)x) * shape.channels;
}

static void sample(float *restrict result, const float *image, Shape shape, float y, float x,
                   const float *outside) {
    const float top = floorf(y), left = floorf(x), bottom = top + 1, right = left + 1;
    const float *above[] = {pixel_at(image, shape, top, left, outside),
                            pixel_at(image, shape, top, right, outside)};
    const float *below[] = {pixel_at(image, shape, bottom, left, outside),
                            pixel_at(image, shape, bottom, right, outside)};
    for (int64_t c = 0; c < shape.channels; c++)
        result[c] = (bottom - y) * ((right - x) * above[0][c] + (x - left) * above[1][c]) +
                    (y - top) * ((right - x) * below[0][c] + (x - left) * below[1][c]);
}

/* Takes images, the eight numbers of a projection for each, and a filler. Its parameters are
 * whether it blends pixels, and a `FillMode`. */
ROUTINE(project) {
    const Shape old = shape_of(call->inputs[0].dims), new = shape_of(call->outputs[0].dims);
    if (!call->outputs[0].count) return true;
    const float *image = call->inputs[0].data, *map = call->inputs[1].data;
    const FillMode mode = call->parameters[1];
    const size_t pixel_bytes = old.channels * sizeof(float);
    float *result = call->outputs[0].data, *outside = scratch(call, old.channels, sizeof *outside);
    if (!outside) return false;
    for (int64_t c = 0; c < old.channels; c++) outside[c] = *(const float *)call->inputs[2].data;
    for (int64_t n = 0; n < old.count;
         n++, map += 8, image += old.height * old.width * old.channels) {
        for (int64_t row = 0; row < new.height; row++) {
            for (int64_t column = 0; column < new.width; column++, result += old.channels) {
                const float u = (float)column, v = (float)row, depth = map[6] * u + map[7] * v + 1;
                const float x =
                    brought_inside((map[0] * u + map[1] * v + map[2]) / depth, old.width, mode);
                const float y =
                    brought_inside((map[3] * u + map[4] * v + map[5]) / depth, old.height, mode);
                if (depth == 0) {
                    memcpy(result, outside, pixel_bytes);
                } else if (call->parameters[0]) {
                    sample(result, image, old, y, x, outside);
                } else {
                    memcpy(result, pixel_at(image, old, roundf(y), roundf(x), outside),
                           pixel_bytes);
                }
            }
        }
    }
    return true;
}
