/* Activations that a graph spells out in several ops, each as one operation. Their absolute error
 * is that of the ops. Far below zero, where they all but vanish, their relative error is larger. */

static const float LOG2_E = 1.44269504f;

#define POLYNOMIALS(x, ...)                             \
    polynomials(x, count, (const float[]){__VA_ARGS__}, \
                sizeof((float[]){__VA_ARGS__}) / sizeof(float))

/* Gives 2^x for x up to 128, which gives infinity. From -127 down it gives 0. */
INLINE void two_to_the(f32 *x, const int count) {
    const float shift = 0x1.8p23f + 127; /* which leaves the biased exponent in the last bits */
    f32 shifted[ABREAST];
    EACH_ONE x[n] = at_least(x[n], -127);
    EACH_ONE shifted[n] = x[n] + shift;
    EACH_ONE x[n] -= shifted[n] - shift;
    POLYNOMIALS(x, 0.0013264739f, 0.00967151672f, 0.0555073358f, 0.240222424f, 0.693147004f, 1);
    EACH_ONE x[n] *= (f32)((u32)shifted[n] << 23);
}

INLINE void over_one_plus_two_to_the(f32 *x, f32 *exponents, const int count) {
    EACH_ONE exponents[n] = at_most(exponents[n], 128);
    two_to_the(exponents, count);
    EACH_ONE x[n] /= 1 + exponents[n];
}

INLINE void swish(f32 *x, const int count) {
    f32 exponents[ABREAST];
    EACH_ONE exponents[n] = x[n] * -LOG2_E;
    over_one_plus_two_to_the(x, exponents, count);
}

INLINE void hard_swish(f32 *x, const int count) {
    EACH_ONE x[n] *= at_most(at_least(x[n] + 3, 0), 6) * (1 / 6.f);
}

/* The polynomial is a minimax fit of the binary logarithm of the normal distribution's tail. */
INLINE void gelu(f32 *x, const int count) {
    f32 tails[ABREAST];
    EACH_ONE tails[n] = at_most(magnitude(x[n]), 14);
    POLYNOMIALS(tails, -5.29796695e-09f, 2.27815931e-07f, -3.92843913e-06f, 3.40206425e-05f,
                -0.000129223612f, -0.00031985977f, 0.00734581379f, -0.052714102f, -0.459132254f,
                -1.15111375f, -1);
    two_to_the(tails, count);
    EACH_ONE x[n] *= choose(x[n] < 0, tails[n], 1 - tails[n]);
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
INLINE void tanh_gelu(f32 *x, const int count) {
    const float scale = -2 * 0.797884561f * LOG2_E;
    f32 exponents[ABREAST];
    EACH_ONE exponents[n] = x[n] * POLYNOMIAL(x[n] * x[n], 0.044715f * scale, scale);
    over_one_plus_two_to_the(x, exponents, count);
}

#define ACTIVATIONS(X) \
    X(swish_f32, swish) X(hard_swish_f32, hard_swish) X(gelu_f32, gelu) X(tanh_gelu_f32, tanh_gelu)
