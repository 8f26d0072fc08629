/* `Pass`, and what the parts of the runner share. */
#pragma once

#include "pool.h"
#include "runner.h"

/* One pass through the steps, for a whole batch or a chunk. */
typedef struct {
    const Code *code;
    const Header *header;
    char **buffers;
    char *arena;
    Rows rows;
    const Monitor *monitor;
    bool may_share;
    char *scratch;
    int64_t scratch_bytes; /* for each thread */
    int64_t *table;        /* NULL for a chunk, which has no sizes to measure */
    Growing *growing;
} Pass;

static inline const TemporarySpec *temporary_specs(const Pass *pass) {
    return (const TemporarySpec *)(pass->header->results + pass->code->result_count);
}

static inline int64_t first_temporary(const Code *code) {
    return code->input_count + code->weight_count + code->result_count;
}

static inline char *address_of(const Pass *pass, const Operand *operand) {
    return pass->buffers[operand->buffer] + operand->offset;
}

static inline const int64_t *parameters_of(const Step *step) {
    return (const int64_t *)(step->operands + step->operand_count);
}

static inline int most_threads(const Code *code) {
    return code->threads < MAX_THREADS ? code->threads : MAX_THREADS;
}

/* Works out the formulas from `begin` to `end`. False: one has no value, or a condition fails. */
bool tfcy_evaluate(const Code *code, int64_t *table, int64_t begin, int64_t end);

/* Executes a step from MEASURE on. If it returns false, `growing->failure` may say why. */
bool tfcy_run_sizing_step(Pass *pass, const Step *step);
