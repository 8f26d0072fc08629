/* Vectors of LANES elements, in the vector extensions of GCC and Clang. Nothing here needs aligned
 * memory, since the callers' arrays are read where they are. */

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED PRAGMA(GCC unroll 8)

#define VECTOR_TYPE(name, element) VECTOR_TYPE_OF(name, element, LANES)
#define VECTOR_TYPE_OF(name, element, lanes)                                    \
    typedef element name __attribute__((vector_size(lanes * sizeof(element)))); \
    typedef name name##_unaligned __attribute__((aligned(1), may_alias));       \
    typedef element name##_element __attribute__((aligned(1), may_alias));

VECTOR_TYPE(f32, float)
VECTOR_TYPE(i32, int32_t)
VECTOR_TYPE(i64, int64_t)
VECTOR_TYPE(u32, uint32_t)
VECTOR_TYPE(u64, uint64_t)
VECTOR_TYPE(b8, int8_t) /* bools, as 0 and 1 */
VECTOR_TYPE(f64, double)
VECTOR_TYPE(i8, int8_t)
VECTOR_TYPE(u8, uint8_t)
VECTOR_TYPE(i16, int16_t)
VECTOR_TYPE(u16, uint16_t)

#define VECTOR_AT(type, address) (*(type##_unaligned *)(address))
#define ELEMENT_AT(type, address, index) (((type##_element *)(address))[index])
#define CONVERT __builtin_convertvector

/* A comparison gives a mask, whose lanes have all bits set or none. */
#define BLEND(mask, a, b) (((mask) & (a)) | (~(mask) & (b)))

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int64_t padded(int64_t count) { return (count + LANES - 1) / LANES * LANES; }

INLINE f32 splat(float x) { return x - (f32){0}; } /* a sum would turn -0 into 0 */

INLINE f32 choose(i32 mask, f32 a, f32 b) { return (f32)BLEND(mask, (i32)a, (i32)b); }

INLINE f32 magnitude(f32 x) { return (f32)((i32)x & INT32_MAX); }

INLINE f32 with_sign_of(f32 x, f32 sign) { return (f32)((i32)x | ((i32)sign & INT32_MIN)); }

/* These two give NaN if either operand is NaN. */
INLINE f32 maximum(f32 a, f32 b) { return choose((a > b) | (a != a), a, b); }
INLINE f32 minimum(f32 a, f32 b) { return choose((a < b) | (a != a), a, b); }

/* These two give `b` if either operand is NaN, which takes one instruction. */
#if defined(USE_AVX512)
INLINE f32 if_greater(f32 a, f32 b) { return _mm512_max_ps(a, b); }
INLINE f32 if_less(f32 a, f32 b) { return _mm512_min_ps(a, b); }
#elif defined(USE_AVX2)
INLINE f32 if_greater(f32 a, f32 b) { return _mm256_max_ps(a, b); }
INLINE f32 if_less(f32 a, f32 b) { return _mm256_min_ps(a, b); }
#else
INLINE f32 if_greater(f32 a, f32 b) { return choose(a > b, a, b); }
INLINE f32 if_less(f32 a, f32 b) { return choose(a < b, a, b); }
#endif

INLINE f32 rectify(f32 x) { return (f32)((i32)x & ~(x <= 0)); }

INLINE i32 first_lanes(int64_t count) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return VECTOR_AT(i32, numbers) < (int32_t)count;
}

/* Returns a * b + c. This is the only place where a product and a sum may be rounded once: the
 * build forbids contraction. */
INLINE f32 multiply_add(f32 a, f32 b, f32 c) {
#if defined(USE_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(USE_AVX2)
    return _mm256_fmadd_ps(a, b, c);
#else
    return a * b + c;
#endif
}

/* Returns sum + a * b in the register of `sum`. A tile of AVX2 has no register to spare, and the
 * compiler's own choices would spill some. */
INLINE f32 accumulate(f32 sum, f32 a, f32 b) {
#if defined(USE_AVX2)
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

/* Keeps the compiler from loading a vector again for each instruction that uses it. */
INLINE f32 in_register(f32 x) {
#if defined(USE_AVX512) || defined(USE_AVX2)
    __asm__("" : "+v"(x));
#endif
    return x;
}

INLINE f32 square_root(f32 x) {
#if defined(USE_AVX512)
    return _mm512_sqrt_ps(x);
#elif defined(USE_AVX2)
    return _mm256_sqrt_ps(x);
#elif defined(__x86_64__) && LANES == 4
    return _mm_sqrt_ps(x);
#else
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
#endif
}

/* AddressSanitizer does not see masked accesses, so its build takes the plain ones. */
#if defined(USE_AVX512) && !defined(__SANITIZE_ADDRESS__)
INLINE f32 load_part(const char *address, int64_t count) {
    return _mm512_maskz_loadu_ps((1u << count) - 1, address);
}

INLINE void store_part(char *address, f32 x, int64_t count) {
    _mm512_mask_storeu_ps(address, (1u << count) - 1, x);
}
#elif defined(USE_AVX2) && !defined(__SANITIZE_ADDRESS__)
INLINE f32 load_part(const char *address, int64_t count) {
    return _mm256_maskload_ps((const float *)address, (__m256i)first_lanes(count));
}

/* This is in pieces, since a masked store is slow on AMD's cores. */
INLINE void store_part(char *address, f32 x, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & LANES) VECTOR_AT(f32, address) = x;
    if (count & 4) {
        memcpy(address, &rest, 16);
        rest = _mm256_extractf128_ps(x, 1), address += 16;
    }
    if (count & 2) {
        memcpy(address, &rest, 8);
        rest = _mm_movehl_ps(rest, rest), address += 8;
    }
    if (count & 1) ELEMENT_AT(f32, address, 0) = rest[0];
}
#else
/* Loads up to LANES floats. The other lanes are 0. */
static inline f32 load_part(const char *address, int64_t count) {
    f32 x = {0};
    memcpy(&x, address, count * sizeof(float));
    return x;
}

static inline void store_part(char *address, f32 x, int64_t count) {
    memcpy(address, &x, count * sizeof(float));
}
#endif

INLINE f32 load_lanes(const char *address, int64_t count) {
    if (count == LANES) return VECTOR_AT(f32, address);
    return load_part(address, count);
}

INLINE void store_lanes(char *address, f32 x, int64_t count) {
    if (count == LANES) {
        VECTOR_AT(f32, address) = x;
    } else {
        store_part(address, x, count);
    }
}

#if LANES == 16
#define FOLD_LANES(combine, x) FOLD_BY(combine, x, 8) FOLD_BY(combine, x, 4) FOLD_PAIRS(combine, x)
#define EACH_LANE(d)                                                                          \
    (d) ^ 0, (d) ^ 1, (d) ^ 2, (d) ^ 3, (d) ^ 4, (d) ^ 5, (d) ^ 6, (d) ^ 7, (d) ^ 8, (d) ^ 9, \
        (d) ^ 10, (d) ^ 11, (d) ^ 12, (d) ^ 13, (d) ^ 14, (d) ^ 15
#elif LANES == 8
#define FOLD_LANES(combine, x) FOLD_BY(combine, x, 4) FOLD_PAIRS(combine, x)
#define EACH_LANE(d) (d) ^ 0, (d) ^ 1, (d) ^ 2, (d) ^ 3, (d) ^ 4, (d) ^ 5, (d) ^ 6, (d) ^ 7
#else
#define FOLD_LANES(combine, x) FOLD_PAIRS(combine, x)
#define EACH_LANE(d) (d) ^ 0, (d) ^ 1, (d) ^ 2, (d) ^ 3
#endif
#ifdef __clang__
#define SWAP_LANES(x, distance) __builtin_shufflevector(x, x, EACH_LANE(distance))
#else
#define SWAP_LANES(x, distance) __builtin_shuffle(x, (i32){EACH_LANE(distance)})
#endif

INLINE f32 add_lanes(f32 a, f32 b) { return a + b; }

/* FOLD_LANES leaves in every lane of `x` the combination of all. */
#define FOLD_PAIRS(combine, x) FOLD_BY(combine, x, 2) FOLD_BY(combine, x, 1)
#define FOLD_BY(combine, x, distance) x = combine(x, SWAP_LANES(x, distance));

/* Exchanges the blocks off the diagonal in each square of twice `distance` rows and lanes. */
#define EXCHANGE_BLOCKS(rows, distance)                                            \
    PRAGMA(GCC unroll 16)                                                          \
    for (int i = 0; i < LANES; i++) {                                              \
        if (i & distance) continue;                                                \
        const i32 is_right = ((i32){EACH_LANE(0)} & distance) != 0;                \
        f32 upper = rows[i], lower = rows[i + distance];                           \
        rows[i] = choose(is_right, SWAP_LANES(lower, distance), upper);            \
        rows[i + distance] = choose(is_right, lower, SWAP_LANES(upper, distance)); \
    }

INLINE void transpose(f32 rows[LANES]) {
    EXCHANGE_BLOCKS(rows, 1)
    EXCHANGE_BLOCKS(rows, 2)
#if LANES > 4
    EXCHANGE_BLOCKS(rows, 4)
#endif
#if LANES > 8
    EXCHANGE_BLOCKS(rows, 8)
#endif
}
