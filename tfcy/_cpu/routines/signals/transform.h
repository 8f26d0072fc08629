/* Fourier transforms of any length, in O(n log n). The file that includes this defines `Real`.
 *
 * A length with a large prime factor becomes a convolution of a smooth length, after Bluestein. A
 * real row of an even length is transformed as a complex one of half that. */
#pragma once

#include "passes.h"

/* Longer rows go one at a time, since several would overflow the caches. */
enum { MAX_INTERLEAVED = 8192 };

typedef struct {
    int64_t length; /* of the complex transform */
    int64_t smooth; /* the length that the passes work on */
    int64_t width;  /* the rows that are in the planes now */
    Planes data, spare;
    const Factor *roots; /* for `smooth`, and `step` apart */
    int64_t step;
    const Factor *chirp, *response; /* for the convolution, if there is one */
    const Factor *real_roots;       /* for twice the length, if rows are to be untangled */
} Transform;

static int next_radix(int64_t length) {
    if (length % 4 == 0) return 4;
    for (int radix = 2; radix <= MAX_RADIX; radix++) {
        if (length % radix == 0) return radix;
    }
    return 0;
}

static bool is_smooth(int64_t length) {
    for (int radix; length > 1 && (radix = next_radix(length));) length /= radix;
    return length == 1;
}

/* Returns the least product of twos, threes and fives that is at least `least`. */
static int64_t smooth_above(int64_t least) {
    int64_t best = 2 * least;
    for (int64_t fives = 1; fives < best; fives *= 5) {
        for (int64_t odd = fives; odd < best; odd *= 3) {
            int64_t length = odd;
            while (length < least) length *= 2;
            best = smaller(best, length);
        }
    }
    return best;
}

static void swap_planes(Transform *t) {
    Planes data = t->data;
    t->data = t->spare, t->spare = data;
}

static void run_passes(Transform *t) {
    for (int64_t count = t->smooth, done = 1; count > 1;) {
        int radix = next_radix(count);
        count /= radix;
        split(radix, t->spare, t->data, count, done * t->width, t->roots, done * t->step);
        swap_planes(t);
        done *= radix;
    }
}

static void multiply(Transform *t, const Factor *factors, int64_t count, bool conjugates) {
    modulate(t->spare, t->data, count, t->width, factors, conjugates);
    swap_planes(t);
}

static void clear(Planes planes, int64_t begin, int64_t end) {
    memset(planes.re + begin, 0, (end - begin) * sizeof(Real));
    memset(planes.im + begin, 0, (end - begin) * sizeof(Real));
}

/* Replaces the rows in `data` by their forward transforms. */
static void transform(Transform *t) {
    if (t->chirp) {
        multiply(t, t->chirp, t->length, false);
        clear(t->data, t->length * t->width, t->smooth * t->width);
        run_passes(t);
        multiply(t, t->response, t->smooth, true); /* Between conjugates, the passes go back. */
    }
    run_passes(t);
    if (t->chirp) multiply(t, t->chirp, t->length, true);
}

/* Replaces real rows, whose even and odd samples are the two parts of `data`, by twice their
 * transforms. Those have `length + 1` elements. */
static void transform_packed(Transform *t) {
    transform(t);
    untangle(t->spare, t->data, t->length, t->width, t->real_roots);
    for (int64_t row = 0, last = t->length * t->width; row < t->width; row++, last++) {
        Real even = 2 * t->data.re[row], odd = 2 * t->data.im[row];
        t->spare.re[row] = even + odd, t->spare.re[last] = even - odd;
        t->spare.im[row] = t->spare.im[last] = 0;
    }
    swap_planes(t);
}

/* Returns the first `count` powers of exp(-2 pi i / n), which are half or all, or NULL. */
static Factor *new_roots(Invocation *call, int64_t n, int64_t count) {
    Circle circle;
    Factor *roots = scratch(call, count, sizeof *roots);
    if (!roots || !make_circle(call, &circle, n)) return NULL;
    const int64_t quarter = n % 4 ? count : n / 4;
    for (int64_t k = 0; k < quarter; k++) {
        Root root = root_at(&circle, k);
        roots[k] = (Factor){root.re, root.im};
    }
    for (int64_t k = 0; k < count - quarter; k++)
        roots[k + quarter] = (Factor){roots[k].im, -roots[k].re};
    return roots;
}

static bool prepare_convolution(Invocation *call, Transform *t) {
    const int64_t n = t->length, m = t->smooth;
    Circle circle;
    Factor *chirp = scratch(call, n + m, sizeof *chirp);
    if (!chirp || !make_circle(call, &circle, 2 * n)) return false;
    clear(t->data, 0, m);
    for (int64_t k = 0, square = 0; k < n; k++) {
        Root root = root_at(&circle, square);
        chirp[k] = (Factor){root.re, root.im};
        t->data.re[k] = t->data.re[k ? m - k : 0] = root.re / m;
        t->data.im[k] = t->data.im[k ? m - k : 0] = -root.im / m;
        square += 2 * k + 1;
        if (square >= 2 * n) square -= 2 * n;
    }
    t->width = 1;
    run_passes(t);
    for (int64_t k = 0; k < m; k++) chirp[n + k] = (Factor){t->data.re[k], -t->data.im[k]};
    t->chirp = chirp, t->response = chirp + n;
    return true;
}

/* Prepares for `rows` transforms of a positive length, and sets `width` to as many as go at once.
 * With `is_packed`, they stand for real rows of twice that length. */
static bool prepare(Invocation *call, Transform *t, int64_t length, int64_t rows, bool is_packed) {
    const int64_t smooth = is_smooth(length) ? length : smooth_above(2 * length - 1);
    const int64_t width = smooth > MAX_INTERLEAVED ? 1 : smaller(rows, LANES);
    /* The slack also keeps the planes from competing for the same sets of the cache. */
    const int64_t size = ((smooth + 1) * width / LANES + 6) * LANES;
    Real *memory = scratch(call, 4 * size + LANES, sizeof *memory);
    if (!memory) return false;
    memory += -(uintptr_t)memory % sizeof(Vector) / sizeof *memory;
    *t = (Transform){.length = length, .smooth = smooth, .step = 1};
    t->data = (Planes){memory, memory + size};
    t->spare = (Planes){memory + 2 * size, memory + 3 * size};
    if (is_packed && smooth == length) {
        t->roots = t->real_roots = new_roots(call, 2 * length, 2 * length), t->step = 2;
    } else {
        t->roots = new_roots(call, smooth, smooth);
        if (is_packed && !(t->real_roots = new_roots(call, 2 * length, length))) return false;
    }
    if (!t->roots || (smooth != length && !prepare_convolution(call, t))) return false;
    t->width = width;
    return true;
}
