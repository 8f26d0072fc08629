/* The steps that deal with sizes which only the run finds out, and the calls of routines. */
#include "pass.h"

enum { FEW_OPERANDS = 16, WIDEST_NUMBER = 8 };

static bool measure(Pass *pass, const Step *step) {
    const Code *code = pass->code;
    const Update *update = &code->updates[parameters_of(step)[0]];
    int64_t *table = pass->table, *words = table + code->formula_count;
    memcpy(&table[update->first_formula], address_of(pass, step->operands), sizeof(int64_t));
    if (!tfcy_evaluate(code, table, update->first_formula + 1, update->end_formula)) return false;
    const int32_t *positions = (const int32_t *)code->updates;
    for (int32_t i = update->first_position; i < update->end_position; i++)
        words[positions[i]] = table[code->words[positions[i]]];
    return true;
}

static bool has_failed(Pass *pass, ExitStatus failure) {
    pass->growing->failure = failure;
    return false;
}

static Slot *slot_of(const Pass *pass, const Operand *operand) {
    int64_t temporary = operand->buffer - first_temporary(pass->code);
    int64_t slot = temporary < 0 ? -1 : temporary_specs(pass)[temporary].slot;
    return slot < 0 ? NULL : &pass->growing->slots[slot];
}

static bool reserve(Pass *pass, const Step *step) {
    const ReserveParameters *p = (const ReserveParameters *)parameters_of(step);
    if (p->nbytes > p->limit) return has_failed(pass, OUTGROWN);
    char *data = reserve_slot(slot_of(pass, step->operands), p->nbytes, p->kept);
    pass->buffers[step->operands->buffer] = data;
    return data || has_failed(pass, OUT_OF_MEMORY);
}

static bool widen_scratch(Pass *pass, const Step *step) {
    const int64_t nbytes = parameters_of(step)[0];
    if (nbytes <= pass->scratch_bytes) return true;
    int64_t total = size_product(nbytes, most_threads(pass->code));
    pass->scratch = reserve_slot(&pass->growing->scratch, total, 0);
    pass->scratch_bytes = nbytes;
    return pass->scratch || has_failed(pass, OUT_OF_MEMORY);
}

/* Returns the elements of a routine's input, or a copy if a caller's array is not aligned. */
static const void *aligned(Invocation *call, const char *data, const ArraySpec *spec) {
    int64_t alignment = spec->itemsize < WIDEST_NUMBER ? spec->itemsize : WIDEST_NUMBER;
    if (!spec->count) return &call->scratch; /* any address but NULL will do */
    if (!((uintptr_t)data & (alignment - 1))) return data;
    void *copy = take_from_heap(&call->scratch, spec->count * spec->itemsize);
    return copy ? memcpy(copy, data, spec->count * spec->itemsize) : NULL;
}

/* Fills in the arrays of an invocation, and runs it. Its scratch is the caller's to free. */
static bool invoke_with(Pass *pass, const Step *step, Invocation *call) {
    const InvokeParameters *p = (const InvokeParameters *)parameters_of(step);
    const Operand *operand = step->operands;
    const ArraySpec *spec = p->operands;
    Array few_inputs[FEW_OPERANDS], *inputs = few_inputs;
    Output few_outputs[FEW_OPERANDS], *outputs = few_outputs;
    call->error = ERROR_RESOURCE_EXHAUSTED;
    if (step->operand_count > FEW_OPERANDS) {
        inputs = take_from_heap(&call->scratch, call->input_count * sizeof(Array));
        outputs = take_from_heap(&call->scratch, call->output_count * sizeof(Output));
        if (!inputs || !outputs) return false;
    }
    for (int64_t i = 0; i < call->output_count; i++, operand++, spec++) {
        Slot *slot = spec->count < 0 ? slot_of(pass, operand) : NULL;
        void *data = slot ? NULL : address_of(pass, operand);
        outputs[i] =
            (Output){data, spec->dtype, spec->itemsize, spec->count, spec->rank, spec->dims, slot};
    }
    for (int64_t i = 0; i < call->input_count; i++, operand++, spec++) {
        const void *data = aligned(call, address_of(pass, operand), spec);
        if (!data) return false;
        inputs[i] = (Array){data, spec->dtype, spec->itemsize, spec->count, spec->rank, spec->dims};
    }
    call->found = p->finds_sizes ? (int64_t *)address_of(pass, operand) : NULL;
    call->inputs = inputs, call->outputs = outputs, call->parameters = (const int64_t *)spec;
    if (!pass->code->routines[p->routine](call)) return false;
    for (int64_t i = 0; i < call->output_count; i++) {
        if (outputs[i].slot) pass->buffers[step->operands[i].buffer] = outputs[i].data;
    }
    return true;
}

static bool invoke(Pass *pass, const Step *step) {
    const InvokeParameters *p = (const InvokeParameters *)parameters_of(step);
    Invocation call; /* Setting its message too would take longer than many a routine. */
    call.input_count = step->operand_count - p->output_count - p->finds_sizes;
    call.output_count = p->output_count, call.parameter_count = p->parameter_count;
    call.strings = &pass->growing->strings, call.scratch = (Heap){0}, call.monitor = pass->monitor;
    call.work = 0;
    bool ok = invoke_with(pass, step, &call);
    free_heap(&call.scratch);
    if (!ok && call.error == ERROR_RESOURCE_EXHAUSTED) return has_failed(pass, OUT_OF_MEMORY);
    return ok;
}

bool tfcy_run_sizing_step(Pass *pass, const Step *step) {
    switch (step->kernel) {
        case MEASURE:
            return measure(pass, step);
        case RESERVE:
            return reserve(pass, step);
        case WIDEN_SCRATCH:
            return widen_scratch(pass, step);
        default:
            return invoke(pass, step);
    }
}
