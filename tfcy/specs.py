"""Descriptions of values: what a signature takes and gives."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._messages import format_shape
from tfcy.errors import InvalidArgumentError

Shape = tuple[int | None, ...] | None
"""None stands for a dimension that is not known, or for the whole shape when the rank is not."""

_MAX_RANK = 254  # TensorFlow aborts above it
_MAX_ELEMENTS = 2**63 - 1


def as_shape(shape: Iterable[int | None] | None) -> Shape:
    """Check a shape that a caller wrote, in which -1 also stands for a dimension not known."""
    if shape is None:
        return None
    try:
        dims = tuple(None if size in (None, -1) else operator.index(size or 0) for size in shape)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{shape!r} is not a shape: a list of integers") from None
    if len(dims) > _MAX_RANK:
        raise InvalidArgumentError(f"a shape has rank {len(dims)}; the limit is {_MAX_RANK}")
    elements = 1
    for size in filter(None, dims):
        elements *= size
        if size < 0 or elements > _MAX_ELEMENTS:
            raise InvalidArgumentError(f"the shape {dims} is negative or too large")
    return dims


def shape_from_proto(proto: Any) -> Shape:
    return None if proto.unknown_rank else tuple(None if d.size < 0 else d.size for d in proto.dim)


def shape_to_proto(shape: Shape, proto: Any) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)


def compatible(first: Shape, second: Shape) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def merge_shapes(first: Shape, second: Shape) -> Shape:
    """Return what two descriptions of one value say together. The first wins a conflict."""
    if first is None or second is None or not compatible(first, second):
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


class TensorSpec:
    """The shape and dtype of a tensor."""

    __slots__ = ("_dtype", "_name", "_shape")

    def __init__(
        self,
        shape: Iterable[int | None] | None,
        dtype: object = np.float32,
        name: str | None = None,
    ) -> None:
        self._name = name
        self._shape = as_shape(shape)
        self._dtype = dtypes.as_dtype(dtype)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def name(self) -> str | None:
        """The name of the input in a saved signature. It is not compared."""
        return self._name

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        return TensorSpec(tensor.shape, tensor.dtype, name)

    def is_compatible_with(self, other: Any) -> bool:
        """Tell whether one value could fit both this and a spec, tensor, output or array."""
        described = other if hasattr(other, "dtype") else dtypes._read_array(other)
        try:
            same_dtype = dtypes.as_dtype(described.dtype) == self._dtype
        except InvalidArgumentError:
            return False
        return same_dtype and compatible(self._shape, described.shape)

    def check(self, value: Any) -> None:
        """Raise, and say what differs, unless `is_compatible_with(value)`."""
        if not self.is_compatible_with(value):
            got = value if hasattr(value, "dtype") else dtypes._read_array(value)
            raise InvalidArgumentError(
                f"expected {dtypes._name(self._dtype)} of shape {format_shape(self._shape)}, got "
                f"{dtypes._name(got.dtype)} of shape {format_shape(got.shape)}"
            )

    def _key(self) -> tuple[object, ...]:
        return type(self), self._shape, self._dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={format_shape(self._shape)}, "
            f"dtype={dtypes._name(self._dtype)})"
        )


TensorSpec.__module__ = "tfcy"  # a pickle names it, and must outlive the private layout
