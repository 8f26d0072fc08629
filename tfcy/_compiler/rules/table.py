"""The table of rules, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfcy import dtypes
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._ir.node import Value
from tfcy._ir.registry import registrar
from tfcy._ir.symbols import Dim

Rule = Callable[..., Value | Sequence[Value]]
"""A rule takes the builder, the op's node and a value for each input, and returns the outputs."""

RULES: dict[str, Rule] = {}
rule = registrar(RULES)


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
        raise Unsupported("a size or an axis depends on the values of the inputs")
    expect(len(value.shape) in (ranks or (1,)), "a list of sizes or axes has the wrong rank")
    return list(value.known.flat)


def size(value: Value) -> Dim:
    """Return the known value of a scalar."""
    return sizes(value, 0)[0]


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
