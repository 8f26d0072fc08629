"""`Weight`: an array that programs read, and that no input affects."""

cimport cython
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cimport numpy as cnp

from tfcy._capi cimport TF_DataType
from tfcy._cpu.program cimport Workspace, close_workspace
from tfcy._cpu.runner cimport FINISHED, Monitor
from tfcy._platform.stats cimport count_tensors
from tfcy._platform.sync cimport atomic_add, atomic_load, pthread_mutex_init
from tfcy._session cimport WriteCounts
from tfcy._values.fetch cimport MAX_BLOCK_RANK, read_result, release_result
from tfcy._values.memory cimport block_new
from tfcy._values.ownership cimport MAX_RANK, Layout, array_on

from tfcy._compiler.builder import Unsupported

cnp.import_array()


@cython.final
cdef class WeightLock:
    """The lock that guards the contents of all of one session's changing weights."""

    def __cinit__(self):
        pthread_mutex_init(&self.mutex, NULL)


cdef void release_contents(Contents* contents) noexcept nogil:
    if contents != NULL and not atomic_add(&contents.holders, -1):
        count_tensors(1)
        release_result(&contents.result)
        free(contents)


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
    def constant(int code, cnp.ndarray array not None):
        if array.ndim > MAX_BLOCK_RANK:
            raise Unsupported(f"a constant has more than {<int>MAX_BLOCK_RANK} axes")
        array = cnp.PyArray_GETCONTIGUOUS(array)
        cdef Weight weight = Weight()
        cdef Result result
        result.tensor, result.dtype = NULL, <TF_DataType>code
        result.rank, result.nbytes = array.ndim, cnp.PyArray_NBYTES(array)
        for axis in range(array.ndim):
            result.dims[axis] = array.shape[axis]
        result.block = block_new(result.nbytes)
        if result.block == NULL:
            raise MemoryError("no memory for a copy of a constant")
        count_tensors(1)
        memcpy(result.block, cnp.PyArray_DATA(array), result.nbytes)
        if not weight.replace(&result, 0):
            raise MemoryError()
        return weight

    @staticmethod
    def variable(int code, tuple shape not None, WriteCounts state not None, identity):
        cdef Weight weight = Weight()
        weight.own_writes, weight.other_writes = state.variable(identity), state.any_variable
        weight.changes, weight.code, weight.rank = True, code, len(shape)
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
        """Return a copy of the elements of a weight that does not change."""
        if self.changes or self.contents == NULL:
            raise ValueError("this weight has no fixed value")
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        cdef void* data = read_result(&self.contents.result, &layout, dims)
        return array_on(&layout, data, False).copy()

    cdef int64_t latest_version(self) noexcept nogil:
        """Return a number that grows with each write that may have changed it."""
        if self.own_writes is not None:
            return atomic_load(&self.own_writes.value) + atomic_load(&self.other_writes.value)
        cdef int64_t i, total = 0
        for i in range(self.program.code.weight_count):
            total += (<Weight>item_at(<void*>self.sources, i)).version
        return total

    # The methods below need the lock. Each returns False if it has left the weight as it was.

    cdef bint replace(self, Result* result, int64_t version) noexcept nogil:
        """Make `result` the weight's contents. It takes ownership even if it fails."""
        cdef Contents* contents = <Contents*>malloc(sizeof(Contents))
        if contents == NULL:
            release_result(result)
            return False
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        contents.holders, contents.result = 1, result[0]
        contents.data = <char*>result.block
        if result.tensor != NULL:
            contents.data = <char*>read_result(result, &layout, dims)
        result.tensor, result.block = NULL, NULL
        count_tensors(-1)
        release_contents(self.contents)
        self.contents, self.version = contents, version
        return True

    cdef bint take_value(self, Result* result, int64_t version) noexcept nogil:
        """Take a variable's new value, unless its dtype or shape is not what programs expect."""
        cdef Layout layout
        cdef int64_t dims[MAX_RANK]
        cdef int axis
        read_result(result, &layout, dims)
        if <int>layout.dtype != self.code or layout.rank != self.rank or not layout.nbytes:
            return False
        for axis in range(self.rank):
            if dims[axis] != (<int64_t*>self.dims.ptr)[axis]:
                return False
        return self.replace(result, version)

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
