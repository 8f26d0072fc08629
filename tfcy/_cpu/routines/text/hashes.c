#include "hashes.h"

#include <string.h>

static const uint64_t FARM0 = 0xc3a5c85c97cb3127, FARM1 = 0xb492b66fbe98f273,
                      FARM2 = 0x9ae16a3b2f90404f, MURMUR = 0xc6a4a7935bd1e995;

/* Reads up to eight bytes as a little-endian number. */
static inline uint64_t load(const char *data, int64_t size) {
    uint64_t word = 0;
    memcpy(&word, data, size);
    return word;
}

static inline uint64_t word_at(const char *data) { return load(data, 8); }
static inline uint64_t right(uint64_t x, int bits) { return x >> bits | x << (64 - bits); }
static inline uint64_t left(uint64_t x, int bits) { return right(x, 64 - bits); }
static inline uint64_t spread(uint64_t x) { return x ^ x >> 47; }

static inline uint64_t merge_two(uint64_t a, uint64_t b, uint64_t factor) {
    return spread((b ^ spread((a ^ b) * factor)) * factor) * factor;
}

static uint64_t farm_up_to_16(const char *data, uint64_t size) {
    const uint64_t factor = FARM2 + 2 * size;
    if (size >= 8) {
        uint64_t head = word_at(data) + FARM2, tail = word_at(data + size - 8);
        return merge_two(right(tail, 37) * factor + head, (right(head, 25) + tail) * factor,
                         factor);
    }
    if (size >= 4) return merge_two(size + 8 * load(data, 4), load(data + size - 4, 4), factor);
    if (!size) return FARM2;
    uint64_t front = load(data, 1) + 256 * load(data + size / 2, 1);
    return spread(front * FARM2 ^ (size + 4 * load(data + size - 1, 1)) * FARM0) * FARM2;
}

static uint64_t farm_up_to_64(const char *data, uint64_t size) {
    const uint64_t factor = FARM2 + 2 * size;
    const char *end = data + size;
    uint64_t a = word_at(data) * (size <= 32 ? FARM1 : FARM2), b = word_at(data + 8);
    uint64_t c = word_at(end - 8) * factor;
    uint64_t sum = right(a + b, 43) + right(c, 30) + word_at(end - 16) * FARM2;
    uint64_t outer = merge_two(sum, a + right(b + FARM2, 18) + c, factor);
    if (size <= 32) return outer;
    uint64_t d = word_at(data + 16) * factor, e = word_at(data + 24);
    uint64_t f = (sum + word_at(end - 32)) * factor;
    sum = right(d + e, 43) + right(f, 30) + (outer + word_at(end - 24)) * factor;
    return merge_two(sum, d + right(e + a, 18) + f, factor);
}

typedef struct {
    uint64_t x, y, z, v[2], w[2];
} FarmState;

static inline void farm_half_block(uint64_t pair[2], const char *data, uint64_t a, uint64_t b) {
    uint64_t first = a + word_at(data), last = word_at(data + 24);
    uint64_t sum = first + word_at(data + 8) + word_at(data + 16);
    pair[0] = sum + last;
    pair[1] = right(b + first + last, 21) + right(sum, 44) + first;
}

static inline void farm_block(FarmState *s, const char *data, uint64_t factor, uint64_t weight) {
    uint64_t x = right(s->x + s->y + s->v[0] + word_at(data + 8), 37) * factor ^ s->w[1] * weight;
    s->y = right(s->y + s->v[1] + word_at(data + 48), 42) * factor + s->v[0] * weight +
           word_at(data + 40);
    s->x = right(s->z + s->w[0], 33) * factor;
    s->z = x;
    farm_half_block(s->v, data, s->v[1] * factor, x + s->w[0]);
    farm_half_block(s->w, data + 32, s->x + s->w[1], s->y + word_at(data + 16));
}

uint64_t farm_hash(Text text) {
    if (text.size <= 16) return farm_up_to_16(text.data, text.size);
    if (text.size <= 64) return farm_up_to_64(text.data, text.size);
    FarmState s = {.x = 81 * FARM2 + word_at(text.data), .y = 81 * FARM1 + 113};
    s.z = spread(s.y * FARM2 + 113) * FARM2;
    for (int64_t at = 0; at + 64 < text.size; at += 64) farm_block(&s, text.data + at, FARM1, 1);
    const uint64_t factor = FARM1 + 2 * (s.z & 255);
    s.w[0] += (text.size - 1) & 63;
    s.v[0] += s.w[0];
    s.w[0] += s.v[0];
    farm_block(&s, text.data + text.size - 64, factor, 9);
    return merge_two(merge_two(s.v[0], s.w[0], factor) + spread(s.y) * FARM0 + s.z,
                     merge_two(s.v[1], s.w[1], factor) + s.x, factor);
}

static inline void sip_rounds(uint64_t v[4], int count) {
    while (count--) {
        v[0] += v[1], v[2] += v[3];
        v[1] = left(v[1], 13) ^ v[0], v[3] = left(v[3], 16) ^ v[2];
        v[0] = left(v[0], 32) + v[3], v[2] += v[1];
        v[1] = left(v[1], 17) ^ v[2], v[3] = left(v[3], 21) ^ v[0];
        v[2] = left(v[2], 32);
    }
}

static inline void sip_word(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    sip_rounds(v, 2);
    v[0] ^= word;
}

uint64_t sip_hash(Text text, uint64_t key0, uint64_t key1) {
    uint64_t v[4] = {key0 ^ 0x736f6d6570736575, key1 ^ 0x646f72616e646f6d,
                     key0 ^ 0x6c7967656e657261, key1 ^ 0x7465646279746573};
    int64_t at = 0;
    for (; at + 8 <= text.size; at += 8) sip_word(v, word_at(text.data + at));
    sip_word(v, load(text.data + at, text.size - at) | (uint64_t)text.size << 56);
    v[2] ^= 255;
    sip_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static inline uint64_t murmur_word(uint64_t hash, uint64_t word) {
    return (hash ^ spread(word * MURMUR) * MURMUR) * MURMUR;
}

static inline uint64_t murmur_end(uint64_t hash) { return spread(spread(hash) * MURMUR); }

uint64_t murmur_hash(Text text) {
    uint64_t hash = 0xDECAFCAFFE ^ text.size * MURMUR;
    for (; text.size >= 8; text.data += 8, text.size -= 8)
        hash = murmur_word(hash, word_at(text.data));
    return murmur_end(text.size ? (hash ^ load(text.data, text.size)) * MURMUR : hash);
}

uint64_t paired_hash(uint64_t first, uint64_t second) {
    return murmur_end(murmur_word(first ^ MURMUR, second));
}
