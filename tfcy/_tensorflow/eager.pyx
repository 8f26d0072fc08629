"""Runs single ops at once, through the same feed and fetch paths as a session."""

cimport cython

from tfcy cimport _capi as c
from tfcy cimport _capi_eager as eager
from tfcy._core.run_counter cimport (
    RunCounter,
    begin_run,
    closed_error,
    end_run,
    new_run_counter,
    forked_without_threads,
)
from tfcy._core.scratch cimport Scratch
from tfcy._platform.stats cimport count_handles, count_tensors
from tfcy._tensor cimport Tensor, adopt
from tfcy._tensorflow.runtime cimport require
from tfcy._tensorflow.status cimport Status, c_string
from tfcy._values.feed cimport PRIVATE, Feed, FeedSpec, VariantTensor, discard, open_feed, prepare
from tfcy._values.fetch cimport MAYBE_SHARED, make_exclusive
from tfcy._values.ownership cimport delete_tensor, own, release_arrays

import threading

from tfcy.dtypes import _from_code, _name
from tfcy.errors import InvalidArgumentError

cdef tuple FUNCTIONS = (
    "TFE_NewContextOptions", "TFE_DeleteContextOptions", "TFE_NewContext",
    "TFE_NewOp", "TFE_DeleteOp", "TFE_OpSetAttrValueProto", "TFE_OpAddInput", "TFE_Execute",
    "TFE_NewTensorHandle", "TFE_DeleteTensorHandle", "TFE_TensorHandleDataType",
    "TFE_TensorHandleResolve", "TFE_OpSetDevice", "TFE_ContextAddFunctionDef",
    "TFE_ContextRemoveFunction", "TFE_ContextClearCaches",
)


@cython.final
cdef class Handle:
    """A resource or a variant: a C++ object that can only be passed on to other ops."""

    cdef eager.TFE_TensorHandle* ptr
    cdef readonly object dtype

    def __init__(self):
        raise TypeError("a Handle comes only from an op")

    def __dealloc__(self):
        if self.ptr != NULL and not forked_without_threads:
            with nogil:  # an iterator waits for its threads
                eager.TFE_DeleteTensorHandle(self.ptr)
            count_handles(-1)

    def as_variant(self):
        """Return a scalar variant in the form that a session can be fed."""
        cdef Status status = Status()
        cdef VariantTensor variant = VariantTensor.__new__(VariantTensor)
        if eager.TFE_TensorHandleDataType(self.ptr) != c.TF_VARIANT:
            raise InvalidArgumentError("only a variant can be fed")
        cdef c.TF_Tensor* tensor = eager.TFE_TensorHandleResolve(self.ptr, status.ptr)
        status.check()
        count_tensors(1)
        variant.owner = own(tensor, 0)
        return variant

    def __array__(self, dtype=None, copy=None):
        raise InvalidArgumentError(
            f"a {_name(self.dtype)} has no value of its own; pass it to an op that reads it"
        )

    def __repr__(self):
        return f"<tfcy {_name(self.dtype)} handle>"


cdef struct Call:
    eager.TFE_Op* op
    int input_count
    int output_count
    Feed* feeds
    eager.TFE_TensorHandle** given  # inputs that are handles already, and NULL for the others
    c.TF_Tensor** lent  # likewise for inputs that are tensors already
    eager.TFE_TensorHandle** handles  # the outputs
    c.TF_Tensor** tensors  # the outputs that have values


@cython.final
cdef class Context:
    """The eager runtime. It holds the resources that ops create, so it is never deleted."""

    cdef eager.TFE_Context* ptr
    cdef RunCounter* run_counter
    cdef object lock
    cdef dict holders  # the reference count of each function
    cdef list released

    def __cinit__(self):
        self.lock, self.holders, self.released = threading.Lock(), {}, []
        for function in FUNCTIONS:
            require(function)
        self.run_counter = new_run_counter(True)
        cdef Status status = Status()
        cdef eager.TFE_ContextOptions* options = eager.TFE_NewContextOptions()
        with nogil:
            self.ptr = eager.TFE_NewContext(options, status.ptr)
        eager.TFE_DeleteContextOptions(options)
        status.check()

    def hold_functions(self, dict definitions not None):
        """Define serialized FunctionDefs, by name, until as many `release_functions`."""
        cdef Status status = Status()
        cdef bytes definition
        with self.lock:
            while self.released:
                name = self.released.pop()
                self.holders[name] -= 1
                if not self.holders[name]:
                    del self.holders[name]
                    eager.TFE_ContextRemoveFunction(self.ptr, c_string(name, "a name"), status.ptr)
                    status.check()
            for name, definition in definitions.items():
                if name not in self.holders:
                    eager.TFE_ContextAddFunctionDef(
                        self.ptr, definition, len(definition), status.ptr
                    )
                    status.check()
                self.holders[name] = self.holders.get(name, 0) + 1

    def release_functions(self, names):
        """Release functions at the next `hold_functions`, since a finalizer may run anywhere."""
        self.released.extend(names)

    def forget_kernels(self):
        """Drop the cached kernels, and with them the positions of their random streams."""
        if not begin_run(self.run_counter):
            raise closed_error()
        with nogil:
            eager.TFE_ContextClearCaches(self.ptr)
            end_run(self.run_counter)


@cython.final
cdef class Kernel:
    """An op with its serialized attributes, ready to run.

    `specs` has a `FeedSpec` for each input, or None for one that takes a `Handle`.
    """

    cdef Context context
    cdef bytes op_type, device
    cdef tuple specs, attrs
    cdef int output_count

    def __cinit__(
        self, Context context not None, op_type, specs, dict attrs not None, int output_count,
        device,
    ):
        self.context, self.specs, self.output_count = context, tuple(specs), output_count
        self.op_type, self.device = c_string(op_type, "the op type"), c_string(device, "the device")
        self.attrs = tuple([(c_string(key, "the attribute"), attrs[key]) for key in attrs])

    def run(self, inputs):
        """Return a Tensor or a Handle for each output."""
        cdef int i, count = len(self.specs)
        cdef Status status = Status()
        cdef Scratch memory = Scratch(
            1, count * sizeof(Feed) + 2 * (<size_t>count + self.output_count) * sizeof(void*)
        )
        cdef tuple values = tuple(inputs)  # they stay alive, whatever happens to the list
        cdef Call call
        call.input_count, call.output_count = count, self.output_count
        call.feeds = <Feed*>memory.ptr
        call.given = <eager.TFE_TensorHandle**>(call.feeds + count)
        call.lent = <c.TF_Tensor**>(call.given + count)
        call.handles = <eager.TFE_TensorHandle**>(call.lent + count)
        call.tensors = <c.TF_Tensor**>(call.handles + self.output_count)
        call.op = eager.TFE_NewOp(self.context.ptr, self.op_type, status.ptr)
        status.check()
        cdef bint had_memory
        try:
            self.configure(call.op, status)
            for i in range(count):
                take_input(&call, i, values[i], self.specs[i])
            if not begin_run(self.context.run_counter):
                raise closed_error()
            with nogil:
                had_memory = run(&call, status.ptr)
                end_run(self.context.run_counter)
            status.check()
            if not had_memory:
                raise MemoryError("no memory for a copy of an input or a result")
            return [take_output(&call, i) for i in range(call.output_count)]
        finally:
            if call.op != NULL:
                eager.TFE_DeleteOp(call.op)
            for i in range(self.output_count):
                if call.handles[i] != NULL:
                    eager.TFE_DeleteTensorHandle(call.handles[i])
                delete_tensor(call.tensors[i])
            for i in range(count):
                discard(&call.feeds[i])
            release_arrays()

    cdef int configure(self, eager.TFE_Op* op, Status status) except -1:
        cdef bytes key, value
        for key, value in self.attrs:
            eager.TFE_OpSetAttrValueProto(op, key, <char*>value, len(value), status.ptr)
            status.check()
        if self.device:
            eager.TFE_OpSetDevice(op, self.device, status.ptr)
        return status.check()


cdef int take_input(Call* call, int i, value, FeedSpec spec) except -1:
    if spec is None:
        if not isinstance(value, Handle):
            raise InvalidArgumentError(f"input {i}: expected the handle of a resource or variant")
        call.given[i] = (<Handle>value).ptr
    elif (
        type(value) is Tensor
        and (<Tensor>value).dtype is spec.dtype
        and spec.memory_use != PRIVATE
        and spec.code != c.TF_BOOL  # its bytes may have been set to more than 1
    ):
        call.lent[i] = (<Tensor>value).tensor()
    else:
        prepare(&call.feeds[i], value, spec)
    return 0


cdef inline bint failed(c.TF_Status* status) noexcept nogil:
    return c.TF_GetCode(status) != c.TSL_OK


cdef bint run(Call* call, c.TF_Status* status) noexcept nogil:
    """Execute the op. Return False if memory ran out. Any other failure is in `status`."""
    cdef eager.TFE_TensorHandle* handle
    cdef int i
    for i in range(call.input_count):
        handle = call.given[i]
        if handle == NULL:
            if call.lent[i] == NULL:
                if not open_feed(&call.feeds[i]):
                    return False
                call.lent[i] = call.feeds[i].tensor
            handle = eager.TFE_NewTensorHandle(call.lent[i], status)
            if failed(status):
                return True
        eager.TFE_OpAddInput(call.op, handle, status)
        if call.given[i] == NULL:
            eager.TFE_DeleteTensorHandle(handle)  # the op has its own reference
        if failed(status):
            return True
    eager.TFE_Execute(call.op, call.handles, &call.output_count, status)
    eager.TFE_DeleteOp(call.op)
    call.op = NULL
    if failed(status):
        return True

    for i in range(call.output_count):
        if eager.TFE_TensorHandleDataType(call.handles[i]) not in (c.TF_RESOURCE, c.TF_VARIANT):
            call.tensors[i] = eager.TFE_TensorHandleResolve(call.handles[i], status)
            if failed(status):
                return True
            count_tensors(1)
            eager.TFE_DeleteTensorHandle(call.handles[i])
            call.handles[i] = NULL
    for i in range(call.output_count):
        if call.tensors[i] != NULL and c.TF_TensorElementCount(call.tensors[i]):
            if not make_exclusive(&call.tensors[i], MAYBE_SHARED):
                return False
    return True


cdef object take_output(Call* call, int i):
    if call.handles[i] == NULL:
        return adopt(&call.tensors[i])
    cdef Handle handle = Handle.__new__(Handle)
    handle.dtype = _from_code(<int>eager.TFE_TensorHandleDataType(call.handles[i]))
    handle.ptr, call.handles[i] = call.handles[i], NULL
    count_handles(1)
    return handle
