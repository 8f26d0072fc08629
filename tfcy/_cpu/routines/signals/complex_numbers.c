/* Routines that join and split complex numbers, and those of their functions that need care. */
#include <complex.h>
#include <float.h>

#include "common.h"

ROUTINE(join_parts) {
    const float *re = call->inputs[0].data, *im = call->inputs[1].data;
    float *pairs = call->outputs->data;
    for (int64_t i = 0, count = call->outputs->count; i < count; i++)
        pairs[2 * i] = re[i], pairs[2 * i + 1] = im[i];
    return true;
}

/* The parameter is 0 for the real part, and 1 for the imaginary one. */
ROUTINE(take_part) {
    const float *pairs = call->inputs->data;
    float *part = call->outputs->data;
    for (int64_t i = 0, count = call->outputs->count, which = call->parameters[0]; i < count; i++)
        part[i] = pairs[2 * i + which];
    return true;
}

/* Tells whether the squares of two parts have overflowed or vanished, or are NaN. */
INLINE int is_extreme(float re, float im) {
    float square = re * re + im * im;
    int is_finite = square <= FLT_MAX, is_zero = (re == 0) & (im == 0);
    return !(is_finite & ((square >= 0x1p-100f) | is_zero));
}

WIDE static void measure(float *lengths, const float *re, const float *im, int64_t count) {
    int has_extremes = 0;
    for (int64_t i = 0; i < count; i++) {
        has_extremes |= is_extreme(re[i], im[i]);
        lengths[i] = sqrtf(re[i] * re[i] + im[i] * im[i]);
    }
    for (int64_t i = 0; has_extremes && i < count; i++) {
        if (is_extreme(re[i], im[i])) lengths[i] = hypotf(re[i], im[i]);
    }
}

/* Takes the two parts. */
ROUTINE(magnitude) {
    measure(call->outputs->data, call->inputs[0].data, call->inputs[1].data, call->outputs->count);
    return true;
}

#define COMPLEX_FUNCTION(name, function)                                                \
    ROUTINE(complex_##name) {                                                           \
        const float complex *z = call->inputs->data;                                    \
        float complex *results = call->outputs->data;                                   \
        for (int64_t i = 0; i < call->outputs->count; i++) results[i] = function(z[i]); \
        return true;                                                                    \
    }

COMPLEX_FUNCTION(sqrt, csqrtf)
COMPLEX_FUNCTION(log, clogf)
COMPLEX_FUNCTION(sin, csinf)
COMPLEX_FUNCTION(cos, ccosf)
COMPLEX_FUNCTION(tanh, ctanhf)

ROUTINE(complex_pow) {
    const float complex *bases = call->inputs[0].data, *exponents = call->inputs[1].data;
    float complex *results = call->outputs->data;
    for (int64_t i = 0; i < call->outputs->count; i++) results[i] = cpowf(bases[i], exponents[i]);
    return true;
}
