"""Sparse and ragged values, which cross a signature as several tensors each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfcy._messages import format_shape
from tfcy._tables.columns.containers import is_column
from tfcy._values.convert import as_array, check_cast
from tfcy._values.parts import are_sound_splits, is_sound_sparse
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.specs import Shape, TensorSpec, compatible, shape_from_proto

_INT64 = np.dtype(np.int64)
_KINDS = {1: "sparse", 3: "ragged"}  # The keys are values of TypeSpecProto.TypeSpecClass.


class SparseValue(NamedTuple):
    """A sparse input or output of a signature.

    `values[i]` stands at position `indices[i]` of an array of shape `dense_shape`. This is a named
    tuple, whose parts are checked against each other when it is fed.

    Parameters
    ----------
    indices : array-like of int
        The position of each value, with shape (number of values, rank).
    values : array-like
        The elements that are present, with one dimension.
    dense_shape : array-like of int
        The shape of the whole array.

    Examples
    --------
    >>> sparse = tfcy.SparseValue(indices=[[0, 1], [1, 2]], values=[5, 7], dense_shape=[2, 3])
    >>> dense = np.zeros(sparse.dense_shape, int)
    >>> dense[tuple(np.transpose(sparse.indices))] = sparse.values
    >>> dense
    array([[0, 5, 0],
           [0, 0, 7]])
    """

    indices: Any
    values: Any
    dense_shape: Any


class RaggedValue(NamedTuple):
    """An input or output of a signature whose rows have different lengths.

    Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. This is a named tuple, whose parts are
    checked against each other when it is fed.

    Parameters
    ----------
    values : array-like or RaggedValue
        The elements of all rows, one after another. Nest a `RaggedValue` here for each further
        ragged dimension.
    row_splits : array-like of int
        Where each row starts, from 0 upwards, and then the number of values.

    Examples
    --------
    >>> from itertools import pairwise
    >>> ragged = tfcy.RaggedValue(values=[1, 2, 3], row_splits=[0, 2, 2, 3])
    >>> [ragged.values[start:stop] for start, stop in pairwise(ragged.row_splits)]
    [[1, 2], [], [3]]
    """

    values: Any
    row_splits: Any


# Pickles then use the public names, which will not move.
SparseValue.__module__ = RaggedValue.__module__ = "tfcy"


class SparseSpec(TensorSpec):
    """The `TensorSpec` of a `SparseValue` in a signature's `inputs` or `outputs`.

    Its `shape` is the dense shape, and its `dtype` is that of the values.
    """

    __slots__ = ()


class RaggedSpec(TensorSpec):
    """The `TensorSpec` of a `RaggedValue` in a signature's `inputs` or `outputs`.

    Its `shape` has None for each ragged dimension, and its `dtype` is that of the values.
    """

    __slots__ = ("_ragged_rank",)

    def __init__(self, shape: Iterable[int | None] | None, dtype: object, ragged_rank: int) -> None:
        super().__init__(shape, dtype)
        self._ragged_rank = ragged_rank

    @property
    def ragged_rank(self) -> int:
        """The number of ragged dimensions, each of which has its own row splits."""
        return self._ragged_rank

    def _key(self) -> tuple[object, ...]:
        return *super()._key(), self._ragged_rank


def kind_of(info: Any) -> str:
    """Say what a TensorInfo describes: 'dense', 'sparse', 'ragged' or another 'composite'."""
    if info.HasField("composite_tensor"):
        return _KINDS.get(info.composite_tensor.type_spec.type_spec_class, "composite")
    return "sparse" if info.HasField("coo_sparse") else "dense"


def declared_shape(info: Any) -> Shape:
    """Return the shape that a TensorInfo declares. For a sparse value, that is the dense shape."""
    type_spec = info.composite_tensor.type_spec
    if type_spec.type_spec_class in _KINDS:
        return shape_from_proto(type_spec.type_state.tuple_value.values[0].tensor_shape_value)
    return shape_from_proto(info.tensor_shape) if info.HasField("tensor_shape") else None


def spread_parts(values: Mapping[str, Any]) -> dict[str, Any]:
    """Give each part of a value a name of its own, such as 'key.indices', for flat formats."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, SparseValue | RaggedValue):
            flat.update(spread_parts({f"{key}.{k}": part for k, part in value._asdict().items()}))
        else:
            flat[key] = value
    return flat


def gather_parts(flat: Mapping[str, Any], specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """Undo `spread_parts`."""
    values = dict(flat)
    for key, spec in specs.items():
        if type(spec) is TensorSpec:
            continue
        names = _spread_names(key, spec)
        if all(name in values for name in names):
            values[key] = nest(spec, [values.pop(name) for name in names])
    return values


def _spread_names(key: str, spec: TensorSpec) -> list[str]:
    """Return the names that `spread_parts` gives a value's parts, in the order of `split`."""
    if not isinstance(spec, RaggedSpec):
        return [f"{key}.{field}" for field in SparseValue._fields]
    row_splits = []
    for _ in range(spec.ragged_rank):
        row_splits.append(f"{key}.row_splits")
        key += ".values"
    return [key, *row_splits]


def guess_composite_spec(key: str, specs: Mapping[str, TensorSpec]) -> TensorSpec | None:
    """Return the sparse or ragged spec whose parts could be the inputs `key`, `key_1` and so on.

    Return None if their shapes and dtypes fit neither. This is a guess, since a signature does
    not record that its inputs are parts; see `make_spreader`.
    """
    parts = [specs[key]]
    while (part := specs.get(f"{key}_{len(parts)}")) is not None:
        parts.append(part)
    if len(parts) == 1 or any(type(part) is not TensorSpec or not part.shape for part in parts):
        return None
    shapes: list[Any] = [part.shape for part in parts]
    if len(parts) == 3:
        indices, values, dense_shape = shapes
        if dense_shape != (None,) and indices == (None, *dense_shape) and values == (None,):
            return SparseSpec([None] * dense_shape[0], parts[1].dtype)
    if all(part.dtype.kind == "i" and len(part.shape or ()) == 1 for part in parts[1:]):
        levels = len(parts) - 1
        return RaggedSpec([None] * levels + list(shapes[0]), parts[0].dtype, levels)
    return None


def make_spreader(specs: Mapping[str, TensorSpec]) -> Callable[[dict[str, Any]], Any] | None:
    """Return a function that spreads a request's sparse and ragged values over several inputs.

    `tf.saved_model.save` lists the parts of an input 'a' as the inputs 'a', 'a_1' and so on. If
    `specs` has no such names, return None.
    """
    keys = [key for key in specs if f"{key}_1" in specs and type(specs[key]) is TensorSpec]
    if not keys:
        return None

    def spread(given: dict[str, Any]) -> dict[str, Any]:
        for key in keys:
            if f"{key}_1" in given:
                continue
            spec = _spec_of_kind(given.get(key))
            if spec is not None:
                first, *rest = split(f"input {key!r}", spec, given[key])
                numbered = {f"{key}_{i}": part for i, part in enumerate(rest, 1)}
                given = {**given, key: first, **numbered}
        return given

    return spread


def _spec_of_kind(value: Any) -> TensorSpec | None:
    """Return a spec of any shape for a sparse or ragged value, and None for a dense one."""
    ragged_rank = 0
    while hasattr(value, "row_splits"):
        value = value.values
        ragged_rank += 1
    if ragged_rank:
        return RaggedSpec(None, object, ragged_rank)
    return SparseSpec(None) if hasattr(value, "dense_shape") else None


def split(label: str, spec: TensorSpec, value: object) -> list[object]:
    """Return the parts of a sparse or ragged value, in the order of the signature's tensors.

    The parts are checked against each other, because TensorFlow's kernels trust them to agree.
    """
    if isinstance(spec, RaggedSpec):
        if type(value) is RaggedValue and spec.ragged_rank == 1 and are_sound_splits(*value):
            return list(value)
    elif type(value) is SparseValue and is_sound_sparse(*value, spec.shape):
        return list(value)
    try:
        if isinstance(spec, RaggedSpec):
            return _split_ragged(spec, value)
        return _split_sparse(spec, value)
    except InvalidArgumentError as error:
        raise _in_context(error, label) from None


def nest(spec: TensorSpec, parts: Sequence[object]) -> object:
    """Put parts, in the order that `split` gives, into the value that `spec` describes."""
    if isinstance(spec, SparseSpec):
        return SparseValue(*parts)
    value = parts[0]
    for row_splits in reversed(parts[1:]):
        value = RaggedValue(value, row_splits)
    return value


def _fields(value: object, kind: type[SparseValue] | type[RaggedValue]) -> list[Any]:
    """Return the parts of any object that has the fields of `kind`."""
    if not all(hasattr(value, field) for field in kind._fields):
        raise InvalidArgumentError(
            f"expected a tfcy.{kind.__name__}({', '.join(kind._fields)}), "
            f"got {type(value).__name__}"
        )
    return [getattr(value, field) for field in kind._fields]


def _integers(value: object, name: str) -> np.ndarray[Any, Any]:
    try:
        return check_cast(as_array(value, _INT64), _INT64)
    except InvalidArgumentError as error:
        raise _in_context(error, name) from None


def _length(values: Any) -> int:
    """Return the number of rows in the `values` of a sparse or ragged value."""
    if hasattr(values, "row_splits"):
        return _length(values.row_splits) - 1
    shape = values.shape if hasattr(values, "shape") else None
    if shape is None and (isinstance(values, list | tuple) or is_column(values)):
        return len(values)
    if not shape:
        raise InvalidArgumentError("values must be an array with at least one dimension")
    return int(shape[0])


def _split_sparse(spec: TensorSpec, value: object) -> list[object]:
    indices, values, dense_shape = _fields(value, SparseValue)
    indices = _integers(indices, "indices")
    dense_shape = _integers(dense_shape, "dense_shape")

    if dense_shape.ndim != 1 or (dense_shape < 0).any():
        raise InvalidArgumentError(f"dense_shape must be a list of sizes, got {dense_shape}")
    shape = tuple(dense_shape.tolist())
    if not compatible(spec.shape, shape):
        raise InvalidArgumentError(f"expected dense shape {format_shape(spec.shape)}, got {shape}")
    expected = _length(values), len(shape)
    if indices.size == 0 and 0 in expected:
        indices = indices.reshape(expected)
    if indices.shape != expected:
        raise InvalidArgumentError(
            f"expected indices of shape {expected}, a row for each value, got {indices.shape}"
        )
    outside = ((indices < 0) | (indices >= dense_shape)).any(axis=1)
    if outside.any():
        row = outside.argmax()
        raise InvalidArgumentError(
            f"indices[{row}] = {indices[row].tolist()} is outside the dense shape {shape}"
        )
    return [indices, values, dense_shape]


def _split_ragged(spec: RaggedSpec, value: object) -> list[object]:
    levels: list[object] = []
    for _ in range(spec.ragged_rank):
        value, row_splits = _fields(value, RaggedValue)
        row_splits = _integers(row_splits, "row_splits")
        length = _length(value)
        if not (
            row_splits.ndim == 1
            and row_splits.size
            and row_splits[0] == 0
            and row_splits[-1] == length
            and (row_splits[:-1] <= row_splits[1:]).all()
        ):
            raise InvalidArgumentError(
                f"row_splits must rise from 0 to the number of values, {length}; got {row_splits}"
            )
        levels.append(row_splits)
    if hasattr(value, "row_splits"):
        raise InvalidArgumentError(f"expected {spec.ragged_rank} level(s) of row_splits, got more")
    return [value, *levels]
