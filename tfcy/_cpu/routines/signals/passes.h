/* The passes of a fast Fourier transform. The file that includes this defines `Real`.
 *
 * Real and imaginary parts are in separate planes, in which `width` rows are interleaved: element k
 * of row r is at k * width + r. Each pass reads one pair of planes and writes another, in
 * Stockham's order, which needs no reversal of digits. A number goes through the same arithmetic
 * whatever the width, so a row's bits do not depend on its batch.
 *
 * All loads and stores are of whole vectors. Where a run of numbers is shorter, the store spills
 * into the following runs, which are written later, or into the slack at the end of the plane.
 * What the spare lanes hold reaches no result. */
#pragma once

#include "common.h"

enum { LANES = 32 / sizeof(Real), MAX_RADIX = 31 };

typedef Real Vector __attribute__((vector_size(32), aligned(sizeof(Real)), may_alias));

typedef struct {
    Vector re, im;
} Numbers;

typedef struct {
    Real re, im;
} Factor;

typedef struct {
    Real *re, *im;
} Planes;

INLINE Numbers load(Planes from, int64_t at) {
    return (Numbers){*(Vector *)(from.re + at), *(Vector *)(from.im + at)};
}

INLINE void store(Planes to, int64_t at, Numbers x) {
    *(Vector *)(to.re + at) = x.re, *(Vector *)(to.im + at) = x.im;
}

INLINE Numbers plus(Numbers a, Numbers b) { return (Numbers){a.re + b.re, a.im + b.im}; }
INLINE Numbers minus(Numbers a, Numbers b) { return (Numbers){a.re - b.re, a.im - b.im}; }
INLINE Numbers plus_i(Numbers a, Numbers b) { return (Numbers){a.re - b.im, a.im + b.re}; }
INLINE Numbers minus_i(Numbers a, Numbers b) { return (Numbers){a.re + b.im, a.im - b.re}; }
INLINE Numbers scaled(Numbers a, Real b) { return (Numbers){a.re * b, a.im * b}; }
INLINE Numbers conjugate(Numbers a) { return (Numbers){a.re, -a.im}; }

INLINE Numbers times(Numbers a, Factor b) {
    return (Numbers){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/* Transforms an odd number of elements in place. Its roots are `step` apart. */
INLINE void odd_butterfly(Numbers *x, const int radix, const Factor *roots, int64_t step) {
    Numbers first = x[0], sums[MAX_RADIX / 2], differences[MAX_RADIX / 2];
    for (int j = 0; j < radix / 2; j++) {
        sums[j] = plus(x[j + 1], x[radix - 1 - j]);
        differences[j] = minus(x[j + 1], x[radix - 1 - j]);
        x[0] = plus(x[0], sums[j]);
    }
    for (int k = 1; k <= radix / 2; k++) {
        Numbers even = first, odd = {{0}, {0}};
        for (int j = 0, power = k; j < radix / 2; j++) {
            Numbers term = scaled(differences[j], roots[power * step].im);
            even = plus(even, scaled(sums[j], roots[power * step].re));
            odd = j ? plus(odd, term) : term;
            power += power + k < radix ? k : k - radix;
        }
        x[k] = plus_i(even, odd), x[radix - k] = minus_i(even, odd);
    }
}

INLINE void butterfly(Numbers *x, const int radix, const Factor *roots, int64_t step) {
    if (radix == 2) {
        Numbers sum = plus(x[0], x[1]);
        x[1] = minus(x[0], x[1]), x[0] = sum;
    } else if (radix == 4) {
        Numbers a = plus(x[0], x[2]), b = minus(x[0], x[2]);
        Numbers c = plus(x[1], x[3]), d = minus(x[1], x[3]);
        x[0] = plus(a, c), x[1] = minus_i(b, d), x[2] = minus(a, c), x[3] = plus_i(b, d);
    } else {
        odd_butterfly(x, radix, roots, step);
    }
}

/* Splits `run` interleaved transforms of `radix * count` elements each into `radix` times as many
 * of `count` elements. The roots for the longer ones are `step` apart. */
INLINE void split_by(const int radix, Planes to, Planes from, int64_t count, int64_t run,
                     const Factor *roots, int64_t step) {
    const int64_t last = run > LANES ? run - LANES : 0;
    for (int64_t p = 0; p < count; p++) {
        for (int64_t start = 0; start < run; start += LANES) {
            const int64_t q = smaller(start, last);
            Numbers x[MAX_RADIX];
            for (int j = 0; j < radix; j++) x[j] = load(from, (p + j * count) * run + q);
            butterfly(x, radix, roots, step * count);
            for (int j = 1; p && j < radix; j++) x[j] = times(x[j], roots[p * j * step]);
            for (int j = 0; j < radix; j++) store(to, (p * radix + j) * run + q, x[j]);
        }
    }
}

WIDE static void split(int radix, Planes to, Planes from, int64_t count, int64_t run,
                       const Factor *roots, int64_t step) {
    if (radix == 2) {
        split_by(2, to, from, count, run, roots, step);
    } else if (radix == 3) {
        split_by(3, to, from, count, run, roots, step);
    } else if (radix == 4) {
        split_by(4, to, from, count, run, roots, step);
    } else if (radix == 5) {
        split_by(5, to, from, count, run, roots, step);
    } else if (radix == 7) {
        split_by(7, to, from, count, run, roots, step);
    } else if (radix > 7 && radix <= MAX_RADIX) {
        split_by(radix, to, from, count, run, roots, step);
    }
}

/* Multiplies the first `count` elements by a factor each. It conjugates them first if asked to. */
WIDE static void modulate(Planes to, Planes from, int64_t count, int64_t width,
                          const Factor *factors, bool conjugates) {
    for (int64_t k = 0; k < count; k++) {
        Numbers x = load(from, k * width);
        store(to, k * width, times(conjugates ? conjugate(x) : x, factors[k]));
    }
}

/* Takes the transform of `half` numbers whose parts are the even and the odd samples of a real row,
 * and gives twice the elements 1 to `half - 1` of that row's own. On conjugates, it is its own
 * inverse, but for the scale. The roots are those of the whole row. */
WIDE static void untangle(Planes to, Planes from, int64_t half, int64_t width,
                          const Factor *roots) {
    for (int64_t k = 1; k < half; k++) {
        Numbers a = load(from, k * width), b = conjugate(load(from, (half - k) * width));
        store(to, k * width, minus_i(plus(a, b), times(minus(a, b), roots[k])));
    }
}
