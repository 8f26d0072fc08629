/* Routines that resize images. They place pixels with TensorFlow's own float arithmetic. The first
 * two parameters of a `resize_` are whether it aligns the corners, and the centers of pixels. */
#include "images.h"

/* Returns the distance between two new pixels, in old ones. */
static float scale_of(const Invocation *call, int64_t old, int64_t new) {
    const int64_t inset = call->parameters[0] && old > 1 && new > 1;
    return (float)(old - inset) / (float)(new - inset);
}

static float place_of(const Invocation *call, int64_t pixel, float scale) {
    return call->parameters[1] ? ((float)pixel + 0.5f) * scale - 0.5f : (float)pixel * scale;
}

/* Blends the pixels of one line, which has floats or bytes. */
ALWAYS_INLINE void blend_line(int64_t channels, float *restrict line, const void *pixels,
                              bool are_bytes, const Between *columns, int64_t width) {
    const float *floats = pixels;
    const uint8_t *bytes = pixels;
    for (const Between *at = columns; at < columns + width; at++, line += channels) {
        const int64_t low = at->low * channels, high = at->high * channels;
        for (int64_t c = 0; c < channels; c++)
            line[c] = are_bytes ? blend(bytes[low + c], bytes[high + c], at->share)
                                : blend(floats[low + c], floats[high + c], at->share);
    }
}

/* Takes floats or uint8. It keeps the last even and the last odd line that it has blended. */
ROUTINE(resize_bilinear) {
    const Array *x = &call->inputs[0];
    const Shape old = shape_of(x->dims), new = shape_of(call->outputs[0].dims);
    const bool are_bytes = x->dtype == DT_UINT8;
    float *restrict result = call->outputs[0].data;
    if (old.height == new.height && old.width == new.width) { /* infinities do not become NaN */
        for (int64_t i = 0; i < x->count; i++)
            result[i] = are_bytes ? ((const uint8_t *)x->data)[i] : ((const float *)x->data)[i];
        return true;
    }
    if (!old.count) return true;
    const int64_t length = new.width * new.channels;
    Between *columns = scratch(call, new.width, sizeof *columns);
    float *lines = scratch(call, length, 2 * sizeof *lines);
    if (!columns || !lines) return false;
    const float down = scale_of(call, old.height, new.height);
    const float across = scale_of(call, old.width, new.width);
    for (int64_t i = 0; i < new.width; i++)
        columns[i] = between(place_of(call, i, across), old.width);
    int64_t kept[2] = {-1, -1};
    for (int64_t image = 0; image < old.count; image++) {
        for (int64_t y = 0; y < new.height; y++, result += length) {
            const Between rows = between(place_of(call, y, down), old.height);
            const int64_t low = image * old.height + rows.low, high = low + rows.high - rows.low;
            for (int64_t row = low; row <= high; row++) {
                if (kept[row % 2] == row) continue;
                kept[row % 2] = row;
                float *line = lines + row % 2 * length;
                const char *pixels =
                    (const char *)x->data + row * old.width * old.channels * x->itemsize;
                if (are_bytes)
                    FOR_CHANNELS(blend_line, old.channels, line, pixels, true, columns, new.width);
                if (!are_bytes)
                    FOR_CHANNELS(blend_line, old.channels, line, pixels, false, columns, new.width);
            }
            const float *above = lines + low % 2 * length, *below = lines + high % 2 * length;
            for (int64_t i = 0; i < length; i++) result[i] = blend(above[i], below[i], rows.share);
        }
    }
    return true;
}

/* An old pixel on one axis, and how much of it a new one takes. */
typedef struct {
    int64_t index;
    float weight;
} Tap;

/* For each new pixel on one axis, the taps from `starts[i]` to `starts[i + 1]`. */
typedef struct {
    int64_t *starts;
    Tap *taps;
} Taps;

/* Makes room for `count` new pixels, with at most `most` taps each. */
static bool reserve_taps(Invocation *call, Taps *own, int64_t count, int64_t most) {
    own->starts = zeroed_scratch(call, count + 1, sizeof *own->starts);
    own->taps = own->starts ? scratch(call, size_product(count, most), sizeof *own->taps) : NULL;
    return own->taps != NULL;
}

/* Scales some weights to a sum of 1. Returns false, and leaves them, if their sum is about 0. */
static bool normalize(Tap *taps, int64_t count) {
    float total = 0;
    for (int64_t i = 0; i < count; i++) total += taps[i].weight;
    if (!(fabsf(total) >= 1000 * FLT_MIN)) return false;
    for (int64_t i = 0; i < count; i++) taps[i].weight *= 1 / total;
    return true;
}

ALWAYS_INLINE void weigh_line(int64_t channels, float *restrict result, const float *restrict line,
                              Taps columns, int64_t width) {
    for (int64_t x = 0; x < width; x++, result += channels) {
        for (int64_t c = 0; c < channels; c++) result[c] = 0;
        for (int64_t i = columns.starts[x]; i < columns.starts[x + 1]; i++) {
            const Tap tap = columns.taps[i];
            for (int64_t c = 0; c < channels; c++)
                result[c] += line[tap.index * channels + c] * tap.weight;
        }
    }
}

typedef bool FindTaps(Invocation *call, Taps *own, int axis, int64_t old, int64_t new);

/* Makes each new pixel a weighted sum of old ones, first down and then across. */
static bool resample(Invocation *call, FindTaps *find) {
    const Shape old = shape_of(call->inputs[0].dims), new = shape_of(call->outputs[0].dims);
    if (!old.count) return true;
    const int64_t length = old.width * old.channels;
    const float *image = call->inputs[0].data;
    float *result = call->outputs[0].data, *restrict line = scratch(call, length, sizeof *line);
    Taps rows, columns;
    if (!line || !find(call, &rows, 0, old.height, new.height) ||
        !find(call, &columns, 1, old.width, new.width))
        return false;
    for (int64_t n = 0; n < old.count; n++, image += old.height * length) {
        for (int64_t y = 0; y < new.height; y++, result += new.width * new.channels) {
            memset(line, 0, length * sizeof *line);
            for (int64_t i = rows.starts[y]; i < rows.starts[y + 1]; i++) {
                const Tap tap = rows.taps[i];
                const float *pixels = image + tap.index * length;
                for (int64_t j = 0; j < length; j++) line[j] += pixels[j] * tap.weight;
            }
            FOR_CHANNELS(weigh_line, old.channels, result, line, columns, new.width);
            const int64_t down = (rows.starts[y + 1] - rows.starts[y]) * length;
            if (!may_work_on(call, down + columns.starts[new.width] * old.channels)) return false;
        }
    }
    return true;
}

/* Keys's cubic with the slope `a` at a distance of 1, for a distance of at most 2. */
static float cubic(double a, double x) {
    return (float)(x <= 1 ? 1 + x * x * ((a + 2) * x - (a + 3)) : a * (x - 1) * (x - 2) * (x - 2));
}

/* With the centers aligned, what lies outside the image has no weight. Otherwise its edge counts.
 */
static bool find_cubic_taps(Invocation *call, Taps *own, int axis, int64_t old, int64_t new) {
    (void)axis;
    if (!reserve_taps(call, own, new, 4)) return false;
    const bool is_centered = call->parameters[1];
    const float scale = scale_of(call, old, new);
    for (int64_t i = 0; i < new; i++) {
        const float place = place_of(call, i, scale), below = floorf(place);
        const double share = rintf((place - below) * 1024) / 1024; /* as in TensorFlow's table */
        Tap *taps = own->taps + 4 * i;
        for (int j = 0; j < 4; j++) {
            const int64_t index = (int64_t)below + j - 1;
            taps[j] =
                (Tap){clamped(index, old), cubic(is_centered ? -0.5 : -0.75, fabs(j - 1 - share))};
            if (is_centered && taps[j].index != index) taps[j].weight = 0;
        }
        if (is_centered) normalize(taps, 4);
        own->starts[i + 1] = 4 * (i + 1);
    }
    return true;
}

ROUTINE(resize_bicubic) { return resample(call, find_cubic_taps); }

/* An old pixel counts by how much of it a new one covers. */
static bool find_area_taps(Invocation *call, Taps *own, int axis, int64_t old, int64_t new) {
    (void)axis;
    const float scale = scale_of(call, old, new);
    int64_t most = 1, count = 0;
    for (int64_t i = 0; i < new; i++) {
        const int64_t taps = (int64_t)ceilf((float)(i + 1) * scale) - (int64_t)((float)i * scale);
        if (taps > most) most = taps;
    }
    if (!reserve_taps(call, own, new, most)) return false;
    for (int64_t i = 0; i < new; i++) {
        const float from = (float)i * scale, to = (float)(i + 1) * scale;
        for (int64_t index = (int64_t)from; index < (int64_t)ceilf(to); index++) {
            const float left = (float)index, right = (float)(index + 1);
            const float covered =
                left < from && right > to ? scale : fminf(right, to) - fmaxf(left, from);
            own->taps[count++] = (Tap){clamped(index, old), covered / scale};
        }
        own->starts[i + 1] = count;
    }
    return true;
}

ROUTINE(resize_area) { return resample(call, find_area_taps); }

typedef enum { LANCZOS1, LANCZOS3, LANCZOS5, GAUSSIAN, BOX, TRIANGLE, KEYS, MITCHELL } Filter;
static const float RADII[] = {1, 3, 5, 1.5f, 1, 1, 2, 2};

/* Returns a filter's weight at a distance. */
static float weight_at(Filter filter, float x) {
    const float radius = RADII[filter], angle = (float)M_PI * x;
    if (x > radius) return 0;
    switch (filter) {
        case GAUSSIAN:
            return x < radius ? expf(-2 * x * x) : 0;
        case BOX:
            return x < 0.5f ? 1 : x == 0.5f ? 0.5f : 0;
        case TRIANGLE:
            return 1 - x;
        case KEYS:
            return cubic(-0.5, x);
        case MITCHELL:
            return x < 1 ? (16 + x * x * (21 * x - 36)) / 18 : (2 - x) * (2 - x) * (8 - 7 * x) / 18;
        default:
            return x <= 1e-3 ? 1 : radius * sinf(angle) * sinf(angle / radius) / (angle * angle);
    }
}

/* As in TensorFlow, taps of no weight fill each pixel's span, so a NaN spreads as far as there. */
static bool find_filter_taps(Invocation *call, Taps *own, int axis, int64_t old, int64_t new) {
    const Filter filter = call->parameters[0];
    const float step = 1 / ((const float *)call->inputs[1].data)[axis];
    const float first = -step * ((const float *)call->inputs[2].data)[axis];
    const float stretch = call->parameters[1] && step > 1 ? step : 1,
                reach = RADII[filter] * stretch;
    if (!isfinite(first) || !(reach < 1e9f))
        return fail(call, ERROR_DECLINED, "its scale or its translation is out of range");
    const int64_t span = clamped(2 * (int64_t)ceilf(reach), old) + 1;
    if (!reserve_taps(call, own, new, span)) return false;
    for (int64_t i = 0, count = 0; i < new; own->starts[++i] = count) {
        const float place = ((float)i + 0.5f) * step + first;
        const bool is_inside = place >= 0 && place <= (float)old;
        const int64_t from = is_inside ? clamped((int64_t)ceilf(place - reach - 0.5f), old) : 0;
        const int64_t last = is_inside ? clamped((int64_t)floorf(place + reach - 0.5f), old) : -1;
        const int64_t length = clamped(old - from - 1, span) + 1;
        Tap *taps = own->taps + count;
        for (int64_t j = 0; j < length; j++) {
            const float distance = fabsf(((float)(from + j) + 0.5f - place) * (1 / stretch));
            taps[j] = (Tap){from + j, from + j <= last ? weight_at(filter, distance) : 0};
        }
        if (!normalize(taps, length)) {
            for (int64_t j = 0; j < length; j++) taps[j].weight = 0;
        }
        count += length;
        if (!may_work_on(call, 32 * length)) return false;
    }
    return true;
}

/* Takes images, two scales and two translations. Its parameters are a `Filter`, and whether that is
 * widened when images shrink. */
ROUTINE(scale_and_translate) {
    const float *scales = call->inputs[1].data;
    if (!(scales[0] > 0 && scales[1] > 0))
        return INVALID("Scale must be greater than zero, but is [%g, %g]", scales[0], scales[1]);
    return resample(call, find_filter_taps);
}
