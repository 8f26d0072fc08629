#include "runner.h"

#include <stdlib.h>

#include "pool.h"
#include "tfcy/_platform/clock.h"
#include "tfcy/_platform/denormals.h"
#include "tfcy/_platform/pages.h"

enum {
    /* Estimates, in cycles, of the least work that pays for a thread's share of a step, and of the
     * least in a whole run that pays for waking a thread. */
    SHARE_CYCLES = 16000,
    WAKING_CYCLES = 100000,
};

const InstructionSet *tfcy_instruction_set(int position) {
    if (position == 0) return &tfcy_baseline;
#ifdef __x86_64__
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
#ifdef TFCY_EMULATE_AVX512
    has_avx512 = true;
#endif
    if (position == 1 && has_avx2) return &tfcy_avx2;
    if (position == 2 && has_avx512) return &tfcy_avx512;
#endif
    return NULL;
}

bool tfcy_open_frame(const Code *code, Frame *frame) {
    int64_t buffers =
        code->input_count + code->weight_count + code->result_count + code->temporary_count;
    frame->table = calloc(code->formula_count + code->word_count + buffers, sizeof(int64_t));
    if (!frame->table) return false;
    frame->header = (Header *)(frame->table + code->formula_count);
    frame->buffers = (char **)(frame->table + code->formula_count + code->word_count);
    frame->is_resolved = false;
    return true;
}

void tfcy_close_frame(Frame *frame) { free(frame->table); }

static bool evaluate(Formula formula, const int64_t *table, int64_t *value) {
    if (formula.rule == DIMENSION) return *value >= 1;
    if (formula.rule == CONSTANT) {
        *value = formula.a;
        return true;
    }
    int64_t a = table[formula.a], b = table[formula.b];
    switch (formula.rule) {
        case ADD:
            return !__builtin_add_overflow(a, b, value);
        case MULTIPLY:
            return !__builtin_mul_overflow(a, b, value);
        case FLOORDIV:
        case MOD: {
            if (b == 0 || a == INT64_MIN) return false;
            bool rounds = a % b && (a < 0) != (b < 0);
            *value = formula.rule == MOD ? a % b + rounds * b : a / b - rounds;
            return true;
        }
        case MINIMUM:
        case MAXIMUM:
            *value = (a < b) == (formula.rule == MINIMUM) ? a : b;
            return true;
        default:
            return a >= 0;
    }
}

bool tfcy_resolve(const Code *code, Frame *frame) {
    frame->is_resolved = false;
    for (int64_t i = 0; i < code->formula_count; i++) {
        if (!evaluate(code->formulas[i], frame->table, &frame->table[i])) return false;
    }
    int64_t *words = frame->table + code->formula_count;
    for (int64_t i = 0; i < code->word_count; i++) words[i] = frame->table[code->words[i]];
    return frame->is_resolved = true;
}

typedef struct {
    Kernel *kernel;
    Rows rows;
    int scattered_count;
    int scattered[MAX_OPERANDS]; /* the operands whose rows are here and there */
    Task task;
} Call;

static bool run_units(const void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    return call->kernel(&call->task, begin, end);
}

/* Runs the kernel on one row's units at a time. Each operand's address is shifted so that the
 * kernel, which takes the rows to be contiguous, finds that row where it really is. */
static bool run_scattered_units(const void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    const Step *step = call->task.step;
    Task task = call->task;
    int64_t per_row = step->units / call->rows.count, loop = step->row_loop;
    int64_t turns = step->dims[loop] / call->rows.count;
    for (int64_t row = begin / per_row; begin < end; row++) {
        for (int i = 0; i < call->scattered_count; i++) {
            const Operand *operand = &step->operands[call->scattered[i]];
            uintptr_t address = (uintptr_t)call->rows.addresses[operand->buffer][row];
            task.data[call->scattered[i]] =
                (char *)(address + operand->offset - row * turns * operand->strides[loop]);
        }
        int64_t stop = (row + 1) * per_row < end ? (row + 1) * per_row : end;
        if (!call->kernel(&task, begin, stop)) return false;
        begin = stop;
    }
    return true;
}

static bool run_step(const Code *code, const Frame *frame, const Step *step, Rows rows,
                     bool may_share) {
    Call call;
    call.kernel = code->kernels->kernels[step->kernel].run;
    call.rows = rows;
    call.scattered_count = 0;
    call.task.step = step;
    call.task.parameters = (const int64_t *)(step->operands + step->operand_count);
    call.task.rows = NULL;
    for (int i = 0; i < step->operand_count; i++) {
        int64_t buffer = step->operands[i].buffer;
        if (!rows.addresses || buffer >= code->input_count || !rows.addresses[buffer]) {
            call.task.data[i] = frame->buffers[buffer] + step->operands[i].offset;
        } else if (i == step->indirect) {
            call.task.data[i] = NULL;
            call.task.rows = rows.addresses[buffer];
            call.task.per_row = step->dims[step->row_loop] / rows.count;
        } else {
            call.scattered[call.scattered_count++] = i;
        }
    }
    Work *work = call.scattered_count ? run_scattered_units : run_units;
    int64_t shares = step->cycles / SHARE_CYCLES;
    if (!may_share || shares < 2) return work(&call, 0, step->units);
    return tfcy_pool_run(work, &call, step->units, shares < code->threads ? shares : code->threads,
                         code->cores);
}

/* Under AddressSanitizer, a step may touch only its own operands' bytes of the arena. */
static void guard_operands(const Code *code, const Frame *frame, const Step *step, bool allow) {
#ifdef __SANITIZE_ADDRESS__
    const TemporarySpec *specs = (TemporarySpec *)(frame->header->results + code->result_count);
    int64_t first = code->input_count + code->weight_count + code->result_count;
    for (int i = 0; i < step->operand_count; i++) {
        int64_t buffer = step->operands[i].buffer;
        if (buffer < first) continue;
        if (allow) tfcy_allow_access(frame->buffers[buffer], specs[buffer - first].nbytes);
        if (!allow)
            tfcy_forbid_access(frame->buffers[buffer], (specs[buffer - first].nbytes + 7) & ~7);
    }
#else
    (void)code, (void)frame, (void)step, (void)allow;
#endif
}

Ending tfcy_run(const Code *code, Frame *frame, char *arena, Rows rows, int64_t deadline) {
    const Header *header = frame->header;
    const TemporarySpec *specs = (const TemporarySpec *)(header->results + code->result_count);
    char **temporaries =
        frame->buffers + code->input_count + code->weight_count + code->result_count;
    for (int64_t i = 0; i < code->temporary_count; i++) temporaries[i] = arena + specs[i].offset;

    bool is_large = header->cycles >= WAKING_CYCLES;
    if (is_large) tfcy_pool_enter();
    uint64_t mode = tfcy_float_mode();
    tfcy_set_float_mode(mode | TFCY_FLUSH_BITS);
    tfcy_forbid_access(arena, header->arena_bytes);
    Ending ending = FINISHED;
    const int64_t *next = (const int64_t *)(specs + code->temporary_count);
    while (ending == FINISHED && next < (const int64_t *)header + code->word_count) {
        const Step *step = (const Step *)next;
        guard_operands(code, frame, step, true);
        if (step->units && !run_step(code, frame, step, rows, is_large)) {
            ending = CHECK_FAILED;
        } else if (deadline && tfcy_now() > deadline) {
            ending = TIMED_OUT;
        }
        guard_operands(code, frame, step, false);
        next += step->words;
    }
    tfcy_allow_access(arena, header->arena_bytes);
    tfcy_set_float_mode(mode);
    if (is_large) tfcy_pool_leave();
    return ending;
}
