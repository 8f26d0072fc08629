"""`Weight`: an array that programs read, and that no input affects."""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memset

cimport numpy as cnp

from tfcy._core.memory cimport ALIGNMENT
from tfcy._cpu.program cimport Workspace, close_workspace
from tfcy._cpu.routine_calls cimport hold_strings
from tfcy._cpu.runner cimport FINISHED, Monitor
from tfcy._platform.stats cimport count_tensors
from tfcy._platform.sync cimport atomic_add, atomic_load
from tfcy._values.fetch cimport read_result, release_result
from tfcy._values.ownership cimport MAX_RANK, Layout, TensorOwner, array_on

cnp.import_array()


cdef Contents* new_contents(Result* result) noexcept nogil:
    """Return contents that take a result over, or NULL. It takes ownership even if it fails."""
    cdef Contents* contents = <Contents*>malloc(sizeof(Contents))
    if contents == NULL:
        release_result(result)
        return NULL
    cdef Layout layout
    cdef int64_t dims[MAX_RANK]
    contents.holders, contents.result, contents.array = 1, result[0], NULL
    contents.data = <char*>result.block
    if result.tensor != NULL:
        contents.data = <char*>read_result(result, &layout, dims)
    result.tensor, result.block = NULL, NULL
    count_tensors(-1)
    return contents


cdef void release_contents(Contents* contents) noexcept nogil:
    if contents == NULL or atomic_add(&contents.holders, -1):
        return
    if contents.array == NULL:
        count_tensors(1)
        release_result(&contents.result)
    else:
        # A constant's last holder is its `Weight`, which has the GIL, unless a signal handler has
        # closed the model in the middle of this thread's run.
        with gil:
            Py_XDECREF(contents.array)
    free(contents)


cdef cnp.ndarray aligned_copy(cnp.ndarray array):
    """Copy an array to where no vector that a kernel loads straddles two cache lines."""
    cdef cnp.npy_intp size = cnp.PyArray_NBYTES(array) + ALIGNMENT
    cdef cnp.ndarray room = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    start = -<uintptr_t>cnp.PyArray_DATA(room) % ALIGNMENT
    copy = cnp.ndarray((<object>array).shape, array.descr, room, start)
    copy[...] = array
    return copy


@cython.final
@cython.no_gc
cdef class Weight:
    """A constant, a variable's value, or what a program computes from other weights.

    Like a session's variables, its memory does not count as a live tensor.
    """

    def __cinit__(self):
        self.version = -1

    def __dealloc__(self):
        release_contents(self.contents)

    @staticmethod
    def constant(cnp.ndarray array not None):
        """Return a weight on the memory of an array that nothing changes, or on an aligned copy."""
        cdef Weight weight = Weight()
        holder = None
        if cnp.PyArray_ISOBJECT(array):
            weight.strings = array
            array, holder = hold_strings(array)
        is_aligned = <uintptr_t>cnp.PyArray_DATA(array) % ALIGNMENT == 0
        is_live_tensor = isinstance((<object>array).base, TensorOwner)
        if is_live_tensor or not is_aligned or not cnp.PyArray_IS_C_CONTIGUOUS(array):
            array = aligned_copy(array)
        holder = array, holder
        weight.contents = <Contents*>calloc(1, sizeof(Contents))
        if weight.contents == NULL:
            raise MemoryError()
        Py_INCREF(holder)
        weight.contents.holders, weight.contents.array = 1, <PyObject*>holder
        weight.contents.data, weight.version = <char*>cnp.PyArray_DATA(array), 0
        return weight

    @staticmethod
    def variable(int code, tuple shape, states, identity):
        """Return a variable without a value. No program may read one whose `shape` is None."""
        cdef Weight weight = Weight()
        weight.own_state = <VariableState?>states.of(identity)
        weight.any_state = <VariableState?>states.any_variable
        weight.changes, weight.code = True, code
        weight.rank, shape = -1 if shape is None else len(shape), shape or ()
        weight.dims = Scratch(len(shape), sizeof(int64_t))
        for axis, size in enumerate(shape):
            (<int64_t*>weight.dims.ptr)[axis] = size
        return weight

    @staticmethod
    def computed(Program program not None, sources):
        """Return the weight that `program` computes from `sources`.

        If no source changes, it is computed now, and keeps no reference to them.
        """
        cdef Weight weight = Weight()
        cdef bint is_made
        weight.program = program
        weight.sources = tuple([<Weight?>source for source in sources])
        weight.changes = any([source.changes for source in weight.sources])
        if not weight.changes:
            with nogil:
                is_made = weight.compute(0)
            if not is_made:
                raise MemoryError("no memory for a weight")
            weight.program, weight.sources = None, None
        return weight

    def read(self):
        """Return the elements of a weight that does not change. The caller must not change them."""
        if self.changes or self.contents == NULL:
            raise ValueError("this weight has no fixed value")
        if self.strings is not None:
            return self.strings
        if self.contents.array != NULL:
            return (<tuple>self.contents.array)[0]
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        cdef void* data = read_result(&self.contents.result, &layout, dims)
        cdef cnp.ndarray array = array_on(&layout, data, False)
        if data != NULL:
            cnp.set_array_base(array, self)
        return array

    cdef int64_t latest_version(self) noexcept nogil:
        """Return a number that grows with each write that may have changed it."""
        if self.own_state is not None:
            return atomic_load(&self.own_state.writes) + atomic_load(&self.any_state.writes)
        cdef int64_t i, total = 0
        for i in range(self.program.code.weight_count):
            total += (<Weight>item_at(<void*>self.sources, i)).version
        return total

    cdef bint fits(self, const Result* result) noexcept nogil:
        """Tell whether a variable's new value has the dtype and the shape that programs expect."""
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        cdef int axis
        read_result(result, &layout, dims)
        if <int>layout.dtype != self.code or self.rank not in (-1, layout.rank):
            return False
        for axis in range(self.rank):
            if dims[axis] != (<int64_t*>self.dims.ptr)[axis]:
                return False
        return self.rank == -1 or layout.nbytes

    # The methods below need the ring's lock. False means that the weight is as it was.

    cdef bint replace(self, Result* result, int64_t version) noexcept nogil:
        """Make `result` the weight's contents. It takes ownership even if it fails."""
        cdef Contents* contents = new_contents(result)
        if contents == NULL:
            return False
        release_contents(self.contents)
        self.contents, self.version = contents, version
        return True

    cdef void exchange(self, Contents** contents) noexcept nogil:
        """Count a write to a variable that no session owns, and swap in any new `contents`."""
        if contents[0] != NULL:
            self.contents, contents[0] = contents[0], self.contents
        atomic_add(&self.own_state.writes, 1)
        self.version = self.latest_version()

    cdef bint take_value(self, Result* result, int64_t version) noexcept nogil:
        """Take a variable's new value, if that fits."""
        if not self.fits(result):
            return False
        if not self.own_state.is_lent:
            atomic_add(&self.own_state.is_lent, 1)
        if not self.any_state.is_lent:
            atomic_add(&self.any_state.is_lent, 1)
        return self.replace(result, version)

    cdef void give_back(self) noexcept nogil:
        """Drop a variable's buffer. What has been computed from it stays valid."""
        release_contents(self.contents)
        self.contents = NULL

    cdef bint compute(self, int64_t version) noexcept nogil:
        cdef Workspace space
        cdef Result result
        cdef int64_t i
        memset(&result, 0, sizeof(Result))
        if not self.program.open(&space):
            return False
        for i in range(self.program.code.weight_count):
            space.weights[i] = (<Weight>item_at(<void*>self.sources, i)).contents.data
        cdef Monitor monitor = Monitor(0, NULL, NULL, NULL, NULL)
        cdef bint has_finished = (
            self.program.run(&space, NULL, NULL, &result, NULL, &monitor) == FINISHED
        )
        close_workspace(&space)
        if not has_finished:
            release_result(&result)
        return has_finished and self.replace(&result, version)
