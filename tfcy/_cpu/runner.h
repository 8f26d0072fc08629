/* Runs a program: a flat list of steps over numbered buffers. encoding.py writes programs.
 *
 * All of a program's numbers may depend on the sizes of a call's inputs. So it has a table of
 * formulas, and names each number by its position in that. A frame holds the numbers for one
 * caller, and works them out again only when those sizes change. A size that depends on values is
 * measured by a step, which then works out the numbers that follow from it. */
#pragma once

#include "kernels/step.h"
#include "monitor.h"
#include "routines/routine.h"

/* The most that a value may grow to in a loop, and the most strings that loops may make. */
#define MAX_GROWN_BYTES (INT64_C(1) << 30)

typedef enum {
    DIMENSION,
    CONSTANT,
    ADD,
    MULTIPLY,
    FLOORDIV,
    MOD,
    MINIMUM,
    MAXIMUM,
    REQUIRE,
    MEASURED
} Rule;

/* DIMENSION is axis `b` of input `a`, and those come first. CONSTANT is `a`. REQUIRE fails unless
 * entry `a` is at least 0. MEASURED is what the MEASURE step number `a` stores. The others combine
 * the earlier entries `a` and `b`. */
typedef struct {
    int64_t rule, a, b;
} Formula;

/* What follows from one measured size: some formulas, of which the first is the size itself, and
 * the words that have their values. The positions of those words are int32 that follow the updates,
 * and are counted from the first update. */
typedef struct {
    int32_t first_formula, end_formula, first_position, end_position;
} Update;

/* Steps that the runner executes itself, in place of a kernel. Up to POINT, their first operand is
 * the counter of a loop, as an int64, and their first parameter is, for a jump, its distance in
 * words.
 *
 * LEAVE jumps once the counter has reached the second parameter, or if it has a second operand that
 * is false. REPEAT adds 1 to the counter and jumps back. SKIP jumps unless the counter is a
 * multiple of the second parameter. POINT moves the buffer of its second operand to a place in that
 * of its third: see `PointParameters`.
 *
 * MEASURE takes its operand, an int64, as the size of the update that its parameter numbers.
 * RESERVE gives its operand's buffer memory in its slot. WIDEN_SCRATCH sees to it that each thread
 * has as many bytes of scratch as its parameter says. INVOKE calls a routine. */
typedef enum {
    LEAVE = -1,
    REPEAT = -2,
    SKIP = -3,
    POINT = -4,
    MEASURE = -5,
    RESERVE = -6,
    WIDEN_SCRATCH = -7,
    INVOKE = -8,
} Control;

typedef struct {
    int64_t nbytes, limit;
    int64_t kept; /* the bytes at its start that must stay as they are */
} ReserveParameters;

/* The operands are the results, the inputs, and the sizes that the routine finds, if it has any.
 * The routine's own parameters follow the specs of the results and the inputs. */
typedef struct {
    int64_t routine, output_count, finds_sizes, parameter_count;
    ArraySpec operands[];
} InvokeParameters;

/* The place is the counter times `stride`, plus the first iteration of the counter's block times
 * `block_stride`. All blocks are equally long, so the last may overlap the one before. */
typedef struct {
    int64_t stride, block_stride, block_length, last_block_start;
} PointParameters;

typedef struct {
    int64_t dtype, nbytes, is_copy;
    /* -1, or the buffer from which the caller must copy the result after the run, because it holds
     * strings or has a measured size. */
    int64_t source;
    int64_t rank, dims[MAX_LOOPS];
} ResultSpec;

typedef struct {
    int64_t offset, nbytes; /* in the arena */
    int64_t slot;           /* -1, or where it is instead, since its size is measured */
} TemporarySpec;

/* A program's words: this, each ResultSpec, each TemporarySpec, the steps, and last the bytes in a
 * row of each input, or 0 if it has no rows. */
typedef struct {
    int64_t arena_bytes, cycles;
    int64_t scratch_bytes; /* for each thread. That memory follows the arena. */
    ResultSpec results[];
} Header;

/* A program. Its buffers are numbered in the order of the first four counts. */
typedef struct {
    int64_t input_count, weight_count, result_count, temporary_count;
    int64_t slot_count, dimension_count, formula_count, word_count;
    const Update *updates; /* NULL if no size is measured */
    Routine *const *routines;
    const Formula *formulas;
    const int32_t *words;
    const InstructionSet *kernels;
    int threads, cores;
    /* 0 unless each row of the results follows from that row of the inputs alone. Then it is the
     * position of the formula for how many rows it takes to make good use of the weights. */
    int64_t chunk_formula;
} Code;

/* A large batch of independent rows runs in chunks, each through all steps on one thread. Its
 * values then stay in that thread's cache, and threads meet only once. */
typedef struct {
    int64_t count; /* 0: the batch runs whole */
    int64_t rows, all_rows, bytes_per_thread;
    int threads;
    int64_t *tables[2]; /* with the numbers for a full chunk, and for the last */
} Chunks;

/* Whether a short run gains from helpers depends on how far apart the cores are, which a virtual
 * machine changes at any time. So now and then, some runs are timed with them and some without. */
typedef struct {
    uint64_t runs;
    int64_t best_nanoseconds[2]; /* with helpers, and alone */
} Trial;

typedef enum {
    FINISHED,
    CHECK_FAILED,
    OUT_OF_MEMORY,
    OUTGROWN, /* a loop has passed MAX_GROWN_BYTES */
    TIMED_OUT,
    CANCELLED,
    INTERRUPTED
} ExitStatus;

/* A run's memory outside the arena. */
typedef struct {
    Slot *slots;
    int64_t slot_count;
    Slot scratch;
    Heap strings;
    ExitStatus failure; /* FINISHED, unless the lack of such memory has ended the run */
} Growing;

/* One caller's evaluated formulas and the addresses of its buffers. */
typedef struct {
    int64_t *table;
    Header *header;
    char **buffers;
    int64_t arena_bytes;
    Chunks chunks;
    Trial trial;
    Growing growing;
    bool is_resolved;
} Frame;

/* For a merged run: for each input, NULL or the addresses of its `count` rows. */
typedef struct {
    const char ***addresses;
    int64_t count;
} Rows;

/* Returns the set at `position`, from the narrowest up, or NULL if this CPU cannot run it. */
const InstructionSet *tfcy_instruction_set(int position);

/* What the CPU reports beyond its instruction set. The extensions are those of AVX-512. */
typedef struct {
    bool has_vnni, has_bfloat16;
    int64_t cache_bytes; /* of the second level, which each core has to itself */
} Processor;

Processor tfcy_processor(void);

bool tfcy_open_frame(const Code *code, Frame *frame); /* false: out of memory */
void tfcy_close_frame(Frame *frame);

/* Works out the header and the steps from the dimensions in the table. False: they do not fit. */
bool tfcy_resolve(const Code *code, Frame *frame);

/* The caller has set all buffers but the temporary ones, and calls `tfcy_end_run` afterwards. */
ExitStatus tfcy_run(const Code *code, Frame *frame, char *arena, Rows rows, const Monitor *monitor);

/* Frees the strings of the last run, and most of its slots. */
void tfcy_end_run(Frame *frame);
