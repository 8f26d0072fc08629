/* What the routines for signals share: wide code, and the roots of unity. */
#pragma once

#include <math.h>

#include "tfcy/_cpu/routines/routine.h"

#define INLINE static inline __attribute__((always_inline))

/* Builds a function for AVX2 too. Neither version fuses or reorders, so their bits are the same. */
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#define WIDE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE
#endif

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

typedef struct {
    double re, im;
} Root;

/* The powers of exp(-2 pi i / n). Each is a product from two short tables, which is much cheaper
 * than a sine and a cosine, and almost as exact. */
typedef struct {
    const Root *coarse, *fine;
    int shift;
} Circle;

static inline bool make_circle(Invocation *call, Circle *circle, int64_t n) {
    int shift = 0;
    while (n >> 2 * shift > 1) shift++;
    const int64_t fine = (int64_t)1 << shift, count = fine + (n >> shift) + 1;
    Root *roots = scratch(call, count, sizeof *roots);
    if (!roots) return false;
    for (int64_t i = 0; i < count; i++) {
        double angle = -2 * M_PI * (i < fine ? i : (i - fine) * fine) / n;
        roots[i] = (Root){cos(angle), sin(angle)};
    }
    *circle = (Circle){roots + fine, roots, shift};
    return true;
}

/* Returns the power `k`, which must be in [0, n]. */
static inline Root root_at(const Circle *circle, int64_t k) {
    Root a = circle->coarse[k >> circle->shift];
    Root b = circle->fine[k & (((int64_t)1 << circle->shift) - 1)];
    return (Root){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
