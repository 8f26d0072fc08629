"""The routines of `routines/`: their table for the runner, and their calls on NumPy's arrays."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

cimport numpy as cnp

from tfcy._core.scratch cimport Scratch
from tfcy._cpu.runner cimport bool
from tfcy._platform.clock cimport now

import math

import numpy as np

from tfcy.dtypes import _to_code
from tfcy.errors import _from_status

cnp.import_array()


cdef extern from "tfcy/_platform/denormals.h" nogil:
    uint64_t TFCY_FLUSH_BITS
    uint64_t tfcy_float_mode()
    void tfcy_set_float_mode(uint64_t mode)


cdef extern from "tfcy/_cpu/routines/routine.h" nogil:
    enum:
        ERROR_DECLINED

    ctypedef struct Slot:
        pass

    ctypedef struct Heap:
        pass

    ctypedef struct Array:
        const void* data
        int64_t dtype, itemsize, count, rank
        const int64_t* dims

    ctypedef struct Output:
        void* data
        int64_t dtype, itemsize, count, rank
        const int64_t* dims
        Slot* slot

    ctypedef struct Invocation:
        const Array* inputs
        Output* outputs
        const int64_t* parameters
        int64_t* found
        int64_t input_count, output_count, parameter_count
        Heap* strings
        Heap scratch
        const Monitor* monitor
        int error
        char message[400]

    ctypedef bool (*RoutinePointer "Routine*")(Invocation* call) noexcept nogil

    ctypedef struct NamedRoutine:
        const char* name
        RoutinePointer run
        NamedRoutine* next

    const NamedRoutine* tfcy_routines()
    StoredString view_of(Text text)
    void free_slot(Slot* slot)
    void free_heap(Heap* heap)


cdef enum:
    WATCH_NANOSECONDS = 10_000_000  # between two looks at the deadline, each of which takes the GIL


cdef dict addresses_by_name():
    cdef const NamedRoutine* routine = tfcy_routines()
    addresses = {}
    while routine != NULL:
        addresses[routine.name.decode()] = <size_t>routine.run
        routine = routine.next
    return dict(sorted(addresses.items()))


cdef dict addresses = addresses_by_name()
cdef cnp.ndarray table = np.array(list(addresses.values()), np.uintp)
ROUTINES = {name: number for number, name in enumerate(addresses)}


cdef const void* routine_table() noexcept:
    """Return the functions of the routines, in the order of their numbers."""
    return cnp.PyArray_DATA(table)


cdef tuple hold_strings(array):
    """Return an array that has a `String` for each of some bytes, and what those point to."""
    cdef list items = array.ravel().tolist()
    cdef Scratch stored = Scratch(len(items), sizeof(StoredString))
    cdef cnp.ndarray pointers = np.empty(array.shape, np.uintp)
    cdef StoredString* views = <StoredString*>stored.ptr
    cdef Py_ssize_t i
    for i in range(len(items)):
        views[i] = view_of(Text(PyBytes_AS_STRING(<bytes?>items[i]), len(items[i])))
        (<String*>cnp.PyArray_DATA(pointers))[i] = &views[i]
    return pointers, (stored, items)


def check_size(shape, dtype):
    """Raise `MemoryError` for a shape that NumPy would refuse, even if it has no elements."""
    if math.prod([size for size in shape if size > 0]) * dtype.itemsize >= 2**62:
        raise MemoryError


cdef cnp.ndarray read_output(const Output* output, dtype):
    """Return a copy of a result's elements, as a vector."""
    cdef cnp.ndarray array = np.empty(max(output.count, 0), dtype)
    cdef Text text
    cdef int64_t i
    if dtype.hasobject:
        for i in range(output.count):
            text = text_of((<String*>output.data)[i])
            array[i] = PyBytes_FromStringAndSize(text.data, text.size)
    elif output.count > 0:
        memcpy(cnp.PyArray_DATA(array), output.data, output.count * output.itemsize)
    return array


@cython.final
cdef class _Call:
    """Owns the memory of one invocation."""

    cdef Invocation call
    cdef Heap strings
    cdef Monitor monitor
    cdef Scratch inputs, outputs, slots
    cdef list held
    cdef object check_deadline, raised
    cdef int64_t next_watch

    def __cinit__(self, inputs, outputs, parameters, cnp.ndarray found, check_deadline):
        self.held, self.check_deadline = [found], check_deadline
        self.inputs = Scratch(len(inputs), sizeof(Array))
        self.outputs = Scratch(len(outputs), sizeof(Output))
        self.slots = Scratch(len(outputs), sizeof(Slot))
        self.call.inputs, self.call.input_count = <Array*>self.inputs.ptr, len(inputs)
        self.call.outputs, self.call.output_count = <Output*>self.outputs.ptr, len(outputs)
        self.call.parameters, self.call.parameter_count = self.integers(parameters), len(parameters)
        self.call.found, self.call.strings = <int64_t*>cnp.PyArray_DATA(found), &self.strings
        self.monitor.is_interrupted, self.monitor.context = has_raised, <void*>self
        self.call.monitor, self.next_watch = &self.monitor, now() + WATCH_NANOSECONDS
        for i, array in enumerate(inputs):
            self.describe_input(<Array*>self.inputs.ptr + <int>i, array)
        for i, (dtype, shape) in enumerate(outputs):
            self.describe_output(i, dtype, shape)

    def __dealloc__(self):
        cdef int64_t i
        for i in range(self.call.output_count):
            if self.call.outputs[i].slot != NULL:
                free_slot(self.call.outputs[i].slot)
        free_heap(&self.strings)
        free_heap(&self.call.scratch)

    cdef void* keep(self, cnp.ndarray array) except NULL:
        self.held.append(array)
        return cnp.PyArray_DATA(array)

    cdef int64_t* integers(self, items) except NULL:
        return <int64_t*>self.keep(np.array(items, np.int64))

    cdef int describe_input(self, Array* target, array) except -1:
        target.dtype, target.itemsize = _to_code(array.dtype), array.itemsize
        target.count, target.rank, target.dims = array.size, array.ndim, self.integers(array.shape)
        if array.dtype.hasobject:
            array, strings = hold_strings(array)
            self.held.append(strings)
        target.data = self.keep(np.require(array, requirements="CA"))
        return 0

    cdef int describe_output(self, int position, dtype, shape) except -1:
        cdef Output* target = &self.call.outputs[position]
        check_size(shape, dtype)
        target.dtype, target.itemsize = _to_code(dtype), dtype.itemsize
        target.rank, target.dims = len(shape), self.integers(shape)
        if -1 in shape:
            target.count, target.slot = -1, <Slot*>self.slots.ptr + position
        else:
            target.count = math.prod(shape)
            target.data = self.keep(np.zeros(target.count * target.itemsize, np.uint8))
        return 0


cdef bool has_raised(void* context) noexcept nogil:
    if now() < (<_Call>context).next_watch:
        return False
    with gil:
        return watch(<_Call>context)


cdef bint watch(_Call owner) noexcept:
    if owner.raised is None:
        try:
            owner.check_deadline()
            owner.next_watch = now() + WATCH_NANOSECONDS
        except BaseException as error:
            owner.raised = error
    return owner.raised is not None


def call_routine(str name, inputs, outputs, parameters, int found_count, check_deadline):
    """Return the elements of each result as a vector, and the sizes that the routine has found.

    `outputs` has the dtype and the shape of each result, with -1 for a size to be found. This
    raises the routine's `OpError`, or `NotImplementedError` if it declines the call.
    """
    found = np.zeros(found_count, np.int64)
    cdef _Call owner = _Call(inputs, outputs, parameters, found, check_deadline)
    cdef RoutinePointer routine = <RoutinePointer><size_t>addresses[name]
    cdef Invocation* call = &owner.call
    cdef uint64_t mode = tfcy_float_mode()
    cdef bint ok
    with nogil:
        tfcy_set_float_mode(mode | TFCY_FLUSH_BITS)
        ok = routine(call)
        tfcy_set_float_mode(mode)
    if owner.raised is not None:
        raised, owner.raised = owner.raised, None
        raise raised
    if not ok:
        message = (<bytes>call.message).decode("utf-8", "backslashreplace")
        if call.error == ERROR_DECLINED:
            raise NotImplementedError(message)
        raise _from_status(call.error, message)
    arrays = [read_output(&call.outputs[<int>i], dtype) for i, (dtype, _) in enumerate(outputs)]
    return arrays, found.tolist()
