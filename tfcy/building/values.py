"""Turns any value into a tensor, or into an output where a graph is being built."""

from __future__ import annotations

from typing import Any, TypeAlias

from tfcy import dtypes
from tfcy._ir import names
from tfcy._tensor import Tensor
from tfcy._tensorflow.eager import Handle
from tfcy._values.convert import _kind
from tfcy._values.operators import Operand
from tfcy.building import scopes
from tfcy.building.bound_op import add_constant
from tfcy.building.dispatch import Readable, registered
from tfcy.building.type_inference import default_dtype
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Output
from tfcy.specs import Shape, TensorSpec, merge_shapes

Value: TypeAlias = Tensor | Output
Like: TypeAlias = Any
"""A `Value`, a variable, or anything that can be fed."""


def convert_to_tensor(value: Like, dtype: object = None, name: str | None = None) -> Value:
    """Return a tensor or an output as it is, read a variable, and copy anything else.

    Parameters
    ----------
    value : array_like, Tensor, Output or Variable
        The value. A list that holds tensors or outputs is stacked.
    dtype : dtype-like, optional
        The dtype of the result. By default an array keeps its own, and Python's integers become
        int32 and its floats float32, where they fit.
    name : str, optional
        The name of the op, if one is added to a graph.

    Returns
    -------
    Tensor or Output
        The value, which is an `Output` in a graph or a function.

    Raises
    ------
    InvalidArgumentError
        If the value does not fit `dtype`, or is ragged. A tensor, an output or a variable
        is never cast; use `ops.cast`.

    Examples
    --------
    >>> tfcy.ops.convert_to_tensor([1, 2]).numpy()
    array([1, 2], dtype=int32)
    >>> tfcy.ops.convert_to_tensor([1, 2], "float32").numpy()
    array([1., 2.], dtype=float32)
    """
    graph = scopes.graph_for([value])
    if isinstance(value, Readable):
        value = value.read_value()
    elif isinstance(value, list | tuple) and scopes.holds_operands(value):
        value = registered("Pack")(value, T=dtype, name=name)
    if isinstance(value, Operand | Handle):
        actual = value.dtype  # type: ignore[union-attr]
        if dtype is not None and actual != dtypes.as_dtype(dtype):
            raise InvalidArgumentError(
                f"expected dtype {dtypes._name(dtypes.as_dtype(dtype))}, got "
                f"{dtypes._name(actual)}; use tfcy.ops.cast"
            )
    else:
        copy = True if graph is None else None  # a graph makes its own copy of a constant
        try:
            value = Tensor(value, default_dtype(value) if dtype is None else dtype, copy)
        except InvalidArgumentError as error:
            raise _in_context(error, "cannot make a constant") from None
    if graph is None:
        return value
    if isinstance(value, Output):
        return graph._adopt(value, "the value")
    if isinstance(value, Handle):
        return graph._capture(value, "the value")
    if name is not None:
        names.check_op_name(name)
    return add_constant(graph, value, name)


def alike(*values: Like) -> list[Value]:
    """Convert values to one dtype, as an op would: the first operand's, else the first array's."""
    first = min(values, key=lambda v: (not isinstance(v, Operand), not hasattr(v, "dtype")))
    has_float = not hasattr(first, "dtype") and any(type(value) is float for value in values)
    dtype = "float32" if has_float else default_dtype(first)
    with scopes.in_graph(scopes.graph_for(values)):
        return [convert_to_tensor(value, dtype) for value in values]


def with_shape(value: Value, shape: Shape) -> Value:
    """Tell a graph the shape that a value is known to have."""
    if isinstance(value, Output) and shape is not None:
        value._graph._handle.set_shape(value._port, shape)
    return value


def is_kind(value: Value, kinds: str) -> bool:
    """Tell whether `kinds` has the dtype's letter: b, i, f or c for bool, int, float or complex."""
    return (_kind(value.dtype) or "?") in kinds


def require_floats(value: Value, function: str) -> None:
    if not is_kind(value, "f"):
        raise InvalidArgumentError(f"{function}: expected floats, got {dtypes._name(value.dtype)}")


def conform(value: Like, spec: TensorSpec) -> Value:
    """Convert and check a value. What a graph does not know of its shape is checked in the run."""
    converted = convert_to_tensor(value, spec.dtype)
    spec.check(converted)
    if merge_shapes(converted.shape, spec.shape) == converted.shape:
        return converted
    return registered("EnsureShape")(converted, spec.shape)
