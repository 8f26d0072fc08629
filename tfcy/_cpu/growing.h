/* The memory of a run whose size only the run finds out: slots for tensors, and a heap for strings.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "tfcy/_platform/pages.h"

enum { SLOT_ALIGNMENT = 64, HEAP_BLOCK_BYTES = 8192 };

/* A block that buffers with separate lives use in turn. It starts zeroed. */
typedef struct {
    char *data;
    int64_t size, capacity;
} Slot;

static inline void free_slot(Slot *slot) {
    free(slot->data);
    *slot = (Slot){0};
}

/* Makes room for `nbytes`, and returns it or NULL. The first `kept` bytes stay as they are. */
static inline char *reserve_slot(Slot *slot, int64_t nbytes, int64_t kept) {
    if (nbytes < 0 || nbytes > INT64_MAX / 2) return NULL;
    if (!slot->data || slot->capacity < nbytes) {
        int64_t roomy = slot->capacity + slot->capacity / 2;
        int64_t capacity = nbytes > roomy ? nbytes : roomy;
        if (!kept) free_slot(slot);
        void *data;
        if (posix_memalign(&data, SLOT_ALIGNMENT, capacity ? capacity : 1)) return NULL;
        if (kept) memcpy(data, slot->data, kept);
        free(slot->data);
        *slot = (Slot){data, capacity, capacity};
    }
    if (nbytes > slot->size) tfcy_allow_access(slot->data + slot->size, nbytes - slot->size);
    if (nbytes < slot->size) tfcy_forbid_access(slot->data + nbytes, slot->size - nbytes);
    slot->size = nbytes;
    return slot->data;
}

typedef struct HeapBlock {
    struct HeapBlock *older;
    _Alignas(16) char bytes[];
} HeapBlock;

/* Hands out memory that never moves, and is freed all at once. It starts zeroed. */
typedef struct {
    HeapBlock *newest;
    int64_t used, capacity; /* of that block */
    int64_t total;          /* the bytes of all blocks */
} Heap;

/* Returns `nbytes` that are aligned for any number, or NULL. */
static inline void *take_from_heap(Heap *heap, int64_t nbytes) {
    if (nbytes < 0 || nbytes > INT64_MAX / 2) return NULL;
    int64_t start = (heap->used + 7) & ~7;
    if (!heap->newest || nbytes > heap->capacity - start) {
#ifdef __SANITIZE_ADDRESS__
        int64_t capacity = nbytes;
#else
        int64_t usual = HEAP_BLOCK_BYTES + heap->total / 4;
        int64_t capacity = nbytes > usual ? nbytes : usual;
#endif
        HeapBlock *block = malloc(sizeof(HeapBlock) + capacity);
        if (!block) return NULL;
        block->older = heap->newest;
        *heap = (Heap){block, 0, capacity, heap->total + capacity};
        start = 0;
    }
    heap->used = start + nbytes;
    return heap->newest->bytes + start;
}

static inline void free_heap(Heap *heap) {
    for (HeapBlock *block = heap->newest, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    *heap = (Heap){0};
}
