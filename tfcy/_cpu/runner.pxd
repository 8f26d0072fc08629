from libc.stdint cimport int32_t, int64_t


cdef extern from "<stdbool.h>":
    ctypedef bint bool


cdef extern from "tfcy/_cpu/runner.h" nogil:
    enum:
        MAX_LOOPS, MAX_REGISTERS, GROUP_VECTORS, TILE_ROWS
        MAX_OPERANDS, MAX_BLOCK_ROWS, MAX_RUNS, MAX_TERMS, MAX_TAPS
        WINOGRAD_DEPTH, WINOGRAD_COLUMNS
        PLUS, TIMES, THEN_PLUS, PLUS_MATRIX, RECTIFY, AT_MOST, APPLY, TIMES_MATRIX, MINUS
        WEIGH, TAKE_SUM, TAKE_GREATEST, INT8, INT7, BFLOAT16
        LEAVE, REPEAT, SKIP, POINT, MEASURE, RESERVE, WIDEN_SCRATCH, INVOKE
        DIMENSION, CONSTANT, ADD, MULTIPLY, FLOORDIV, MOD, MINIMUM, MAXIMUM, REQUIRE, MEASURED
        MAX_GROWN_BYTES, DT_STRING

    ctypedef enum ExitStatus:
        FINISHED, CHECK_FAILED, OUT_OF_MEMORY, OUTGROWN, TIMED_OUT, CANCELLED, INTERRUPTED

    ctypedef struct NamedKernel:
        const char* name

    ctypedef struct NamedOperation:
        const char* name

    ctypedef struct InstructionSet:
        const char* name
        int lanes, panel_vectors
        const NamedKernel* kernels
        const NamedOperation* operations

    ctypedef struct Formula:
        int64_t rule, a, b

    ctypedef struct Update:
        pass

    ctypedef struct ResultSpec:
        int64_t dtype, nbytes, is_copy, source, rank
        int64_t dims[MAX_LOOPS]

    ctypedef struct Header:
        ResultSpec* results

    ctypedef struct Code:
        int64_t input_count, weight_count, result_count, temporary_count
        int64_t slot_count, dimension_count, formula_count, word_count
        const Update* updates
        const void* routines
        const Formula* formulas
        const int32_t* words
        const InstructionSet* kernels
        int threads, cores
        int64_t chunk_formula

    ctypedef struct Frame:
        int64_t* table
        Header* header
        char** buffers
        int64_t arena_bytes
        bint is_resolved

    ctypedef struct Rows:
        const char*** addresses
        int64_t count

    ctypedef struct Monitor:
        int64_t deadline
        const int64_t* close_requests
        int64_t* nanoseconds
        bool (*is_interrupted)(void* context) noexcept nogil
        void* context

    ctypedef struct Processor:
        bint has_vnni, has_bfloat16
        int64_t cache_bytes

    const InstructionSet* tfcy_instruction_set(int position)
    Processor tfcy_processor()
    bint tfcy_open_frame(const Code* code, Frame* frame)
    void tfcy_end_run(Frame* frame)
    void tfcy_close_frame(Frame* frame)
    bint tfcy_resolve(const Code* code, Frame* frame)
    ExitStatus tfcy_run(
        const Code* code, Frame* frame, char* arena, Rows rows, const Monitor* monitor
    )
