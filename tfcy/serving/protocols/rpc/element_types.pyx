"""The dtypes that the fast path knows, and how the messages of both protocols spell them."""

cimport cython

cimport numpy as cnp

import numpy as np

from tfcy import dtypes, protos
from tfcy._values import tensor_protos
from tfcy.serving import messages
from tfcy.serving.protocols import open_inference, open_inference_grpc

cnp.import_array()


@cython.final
cdef class ElementType:
    """A dtype, with its code in a `TensorProto` and its Open Inference `datatype`."""

    def __cinit__(self, str datatype):
        dtype = self.dtype = dtypes.as_dtype(open_inference.DTYPES[datatype])
        self.itemsize, self.code = dtype.itemsize, dtypes._to_code(dtype)
        self.datatype = datatype.encode()
        name, stored = tensor_protos._field(dtype)
        self.tensor_field = protos.TensorProto.DESCRIPTOR.fields_by_name[name].number
        if listed := open_inference_grpc.CONTENTS.get(datatype):
            contents = messages.POOL.FindMessageTypeByName("inference.InferTensorContents")
            self.contents_field = contents.fields_by_name[listed[0]].number
        kind = np.dtype(stored).kind
        self.listing = STRINGS if kind == "O" else RAW if kind == "f" else VARINTS
        if kind == "b":
            self.highest = 1
        elif self.listing == VARINTS:
            limits = np.iinfo(np.int64 if self.itemsize == 8 else stored)
            self.lowest, self.highest = limits.min, limits.max


BY_CODE, BY_DATATYPE, BY_DTYPE = {}, {}, {}
cdef ElementType element
for _datatype in open_inference.DTYPES.keys() - {"BF16"}:  # which would import ml_dtypes
    element = ElementType(_datatype)
    BY_CODE[element.code] = BY_DATATYPE[element.datatype] = BY_DTYPE[element.dtype] = element
