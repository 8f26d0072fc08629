"""`Destinations`: the caller's arrays, into which a run's results go."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy._platform.stats cimport count_copy
from tfcy._values.fetch cimport MAX_BLOCK_RANK, to_array

import numpy as np

from tfcy._messages import format_shape
from tfcy.dtypes import _name
from tfcy.errors import InvalidArgumentError

cnp.import_array()


@cython.final
cdef class Destinations:
    """The arrays of a call's `out` argument, checked as far as is possible before the run.

    `out` maps output names to arrays. `outputs` maps each name to its result's position, dtype and
    shape.
    """

    def __cinit__(self, out, dict outputs not None, int result_count):
        self.arrays = [None] * result_count
        self.labels = [None] * result_count
        self.memory = Scratch(result_count, sizeof(Target))
        cdef list seen = []
        for name, array in out.items():
            position, dtype, shape = outputs[name]
            check(name, array, dtype, shape)
            for other in seen:
                if np.shares_memory(array, out[other]):
                    raise InvalidArgumentError(f"out[{other!r}] and out[{name!r}] share memory")
            seen.append(name)
            self.arrays[position] = array
            self.labels[position] = name
            set_target(<Target*>self.memory.ptr + <int>position, array)

    cdef const Target* targets(self, const Feed* feeds, int feed_count) noexcept:
        """Return the targets. They have `data` only if the run can write straight into them all."""
        cdef Target* targets = <Target*>self.memory.ptr
        cdef int i, count = len(self.arrays)
        if not all_are_writable(targets, count, feeds, feed_count):
            for i in range(count):
                targets[i].data = NULL
        return targets

    cdef object pack(self, Nest nest, Result* results):
        """Copy the results into the caller's arrays, and return the call's outputs.

        It takes over the results. An empty result has been written in place already.
        """
        cdef list values = list(self.arrays)
        cdef list copies = []  # they are made only once every shape has been checked
        cdef int i
        for i in range(len(values)):
            if results[i].tensor == NULL and results[i].block == NULL:
                continue
            result = to_array(&results[i])
            if values[i] is None:
                values[i] = result
            elif values[i].shape == (<object>result).shape:
                copies.append((values[i], result))
            else:
                raise wrong_shape(self.labels[i], values[i], (<object>result).shape)
        for array, value in copies:
            np.copyto(array, value)
            count_copy(0 if array.dtype.hasobject else array.nbytes)
        return nest.pack(NULL, values)


cdef int check(name, array, cnp.dtype dtype, tuple shape) except -1:
    """Raise unless `array` can receive an output of this dtype and static shape."""
    if not cnp.PyArray_Check(array):
        raise InvalidArgumentError(f"out[{name!r}] is a {type(array).__name__}, not a NumPy array")
    cdef cnp.ndarray checked = array
    cdef int axis
    if checked.descr != dtype:
        raise InvalidArgumentError(
            f"out[{name!r}] has dtype {_name(array.dtype)}, but the output has {_name(dtype)}"
        )
    if not cnp.PyArray_ISWRITEABLE(checked):
        raise InvalidArgumentError(f"out[{name!r}] is read-only")
    if shape is None:
        return 0
    if len(shape) != checked.ndim:
        raise wrong_shape(name, array, shape)
    for axis in range(checked.ndim):
        if shape[axis] is not None and shape[axis] != checked.shape[axis]:
            raise wrong_shape(name, array, shape)
    return 0


cdef object wrong_shape(name, array, shape):
    return InvalidArgumentError(
        f"out[{name!r}] has shape {array.shape}, but the output has {format_shape(shape)}"
    )


cdef void set_target(Target* target, cnp.ndarray array) noexcept:
    """Give `target` the array's shape, and its memory if that is laid out as a result's is."""
    target.is_given, target.rank = True, array.ndim
    if 0 < array.ndim <= MAX_BLOCK_RANK:
        memcpy(target.dims, cnp.PyArray_DIMS(array), array.ndim * sizeof(int64_t))
    if cnp.PyArray_ISCARRAY(array) and array.ndim <= MAX_BLOCK_RANK and cnp.PyArray_SIZE(array):
        target.data, target.nbytes = <char*>cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array)


cdef bint all_are_writable(
    const Target* targets, int count, const Feed* feeds, int feed_count
) noexcept:
    """Tell whether each array that is given is contiguous, and overlaps no feed."""
    cdef const char* start
    cdef int i, j
    for i in range(count):
        if not targets[i].is_given:
            continue
        if targets[i].data == NULL:
            return False
        for j in range(feed_count):
            start = <char*>feeds[j].data
            if (
                start < targets[i].data + targets[i].nbytes
                and targets[i].data < start + feeds[j].layout.nbytes
            ):
                return False
    return True
