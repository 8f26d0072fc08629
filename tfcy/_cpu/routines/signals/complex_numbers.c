/* Routines that join and split complex numbers, and those of their functions that need care. */
#include <complex.h>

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
