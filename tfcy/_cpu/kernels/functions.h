/* Elementary functions of vectors, each within a few units in the last place. Results below
 * FLT_MIN are flushed to zero, as in TensorFlow. */

#define POLYNOMIAL(x, ...) \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

/* A function with a `count` replaces so many vectors, and takes each step for all of them. One
 * vector's steps would each wait for the last, and a core does not look far enough ahead to find
 * the next vector's. */
enum { ABREAST = 6 };
#define EACH_ONE UNROLLED for (int n = 0; n < count; n++)

/* The coefficients begin with that of the highest power. */
INLINE void polynomials(f32 *x, const int count, const float *coefficients, const int terms) {
    f32 sums[ABREAST];
    EACH_ONE sums[n] = splat(coefficients[0]);
    PRAGMA(GCC unroll 12)
    for (int i = 1; i < terms; i++) {
        EACH_ONE {
            sums[n] = multiply_add(sums[n], x[n], splat(coefficients[i]));
            if (count > 1) sums[n] = in_register(sums[n]);
        }
    }
    EACH_ONE x[n] = sums[n];
}

INLINE f32 polynomial(f32 x, const float *coefficients, const int terms) {
    polynomials(&x, 1, coefficients, terms);
    return x;
}

/* Both leave NaN as it is. */
INLINE f32 at_most(f32 x, float bound) { return if_less(splat(bound), x); }
INLINE f32 at_least(f32 x, float bound) { return if_greater(splat(bound), x); }

#if defined(USE_AVX512)
INLINE f32 round_to_even(f32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE f32 round_down(f32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF); }
#elif defined(USE_AVX2)
INLINE f32 round_to_even(f32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE f32 round_down(f32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF); }
#else
/* From 2^23 on, every float is an integer, so adding that much rounds to the nearest even one. */
INLINE f32 round_to_even(f32 x) {
    f32 size = magnitude(x);
    return choose(size < 0x1p23f, with_sign_of((size + 0x1p23f) - 0x1p23f, x), x);
}

INLINE f32 round_down(f32 x) {
    f32 nearest = round_to_even(x);
    return choose(nearest > x, nearest - 1, nearest);
}
#endif

INLINE f32 round_up(f32 x) { return with_sign_of(-round_down(-x), x); }

/* ln 2 in two parts. The first has so few bits that its product with an exponent is exact. */
static const float LN2_HIGH = 0x1.63p-1f, LN2_LOW = -0x1.bd0106p-13f;

INLINE f32 power_of_two(i32 exponent) { return (f32)((u32)(exponent + 127) << 23); }

/* Finds n and returns m such that exp(x + extra) is 2^n (1 + m). `extra` is small, and holds the
 * bits of the argument that `x` has no room for. */
INLINE f32 split_exponential(f32 x, f32 extra, i32 *n) {
    f32 shifted = multiply_add(x + extra, splat(1.44269504f), splat(0x1.8p23f));
    f32 whole = shifted - 0x1.8p23f;
    *n = (i32)((u32)shifted << 10) >> 10; /* the integer is in the last bits */
    f32 r = multiply_add(whole, splat(-LN2_HIGH), x);
    r += multiply_add(whole, splat(-LN2_LOW), extra);
    f32 series = POLYNOMIAL(r, 1 / 5040.f, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f);
    return multiply_add(r * r, series, r);
}

INLINE f32 exponential_of_sum(f32 x, f32 extra) {
    i32 n;
    f32 m = split_exponential(x, extra, &n);
    return (1 + m) * power_of_two(n >> 1) * power_of_two(n - (n >> 1)); /* 2^n may not fit */
}

INLINE f32 exponential(f32 x) {
    return exponential_of_sum(at_least(at_most(x, 100), -100), splat(-0.f));
}

INLINE f32 exponential_minus_one(f32 x) {
    i32 n;
    f32 m = split_exponential(at_least(at_most(x, 89), -30), splat(-0.f), &n);
    f32 half = power_of_two(n - 1);
    return choose(magnitude(x) < 0x1p-30f, x, 2 * multiply_add(half, m, half - 0.5f));
}

INLINE f32 logarithm(f32 x) {
    /* x is 2^n (1 + f), with 1 + f between the roots of 1/2 and of 2. */
    i32 n = (i32)((u32)x - 0x3f3504f3) >> 23;
    f32 f = (f32)((u32)x - ((u32)n << 23)) - 1, whole = CONVERT(n, f32);
    /* log(1 + f) is 2 artanh(s), and 2s is f - sf. */
    f32 s = f / (2 + f), z = s * s;
    f32 rest = z * POLYNOMIAL(z, 2 / 9.f, 2 / 7.f, 2 / 5.f, 2 / 3.f);
    f32 y = multiply_add(whole, splat(LN2_HIGH), f - (s * (f - rest) - whole * LN2_LOW));
    y = choose(x < INFINITY, y, x);
    return choose(x <= 0, choose(x == 0, splat(-INFINITY), splat(NAN)), y);
}

INLINE f32 logarithm_of_one_plus(f32 x) {
    f32 sum = 1 + x, y = logarithm(sum);
    f32 lost = (x - (sum - 1)) / sum; /* what rounding the sum took from its logarithm */
    return choose(sum == 1, x, choose((sum > 0) & (sum < INFINITY), y + lost, y));
}

INLINE f32 hyperbolic_tangent(f32 x) {
    f32 e = exponential_minus_one(2 * at_most(magnitude(x), 10));
    return with_sign_of(e / (e + 2), x);
}

INLINE f32 sigmoid(f32 x) {
    i32 n; /* at least -127, for which the power is 0 */
    f32 m = split_exponential(at_least(-magnitude(x), -88), splat(-0.f), &n);
    f32 e = (1 + m) * power_of_two(n);
    return choose(x < 0, e, splat(1)) / (1 + e);
}

/* Beyond 9, the smaller exponential is lost in the larger, which is then taken in two halves. */
INLINE f32 hyperbolic_sine(f32 x) {
    f32 size = magnitude(x), e = exponential_minus_one(choose(size < 9, size, size / 2));
    return with_sign_of(choose(size < 9, (e + e / (e + 1)) / 2, (e + 1) / 2 * (e + 1)), x);
}

INLINE f32 hyperbolic_cosine(f32 x) {
    f32 size = magnitude(x), e = exponential(choose(size < 9, size, size / 2));
    return choose(size < 9, (e + 1 / e) / 2, e / 2 * e);
}

/* Returns the angle of the point (x, y), with C's results for zeros and infinities. */
INLINE f32 angle_of(f32 y, f32 x) {
    const float pi = 3.14159265f;
    f32 across = magnitude(x), up = magnitude(y);
    i32 is_steep = up > across;
    f32 slope = choose(is_steep, across, up) / choose(is_steep, up, across);
    slope = choose(up == across, choose(up == 0, splat(0), splat(1)), slope);
    /* Turning back by an eighth of a circle keeps Taylor's series short. */
    i32 is_turned = slope > 0.41421356f;
    f32 t = choose(is_turned, (slope - 1) / (slope + 1), slope);
    f32 angle = t * POLYNOMIAL(t * t, 1 / 17.f, -1 / 15.f, 1 / 13.f, -1 / 11.f, 1 / 9.f, -1 / 7.f,
                               1 / 5.f, -1 / 3.f, 1);
    angle = choose(is_turned, angle + pi / 4, angle);
    angle = choose(is_steep, pi / 2 - angle, angle);
    return with_sign_of(choose((i32)x < 0, pi - angle, angle), y);
}

INLINE f32 other_leg(f32 x) { return square_root((1 - x) * (1 + x)); }

/* The next two polynomials interpolate at Chebyshev's points: erf(x) / x in x^2 up to 1, and
 * erfc(x) exp(x^2) / t in t - 1/2, where t is 1 / (1 + x/2) and x is up to 10.2. */

INLINE f32 error_function_near_zero(f32 x) {
    return x * POLYNOMIAL(x * x, 7.87587487e-05f, -0.00080168643f, 0.00518908724f, -0.0268542115f,
                          0.112835944f, -0.37612626f, 1.12837911f);
}

INLINE f32 error_function_tail(f32 x) {
    x = at_most(x, 10.2f);
    f32 t = 2 / (2 + x);
    f32 scaled = t * POLYNOMIAL(t - 0.5f, 0.03284752f, -0.0100928759f, -0.0752528086f,
                                0.0526976101f, 0.0979649797f, -0.103559352f, -0.172044992f,
                                0.145765081f, 0.55894351f, 0.68716073f, 0.510791361f);
    f32 high = (f32)((u32)x & 0xfffff000); /* its square is exact */
    return scaled * exponential_of_sum(-high * high, (high - x) * (high + x));
}

INLINE f32 error_function(f32 x) {
    f32 size = magnitude(x);
    return choose(size < 1, error_function_near_zero(x),
                  with_sign_of(1 - error_function_tail(size), x));
}

INLINE f32 complementary_error_function(f32 x) {
    f32 tail = error_function_tail(magnitude(x));
    return choose(x < 0, 2 - tail, choose(x == 0, splat(1), tail));
}
