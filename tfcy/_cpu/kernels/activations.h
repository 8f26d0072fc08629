/* Activations that a graph spells out in several ops, each as one operation. Their absolute error
 * is that of the ops. Far below zero, where they all but vanish, their relative error is larger. */

static const float LOG2_E = 1.44269504f;

/* Returns 2^x for x from -127, which gives 0, to 128, which gives infinity. */
INLINE f32 two_to_the(f32 x) {
    const float shift = 0x1.8p23f + 127; /* which leaves the biased exponent in the last bits */
    f32 shifted = x + shift;
    f32 power = POLYNOMIAL(x - (shifted - shift), 0.0013264739f, 0.00967151672f, 0.0555073358f,
                           0.240222424f, 0.693147004f, 1);
    return power * (f32)((u32)shifted << 23);
}

INLINE f32 over_one_plus_two_to_the(f32 x, f32 exponent) {
    return x / (1 + two_to_the(at_least(at_most(exponent, 128), -127)));
}

INLINE f32 swish(f32 x) { return over_one_plus_two_to_the(x, x * -LOG2_E); }

INLINE f32 hard_swish(f32 x) { return x * (at_most(at_least(x + 3, 0), 6) * (1 / 6.f)); }

/* The polynomial is a minimax fit of the binary logarithm of the normal distribution's tail. */
INLINE f32 gelu(f32 x) {
    f32 exponent = POLYNOMIAL(at_most(magnitude(x), 14), -5.29796695e-09f, 2.27815931e-07f,
                              -3.92843913e-06f, 3.40206425e-05f, -0.000129223612f, -0.00031985977f,
                              0.00734581379f, -0.052714102f, -0.459132254f, -1.15111375f, -1);
    f32 tail = two_to_the(at_least(exponent, -127));
    return x * choose(x < 0, tail, 1 - tail);
}

/* (1 + tanh(u)) / 2 is the sigmoid of 2u. */
INLINE f32 tanh_gelu(f32 x) {
    const float scale = -2 * 0.797884561f * LOG2_E;
    return over_one_plus_two_to_the(x, x * POLYNOMIAL(x * x, 0.044715f * scale, scale));
}
