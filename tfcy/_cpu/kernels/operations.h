/* The elementwise operations. One is named for what it does and for the type of its last input.
 *
 * Each line has the name, the types of the result, of the first input and of the others, the number
 * of inputs, and the result in terms of the inputs a, b and c. Integers wrap around. */

#define AS_BOOL(mask) (CONVERT(mask, b8) & 1)

// clang-format off
#define COMPARISONS(X, T)                                  \
    X(equal_##T, b8, T, T, 2, AS_BOOL(a == b))             \
    X(not_equal_##T, b8, T, T, 2, AS_BOOL(a != b))         \
    X(less_##T, b8, T, T, 2, AS_BOOL(a < b))               \
    X(less_equal_##T, b8, T, T, 2, AS_BOOL(a <= b))

#define BITWISE_OPERATIONS(X, T)                           \
    X(and_##T, T, T, T, 2, a & b)                          \
    X(or_##T, T, T, T, 2, a | b)                           \
    X(xor_##T, T, T, T, 2, a ^ b)                          \
    X(select_##T, T, b8, T, 3, BLEND(-CONVERT(a & 1, T), b, c))

#define INTEGER_OPERATIONS(X, T, U)                        \
    COMPARISONS(X, T)                                      \
    BITWISE_OPERATIONS(X, T)                               \
    X(add_##T, U, U, U, 2, a + b)                          \
    X(subtract_##T, U, U, U, 2, a - b)                     \
    X(multiply_##T, U, U, U, 2, a * b)                     \
    X(negative_##T, U, U, U, 1, -a)                        \
    X(abs_##T, U, T, T, 1, BLEND((U)(a < 0), -(U)a, (U)a)) \
    X(maximum_##T, T, T, T, 2, BLEND(a > b, a, b))         \
    X(minimum_##T, T, T, T, 2, BLEND(a < b, a, b))         \
    X(to_f32_##T, f32, T, T, 1, CONVERT(a, f32))           \
    X(to_b8_##T, b8, T, T, 1, AS_BOOL(a != 0))             \
    X(to_##T##_f32, T, f32, f32, 1, CONVERT(a, T))         \
    X(to_##T##_b8, T, b8, b8, 1, CONVERT(a, T))

#define VECTOR_OPERATIONS(X)                                                \
    INTEGER_OPERATIONS(X, i32, u32)                                         \
    INTEGER_OPERATIONS(X, i64, u64)                                         \
    X(to_i32_i64, u32, u64, u64, 1, CONVERT(a, u32))                        \
    X(to_i64_i32, i64, i32, i32, 1, CONVERT(a, i64))                        \
    X(select_str, i64, b8, i64, 3, BLEND(-CONVERT(a & 1, i64), b, c))       \
    X(select_c64, i64, b8, i64, 3, BLEND(-CONVERT(a & 1, i64), b, c))       \
    X(as_i32_f32, i32, i32, i32, 1, a)                                      \
    X(as_f32_i32, i32, i32, i32, 1, a)                                      \
    COMPARISONS(X, b8)                                                      \
    BITWISE_OPERATIONS(X, b8)                                               \
    X(to_f32_b8, f32, b8, b8, 1, CONVERT(CONVERT(a, i32), f32))             \
    COMPARISONS(X, f32)                                                     \
    X(to_b8_f32, b8, f32, f32, 1, AS_BOOL(a != 0))                          \
    X(select_f32, f32, b8, f32, 3, choose(-CONVERT(a, i32), b, c))          \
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

#define SCALAR_OPERATIONS(X)                       \
    DIVISIONS(X, i32, INT32_MIN)                   \
    DIVISIONS(X, i64, INT64_MIN)                   \
    X(check_b8, b8, 1, a, a)                       \
    X(remainder_f32, f32, 2, true, fmodf(a, b))    \
    X(power_f32, f32, 2, true, powf(a, b))         \
    X(sin_f32, f32, 1, true, sinf(a))              \
    X(cos_f32, f32, 1, true, cosf(a))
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
        for (int64_t at = 0, last = count > LANES ? count - LANES : 0; at < count; at += LANES) { \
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
static Operation *const operation_at[] = {OPERATIONS(OPERATION_ADDRESS)};
