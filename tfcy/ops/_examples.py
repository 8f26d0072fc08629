"""Parsing serialized `tf.train.Example` messages."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfcy import dtypes
from tfcy import raw_ops as raw
from tfcy._messages import format_shape
from tfcy._tensor import Tensor
from tfcy._values.composite import SparseValue
from tfcy.building import scopes
from tfcy.building.values import Like, conform, convert_to_tensor
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.ops import _shapes
from tfcy.specs import TensorSpec, as_shape


class FixedLenFeature(NamedTuple):
    """Describes a feature that has the same shape in every example.

    Parameters
    ----------
    shape : sequence of int
        The feature's shape in one example.
    dtype : dtype-like
        float32, int64 or string.
    default_value : tensor-like, optional
        The value for an example that lacks the feature. Without it, each example must have the
        feature.

    Examples
    --------
    >>> features = {"age": tfcy.ops.io.FixedLenFeature([], "int64", default_value=-1)}
    >>> tfcy.ops.io.parse_single_example(b"", features)["age"].numpy()
    array(-1)
    """

    shape: Sequence[int]
    dtype: object
    default_value: Like = None


class VarLenFeature(NamedTuple):
    """Describes a feature with any number of values, which is parsed into a `SparseValue`.

    Parameters
    ----------
    dtype : dtype-like
        float32, int64 or string.

    Examples
    --------
    >>> example = tfcy.protos.Example()
    >>> example.features.feature["ids"].int64_list.value.extend([4, 7])
    >>> features = {"ids": tfcy.ops.io.VarLenFeature("int64")}
    >>> tfcy.ops.io.parse_example([example.SerializeToString()], features)["ids"].values.numpy()
    array([4, 7])
    """

    dtype: object


_Features = Mapping[str, FixedLenFeature | VarLenFeature]


def parse_example(serialized: Like, features: _Features, *, name: str | None = None) -> Any:
    """Parse serialized `Example` messages into tensors.

    Parameters
    ----------
    serialized : tensor-like
        One message, or a vector of them.
    features : dict
        A `FixedLenFeature` or a `VarLenFeature` for each name to read.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    dict
        A tensor for each `FixedLenFeature`, and a `SparseValue` for each `VarLenFeature`. For a
        vector of messages, each has a leading batch dimension.

    Raises
    ------
    InvalidArgumentError
        If `features` is invalid, a message is unreadable, or a feature is missing or has another
        dtype or size.

    Notes
    -----
    TensorFlow's other kinds of feature, such as `RaggedFeature`, are not supported, nor is
    `example_names`.

    Examples
    --------
    >>> example = tfcy.protos.Example()
    >>> example.features.feature["age"].int64_list.value.append(42)
    >>> features = {"age": tfcy.ops.io.FixedLenFeature([], "int64", default_value=-1)}
    >>> tfcy.ops.io.parse_example([example.SerializeToString(), b""], features)["age"].numpy()
    array([42, -1])
    """
    if not isinstance(features, Mapping) or not features:
        raise InvalidArgumentError("features must be a dict with at least one feature")
    dense: dict[str, tuple[Any, Like]] = {}
    sparse: dict[str, Any] = {}
    with scopes.in_graph(scopes.graph_for([serialized])):
        for key, feature in features.items():
            try:
                dtype = _dtype_of(feature)
                if isinstance(feature, FixedLenFeature):
                    dense[key] = _shape_and_default(feature, dtype)
                else:
                    sparse[key] = dtype
            except InvalidArgumentError as error:
                raise _in_context(error, f"feature {key!r}") from None
        parsed = raw.ParseExampleV2(
            serialized,
            names=[],
            sparse_keys=list(sparse),
            dense_keys=list(dense),
            ragged_keys=[],
            dense_defaults=[default for _, default in dense.values()],
            num_sparse=len(sparse),
            sparse_types=list(sparse.values()),
            ragged_value_types=[],
            ragged_split_types=[],
            dense_shapes=[shape for shape, _ in dense.values()],
            name=name,
        )
    found = dict(zip(dense, parsed.dense_values, strict=True))
    sparse_values = map(
        SparseValue, parsed.sparse_indices, parsed.sparse_values, parsed.sparse_shapes
    )
    found.update(zip(sparse, sparse_values, strict=True))
    return {key: found[key] for key in features}


def parse_single_example(serialized: Like, features: _Features, *, name: str | None = None) -> Any:
    """Parse one serialized `Example` message into tensors.

    Parameters
    ----------
    serialized : tensor-like
        A scalar string.
    features : dict
        A `FixedLenFeature` or a `VarLenFeature` for each name to read.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    dict
        A tensor for each `FixedLenFeature`, and a `SparseValue` for each `VarLenFeature`.

    Raises
    ------
    InvalidArgumentError
        If `serialized` is not a scalar, or for the reasons that `parse_example` gives.

    Examples
    --------
    >>> example = tfcy.protos.Example()
    >>> example.features.feature["age"].int64_list.value.append(42)
    >>> features = {"age": tfcy.ops.io.FixedLenFeature([], "int64")}
    >>> tfcy.ops.io.parse_single_example(example.SerializeToString(), features)["age"].numpy()
    array(42)
    """
    return parse_example(conform(serialized, TensorSpec((), "string")), features, name=name)


def _dtype_of(feature: object) -> Any:
    """Check that `feature` is one that an `Example` can hold, and return its dtype."""
    if not isinstance(feature, FixedLenFeature | VarLenFeature):
        raise InvalidArgumentError(
            f"expected a FixedLenFeature or a VarLenFeature, got {type(feature).__name__}"
        )
    dtype = dtypes.as_dtype(feature.dtype)
    if dtypes._name(dtype) not in ("float32", "int64", "string"):
        raise InvalidArgumentError(
            f"an Example holds float32, int64 or string, not {dtypes._name(dtype)}"
        )
    return dtype


def _shape_and_default(feature: FixedLenFeature, dtype: Any) -> tuple[Any, Like]:
    """Return a feature's shape and default. An empty default makes the feature required."""
    shape: Any = as_shape(feature.shape)
    if shape is None or None in shape:
        raise InvalidArgumentError(
            f"the shape {format_shape(shape)} is not fixed; use a VarLenFeature"
        )
    if feature.default_value is None:
        return shape, Tensor([], dtype)
    default = convert_to_tensor(feature.default_value, dtype)
    if isinstance(default, Tensor) and default.size != math.prod(shape):
        raise InvalidArgumentError(f"a default of shape {default.shape} does not fit {shape}")
    return shape, _shapes.reshape(default, _shapes.as_vector(shape))
