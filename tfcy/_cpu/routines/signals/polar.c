/* Routines that go between the parts of complex numbers and their magnitudes and angles.
 *
 * Each has a formula without branches, which the compiler vectorizes. It leaves the rare numbers
 * that are out of its range to the C library, which is many times slower. */
#include <float.h>

#include "common.h"

typedef union {
    float number;
    uint32_t bits;
} Float;

INLINE float choose(bool condition, float a, float b) {
    const uint32_t mask = -(uint32_t)condition;
    return (Float){.bits = ((Float){a}.bits & mask) | ((Float){b}.bits & ~mask)}.number;
}

/* Tells whether the squares of two parts have overflowed or vanished, or are NaN. */
INLINE int is_extreme(float re, float im) {
    float square = re * re + im * im;
    int is_finite = square <= FLT_MAX, is_zero = (re == 0) & (im == 0);
    return !(is_finite & ((square >= 0x1p-100f) | is_zero));
}

INLINE float usual_magnitude(float im, float re) { return sqrtf(re * re + im * im); }

/* Turns the number to within pi / 8 of the real axis, where Taylor's series is quick. */
INLINE float usual_angle(float im, float re) {
    const bool is_steep = fabsf(im) > fabsf(re);
    const float x = fabsf(choose(is_steep, im, re)), y = fabsf(choose(is_steep, re, im));
    const bool is_diagonal = y > 0.41421356f * x;
    const float t =
        choose(is_diagonal, y - x, y) / choose(is_diagonal, x + y, choose(x == 0, 1, x));
    float series = 1.0f / 17;
    for (int n = 15; n > 1; n -= 2) series = 1.0f / n - t * t * series;
    float angle = choose(is_diagonal, M_PI_4, 0) + (t - t * (t * t * series));
    angle = choose(is_steep, (float)M_PI_2 - angle, angle);
    return copysignf(choose((Float){re}.bits >> 31, (float)M_PI - angle, angle), im);
}

INLINE bool on_parts(Invocation *call, float usual(float, float), float exact(float, float)) {
    const float *re = call->inputs[0].data, *im = call->inputs[1].data;
    const int64_t count = call->outputs->count;
    float *results = call->outputs->data;
    int has_extremes = 0;
    for (int64_t i = 0; i < count; i++) {
        has_extremes |= is_extreme(re[i], im[i]);
        results[i] = usual(im[i], re[i]);
    }
    for (int64_t i = 0; has_extremes && i < count; i++) {
        if (is_extreme(re[i], im[i])) results[i] = exact(im[i], re[i]);
    }
    return true;
}

WIDE static bool magnitudes(Invocation *call) { return on_parts(call, usual_magnitude, hypotf); }
WIDE static bool angles(Invocation *call) { return on_parts(call, usual_angle, atan2f); }

/* Both take the two parts. */
ROUTINE(magnitude) { return magnitudes(call); }
ROUTINE(angle) { return angles(call); }

INLINE int is_far(float angle) { return !(fabsf(angle) < 0x1p16f); }

/* Takes off whole quarter turns, in doubles, and sums Taylor's series for the rest. */
INLINE float usual_sine(float angle, uint32_t quarters) {
    const float shifted = angle * (float)M_2_PI + 0x1.8p23f; /* Its last bits are the integer. */
    const float x = angle - (double)(shifted - 0x1.8p23f) * M_PI_2, square = x * x;
    float odd = 1, even = 1;
    for (int n = 8; n > 0; n -= 2) odd = 1 - square * (1.0f / (n * (n + 1))) * odd;
    for (int n = 10; n > 0; n -= 2) even = 1 - square * (1.0f / (n * (n - 1))) * even;
    quarters += (Float){shifted}.bits;
    const float size = choose(quarters % 2, even, x * odd);
    return choose(quarters / 2 % 2, -size, size);
}

WIDE static void sines(float *results, const float *x, int64_t count, bool are_cosines) {
    int has_extremes = 0;
    for (int64_t i = 0; i < count; i++) {
        has_extremes |= is_far(x[i]);
        results[i] = usual_sine(x[i], are_cosines);
    }
    for (int64_t i = 0; has_extremes && i < count; i++) {
        if (is_far(x[i])) results[i] = are_cosines ? cosf(x[i]) : sinf(x[i]);
    }
}

/* The parameter is 1 for the cosine instead. */
ROUTINE(sine) {
    sines(call->outputs->data, call->inputs->data, call->outputs->count, call->parameters[0]);
    return true;
}
