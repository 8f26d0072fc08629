/* What the kernels and the code that calls them agree on. encoding.py writes these structures. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UNUSED __attribute__((unused))

enum {
    MAX_LOOPS = 8,
    MAX_OPERANDS = 32,
    MAX_REGISTERS = 12,
    /* The most columns, in vectors, and the most rows of a tile: see tile.h. */
    GROUP_VECTORS = 8,
    TILE_ROWS = 6,
    /* For product.h: the most rows of a unit, and the most runs of terms that a tile sums. */
    MAX_BLOCK_ROWS = 240,
    MAX_RUNS = 256,
    MAX_TERMS = 512, /* that a tile sums from zero, which keeps the error of a long sum small */
    MAX_TAPS = 512,  /* in the window of sliding.h */
    /* For winograd.h: the most channels that a unit takes at a time, and those that it gives. */
    WINOGRAD_DEPTH = 64,
    WINOGRAD_COLUMNS = 64,
};

/* What a tile can do to its sums while they are in registers, in the order of one round. The first
 * three and the last take a number for each column or one for all, and those on a matrix one for
 * each element. AT_MOST takes one for all, and APPLY has an operation of one input. */
typedef enum {
    PLUS,
    TIMES,
    THEN_PLUS,
    PLUS_MATRIX,
    RECTIFY,
    AT_MOST,
    APPLY,
    TIMES_MATRIX,
    MINUS,
    ADJUSTMENT_KINDS
} AdjustmentKind;

/* How a word of four bytes holds several numbers: see narrow.h. */
typedef enum { INT8, INT7, BFLOAT16 } WordKind;

/* What a sliding window does with the elements under it. */
typedef enum { WEIGH, TAKE_SUM, TAKE_GREATEST } SlidingKind;

/* An array that a step reads or writes. The offset and the strides are in bytes. */
typedef struct {
    int64_t buffer, offset, itemsize, strides[MAX_LOOPS];
} Operand;

/* One call of a kernel: nested loops, and a stride along each for each operand. The first operand
 * is the result. The kernel's own parameters follow the operands.
 *
 * The work comes in units that are independent, so that any range of them can run on any thread. */
typedef struct {
    int64_t kernel, words, units, cycles;
    int64_t row_loop; /* the loop that goes through the rows of the inputs, if any does */
    int64_t indirect; /* the operand whose rows the kernel can look up in a table, or 0 */
    /* In every other iteration of a loop it takes its units backwards, and so begins with the
     * weights that are still in the cache. */
    int64_t alternates;
    int64_t rank, dims[MAX_LOOPS];
    int64_t operand_count;
    Operand operands[];
} Step;

typedef struct {
    const Step *step;
    const int64_t *parameters;
    /* NULL, or the addresses of the `indirect` operand's rows, each with `per_row` of its own. */
    const char *const *rows;
    int64_t per_row;
    char *scratch; /* the thread's own, and aligned. Nothing in it outlasts the call. */
    char *data[MAX_OPERANDS];
} Task;

/* Computes the units from `begin` to `end`. False: a check failed, as for an index out of range. */
typedef bool Kernel(const Task *task, int64_t begin, int64_t end);

/* The elements of one input of an elementwise operation. A `step` of 0 repeats the first vector. */
typedef struct {
    const char *data;
    int64_t step;
} Source;

/* Works in whole vectors, of which the last overlaps the one before if it must. So it touches at
 * least one vector, and `result` may be a source only if none overlap. False: as for a kernel. */
typedef bool Operation(char *result, const Source *sources, int64_t count);

typedef struct {
    const char *name;
    Kernel *run;
} NamedKernel;

typedef struct {
    const char *name;
    Operation *run;
} NamedOperation;

/* Everything that is built once for each instruction set. A NULL name ends each list. */
typedef struct {
    const char *name;
    int lanes, panel_vectors;
    const NamedKernel *kernels;
    const NamedOperation *operations;
} InstructionSet;

extern const InstructionSet tfcy_baseline, tfcy_avx2, tfcy_avx512;
