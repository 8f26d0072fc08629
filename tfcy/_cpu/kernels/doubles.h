/* Vectors of doubles that fill one register, and the functions that networks apply to them.
 * Compilers take a comparison of the wider `f64` apart into single lanes. */

enum { DOUBLE_LANES = LANES / 2 };
VECTOR_TYPE_OF(d64, double, DOUBLE_LANES)
VECTOR_TYPE_OF(bits64, uint64_t, DOUBLE_LANES)

#define CHOOSE_DOUBLE(mask, a, b) ((d64)BLEND((bits64)(mask), (bits64)(a), (bits64)(b)))

/* Compares two `f64`, a register at a time, and gives a mask of `i32`. */
#define HALF_OF(x, n)   \
    (((union {          \
         f64 whole;     \
         d64 halves[2]; \
     }){x})             \
         .halves[n])
#define COMPARE_DOUBLES(a, relation, b)                     \
    even_lanes((i32)(HALF_OF(a, 0) relation HALF_OF(b, 0)), \
               (i32)(HALF_OF(a, 1) relation HALF_OF(b, 1)))

INLINE i32 even_lanes(i32 first, i32 second) {
#ifdef __clang__
    i32 both;
    for (int i = 0; i < LANES; i++) both[i] = (i < LANES / 2 ? first : second)[2 * i % LANES];
    return both;
#else
    return __builtin_shuffle(first, second, 2 * (i32){EACH_LANE(0)});
#endif
}

INLINE d64 splat_double(double x) { return x - (d64){0}; }

INLINE d64 double_magnitude(d64 x) { return (d64)((bits64)x & INT64_MAX); }

/* It leaves NaN as it is, and a bound that is NaN does nothing. */
INLINE d64 double_clamp(d64 x, d64 least, d64 most) {
    x = CHOOSE_DOUBLE(x > most, most, x);
    return CHOOSE_DOUBLE(x < least, least, x);
}

INLINE d64 double_within(d64 x, double least, double most) {
    return double_clamp(x, splat_double(least), splat_double(most));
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

INLINE d64 double_square_root(d64 x) {
#if defined(USE_AVX512)
    return _mm512_sqrt_pd(x);
#elif defined(USE_AVX2)
    return _mm256_sqrt_pd(x);
#else
    for (int i = 0; i < DOUBLE_LANES; i++) x[i] = __builtin_sqrt(x[i]);
    return x;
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
    /* The odd and the even powers do not wait for each other. */
    d64 square = r * r, odd = splat_double(inverse_factorials[0]);
    d64 even = splat_double(inverse_factorials[1]);
    UNROLLED for (int i = 2; i < 12; i += 2) {
        odd = double_multiply_add(odd, square, splat_double(inverse_factorials[i]));
        even = double_multiply_add(even, square, splat_double(inverse_factorials[i + 1]));
    }
    return double_multiply_add(square, double_multiply_add(odd, r, even), r);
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
