/* Matrices in lower precision. A word of four bytes holds four int8 or two bfloat16, and takes the
 * place of one float in a product.
 *
 * The elements of a row, or the channels of a pixel, come in groups of `group_words` words. Word i
 * of a group has its elements i, i + group_words and so on, so that whole vectors make whole words.
 * What lies past the row's end is 0.
 *
 * A row in bfloat16 is one group. In int8, each group has a scale of its own, so that an outlier
 * costs only its neighbours their precision. Two words come before it: that scale, and the start of
 * its sums. The instructions take one operand as unsigned, so a bias is added to the weights, and
 * that start cancels it. Words of zeros stand for zeros, so images can be padded with them.
 *
 * Weights have one scale for each column, in a last row of their panel. With INT7 they have one bit
 * less, since without VNNI two products are added in 16 bits. */

enum { GROUP_HEADER = 2 };

typedef struct {
    int64_t kind, length, groups, group_words;
} WordFormat;

INLINE int32_t weight_bias(int64_t kind) { return kind == INT8 ? 128 : 64; }

/* Rounds to the nearest bfloat16, and puts each `low` and `high` into one word. Only a CPU that has
 * the extension gets a program with this kind of words. */
INLINE f32 pair_bfloat16(UNUSED f32 low, UNUSED f32 high) {
#ifdef USE_AVX512
    __m512i halves;
    __asm__("vcvtne2ps2bf16 %2, %1, %0" : "=v"(halves) : "v"(high), "v"(low));
    const i32 places = (i32){EACH_LANE(0)} * 0x10001 + (LANES << 16);
    return (f32)_mm512_permutexvar_epi16((__m512i)places, halves);
#else
    return splat(NAN);
#endif
}

/* As integers, infinity is above all numbers and NaN above that. */
INLINE f32 greater_magnitude(f32 a, f32 b) {
    i32 first = (i32)magnitude(a), second = (i32)magnitude(b);
    return (f32)BLEND(first > second, first, second);
}

/* Returns the step between integers that reach `limit` for the `greatest` magnitude. It is NaN
 * unless that is finite, and then so is all that is computed with it. */
INLINE f32 scale_for(f32 greatest, float limit) {
    return choose(greatest < INFINITY, at_least(greatest / limit, FLT_MIN), splat(NAN));
}

/* Rounds numbers that fit a byte, with no conversion that NaN would make undefined. */
INLINE u32 to_integers(f32 x) { return (u32)(x + 0x1.8p23f) - (u32)splat(0x1.8p23f); }

INLINE u32 add_integers(u32 a, u32 b) { return a + b; }

/* Loads up to `lanes` of a row's `length` floats, from the element `at` on. */
INLINE f32 load_within(const char *row, int64_t at, int64_t lanes, int64_t length) {
    return at < length ? load_lanes(row + at * 4, smaller(length - at, lanes)) : splat(0);
}

INLINE void store_within(char *row, int64_t at, int64_t lanes, int64_t length, f32 x) {
    if (at < length) store_lanes(row + at * 4, x, smaller(length - at, lanes));
}

INLINE void quantize_group(char *group, const char *row, int64_t length, const WordFormat *format) {
    const int64_t words = format->group_words;
    f32 greatest = splat(0);
    for (int64_t at = 0; at < length; at += LANES)
        greatest = greater_magnitude(load_within(row, at, LANES, length), greatest);
    FOLD_LANES(greater_magnitude, greatest)
    const f32 scale = scale_for(greatest, 127), inverse = 1 / scale;
    u32 total = {0};
    for (int64_t at = 0; at < words; at += LANES) {
        const int64_t lanes = smaller(words - at, LANES);
        u32 packed = {0};
        UNROLLED for (int byte = 0; byte < 4; byte++) {
            u32 x = to_integers(load_within(row, byte * words + at, lanes, length) * inverse);
            total += x;
            packed |= (x & 0xff) << 8 * byte;
        }
        store_lanes(group + (GROUP_HEADER + at) * 4, (f32)packed, lanes);
    }
    FOLD_LANES(add_integers, total)
    ELEMENT_AT(f32, group, 0) = scale[0];
    ELEMENT_AT(u32, group, 1) = -total[0] * weight_bias(format->kind);
}

static void narrow_row(char *result, const char *row, const WordFormat *format) {
    const int64_t words = format->group_words, length = format->length;
    for (int64_t at = 0; format->kind == BFLOAT16 && at < words; at += LANES) {
        const int64_t lanes = smaller(words - at, LANES);
        f32 low = load_within(row, at, lanes, length);
        f32 high = load_within(row, words + at, lanes, length);
        store_lanes(result + at * 4, pair_bfloat16(low, high), lanes);
    }
    for (int64_t group = 0; format->kind != BFLOAT16 && group < format->groups; group++) {
        quantize_group(result + group * (GROUP_HEADER + words) * 4, row + group * words * 16,
                       smaller(length - group * words * 4, words * 4), format);
    }
}

static void widen_row(char *result, const char *row, const WordFormat *format) {
    const int64_t words = format->group_words, length = format->length;
    for (int64_t at = 0; format->kind == BFLOAT16 && at < words; at += LANES) {
        const int64_t lanes = smaller(words - at, LANES);
        u32 packed = (u32)load_lanes(row + at * 4, lanes);
        store_within(result, at, lanes, length, (f32)(packed << 16));
        store_within(result, words + at, lanes, length, (f32)(packed & 0xffff0000));
    }
    for (int64_t group = 0; format->kind != BFLOAT16 && group < format->groups; group++) {
        const char *header = row + group * (GROUP_HEADER + words) * 4;
        for (int64_t at = 0; at < words; at += LANES) {
            const int64_t lanes = smaller(words - at, LANES);
            u32 packed = (u32)load_lanes(header + (GROUP_HEADER + at) * 4, lanes);
            UNROLLED for (int byte = 0; byte < 4; byte++) {
                f32 x = CONVERT((i32)(packed << (24 - 8 * byte)) >> 24, f32);
                store_within(result, (group * 4 + byte) * words + at, lanes, length,
                             x * ELEMENT_AT(f32, header, 0));
            }
        }
    }
}

/* The loops are those of an elementwise step, and each of its elements is a dense row. The
 * parameters are a WordFormat. */
#define DEFINE_ROW_CONVERSION(name)                                                          \
    static bool name(const Task *task, int64_t begin, int64_t end) {                         \
        for (Block block; begin < end;) {                                                    \
            begin += find_block(task->step, begin, end - begin, &block);                     \
            Window result = window_on(task, 0, &block), source = window_on(task, 1, &block); \
            for (int64_t row = 0; row < block.rows; row++) {                                 \
                for (int64_t i = 0; i < block.width; i++)                                    \
                    name##_row(moved(result, row, i).data, moved(source, row, i).data,       \
                               (const WordFormat *)task->parameters);                        \
            }                                                                                \
        }                                                                                    \
        return true;                                                                         \
    }

DEFINE_ROW_CONVERSION(narrow)
DEFINE_ROW_CONVERSION(widen)

/* Narrows one vector's columns of a panel of floats. The rows of both are `stride` vectors apart.
 */
static void narrow_columns(f32 *words, const f32 *floats, int64_t stride, int64_t depth,
                           const WordFormat *format) {
    const int64_t count = format->group_words;
    const int32_t bias = weight_bias(format->kind);
    f32 greatest = splat(0);
    for (int64_t k = 0; k < depth; k++) greatest = greater_magnitude(floats[k * stride], greatest);
    const f32 scale = scale_for(greatest, bias - 1), inverse = 1 / scale;
    for (int64_t tap = 0; tap < depth; tap += format->length) {
        for (int64_t word = 0; word < format->groups * count; word++, words += stride) {
            f32 parts[4];
            u32 bytes = {0};
            UNROLLED for (int part = 0; part < 4; part++) {
                int64_t k = (word / count * 4 + part) * count + word % count;
                parts[part] = k < format->length ? floats[(tap + k) * stride] : splat(0);
                bytes |= ((to_integers(parts[part] * inverse) + bias) & 0xff) << 8 * part;
            }
            *words = format->kind == BFLOAT16 ? pair_bfloat16(parts[0], parts[1]) : (f32)bytes;
        }
    }
    if (format->kind != BFLOAT16) *words = scale;
}

typedef struct {
    WordFormat format; /* K is a multiple of its length, with one for each tap of a convolution */
    int64_t panel_rows;
} NarrowPackParameters;

/* Packs a matrix into panels of words. Loops: K and N. A unit is one panel, whose floats the
 * scratch must hold. */
static bool pack_narrow(const Task *task, int64_t begin, int64_t end) {
    const NarrowPackParameters *p = (const NarrowPackParameters *)task->parameters;
    const int64_t depth = task->step->dims[0], columns = task->step->dims[1];
    Window matrices[2];
    find_matrices(task, 0, 0, 0, matrices);
    for (int64_t first = begin * PANEL; first < end * PANEL; first += PANEL) {
        const int64_t width = smaller(columns - first, PANEL), vectors = padded(width) / LANES;
        f32 *panel = (f32 *)(matrices[0].data + first * p->panel_rows * 4);
        pack_panel(task->scratch, moved(matrices[1], 0, first), depth, width);
        for (int64_t v = 0; v < vectors; v++)
            narrow_columns(panel + v, (f32 *)task->scratch + v, vectors, depth, &p->format);
    }
    return true;
}
