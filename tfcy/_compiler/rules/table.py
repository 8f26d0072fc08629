"""The table of rules, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfcy import dtypes
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._ir.node import Node, Value
from tfcy._ir.registry import registrar
from tfcy._ir.symbols import Dim

Rule = Callable[..., Value | Sequence[Value]]
"""A rule takes the builder, the op's node and a value for each input, and returns the outputs."""

RULES: dict[str, Rule] = {}
rule = registrar(RULES)

Condition = Callable[[Node, Sequence[Value]], bool]
SPECIAL_RULES: dict[str, list[tuple[Condition, Rule]]] = {}
"""Rules for some cases of an op, such as one dtype. They come before the op's own rule."""


def special_rule(op_types: str, when: Condition) -> Callable[[Rule], Rule]:
    """Return a decorator for a rule that applies where `when(node, inputs)` holds."""

    def register(function: Rule) -> Rule:
        for op_type in op_types.split():
            SPECIAL_RULES.setdefault(op_type, []).append((when, function))
        return function

    return register


def rule_for(node: Node, inputs: Sequence[Value]) -> Rule:
    for applies, special in SPECIAL_RULES.get(node.op, ()):
        if applies(node, inputs):
            return special
    expect(node.op in RULES, "it is not covered on these inputs")
    return RULES[node.op]


def expect(condition: object, reason: str) -> None:
    """Raise `Unsupported` unless `condition` holds. The op may be valid, but is not covered."""
    if not condition:
        raise Unsupported(reason)


def verify(condition: object, reason: str, *values: object) -> None:
    """Raise `Invalid` unless `condition` holds, as TensorFlow does. `reason` formats `values`."""
    if not condition:
        raise Invalid(reason.format(*([*x] if isinstance(x, tuple) else x for x in values)))


def dtype_attr(node: Any, name: str) -> Any:
    return dtypes._from_code(node.attr(name).type)


def sizes(value: Value, *ranks: int) -> list[Dim]:
    """Return a tensor's known elements. Its rank must be among `ranks`, or 1 by default.

    The elements are known if they follow from shapes and constants alone.
    """
    if value.known is None:
        raise Unsupported("an axis or a setting depends on the values of the inputs")
    expect(len(value.shape) in (ranks or (1,)), "a list of sizes or axes has the wrong rank")
    return list(value.known.flat)


def size(value: Value) -> Dim:
    """Return the known value of a scalar."""
    return sizes(value, 0)[0]


def measured_sizes(b: Builder, value: Value, *ranks: int) -> list[Dim]:
    """Return a few integers as sizes, even if they depend on values. They may be negative."""
    return sizes(b.with_known(value), *ranks)


def measured_size(b: Builder, value: Value) -> Dim:
    return measured_sizes(b, value, 0)[0]


def static_int(dim: Dim) -> int:
    """Return a size that must not be symbolic."""
    if not isinstance(dim, int):
        raise Unsupported("an axis or a step depends on the shapes of the inputs")
    return dim


def axis_in(axis: Dim, rank: int) -> int:
    """Check an axis against `rank`, and return it counted from the start."""
    verify(-rank <= static_int(axis) < rank, "there is no axis {} among {}", axis, rank)
    return static_int(axis) % rank


def constant_number(value: Value) -> Any:
    """Return the number that a value is known to be, or None."""
    source = value.producer.primitive
    if not isinstance(source, ConstantValue) or value.shape:
        return None
    return source.constant.read().item()
