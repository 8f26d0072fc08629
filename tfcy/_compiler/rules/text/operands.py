"""What the rules for strings share."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.rules.table import expect, verify
from tfcy._compiler.values import DType
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, product


def for_each(
    b: Builder,
    name: str,
    inputs: Sequence[Value],
    dtype: DType,
    parameters: Sequence[Dim] = (),
    can_fail: bool = False,
) -> Value:
    """Call a routine that gives one element for each of its first input."""
    return b.invoke(name, inputs, [(dtype, inputs[0].shape)], parameters, can_fail)[0]


def broadcast_together(b: Builder, values: Sequence[Value]) -> tuple[list[Value], Shape]:
    """Broadcast those operands that have more than one element, and return the shape too."""
    shape = b.broadcast_shape([x.shape for x in values])
    return [x if product(x.shape) == 1 else b.broadcast(x, shape) for x in values], shape


def same_shape(b: Builder, first: Shape, second: Shape, reason: str) -> Shape:
    verify(len(first) == len(second), reason + ": {} and {}", first, second)
    return tuple(map(b.unify, first, second))


def choice(node: Node, name: str, *options: bytes) -> int:
    """Return the position of an attribute's value among `options`."""
    expect(node.attr(name).s in options, f"its {name} is not covered")
    return options.index(node.attr(name).s)


def constant_text(value: Value, name: str) -> bytes:
    verify(not value.shape, f"{name} must be a scalar, but has the shape {{}}", value.shape)
    source = value.producer.primitive
    expect(isinstance(source, ConstantValue), f"its {name} is no constant")
    assert isinstance(source, ConstantValue)
    return bytes(source.constant.read().item())
