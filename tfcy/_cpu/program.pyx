# cython: boundscheck=False, wraparound=False
"""`Program`: encoded steps, which `runner.c` runs from prepared feeds to new results."""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp, memcpy

from tfcy._core.memory cimport (
    LARGE_BYTES,
    block_new,
    block_of_strings,
    block_release,
    block_staged,
)
from tfcy._core.tstrings cimport TF_TString, set_string
from tfcy._cpu cimport runner
from tfcy._cpu.routine_calls cimport String, Text, routine_table, text_of
from tfcy._cpu.runner cimport CHECK_FAILED, FINISHED, OUT_OF_MEMORY, Formula, ResultSpec, Rows
from tfcy._platform.stats cimport count_copy, count_tensors
from tfcy._values.ownership cimport TypeCode

import os

from tfcy._messages import list_names
from tfcy.errors import InvalidArgumentError

NAMES = ("baseline", "avx2", "avx512")
LIMITS = {
    "loops": runner.MAX_LOOPS,
    "registers": runner.MAX_REGISTERS,
    "group_vectors": runner.GROUP_VECTORS,
    "tile_rows": runner.TILE_ROWS,
    "operands": runner.MAX_OPERANDS,
    "block_rows": runner.MAX_BLOCK_ROWS,
    "runs": runner.MAX_RUNS,
    "terms": runner.MAX_TERMS,
    "taps": runner.MAX_TAPS,
    "grown_bytes": runner.MAX_GROWN_BYTES,
    "winograd_depth": runner.WINOGRAD_DEPTH,
    "winograd_columns": runner.WINOGRAD_COLUMNS,
}
CONTROLS = {
    "leave": runner.LEAVE,
    "repeat": runner.REPEAT,
    "skip": runner.SKIP,
    "point": runner.POINT,
    "measure": runner.MEASURE,
    "reserve": runner.RESERVE,
    "widen_scratch": runner.WIDEN_SCRATCH,
    "invoke": runner.INVOKE,
}
ADJUSTMENTS = {
    runner.PLUS: "add",
    runner.TIMES: "multiply",
    runner.THEN_PLUS: "add",
    runner.PLUS_MATRIX: "add_matrix",
    runner.RECTIFY: "relu",
    runner.AT_MOST: "minimum",
    runner.APPLY: "apply",
    runner.TIMES_MATRIX: "multiply_matrix",
    runner.MINUS: "subtract",
}
WORD_KINDS = {"int8": runner.INT8, "int7": runner.INT7, "bfloat16": runner.BFLOAT16}
SLIDING_KINDS = {"weigh": runner.WEIGH, "add": runner.TAKE_SUM, "maximum": runner.TAKE_GREATEST}
FORMULA_RULES = {
    "dimension": runner.DIMENSION,
    "constant": runner.CONSTANT,
    "add": runner.ADD,
    "multiply": runner.MULTIPLY,
    "floordiv": runner.FLOORDIV,
    "mod": runner.MOD,
    "min": runner.MINIMUM,
    "max": runner.MAXIMUM,
    "require": runner.REQUIRE,
    "measured": runner.MEASURED,
}


def instruction_sets():
    """Return the names of the instruction sets that this CPU can run, narrowest first."""
    return [name for i, name in enumerate(NAMES) if runner.tfcy_instruction_set(i) != NULL]


def chosen_instruction_set():
    """Return the instruction set that TFCY_ISA names, or else the widest."""
    available = instruction_sets()
    given = os.environ.get("TFCY_ISA", "")
    name = given.strip().lower() or available[len(available) - 1]
    if name not in available:
        problem = "this CPU lacks" if name in NAMES else "is no instruction set of tfcy's"
        raise InvalidArgumentError(
            f"TFCY_ISA is {given!r}, which {problem}; use one of {list_names(available)}"
        )
    return name


@cython.final
cdef class Kernels:
    """The kernels and elementwise operations of one instruction set, numbered by name.

    `precision` is that in which programs are to multiply by weights. It is the one that was asked
    for, except that bfloat16 becomes float32 without the instructions for it.
    """

    def __cinit__(self, str name not None, str precision="float32", bint uses_extensions=True):
        self.ptr = runner.tfcy_instruction_set(NAMES.index(name))
        if self.ptr == NULL:
            raise InvalidArgumentError(f"this CPU lacks {name}")
        self.name, self.lanes = name, self.ptr.lanes
        self.panel_columns = self.ptr.lanes * self.ptr.panel_vectors
        cdef runner.Processor processor = runner.tfcy_processor()
        uses_extensions = uses_extensions and name == "avx512"
        if precision == "bfloat16" and not (uses_extensions and processor.has_bfloat16):
            precision = "float32"
        self.precision, self.cache_bytes = precision, processor.cache_bytes
        self.has_vnni = uses_extensions and processor.has_vnni
        self.kernels, self.operations = {}, {}
        cdef int i = 0
        while self.ptr.kernels[i].name != NULL:
            self.kernels[self.ptr.kernels[i].name.decode()] = i
            i += 1
        i = 0
        while self.ptr.operations[i].name != NULL:
            self.operations[self.ptr.operations[i].name.decode()] = i
            i += 1

    @property
    def key(self):
        """All about them that can change a compiled program."""
        return self.name, self.precision, self.has_vnni, self.cache_bytes


@cython.final
cdef class Program:
    """Encoded steps, ready to run.

    It does not validate `formulas` and `words`, so they must come from `encoding`.
    """

    def __cinit__(
        self, Kernels kernels not None, bytes formulas not None, bytes words not None,
        bytes updates not None, counts, int64_t chunk_formula, int threads, int cores,
    ):
        cdef Code* code = &self.code
        self.formulas, self.words, self.updates = formulas, words, updates
        code.input_count, code.weight_count, code.result_count, code.temporary_count = counts[:4]
        code.slot_count, code.routines = counts[4], routine_table()
        code.updates = <const runner.Update*><const char*>updates if updates else NULL
        code.formulas = <const Formula*><const char*>formulas
        code.formula_count = len(formulas) // sizeof(Formula)
        code.words = <const int32_t*><const char*>words
        code.word_count = len(words) // sizeof(int32_t)
        while code.formulas[code.dimension_count].rule == runner.DIMENSION:  # a constant follows
            code.dimension_count += 1
        code.chunk_formula = chunk_formula
        code.kernels, code.threads, code.cores = kernels.ptr, threads, cores

    cdef bint open(self, Workspace* space) noexcept nogil:
        """Set up a workspace, which then needs `close_workspace`. Return False without memory."""
        space.arena, space.arena_bytes = NULL, 0
        if not runner.tfcy_open_frame(&self.code, &space.frame):
            return False
        space.weights = space.frame.buffers + self.code.input_count
        return True

    cdef bint resolve(self, Workspace* space, const Feed* feeds) noexcept nogil:
        """Work out the steps for the sizes of `feeds`. Return False if those do not fit."""
        cdef Frame* frame = &space.frame
        cdef int64_t i, size
        for i in range(self.code.dimension_count):
            size = feeds[self.code.formulas[i].a].layout.dims[self.code.formulas[i].b]
            if frame.table[i] != size:
                frame.table[i], frame.is_resolved = size, False
        if frame.is_resolved:
            return True
        space.most_cycles = 0
        return runner.tfcy_resolve(&self.code, frame)

    cdef ExitStatus run(
        self, Workspace* space, const Feed* feeds, const char*** rows, Result* results,
        const Target* targets, const Monitor* monitor,
    ) noexcept nogil:
        """Run the program. Whatever the outcome, the caller must release `results`."""
        cdef Frame* frame = &space.frame
        cdef Rows scattered = Rows(rows, 0)
        cdef const ResultSpec* spec
        cdef int64_t i
        if not self.resolve(space, feeds):
            return CHECK_FAILED
        for i in range(self.code.input_count):
            frame.buffers[i] = <char*>feeds[i].data
            if rows != NULL and rows[i] != NULL:
                scattered.count = feeds[i].layout.dims[0]
        if targets != NULL and not all_fit(targets, frame.header.results, self.code.result_count):
            targets = NULL
        for i in range(self.code.result_count):
            if frame.header.results[i].source >= 0:
                continue
            if targets != NULL and targets[i].data != NULL:
                space.weights[self.code.weight_count + i] = targets[i].data
            elif allocate_result(&results[i], &frame.header.results[i]):
                space.weights[self.code.weight_count + i] = <char*>results[i].block
            else:
                return OUT_OF_MEMORY
        cdef void* arena = find_arena(space, frame.arena_bytes)
        if arena == NULL:
            return OUT_OF_MEMORY
        cdef ExitStatus exit_status = runner.tfcy_run(
            &self.code, frame, <char*>arena, scattered, monitor
        )
        for i in range(self.code.result_count):
            spec = &frame.header.results[i]
            if exit_status != FINISHED:
                break
            if spec.source >= 0 and not copy_result(&results[i], spec, frame.buffers[spec.source]):
                exit_status = OUT_OF_MEMORY
            elif spec.is_copy and feeds != NULL:
                count_copy(spec.nbytes)
        runner.tfcy_end_run(frame)
        if arena != space.arena:
            block_release(arena)
        return exit_status


cdef bint all_fit(const Target* targets, const ResultSpec* specs, int64_t count) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        if targets[i].data != NULL and (
            specs[i].source >= 0
            or targets[i].nbytes != <size_t>specs[i].nbytes
            or targets[i].rank != specs[i].rank
            or memcmp(targets[i].dims, specs[i].dims, specs[i].rank * sizeof(int64_t))
        ):
            return False
    return True


cdef bint copy_result(Result* result, const ResultSpec* spec, const char* data) noexcept nogil:
    """Copy a result out of the run's own memory."""
    if not allocate_result(result, spec):
        return False
    cdef Text text
    cdef size_t i
    if spec.dtype != runner.DT_STRING:
        if spec.nbytes:
            memcpy(result.block, data, spec.nbytes)
        return True
    for i in range(spec.nbytes // sizeof(String)):
        text = text_of((<const String*>data)[i])
        if not set_string(<TF_TString*>result.block + i, text.data, text.size):
            return False
    return True


cdef inline bint allocate_result(Result* result, const ResultSpec* spec) noexcept nogil:
    if spec.dtype == runner.DT_STRING:
        result.block = block_of_strings(spec.nbytes // sizeof(String))
        result.nbytes = spec.nbytes // sizeof(String) * sizeof(TF_TString)
    else:
        result.block, result.nbytes = block_new(spec.nbytes), spec.nbytes
    if result.block == NULL:
        return False
    count_tensors(1)
    result.dtype, result.rank = <TypeCode>spec.dtype, spec.rank
    memcpy(result.dims, spec.dims, sizeof(spec.dims))
    return True


cdef inline void* find_arena(Workspace* space, size_t nbytes) noexcept nogil:
    """Return an arena. A large one is only borrowed, so that idle workspaces hold little."""
    if nbytes >= LARGE_BYTES:
        return block_staged(nbytes)
    if space.arena == NULL or space.arena_bytes < nbytes:
        if space.arena != NULL:
            block_release(space.arena)
        space.arena, space.arena_bytes = block_new(nbytes), nbytes
    return space.arena


cdef void close_workspace(Workspace* space) noexcept nogil:
    runner.tfcy_close_frame(&space.frame)
    if space.arena != NULL:
        block_release(space.arena)
