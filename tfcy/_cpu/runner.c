#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pass.h"
#include "tfcy/_platform/clock.h"
#include "tfcy/_platform/denormals.h"
#include "tfcy/_platform/pages.h"

enum {
    /* Estimates, in cycles, of the least work that pays for a thread's share of a step, and of the
     * least in a whole run that pays for waking a thread. */
    SHARE_CYCLES = 6000,
    WAKING_CYCLES = 50000,
    PIECE_CYCLES = 2000,  /* the least that a thread takes of a step at a time */
    CHUNK_CYCLES = 10000, /* the least that makes the cost of starting a chunk's steps small */
    /* The work between two looks at whether the run is interrupted, and what any step adds to it.
     */
    WATCH_CYCLES = 200000,
    STEP_CYCLES = 50,
    WATCH_ROUTINES = 8,      /* between two such looks, since no estimate knows a string's length */
    SLICE_CYCLES = 10000000, /* a longer step runs in slices, between which the run may end */
    /* A run below so many cycles has trials. Of each period's runs, some are timed in each way. */
    TRIAL_CYCLES = 400000,
    TRIAL_PERIOD = 512,
    TRIAL_RUNS = 6,
    USUAL_CACHE_BYTES = 512 << 10,
    KEPT_SLOT_BYTES = 256 << 10, /* that a frame keeps between runs */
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

Processor tfcy_processor(void) {
    Processor processor = {.cache_bytes = USUAL_CACHE_BYTES};
#ifdef _SC_LEVEL2_CACHE_SIZE
    long reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (reported > 0) processor.cache_bytes = reported;
#endif
#if defined(__x86_64__) && !defined(TFCY_EMULATE_AVX512)
    processor.has_vnni = __builtin_cpu_supports("avx512vnni");
    processor.has_bfloat16 = __builtin_cpu_supports("avx512bf16");
#endif
    return processor;
}

static int64_t buffer_count(const Code *code) {
    return code->input_count + code->weight_count + code->result_count + code->temporary_count;
}

/* A table is followed by the words that it gives. */
static int64_t table_length(const Code *code) { return code->formula_count + code->word_count; }

static Header *header_in(const Code *code, int64_t *table) {
    return (Header *)(table + code->formula_count);
}

static const int64_t *row_sizes(const Code *code, const Header *header) {
    return (const int64_t *)header + code->word_count - code->input_count;
}

bool tfcy_open_frame(const Code *code, Frame *frame) {
    int64_t words = table_length(code) + buffer_count(code);
    *frame = (Frame){.table = calloc(1, words * sizeof(int64_t) + code->slot_count * sizeof(Slot))};
    if (!frame->table) return false;
    frame->header = header_in(code, frame->table);
    frame->buffers = (char **)(frame->table + table_length(code));
    frame->growing = (Growing){(Slot *)(frame->table + words), .slot_count = code->slot_count};
    return true;
}

/* Frees the strings, and the slots beyond the first `kept_bytes`. */
static void shrink(Growing *growing, int64_t kept_bytes) {
    for (int64_t i = 0; i <= growing->slot_count; i++) {
        Slot *slot = i < growing->slot_count ? &growing->slots[i] : &growing->scratch;
        if (slot->capacity >= kept_bytes) free_slot(slot);
        kept_bytes -= slot->capacity;
    }
    free_heap(&growing->strings);
}

void tfcy_end_run(Frame *frame) { shrink(&frame->growing, KEPT_SLOT_BYTES); }

void tfcy_close_frame(Frame *frame) {
    shrink(&frame->growing, 0);
    free(frame->table);
    free(frame->chunks.tables[0]);
}

static bool fill_table(const Code *code, int64_t *table) {
    int64_t count = code->updates ? code->updates->first_formula : code->formula_count;
    if (!tfcy_evaluate(code, table, 0, count)) return false;
    int64_t *words = table + code->formula_count;
    for (int64_t i = 0; i < code->word_count; i++) words[i] = table[code->words[i]];
    return true;
}

static int64_t ceil_div(int64_t total, int64_t each) { return (total - 1) / each + 1; }

static int64_t round_up(int64_t number, int64_t multiple) {
    return ceil_div(number, multiple) * multiple;
}

/* Returns the number of rows that all inputs with rows have, or 0. */
static int64_t common_rows(const Code *code, const int64_t *table) {
    int64_t rows = 0;
    for (int64_t i = 0; i < code->dimension_count; i++) {
        if (code->formulas[i].b != 0) continue;
        if (rows && rows != table[i]) return 0;
        rows = table[i];
    }
    return rows;
}

/* Returns the bytes of a chunk's arena with its scratch. The last chunk may need more of that. */
static int64_t chunk_arena_bytes(const Code *code, const Chunks *chunks) {
    int64_t most = 0;
    for (int which = 0; which < 2; which++) {
        const Header *header = header_in(code, chunks->tables[which]);
        int64_t bytes = header->arena_bytes + header->scratch_bytes;
        if (bytes > most) most = bytes;
    }
    return most;
}

/* Returns the rows of a chunk, with which the busiest thread has little more than its share. They
 * are about `max_rows` if that will do, and never fewer than half as many. */
static int64_t even_rows(int64_t all_rows, int64_t max_rows, int threads, int64_t multiple) {
    int64_t best_rows = 0, least = INT64_MAX;
    int64_t first = round_up(ceil_div(all_rows, max_rows), threads);
    for (int64_t count = first; count <= first + 2 * threads; count += threads) {
        int64_t rows = round_up(ceil_div(all_rows, count), multiple);
        int64_t busiest = rows * ceil_div(ceil_div(all_rows, rows), threads);
        if (best_rows && 2 * rows < max_rows) break;
        if (busiest + busiest / 16 < least) best_rows = rows, least = busiest;
    }
    return best_rows;
}

static void plan_chunks(const Code *code, Frame *frame) {
    Chunks *chunks = &frame->chunks;
    int64_t all_rows = common_rows(code, frame->table), cycles = frame->header->cycles;
    const int64_t chunk_rows = frame->table[code->chunk_formula];
    int threads = most_threads(code);
    if (cycles < WAKING_CYCLES || all_rows < chunk_rows) return;
    if (threads > cycles / CHUNK_CYCLES) threads = cycles / CHUNK_CYCLES;
    /* Otherwise single steps will use more threads, or keep them busier. */
    if (all_rows < chunk_rows / 2 * threads) return;
    if (all_rows % threads && all_rows < 4 * threads) return;
    int64_t max_rows = all_rows / (cycles / CHUNK_CYCLES);
    if (max_rows < chunk_rows) max_rows = chunk_rows;
    int64_t rows = even_rows(all_rows, max_rows, threads, chunk_rows > TILE_ROWS ? TILE_ROWS : 1);
    int64_t count = ceil_div(all_rows, rows);

    if (!chunks->tables[0]) chunks->tables[0] = calloc(2 * table_length(code), sizeof(int64_t));
    if (!chunks->tables[0]) return;
    chunks->tables[1] = chunks->tables[0] + table_length(code);
    for (int which = 0; which < 2; which++) {
        int64_t own_rows = which ? all_rows - (count - 1) * rows : rows;
        for (int64_t i = 0; i < code->dimension_count; i++) {
            chunks->tables[which][i] = code->formulas[i].b == 0 ? own_rows : frame->table[i];
        }
        if (!fill_table(code, chunks->tables[which])) return;
    }
    int64_t pointers =
        round_up(buffer_count(code) * sizeof(char *) + code->input_count * sizeof(char **), 128);
    chunks->bytes_per_thread = chunk_arena_bytes(code, chunks) + pointers;
    if (chunks->bytes_per_thread > INT64_MAX / MAX_THREADS) return;
    chunks->count = count;
    chunks->rows = rows;
    chunks->all_rows = all_rows;
    chunks->threads = threads;
}

bool tfcy_resolve(const Code *code, Frame *frame) {
    frame->chunks.count = 0;
    frame->trial = (Trial){0};
    frame->is_resolved = fill_table(code, frame->table);
    if (!frame->is_resolved) return false;
    if (code->chunk_formula) plan_chunks(code, frame);
    if (frame->chunks.count) {
        frame->arena_bytes = frame->chunks.threads * frame->chunks.bytes_per_thread;
        return true;
    }
    int64_t scratch_bytes;
    frame->is_resolved =
        !__builtin_mul_overflow(frame->header->scratch_bytes, most_threads(code), &scratch_bytes) &&
        !__builtin_add_overflow(frame->header->arena_bytes, scratch_bytes, &frame->arena_bytes);
    return frame->is_resolved;
}

typedef struct {
    Kernel *kernel;
    Rows rows;
    int64_t scratch_bytes;
    int scattered_count;
    int scattered[MAX_OPERANDS]; /* the operands whose rows are not contiguous */
    Task task;
} Call;

static bool run_units(const void *context, int thread, int64_t begin, int64_t end) {
    const Call *call = context;
    if (!thread || !call->scratch_bytes) return call->kernel(&call->task, begin, end);
    Task task = call->task;
    task.scratch += thread * call->scratch_bytes;
    return call->kernel(&task, begin, end);
}

/* Runs the kernel on one row's units at a time. Each operand's address is shifted so that the
 * kernel, which takes the rows to be contiguous, finds that row where it really is. */
static bool run_scattered_units(const void *context, int thread, int64_t begin, int64_t end) {
    const Call *call = context;
    const Step *step = call->task.step;
    Task task = call->task;
    task.scratch += thread * call->scratch_bytes;
    int64_t per_row = step->units / call->rows.count, loop = step->row_loop;
    int64_t iterations = step->dims[loop] / call->rows.count;
    for (int64_t row = begin / per_row; begin < end; row++) {
        for (int i = 0; i < call->scattered_count; i++) {
            const Operand *operand = &step->operands[call->scattered[i]];
            uintptr_t address = (uintptr_t)call->rows.addresses[operand->buffer][row];
            task.data[call->scattered[i]] =
                (char *)(address + operand->offset - row * iterations * operand->strides[loop]);
        }
        int64_t stop = (row + 1) * per_row < end ? (row + 1) * per_row : end;
        if (!call->kernel(&task, begin, stop)) return false;
        begin = stop;
    }
    return true;
}

static bool run_units_backwards(const void *context, int thread, int64_t begin, int64_t end) {
    while (end > begin && run_units(context, thread, end - 1, end)) end--;
    return end == begin;
}

typedef struct {
    Work *work;
    const Call *call;
    const Monitor *monitor;
    int64_t units; /* of one slice */
} Slices;

static bool run_slices(const void *context, int thread, int64_t begin, int64_t end) {
    const Slices *slices = context;
    for (int64_t stop; begin < end; begin = stop) {
        stop = end - begin < slices->units ? end : begin + slices->units;
        if (is_overdue(slices->monitor) || is_interrupted(slices->monitor)) return false;
        if (!slices->work(slices->call, thread, begin, stop)) return false;
    }
    return true;
}

static bool run_step(const Pass *pass, const Step *step, bool is_odd_iteration) {
    const Code *code = pass->code;
    Rows rows = pass->rows;
    Call call;
    call.kernel = code->kernels->kernels[step->kernel].run;
    call.rows = rows;
    call.scattered_count = 0;
    call.task.step = step;
    call.task.parameters = parameters_of(step);
    call.task.rows = NULL;
    call.task.scratch = pass->scratch;
    call.scratch_bytes = pass->scratch_bytes;
    for (int i = 0; i < step->operand_count; i++) {
        int64_t buffer = step->operands[i].buffer;
        if (!rows.addresses || buffer >= code->input_count || !rows.addresses[buffer]) {
            call.task.data[i] = pass->buffers[buffer] + step->operands[i].offset;
        } else if (i == step->indirect) {
            call.task.data[i] = NULL;
            call.task.rows = rows.addresses[buffer];
            call.task.per_row = step->dims[step->row_loop] / rows.count;
        } else {
            call.scattered[call.scattered_count++] = i;
        }
    }
    Work *work = call.scattered_count ? run_scattered_units : run_units;
    if (is_odd_iteration && step->alternates) work = run_units_backwards;
    const void *context = &call;
    Slices slices;
    if (step->cycles > SLICE_CYCLES) {
        int64_t count = ceil_div(step->cycles, SLICE_CYCLES);
        slices = (Slices){work, &call, pass->monitor, ceil_div(step->units, count)};
        work = run_slices;
        context = &slices;
    }
    int64_t shares = step->cycles / SHARE_CYCLES;
    if (!pass->may_share || shares < 2) return work(context, 0, 0, step->units);
    int threads = shares < code->threads ? shares : code->threads;
    int64_t least_piece = ceil_div(step->units, step->cycles / PIECE_CYCLES);
    return tfcy_pool_run(work, context, step->units, least_piece, threads, code->cores,
                         pass->monitor);
}

/* Under AddressSanitizer, a step may touch only its own operands' bytes of the arena. */
static void guard_operands(UNUSED const Pass *pass, UNUSED const Step *step, UNUSED bool allow) {
#ifdef __SANITIZE_ADDRESS__
    const TemporarySpec *specs = temporary_specs(pass);
    int64_t first = first_temporary(pass->code);
    for (int i = 0; i < step->operand_count; i++) {
        int64_t buffer = step->operands[i].buffer;
        if (buffer < first) continue;
        TemporarySpec spec = specs[buffer - first];
        if (allow) tfcy_allow_access(pass->arena + spec.offset, spec.nbytes);
        if (!allow) tfcy_forbid_access(pass->arena + spec.offset, (spec.nbytes + 7) & ~7);
    }
#endif
}

/* A division takes as long as a small step, and most loops end within their first block. */
static int64_t block_start(int64_t iteration, int64_t block_length) {
    return iteration < block_length ? 0 : iteration - iteration % block_length;
}

static int64_t place_at(int64_t iteration, const PointParameters *p) {
    if (!p->block_stride) return iteration * p->stride;
    int64_t start = block_start(iteration, p->block_length);
    if (start > p->last_block_start) start = p->last_block_start;
    return iteration * p->stride + start * p->block_stride;
}

/* Executes a step from LEAVE to POINT, and returns the distance in words to the next step. */
static int64_t run_control_step(const Pass *pass, const Step *step) {
    const Operand *operands = step->operands;
    const int64_t *parameters = parameters_of(step);
    int64_t *iteration = (int64_t *)address_of(pass, operands);
    if (step->kernel == REPEAT) {
        ++*iteration;
        return parameters[0];
    }
    if (step->kernel == SKIP)
        return block_start(*iteration, parameters[1]) == *iteration ? step->words : parameters[0];
    if (step->kernel == POINT) {
        pass->buffers[operands[1].buffer] =
            pass->buffers[operands[2].buffer] + place_at(*iteration, (PointParameters *)parameters);
        return step->words;
    }
    bool stays =
        *iteration < parameters[1] && (step->operand_count < 2 || *address_of(pass, operands + 1));
    return stays ? step->words : parameters[0];
}

/* Tells whether the loops have made too many strings. Those from before the first do not count. */
static bool have_strings_outgrown(Growing *growing, int64_t *before_loops) {
    if (*before_loops < 0) *before_loops = growing->strings.total;
    if (growing->strings.total - *before_loops <= MAX_GROWN_BYTES) return false;
    growing->failure = OUTGROWN;
    return true;
}

/* Runs all steps. Returns false if a check failed, or if the monitor ended the run. */
static bool run_pass(Pass *pass) {
    const Monitor *monitor = pass->monitor;
    const Code *code = pass->code;
    const TemporarySpec *specs = temporary_specs(pass);
    char **temporaries = pass->buffers + first_temporary(code);
    for (int64_t i = 0; i < code->temporary_count; i++)
        temporaries[i] = pass->arena + specs[i].offset;
    tfcy_forbid_access(pass->arena, pass->header->arena_bytes);
    pass->scratch = pass->arena + pass->header->arena_bytes;
    pass->scratch_bytes = pass->header->scratch_bytes;
    bool ok = true, is_odd_iteration = false;
    int64_t unwatched_cycles = 0, routines = 0, strings_before_loops = -1;
    const int64_t *next = (const int64_t *)(specs + code->temporary_count);
    while (ok && next < row_sizes(code, pass->header)) {
        const Step *step = (const Step *)next;
        int64_t start = monitor->nanoseconds ? tfcy_now() : 0;
        guard_operands(pass, step, true);
        if (step->kernel >= 0) {
            next += step->words;
            /* The header's estimate leaves out the steps whose sizes are measured. */
            if (code->updates && unwatched_cycles + step->cycles >= WAKING_CYCLES)
                pass->may_share = true;
            ok = !step->units || run_step(pass, step, is_odd_iteration);
        } else if (step->kernel >= POINT) {
            next += run_control_step(pass, step);
            is_odd_iteration ^= step->kernel == REPEAT;
            ok = !is_closing(monitor) &&
                 !have_strings_outgrown(pass->growing, &strings_before_loops);
        } else {
            next += step->words;
            ok = tfcy_run_sizing_step(pass, step);
        }
        guard_operands(pass, step, false);
        if (start) {
            int64_t *total = monitor->nanoseconds + ((int64_t *)step - (int64_t *)pass->header);
            __atomic_add_fetch(total, tfcy_now() - start, __ATOMIC_RELAXED); /* chunks share it */
        }
        ok = ok && !is_overdue(monitor);
        unwatched_cycles += step->cycles + STEP_CYCLES;
        if (unwatched_cycles > WATCH_CYCLES ||
            (step->kernel == INVOKE && ++routines % WATCH_ROUTINES == 0)) {
            unwatched_cycles = 0;
            ok = ok && !is_interrupted(monitor);
        }
    }
    tfcy_allow_access(pass->arena, pass->header->arena_bytes);
    return ok;
}

typedef struct {
    const Pass *whole;
    const Chunks *chunks;
} ChunkedPass;

static bool run_chunks(const void *context, int thread, int64_t begin, int64_t end) {
    const ChunkedPass *chunked = context;
    const Pass *whole = chunked->whole;
    const Chunks *chunks = chunked->chunks;
    const Code *code = whole->code;
    const int64_t first_result = code->input_count + code->weight_count;
    Pass pass = *whole;
    Growing growing = {0};
    pass.may_share = false, pass.table = NULL, pass.growing = &growing;
    pass.arena += thread * chunks->bytes_per_thread;
    pass.buffers = (char **)(pass.arena + chunk_arena_bytes(code, chunks));
    memcpy(pass.buffers, whole->buffers, first_result * sizeof(char *));
    if (whole->rows.addresses)
        pass.rows.addresses = (const char ***)(pass.buffers + buffer_count(code));
    for (int64_t chunk = begin; chunk < end; chunk++) {
        bool is_last = chunk == chunks->count - 1;
        int64_t row = chunk * chunks->rows;
        pass.header = header_in(code, chunks->tables[is_last]);
        pass.rows.count = is_last ? chunks->all_rows - row : chunks->rows;
        for (int64_t i = 0; i < code->input_count; i++) {
            if (!whole->rows.addresses) {
                pass.buffers[i] = whole->buffers[i] + row * row_sizes(code, whole->header)[i];
            } else {
                pass.rows.addresses[i] =
                    whole->rows.addresses[i] ? whole->rows.addresses[i] + row : NULL;
            }
        }
        for (int64_t i = 0; i < code->result_count; i++) {
            int64_t row_bytes = whole->header->results[i].nbytes / chunks->all_rows;
            pass.buffers[first_result + i] = whole->buffers[first_result + i] + row * row_bytes;
        }
        bool ok = !is_interrupted(pass.monitor) && run_pass(&pass);
        free_heap(&growing.strings);
        if (growing.failure)
            __atomic_store_n(&whole->growing->failure, growing.failure, __ATOMIC_RELAXED);
        if (!ok) return false;
    }
    return true;
}

/* Tells whether the next run is to be alone. If it is to be timed, `best` says against what. */
static bool is_next_alone(Trial *trial, int64_t **best) {
    const int64_t turn = trial->runs++ % TRIAL_PERIOD;
    if (turn >= 2 * TRIAL_RUNS) return trial->best_nanoseconds[1] < trial->best_nanoseconds[0];
    *best = &trial->best_nanoseconds[turn / TRIAL_RUNS];
    if (turn % TRIAL_RUNS == 0) **best = INT64_MAX;
    return turn / TRIAL_RUNS;
}

ExitStatus tfcy_run(const Code *code, Frame *frame, char *arena, Rows rows,
                    const Monitor *monitor) {
    const Header *header = frame->header;
    const Chunks *chunks = &frame->chunks;
    bool is_large = header->cycles >= WAKING_CYCLES, ok;
    Pass pass = {code,
                 header,
                 frame->buffers,
                 arena,
                 rows,
                 monitor,
                 is_large,
                 .table = frame->table,
                 .growing = &frame->growing};
    frame->growing.failure = FINISHED;
    int64_t *best = NULL;
    if (is_large && header->cycles < TRIAL_CYCLES && code->threads > 1 && !code->updates)
        pass.may_share = !is_next_alone(&frame->trial, &best);
    const int64_t start = best ? tfcy_now() : 0;
    const bool may_use_pool = is_large || code->updates;
    if (may_use_pool) tfcy_pool_enter();
    uint64_t mode = tfcy_float_mode();
    tfcy_set_float_mode(mode | TFCY_FLUSH_BITS);
    if (chunks->count) {
        ChunkedPass chunked = {&pass, chunks};
        int threads = pass.may_share ? chunks->threads : 1;
        ok = tfcy_pool_run(run_chunks, &chunked, chunks->count, 1, threads, code->cores, monitor);
    } else {
        ok = run_pass(&pass);
    }
    const int64_t elapsed = best ? tfcy_now() - start : 0;
    if (best && elapsed < *best) *best = elapsed;
    tfcy_set_float_mode(mode);
    if (may_use_pool) tfcy_pool_leave();
    if (ok) return FINISHED;
    if (is_interrupted(monitor)) return INTERRUPTED;
    if (frame->growing.failure) return frame->growing.failure;
    return is_overdue(monitor) ? TIMED_OUT : is_closing(monitor) ? CANCELLED : CHECK_FAILED;
}
