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

/* Lets the channels of the pixel at `at` replace those that are less, or all if it is the first. */
#define TAKE_GREATER(T)                                                  \
    for (int64_t c = 0; c < channels; c++) {                             \
        T *greatest = (T *)call->outputs[0].data + i * channels + c;     \
        const T next = ((const T *)images->data)[at + c];                \
        const int64_t wins = -(int64_t)(is_first || next > *greatest);   \
        places[c] = ((at - uncounted + c) & wins) | (places[c] & ~wins); \
        *greatest = is_first || next > *greatest ? next : *greatest;     \
    }

/* Takes floats or doubles. Its parameters are a window down, one across, and whether a place counts
 * the images before. The first of equal elements wins, and so does a NaN in a window's first pixel.
 */
ROUTINE(pool_with_places) {
    const Array *images = &call->inputs[0];
    const Shape old = shape_of(images->dims), new = shape_of(call->outputs[0].dims);
    const int64_t channels = old.channels, size = old.height * old.width * channels;
    int64_t *restrict places = call->outputs[1].data;
    for (int64_t i = 0; i < new.count * new.height * new.width; i++, places += channels) {
        const int64_t line = i / new.width, start = line / new.height * size;
        const int64_t uncounted = call->parameters[6] ? 0 : start;
        const Range down = covered(call->parameters, line % new.height, old.height);
        const Range across = covered(call->parameters + 3, i % new.width, old.width);
        for (int64_t y = down.begin; y < down.end; y++) {
            for (int64_t x = across.begin; x < across.end; x++) {
                const int64_t at = start + (y * old.width + x) * channels;
                const bool is_first = y == down.begin && x == across.begin;
                if (images->dtype == DT_FLOAT) {
                    TAKE_GREATER(float)
                } else {
                    TAKE_GREATER(double)
                }
            }
            if (!may_work_on(call, (across.end - across.begin) * channels)) return false;
        }
    }
    return true;
}
