/* Conversions from and to the types that are only stored: narrow integers, and floats of 16 bits.
 */

/* GCC would widen these vectors in two halves, or lane by lane. */
#if defined(USE_AVX512)
INLINE i32 widen_u8(u8 x) { return (i32)_mm512_cvtepu8_epi32((__m128i)x); }
INLINE i32 widen_u16(u16 x) { return (i32)_mm512_cvtepu16_epi32((__m256i)x); }
#elif defined(USE_AVX2)
INLINE i32 widen_u8(u8 x) { return (i32)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)x)); }
INLINE i32 widen_u16(u16 x) { return (i32)_mm256_cvtepu16_epi32((__m128i)x); }
#else
INLINE i32 widen_u8(u8 x) { return CONVERT(CONVERT(x, u16), i32); }
INLINE i32 widen_u16(u16 x) { return CONVERT(x, i32); }
#endif

INLINE u8 low_bytes(i32 x) { return CONVERT(CONVERT(x, u16), u8); }

/* Drops the last `count` bits. It rounds to the nearest, and a tie to the even neighbour. */
INLINE u32 round_off(u32 bits, const int count) {
    return (bits + ((1u << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

INLINE u16 to_bfloat16(f32 x) {
    return CONVERT(BLEND((u32)(x != x), (u32)x >> 16 | 0x40, round_off((u32)x, 16)), u16);
}

/* Each CPU with AVX2 has the instructions for float16. */
#if defined(USE_AVX512)
INLINE f32 from_float16(u16 x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE u16 to_float16(f32 x) { return (u16)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#elif defined(USE_AVX2)
INLINE f32 from_float16(u16 x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE u16 to_float16(f32 x) { return (u16)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
#else
enum { BIAS_DIFFERENCE = (127 - 15) << 23 }; /* of the two exponents, in a float32's bits */

INLINE f32 from_float16(u16 x) {
    i32 bits = widen_u16(x), size = bits & 0x7fff;
    i32 moved = (size << 13) + BIAS_DIFFERENCE + ((size >= 0x7c00) & BIAS_DIFFERENCE);
    f32 y = choose(size < 0x400, CONVERT(size, f32) * 0x1p-24f, (f32)moved);
    return with_sign_of(y, (f32)((u32)bits << 16));
}

INLINE u16 to_float16(f32 x) {
    f32 size = at_most(magnitude(x), 0x1p16f); /* which becomes infinity */
    u32 small = (u32)(size + 0.5f) & 0x7ff;    /* the sum's last place is a denormal's */
    u32 bits = BLEND((u32)(size < 0x1p-14f), small, round_off((u32)size - BIAS_DIFFERENCE, 13));
    bits = BLEND((u32)(x != x), 0x7e00 | ((u32)x >> 13 & 0x3ff), bits);
    return CONVERT(bits | ((u32)x >> 16 & 0x8000), u16);
}
#endif
