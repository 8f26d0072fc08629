/* What the routines for images share. */
#pragma once

#include <float.h>
#include <math.h>

#include "tfcy/_cpu/routines/routine.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Calls a function whose first argument is the channels, with a constant for the usual counts. */
#define FOR_CHANNELS(function, channels, ...)     \
    ((channels) == 1   ? function(1, __VA_ARGS__) \
     : (channels) == 3 ? function(3, __VA_ARGS__) \
     : (channels) == 4 ? function(4, __VA_ARGS__) \
                       : function(channels, __VA_ARGS__))

typedef struct {
    int64_t count, height, width, channels;
} Shape;

static inline Shape shape_of(const int64_t *dims) {
    return (Shape){dims[0], dims[1], dims[2], dims[3]};
}

static inline int64_t clamped(int64_t index, int64_t size) {
    return index < 0 ? 0 : index >= size ? size - 1 : index;
}

/* The two pixels on one axis that a place lies between, and how far it is from the first. */
typedef struct {
    int64_t low, high;
    float share;
} Between;

/* `place` must fit an int64. */
static inline Between between(float place, int64_t size) {
    const float low = floorf(place);
    return (Between){clamped((int64_t)low, size), clamped((int64_t)ceilf(place), size),
                     place - low};
}

static inline float blend(float low, float high, float share) { return low + (high - low) * share; }
