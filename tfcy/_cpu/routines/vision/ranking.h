/* A heap and a sort of candidates, by score.
 *
 * Where TensorFlow compares scores alone, the order of equal ones follows from the algorithms of
 * its C++ library. These make the same choices, so they must not be replaced by better ones. */
#pragma once

#include "images.h"

typedef struct {
    float score;
    int32_t box;
    int32_t note; /* which the ranking only carries along */
} Candidate;

/* Tells whether `a` belongs nearer the bottom of a heap than `b`, or before it in a sort. */
typedef bool Order(Candidate a, Candidate b);

/* Puts `item` into the free `place` of a heap or above it, but no higher than `top`. */
ALWAYS_INLINE void rise(Candidate *heap, int64_t place, int64_t top, Candidate item, Order *less) {
    for (; place > top && less(heap[(place - 1) / 2], item); place = (place - 1) / 2)
        heap[place] = heap[(place - 1) / 2];
    heap[place] = item;
}

/* Fills the free place `top`: the gap sinks to the bottom, and `item` rises from there. */
ALWAYS_INLINE void refill(Candidate *heap, int64_t count, int64_t top, Candidate item,
                          Order *less) {
    int64_t gap = top;
    for (int64_t child; (child = 2 * gap + 1) < count; gap = child) {
        child += child + 1 < count && !less(heap[child + 1], heap[child]);
        heap[gap] = heap[child];
    }
    rise(heap, gap, top, item, less);
}

ALWAYS_INLINE void make_heap(Candidate *items, int64_t count, Order *less) {
    for (int64_t i = count / 2 - 1; i >= 0; i--) refill(items, count, i, items[i], less);
}

ALWAYS_INLINE Candidate take_top(Candidate *heap, int64_t *count, Order *less) {
    const Candidate top = heap[0];
    if (--*count) refill(heap, *count, 0, heap[*count], less);
    return top;
}

static inline bool scores_more(Candidate a, Candidate b) { return a.score > b.score; }

static inline void exchange(Candidate *a, Candidate *b) {
    const Candidate first = *a;
    *a = *b, *b = first;
}

static inline Candidate *median(Candidate *a, Candidate *b, Candidate *c) {
    if (a->score > b->score) return b->score > c->score ? b : a->score > c->score ? c : a;
    return a->score > c->score ? a : b->score > c->score ? c : b;
}

/* Brings the `wanted` best of some candidates to the front, in order. No score may be NaN. After
 * `depth` partitions it sorts with a heap. */
static void sort_best(Candidate *items, int64_t count, int64_t wanted, int depth) {
    for (; count > 16 && depth > 0; depth--) {
        exchange(items, median(items + 1, items + count / 2, items + count - 1));
        int64_t left = 0, right = count;
        for (;; exchange(items + left, items + right)) {
            do left++;
            while (items[left].score > items[0].score);
            do right--;
            while (items[0].score > items[right].score);
            if (left >= right) break;
        }
        if (left < wanted) sort_best(items + left, count - left, wanted - left, depth - 1);
        count = left;
    }
    if (count > 16) {
        make_heap(items, count, scores_more);
        for (int64_t rest = count; rest > 1;) {
            const Candidate worst = take_top(items, &rest, scores_more);
            items[rest] = worst;
        }
    }
    for (int64_t i = 1; i < count; i++) {
        for (int64_t j = i; j && items[j].score > items[j - 1].score; j--)
            exchange(items + j, items + j - 1);
    }
}

static inline void sort_candidates(Candidate *items, int64_t count, int64_t wanted) {
    if (count) sort_best(items, count, wanted, 2 * (63 - __builtin_clzll(count)));
}
