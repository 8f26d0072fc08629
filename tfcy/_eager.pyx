"""Runs single ops at once, through the same feed and fetch paths as a session."""

cimport cython

from tfcy cimport _capi as c
from tfcy cimport _capi_eager as eager
from tfcy._feed cimport Feed, FeedSpec, discard, open_feed, prepare
from tfcy._fetch cimport MAYBE_SHARED, claim
from tfcy._gate cimport Gate, enter, leave, open_gate, pools_lost, refusal
from tfcy._ownership cimport delete_tensor, release_arrays
from tfcy._runtime cimport require
from tfcy._stats cimport count_handles, count_tensors
from tfcy._status cimport Scratch, Status, c_string
from tfcy._tensor cimport adopt

from tfcy.dtypes import _from_code, _name
from tfcy.errors import InvalidArgumentError

cdef tuple FUNCTIONS = (
    "TFE_NewContextOptions", "TFE_DeleteContextOptions", "TFE_NewContext",
    "TFE_NewOp", "TFE_DeleteOp", "TFE_OpSetAttrValueProto", "TFE_OpAddInput", "TFE_Execute",
    "TFE_NewTensorHandle", "TFE_DeleteTensorHandle", "TFE_TensorHandleDataType",
    "TFE_TensorHandleResolve",
)


@cython.final
cdef class Handle:
    """A resource or a variant: a C++ object that can only be passed on to other ops."""

    cdef eager.TFE_TensorHandle* ptr
    cdef readonly object dtype

    def __init__(self):
        raise TypeError("a Handle comes only from an op")

    def __dealloc__(self):
        if self.ptr != NULL and not pools_lost:
            with nogil:  # an iterator waits for its threads
                eager.TFE_DeleteTensorHandle(self.ptr)
            count_handles(-1)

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
    eager.TFE_TensorHandle** handles  # the outputs
    c.TF_Tensor** tensors  # the outputs that have values


@cython.final
cdef class Context:
    """The eager runtime. It holds the resources that ops create, so it is never deleted."""

    cdef eager.TFE_Context* ptr
    cdef Gate* gate

    def __cinit__(self):
        for function in FUNCTIONS:
            require(function)
        self.gate = open_gate()
        cdef Status status = Status()
        cdef eager.TFE_ContextOptions* options = eager.TFE_NewContextOptions()
        with nogil:
            self.ptr = eager.TFE_NewContext(options, status.ptr)
        eager.TFE_DeleteContextOptions(options)
        status.check()

    def execute(self, op_type, list inputs not None, dict attrs not None, int output_count):
        """Run an op, and return a Tensor or a Handle for each output.

        An input is a Handle or a (value, FeedSpec) pair. An attribute is a serialized AttrValue.
        """
        cdef Status status = Status()
        cdef Scratch feeds = Scratch(len(inputs), sizeof(Feed))
        cdef Scratch pointers = Scratch(len(inputs) + 2 * <size_t>output_count, sizeof(void*))
        cdef Call call
        call.input_count, call.output_count = len(inputs), output_count
        call.feeds = <Feed*>feeds.ptr
        call.given = <eager.TFE_TensorHandle**>pointers.ptr
        call.handles = call.given + call.input_count
        call.tensors = <c.TF_Tensor**>(call.handles + output_count)
        call.op = eager.TFE_NewOp(self.ptr, c_string(op_type, "the op type"), status.ptr)
        status.check()
        cdef bint had_memory
        cdef bytes value
        cdef int i
        try:
            for key, value in attrs.items():
                eager.TFE_OpSetAttrValueProto(
                    call.op, c_string(key, "the attribute"), <char*>value, len(value), status.ptr
                )
                status.check()
            for i, item in enumerate(inputs):
                if isinstance(item, Handle):
                    call.given[i] = (<Handle>item).ptr
                else:
                    prepare(&call.feeds[i], item[0], <FeedSpec?>item[1])
            if not enter(self.gate):
                raise refusal()
            with nogil:
                had_memory = run(&call, status.ptr)
                leave(self.gate)
            status.check()
            if not had_memory:
                raise MemoryError("no memory for a copy of an input or a result")
            return [take_output(&call, i) for i in range(call.output_count)]
        finally:
            if call.op != NULL:
                eager.TFE_DeleteOp(call.op)
            for i in range(output_count):
                if call.handles[i] != NULL:
                    eager.TFE_DeleteTensorHandle(call.handles[i])
                delete_tensor(call.tensors[i])
            for i in range(call.input_count):
                discard(&call.feeds[i])
            release_arrays()


cdef inline bint failed(c.TF_Status* status) noexcept nogil:
    return c.TF_GetCode(status) != c.TSL_OK


cdef bint run(Call* call, c.TF_Status* status) noexcept nogil:
    """Return False if memory ran out. Any other failure is in `status`."""
    cdef eager.TFE_TensorHandle* handle
    cdef int i
    for i in range(call.input_count):
        handle = call.given[i]
        if handle == NULL:
            if not open_feed(&call.feeds[i]):
                return False
            handle = eager.TFE_NewTensorHandle(call.feeds[i].tensor, status)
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
            if not claim(&call.tensors[i], MAYBE_SHARED):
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
