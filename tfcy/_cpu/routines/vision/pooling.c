/* The pool that also says where each greatest element is. */
#include "images.h"

/* The part of a window that is within the image, on one axis. */
typedef struct {
    int64_t begin, end;
} Range;

/* `window` has the taps, the stride and the padding. */
static Range covered(const int64_t *window, int64_t place, int64_t size) {
    const int64_t first = place * window[1] - window[2];
    return (Range){clamped(first, size), clamped(first + window[0] - 1, size) + 1};
}

/* Its parameters are a window down, one across, and whether a place counts the images before. The
 * first of equal elements wins, and so does a NaN in a window's first pixel. */
ROUTINE(pool_with_places) {
    const Shape old = shape_of(call->inputs[0].dims), new = shape_of(call->outputs[0].dims);
    if (!call->outputs[0].count) return true;
    const int64_t channels = old.channels, size = old.height * old.width * channels;
    const float *image = call->inputs[0].data;
    float *restrict greatest = call->outputs[0].data;
    int64_t *restrict places = call->outputs[1].data, work = 0;
    for (int64_t n = 0; n < old.count; n++, image += size) {
        const int64_t before = call->parameters[6] ? n * size : 0;
        for (int64_t i = 0; i < new.height * new.width;
             i++, greatest += channels, places += channels) {
            const Range down = covered(call->parameters, i / new.width, old.height);
            const Range across = covered(call->parameters + 3, i % new.width, old.width);
            for (int64_t y = down.begin; y < down.end; y++) {
                for (int64_t x = across.begin; x < across.end; x++) {
                    const int64_t at = (y * old.width + x) * channels;
                    const bool is_first = y == down.begin && x == across.begin;
                    for (int64_t c = 0; c < channels; c++) {
                        const int64_t wins = -(int64_t)(is_first || image[at + c] > greatest[c]);
                        places[c] = ((before + at + c) & wins) | (places[c] & ~wins);
                        greatest[c] =
                            is_first || image[at + c] > greatest[c] ? image[at + c] : greatest[c];
                    }
                }
                if (!may_work_on(call, &work, (across.end - across.begin) * channels)) return false;
            }
        }
    }
    return true;
}
