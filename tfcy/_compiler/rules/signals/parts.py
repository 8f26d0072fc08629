"""Splits complex numbers into floats, on which the kernels work, and joins them again.

A split cancels a join, so a run of complex ops keeps its parts apart until a result needs them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfcy import dtypes
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.routine import Routine
from tfcy._compiler.primitives.row_routine import invoke_on_rows
from tfcy._compiler.primitives.views import Broadcast, Reshape, Slice, Transpose
from tfcy._compiler.rules.table import RULES, expect
from tfcy._compiler.values import COMPLEX, FLOAT, DType
from tfcy._ir.node import Node, Value

_MAX_DEPTH = 8  # of the moves that a split looks through


class Parts(NamedTuple):
    """The real and the imaginary part, which have the same shape."""

    re: Value
    im: Value


def by_own_rule(b: Builder, node: Node, *inputs: Value, op: str = "") -> Value:
    """Apply the rule that an op with one result has beside its special ones, or that of `op`."""
    result = RULES[op or node.op](b, node, *inputs)
    return result if isinstance(result, Value) else result[0]


def on_elements(
    b: Builder, name: str, inputs: Sequence[Value], dtype: DType, *parameters: int
) -> Value:
    """Call an elementwise routine, with broadcasting."""
    shape = b.broadcast_shape([x.shape for x in inputs])
    inputs = [b.broadcast(x, shape) for x in inputs]
    return invoke_on_rows(b, name, inputs, (dtype, shape), parameters, axes=range(len(shape)))


def join(b: Builder, re: Value, im: Value) -> Value:
    expect(re.dtype == im.dtype == FLOAT, "it gives complex128")
    return on_elements(b, "join_parts", [re, im], COMPLEX)


def split(b: Builder, z: Value, depth: int = _MAX_DEPTH) -> Parts:
    expect(z.dtype == COMPLEX, f"it works on {dtypes._name(z.dtype)}")
    primitive, inputs = z.producer.primitive, z.producer.inputs
    if isinstance(primitive, Routine) and primitive.name == "join_parts":
        return Parts(*inputs)
    if depth and isinstance(primitive, Reshape):
        return Parts(*(b.reshape(part, z.shape) for part in split(b, inputs[0], depth - 1)))
    if depth and isinstance(primitive, Broadcast | Slice | Transpose | Pad):
        sources = zip(*(split(b, x, depth - 1) for x in inputs), strict=True)
        return Parts(*(b.add(primitive, own, FLOAT, z.shape) for own in sources))
    return Parts(*(on_elements(b, "take_part", [z], FLOAT, which) for which in (0, 1)))
