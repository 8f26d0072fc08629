"""The owner of a `TF_CheckpointReader`."""

cimport cython
from libc.stdint cimport int64_t

from tfcy cimport _capi_experimental as experimental
from tfcy._core.scratch cimport Scratch
from tfcy._platform.stats cimport count_handles
from tfcy._tensorflow.runtime cimport require
from tfcy._tensorflow.status cimport Status, c_string
from tfcy._values.ownership cimport TensorHandle

import os
import threading

cdef tuple FUNCTIONS = (
    "TF_NewCheckpointReader",
    "TF_DeleteCheckpointReader",
    "TF_CheckpointReaderSize",
    "TF_CheckpointReaderGetVariable",
    "TF_CheckpointReaderGetVariableDataType",
    "TF_CheckpointReaderGetVariableNumDims",
    "TF_CheckpointReaderGetVariableShape",
    "TF_CheckpointReaderGetTensor",
)


@cython.final
cdef class CheckpointReader:
    """Reads the tensors of a checkpoint.

    It asks TensorFlow only about the names that TensorFlow listed, since any other name aborts.
    """

    cdef experimental.TF_CheckpointReader* ptr
    cdef object lock  # the reader has one cursor

    def __cinit__(self, prefix):
        for function in FUNCTIONS:
            require(function)
        cdef bytes encoded = os.fsencode(prefix)
        cdef const char* name = encoded
        cdef Status status = Status()
        with nogil:
            self.ptr = experimental.TF_NewCheckpointReader(name, status.ptr)
        if self.ptr != NULL:
            count_handles(1)
        status.check()
        self.lock = threading.Lock()

    def __dealloc__(self):
        if self.ptr != NULL:
            experimental.TF_DeleteCheckpointReader(self.ptr)
            count_handles(-1)

    def entries(self):
        """Return the name, dtype code and shape of each tensor."""
        cdef Status status = Status()
        cdef const char* name
        cdef Scratch dims
        cdef int rank
        entries = []
        for i in range(experimental.TF_CheckpointReaderSize(self.ptr)):
            name = experimental.TF_CheckpointReaderGetVariable(self.ptr, i)
            rank = experimental.TF_CheckpointReaderGetVariableNumDims(self.ptr, name)
            dims = Scratch(rank, sizeof(int64_t))
            experimental.TF_CheckpointReaderGetVariableShape(
                self.ptr, name, <int64_t*>dims.ptr, rank, status.ptr
            )
            status.check()
            entries.append((
                name.decode("utf-8", "surrogateescape"),
                <int>experimental.TF_CheckpointReaderGetVariableDataType(self.ptr, name),
                tuple([size for size in (<int64_t*>dims.ptr)[:rank]]),
            ))
        return entries

    def read(self, name):
        """Return the tensor of this name, as a `TensorHandle`."""
        cdef bytes encoded = c_string(name, "the name")
        cdef const char* c_name = encoded
        cdef Status status = Status()
        cdef TensorHandle tensor = TensorHandle()
        with self.lock, nogil:
            tensor.ptr = experimental.TF_CheckpointReaderGetTensor(self.ptr, c_name, status.ptr)
        status.check()
        return tensor
