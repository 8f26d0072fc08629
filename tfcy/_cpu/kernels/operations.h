/* The elementwise operations. One is named for what it does and for the type of its last input.
 *
 * Each line has the name, the types of the result, of the first input and of the others, the number
 * of inputs, and the result in terms of the inputs a, b and c. Integers wrap around. */

#define AS_BOOL(mask) ((b8)low_bytes(CONVERT(mask, i32) & 1))
#define COMPARE(a, relation, b) AS_BOOL(a relation b)
#define COMPARE_BOOLS(a, relation, b) ((a relation b) & 1)
#define COMPARE_WHOLE_DOUBLES(a, relation, b) AS_BOOL(COMPARE_DOUBLES(a, relation, b))
#define BITS(T) (8 * (int)sizeof(T##_element))

/* Unless it optimizes, GCC 12 crashes on converting 16 int32 to doubles in one step. */
#if defined(USE_AVX512) && !defined(__OPTIMIZE__)
#define TO_DOUBLES(a) _Generic(a, i32: CONVERT(CONVERT(a, i64), f64), default: CONVERT(a, f64))
#else
#define TO_DOUBLES(a) CONVERT(a, f64)
#endif

// clang-format off
#define COMPARISONS(X, T, compare)                         \
    X(equal_##T, b8, T, T, 2, compare(a, ==, b))             \
    X(not_equal_##T, b8, T, T, 2, compare(a, !=, b))         \
    X(less_##T, b8, T, T, 2, compare(a, <, b))               \
    X(less_equal_##T, b8, T, T, 2, compare(a, <=, b))

#define BITWISE_OPERATIONS(X, T)                           \
    X(and_##T, T, T, T, 2, a & b)                          \
    X(or_##T, T, T, T, 2, a | b)                           \
    X(xor_##T, T, T, T, 2, a ^ b)

/* A shift must be less than the number of bits. */
#define INTEGER_OPERATIONS(X, T, U)                        \
    COMPARISONS(X, T, COMPARE)                             \
    BITWISE_OPERATIONS(X, T)                               \
    X(select_##T, T, b8, T, 3, BLEND(-CONVERT(widen_u8((u8)a) & 1, T), b, c)) \
    X(shift_left_##T, U, U, U, 2, a << (b & (BITS(U) - 1)))  \
    X(shift_right_##T, T, T, T, 2, a >> (b & (BITS(T) - 1))) \
    X(add_##T, U, U, U, 2, a + b)                          \
    X(subtract_##T, U, U, U, 2, a - b)                     \
    X(multiply_##T, U, U, U, 2, a * b)                     \
    X(negative_##T, U, U, U, 1, -a)                        \
    X(maximum_##T, T, T, T, 2, BLEND((T)(a > b), a, b))    \
    X(minimum_##T, T, T, T, 2, BLEND((T)(a < b), a, b))    \
    X(to_f32_##T, f32, T, T, 1, CONVERT(a, f32))           \
    X(to_f64_##T, f64, T, T, 1, TO_DOUBLES(a))             \
    X(to_b8_##T, b8, T, T, 1, AS_BOOL(a != 0))             \
    X(to_##T##_f32, T, f32, f32, 1, CONVERT(a, T))         \
    X(to_##T##_f64, T, f64, f64, 1, CONVERT(a, T))         \
    X(to_##T##_b8, T, b8, b8, 1, CONVERT(a, T))

#define SIGNED_OPERATIONS(X, T, U)                         \
    INTEGER_OPERATIONS(X, T, U)                            \
    X(abs_##T, U, T, T, 1, BLEND((U)(a < 0), -(U)a, (U)a))

/* These types are only stored. They are widened for any other operation. */
#define CONVERSIONS(X)                                                      \
    X(to_i32_u8, i32, u8, u8, 1, widen_u8(a))                               \
    X(to_i32_i8, i32, i8, i8, 1, widen_u8((u8)a ^ 0x80) - 0x80)             \
    X(to_i32_u16, i32, u16, u16, 1, widen_u16(a))                           \
    X(to_i32_i16, i32, i16, i16, 1, widen_u16((u16)a ^ 0x8000) - 0x8000)    \
    X(to_i64_u32, i64, u32, u32, 1, CONVERT(a, i64))                        \
    X(to_f32_f16, f32, u16, u16, 1, from_float16(a))                        \
    X(to_f32_bf16, u32, u16, u16, 1, (u32)widen_u16(a) << 16)               \
    X(to_u8_i32, u8, u32, u32, 1, low_bytes((i32)a))                        \
    X(to_u16_i32, u16, u32, u32, 1, CONVERT(a, u16))                        \
    X(to_f16_f32, u16, f32, f32, 1, to_float16(a))                          \
    X(to_bf16_f32, u16, f32, f32, 1, to_bfloat16(a))                        \
    X(as_u8_i8, u8, u8, u8, 1, a)                                           \
    X(as_u16_i16, u16, u16, u16, 1, a)                                      \
    X(as_i32_f32, i32, i32, i32, 1, a)                                      \
    X(as_i64_f64, i64, i64, i64, 1, a)

#define DOUBLE_OPERATIONS(X)                                                \
    COMPARISONS(X, f64, COMPARE_WHOLE_DOUBLES)                              \
    X(to_b8_f64, b8, f64, f64, 1, AS_BOOL(a != 0))                          \
    X(to_f64_b8, f64, b8, b8, 1, TO_DOUBLES(widen_u8((u8)a)))               \
    X(to_f64_f32, f64, f32, f32, 1, CONVERT(a, f64))                        \
    X(to_f32_f64, f32, f64, f64, 1, CONVERT(a, f32))                        \
    X(add_f64, d64, d64, d64, 2, a + b)                                     \
    X(subtract_f64, d64, d64, d64, 2, a - b)                                \
    X(multiply_f64, d64, d64, d64, 2, a * b)                                \
    X(divide_f64, d64, d64, d64, 2, a / b)                                  \
    X(maximum_f64, d64, d64, d64, 2, CHOOSE_DOUBLE((a > b) | (a != a), a, b)) \
    X(minimum_f64, d64, d64, d64, 2, CHOOSE_DOUBLE((a < b) | (a != a), a, b)) \
    X(negative_f64, d64, d64, d64, 1, -a)                                   \
    X(abs_f64, d64, d64, d64, 1, double_magnitude(a))                       \
    X(relu_f64, d64, d64, d64, 1, CHOOSE_DOUBLE(a <= 0, (d64){0}, a))       \
    X(sqrt_f64, d64, d64, d64, 1, double_square_root(a))                    \
    X(clamp_f64, d64, d64, d64, 3, double_clamp(a, b, c))                   \
    X(exp_f64, d64, d64, d64, 1, double_exponential(a))                     \
    X(expm1_f64, d64, d64, d64, 1, double_exponential_minus_one(a))         \
    X(tanh_f64, d64, d64, d64, 1, double_hyperbolic_tangent(a))             \
    X(sigmoid_f64, d64, d64, d64, 1, double_sigmoid(a))

#define VECTOR_OPERATIONS(X)                                                \
    SIGNED_OPERATIONS(X, i32, u32)                                          \
    SIGNED_OPERATIONS(X, i64, u64)                                          \
    INTEGER_OPERATIONS(X, u64, u64)                                         \
    CONVERSIONS(X)                                                          \
    DOUBLE_OPERATIONS(X)                                                    \
    X(to_i32_i64, u32, u64, u64, 1, CONVERT(a, u32))                        \
    X(to_i64_i32, i64, i32, i32, 1, CONVERT(a, i64))                        \
    COMPARISONS(X, b8, COMPARE_BOOLS)                                       \
    X(select_b8, b8, b8, b8, 3, BLEND(-(a & 1), b, c))                      \
    BITWISE_OPERATIONS(X, b8)                                               \
    X(to_f32_b8, f32, b8, b8, 1, CONVERT(widen_u8((u8)a), f32))             \
    COMPARISONS(X, f32, COMPARE)                                            \
    X(to_b8_f32, b8, f32, f32, 1, AS_BOOL(a != 0))                          \
    X(select_f32, f32, b8, f32, 3, choose(-widen_u8((u8)a), b, c))          \
    X(add_f32, f32, f32, f32, 2, a + b)                                     \
    X(subtract_f32, f32, f32, f32, 2, a - b)                                \
    X(multiply_f32, f32, f32, f32, 2, a * b)                                \
    X(divide_f32, f32, f32, f32, 2, a / b)                                  \
    X(maximum_f32, f32, f32, f32, 2, maximum(a, b))                         \
    X(minimum_f32, f32, f32, f32, 2, minimum(a, b))                         \
    X(negative_f32, f32, f32, f32, 1, -a)                                   \
    X(abs_f32, f32, f32, f32, 1, magnitude(a))                              \
    X(relu_f32, f32, f32, f32, 1, rectify(a))                               \
    X(sqrt_f32, f32, f32, f32, 1, square_root(a))                           \
    X(floor_f32, f32, f32, f32, 1, round_down(a))                           \
    X(ceil_f32, f32, f32, f32, 1, round_up(a))                              \
    X(rint_f32, f32, f32, f32, 1, round_to_even(a))                         \
    X(exp_f32, f32, f32, f32, 1, exponential(a))                            \
    X(expm1_f32, f32, f32, f32, 1, exponential_minus_one(a))                \
    X(log_f32, f32, f32, f32, 1, logarithm(a))                              \
    X(log1p_f32, f32, f32, f32, 1, logarithm_of_one_plus(a))                \
    X(tanh_f32, f32, f32, f32, 1, hyperbolic_tangent(a))                    \
    X(sigmoid_f32, f32, f32, f32, 1, sigmoid(a))                            \
    X(sinh_f32, f32, f32, f32, 1, hyperbolic_sine(a))                       \
    X(cosh_f32, f32, f32, f32, 1, hyperbolic_cosine(a))                     \
    X(atan2_f32, f32, f32, f32, 2, angle_of(a, b))                          \
    X(atan_f32, f32, f32, f32, 1, angle_of(a, splat(1)))                    \
    X(asin_f32, f32, f32, f32, 1, angle_of(a, other_leg(a)))                \
    X(acos_f32, f32, f32, f32, 1, angle_of(other_leg(a), a))                \
    X(clamp_f32, f32, f32, f32, 3, if_greater(b, if_less(c, a)))            \
    X(snap_f32, f32, f32, f32, 3, round_down(a - b + 0.5f) * c)             \
    X(erf_f32, f32, f32, f32, 1, error_function(a))                         \
    X(erfc_f32, f32, f32, f32, 1, complementary_error_function(a))

/* These go one element at a time. Each line has the name, the type, the number of inputs, what must
 * hold for the inputs, and the result. The fallback decides what the least integer divided by -1 is. */
#define DIVISIONS(X, T, least)                                                                  \
    X(floordiv_##T, T, 2, b && (b != -1 || a != least), a / b - (a % b && (a < 0) != (b < 0)))  \
    X(mod_##T, T, 2, b && (b != -1 || a != least), a % b + (a % b && (a < 0) != (b < 0) ? b : 0)) \
    X(divide_##T, T, 2, b && (b != -1 || a != least), a / b)                                    \
    X(remainder_##T, T, 2, b && (b != -1 || a != least), a % b)                                 \
    X(power_##T, T, 2, b >= 0, integer_power(a, b))

/* The C library's functions, whose names for floats end in `f`. */
#define LIBRARY_FUNCTIONS(X, T, f)                      \
    X(remainder_##T, T, 2, true, fmod##f(a, b))         \
    X(power_##T, T, 2, true, pow##f(a, b))              \
    X(next_after_##T, T, 2, true, nextafter##f(a, b))   \
    X(sin_##T, T, 1, true, sin##f(a))                   \
    X(cos_##T, T, 1, true, cos##f(a))                   \
    X(tan_##T, T, 1, true, tan##f(a))                   \
    X(asinh_##T, T, 1, true, asinh##f(a))               \
    X(acosh_##T, T, 1, true, acosh##f(a))               \
    X(atanh_##T, T, 1, true, atanh##f(a))               \
    X(lgamma_##T, T, 1, true, lgamma##f##_r(a, &(int){0}))

#define SCALAR_OPERATIONS(X)                                \
    DIVISIONS(X, i32, INT32_MIN)                            \
    DIVISIONS(X, i64, INT64_MIN)                            \
    X(divide_u64, u64, 2, b, a / b)                         \
    X(remainder_u64, u64, 2, b, a % b)                      \
    X(power_u64, u64, 2, true, integer_power(a, b))         \
    X(count_bits_u64, u64, 1, true, __builtin_popcountll(a)) \
    X(check_b8, b8, 1, a, a)                                \
    LIBRARY_FUNCTIONS(X, f32, f)                            \
    LIBRARY_FUNCTIONS(X, f64, )                             \
    X(atan2_f64, f64, 2, true, atan2(a, b))                 \
    X(asin_f64, f64, 1, true, asin(a))                      \
    X(acos_f64, f64, 1, true, acos(a))                      \
    X(atan_f64, f64, 1, true, atan(a))                      \
    X(sinh_f64, f64, 1, true, sinh(a))                      \
    X(cosh_f64, f64, 1, true, cosh(a))                      \
    X(floor_f64, f64, 1, true, floor(a))                    \
    X(ceil_f64, f64, 1, true, ceil(a))                      \
    X(rint_f64, f64, 1, true, rint(a))                      \
    X(log_f64, f64, 1, true, log(a))                        \
    X(log1p_f64, f64, 1, true, log1p(a))                    \
    X(erf_f64, f64, 1, true, erf(a))                        \
    X(erfc_f64, f64, 1, true, erfc(a))

/* Operations that do to the bits what another one does. Each line has the name and that one's. */
#define BITCASTS(X, A, B, operation) X(as_##A##_##B, operation) X(as_##B##_##A, operation)
#define SYNONYMS(X)                                                                         \
    X(select_str, select_i64) X(select_c64, select_i64) X(select_f64, select_i64)           \
    X(floordiv_u64, divide_u64) X(mod_u64, remainder_u64) X(abs_u64, as_i64_f64)            \
    X(to_i8_i32, to_u8_i32) X(to_i16_i32, to_u16_i32) X(to_u32_i64, to_i32_i64)             \
    X(to_i64_u64, as_i64_f64) X(to_u64_i64, as_i64_f64)                                     \
    X(as_i8_u8, as_u8_i8) X(as_i16_u16, as_u16_i16) X(as_f32_i32, as_i32_f32)               \
    X(as_f64_i64, as_i64_f64) BITCASTS(X, u16, f16, as_u16_i16)                             \
    BITCASTS(X, u16, bf16, as_u16_i16) BITCASTS(X, i32, u32, as_i32_f32)                    \
    BITCASTS(X, i64, u64, as_i64_f64) BITCASTS(X, i64, c64, as_i64_f64)
// clang-format on

static uint64_t integer_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base) {
        if (exponent & 1) power *= base;
    }
    return power;
}

/* The address of element `i` of input `n`. An input that the operation lacks stands for its first.
 */
#define INPUT(n, inputs, type) \
    (given[n < inputs ? n : 0].data + i * given[n < inputs ? n : 0].step * sizeof(type##_element))
#define COPY_SOURCES(inputs) \
    const Source given[] = {sources[0], sources[inputs > 1], sources[inputs > 2 ? 2 : 0]}

#define DEFINE_VECTOR_OPERATION(name, Result, First, Other, inputs, expression)                   \
    static bool name(char *result, const Source *sources, int64_t count) {                        \
        COPY_SOURCES(inputs);                                                                     \
        const int64_t lanes = sizeof(Result) / sizeof(Result##_element);                          \
        for (int64_t at = 0, last = count > lanes ? count - lanes : 0; at < count; at += lanes) { \
            int64_t i = smaller(at, last);                                                        \
            First a = VECTOR_AT(First, INPUT(0, inputs, First));                                  \
            UNUSED Other b = VECTOR_AT(Other, INPUT(1, inputs, Other));                           \
            UNUSED Other c = VECTOR_AT(Other, INPUT((inputs - 1), inputs, Other));                \
            VECTOR_AT(Result, result + i * sizeof(Result##_element)) = expression;                \
        }                                                                                         \
        return true;                                                                              \
    }

#define DEFINE_SCALAR_OPERATION(name, T, inputs, condition, expression)    \
    static bool name(char *result, const Source *sources, int64_t count) { \
        COPY_SOURCES(inputs);                                              \
        for (int64_t i = 0; i < count; i++) {                              \
            T##_element a = ELEMENT_AT(T, INPUT(0, inputs, T), 0);         \
            UNUSED T##_element b = ELEMENT_AT(T, INPUT(1, inputs, T), 0);  \
            if (!(condition)) return false;                                \
            ELEMENT_AT(T, result, i) = expression;                         \
        }                                                                  \
        return true;                                                       \
    }

/* Applies an activation to `count` vectors, from the element `at` on. */
INLINE void activate(char *result, Source source, int64_t at, void function(f32 *, int),
                     const int count) {
    f32 x[ABREAST];
    EACH_ONE x[n] = VECTOR_AT(f32, source.data + (at + n * LANES) * source.step * 4);
    function(x, count);
    EACH_ONE VECTOR_AT(f32, result + (at + n * LANES) * 4) = x[n];
}

#define DEFINE_ACTIVATION(name, function)                                  \
    static bool name(char *result, const Source *sources, int64_t count) { \
        int64_t at = 0, last = count > LANES ? count - LANES : 0;          \
        for (; at + ABREAST * LANES <= count; at += ABREAST * LANES)       \
            activate(result, *sources, at, function, ABREAST);             \
        for (; at + 2 * LANES <= count; at += 2 * LANES)                   \
            activate(result, *sources, at, function, 2);                   \
        for (; at < count; at += LANES)                                    \
            activate(result, *sources, smaller(at, last), function, 1);    \
        return true;                                                       \
    }

VECTOR_OPERATIONS(DEFINE_VECTOR_OPERATION)
SCALAR_OPERATIONS(DEFINE_SCALAR_OPERATION)
ACTIVATIONS(DEFINE_ACTIVATION)

#define OPERATIONS(X) VECTOR_OPERATIONS(X) SCALAR_OPERATIONS(X) ACTIVATIONS(X)
#define OPERATION_ADDRESS(name, ...) name,
#define SYNONYM_ADDRESS(name, operation) operation,
static Operation *const operation_at[] = {OPERATIONS(OPERATION_ADDRESS) SYNONYMS(SYNONYM_ADDRESS)};
