"""What the rules for sparse and ragged values share: checks of their parts, and dtypes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfcy import dtypes
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.table import expect, measured_size, measured_sizes, static_int, verify
from tfcy._compiler.values import FLOAT, INT32, INT64, DType, is_static, object_array
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim, Shape, is_at_least, product
from tfcy.errors import ResourceExhaustedError

_COMPUTED = (FLOAT, np.dtype("float64"), INT32, INT64)
_MAX_ELEMENTS = 2**59  # NumPy has a limit even for empty arrays


def widened(b: Builder, x: Value) -> Value:
    """Return numbers in a dtype that the routines compute in, which holds all of them."""
    if x.dtype in _COMPUTED:
        return x
    is_narrow = x.dtype.kind in "iu" and x.dtype.itemsize < INT64.itemsize
    expect(is_narrow, f"it works on {dtypes._name(x.dtype)}")
    return b.cast(x, INT32 if x.dtype.itemsize < INT32.itemsize else INT64)


def as_matrix(b: Builder, x: Value, outer_axes: int = 1) -> Value:
    return b.reshape(x, (product(x.shape[:outer_axes]), product(x.shape[outer_axes:])))


def vector_of(b: Builder, dims: Sequence[Dim], dtype: DType = INT64) -> Value:
    return b.from_known(object_array(dims, (len(dims),)), dtype)


def _non_negative(b: Builder, dims: Sequence[Dim]) -> Shape:
    for dim in dims:
        b.require(dim, 0, "Dimension {} must be >= {}")
    return tuple(dims)


def checked_shape(b: Builder, dims: Sequence[Dim]) -> Shape:
    """Return sizes that come from values as the shape of a result."""
    shape = _non_negative(b, dims)
    if is_static(shape):
        b.require(2**63 - 1, product(shape), "a shape has {1} elements, which overflows int64")
        if not is_at_least(_MAX_ELEMENTS, product(dim for dim in shape if dim != 0)):
            raise Invalid(f"OOM when allocating the shape {[*shape]}", ResourceExhaustedError)
    return shape


def sparse_shape(b: Builder, shape: Value) -> Shape:
    """Return the sizes in the shape of a sparse value, whose product may be any number."""
    return _non_negative(b, measured_sizes(b, shape))


def count_in(b: Builder, count: Value, name: str) -> Dim:
    """Return a scalar that must not be negative as a size."""
    verify(not count.shape, name + " must be a scalar, but has the shape {}", count.shape)
    size = measured_size(b, count)
    b.require(size, 0, name + " ({}) must be non-negative")
    return size


def check_sparse(b: Builder, indices: Value, values: Value | None, shape: Value) -> tuple[Dim, int]:
    """Check that the parts of a sparse value fit. Return its number of items, and its rank."""
    verify(len(indices.shape) == 2, "indices must be a matrix, but has the shape {}", indices.shape)
    verify(len(shape.shape) == 1, "the shape must be a vector, but has the shape {}", shape.shape)
    count = indices.shape[0]
    if values is not None:
        verify(len(values.shape) == 1, "values must be a vector, not of shape {}", values.shape)
        count = b.unify(count, values.shape[0])
    return count, static_int(b.unify(indices.shape[1], shape.shape[0]))


def offsets_in(b: Builder, indices: Value, shape: Value, target: Sequence[Dim]) -> Value:
    """Check places against `shape`, and return where they are in a tensor that broadcasts to it."""
    return b.invoke("sparse_offsets", [indices, shape], [(INT64, indices.shape[:1])], target)[0]


def distinct_places(b: Builder, indices: Value, limit: int = -1) -> list[Value]:
    """Return the distinct rows of coordinates in order, and which of those each row is.

    If `limit` is not negative, a row whose last coordinate reaches it is dropped, and gives -1.
    """
    outputs: list[Output] = [(INT64, (Found(), indices.shape[1])), (INT64, indices.shape[:1])]
    return b.invoke("distinct_places", [indices], outputs, [limit], can_fail=False)


def kept(b: Builder, mask: Value, *parts: Value) -> list[Value]:
    """Return the items of each part for which a vector of bools holds."""
    [chosen] = b.invoke("where", [mask], [(INT64, (Found(),))], can_fail=False)
    return [x if mask.shape == (0,) else b.gather(x, chosen, 0) for x in parts]
