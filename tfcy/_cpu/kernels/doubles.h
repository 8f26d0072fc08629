/* Vectors of doubles that fill one register, and the functions that networks apply to them.
 * Compilers take a comparison of the wider `f64` apart into single lanes. */

enum { DOUBLE_LANES = LANES / 2 };
VECTOR_TYPE_OF(d64, double, DOUBLE_LANES)
VECTOR_TYPE_OF(bits64, uint64_t, DOUBLE_LANES)

#define CHOOSE_DOUBLE(mask, a, b) ((d64)BLEND((bits64)(mask), (bits64)(a), (bits64)(b)))

INLINE d64 splat_double(double x) { return x - (d64){0}; }

INLINE d64 double_magnitude(d64 x) { return (d64)((bits64)x & INT64_MAX); }

/* It leaves NaN as it is. */
INLINE d64 double_within(d64 x, double least, double most) {
    x = CHOOSE_DOUBLE(x < least, splat_double(least), x);
    return CHOOSE_DOUBLE(x > most, splat_double(most), x);
}

INLINE d64 double_multiply_add(d64 a, d64 b, d64 c) {
#if defined(USE_AVX512)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(USE_AVX2)
    return _mm256_fmadd_pd(a, b, c);
#else
    return a * b + c;
#endif
}

/* Adding this rounds to an integer, and leaves that in the last bits. */
static const double ROUNDER = 0x1.8p52;

INLINE d64 double_power_of_two(d64 whole) {
    return (d64)((bits64)(whole + (ROUNDER + 1023)) << 52);
}

/* Finds a whole n and returns m such that exp(x) is 2^n (1 + m). */
INLINE d64 split_double_exponential(d64 x, d64 *n) {
    static const double inverse_factorials[] = {
        1 / 6227020800., 1 / 479001600., 1 / 39916800., 1 / 3628800., 1 / 362880., 1 / 40320.,
        1 / 5040.,       1 / 720.,       1 / 120.,      1 / 24.,      1 / 6.,      1 / 2.};
    *n = (x * 0x1.71547652b82fep0 + ROUNDER) - ROUNDER;
    /* ln 2 is in two parts, so that the first product is exact. */
    d64 r = (x - *n * 0x1.62e42feep-1) - *n * 0x1.a39ef35793c76p-33;
    d64 series = splat_double(inverse_factorials[0]);
    PRAGMA(GCC unroll 12)
    for (int i = 1; i < 12; i++)
        series = double_multiply_add(series, r, splat_double(inverse_factorials[i]));
    return double_multiply_add(r * r, series, r);
}

INLINE d64 double_exponential(d64 x) {
    d64 n, m = split_double_exponential(double_within(x, -750, 750), &n);
    d64 half = (n * 0.5 + ROUNDER) - ROUNDER; /* 2^n may not fit */
    return (1 + m) * double_power_of_two(half) * double_power_of_two(n - half);
}

INLINE d64 double_exponential_minus_one(d64 x) {
    d64 n, m = split_double_exponential(double_within(x, -50, 710), &n);
    d64 half = double_power_of_two(n - 1);
    return CHOOSE_DOUBLE(double_magnitude(x) < 0x1p-60, x,
                         2 * double_multiply_add(half, m, half - 0.5));
}

INLINE d64 double_hyperbolic_tangent(d64 x) {
    d64 e = double_exponential_minus_one(2 * double_within(double_magnitude(x), 0, 22));
    return (d64)((bits64)(e / (e + 2)) | ((bits64)x & (UINT64_C(1) << 63)));
}

INLINE d64 double_sigmoid(d64 x) {
    d64 e = double_exponential(-double_magnitude(x));
    return CHOOSE_DOUBLE(x < 0, e, splat_double(1)) / (1 + e);
}
