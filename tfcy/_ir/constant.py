"""`Constant`: the value of a `Const` op, held by reference and read only when it is needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._values import tensor_protos

Array = np.ndarray[Any, Any]
LARGE_BYTES = 1 << 12  # from here on, a constant is a weight of its model, and no part of a program


@dataclass(eq=False)
class Constant:
    """The dtype and the shape of a constant, with a function that reads its elements."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read: Callable[[], Array]
    """Returns the elements. The caller must not change them."""
    key: Hashable = None
    """The `key` of its node, which identifies it in every excerpt of one graph, or None."""

    @classmethod
    def from_array(cls, array: Array) -> Constant:
        return cls(array.dtype, array.shape, lambda: array)

    @classmethod
    def from_proto(cls, proto: Any, key: Hashable = None) -> Constant:
        shape = tuple(dim.size for dim in proto.tensor_shape.dim)
        dtype = dtypes._from_code(proto.dtype)
        return cls(dtype, shape, partial(tensor_protos.decode, proto), key)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def encoded_bytes(self) -> int:
        """Return about how many bytes its elements take in a GraphDef, and never fewer."""
        if self.dtype.hasobject:
            return self.nbytes + sum(map(len, self.read().flat))
        return self.nbytes
