"""The table of rules, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tfcy import dtypes
from tfcy._ir.node import Value
from tfcy._ir.primitives import Unsupported
from tfcy._ir.symbols import Dim

Rule = Callable[..., Value | Sequence[Value]]
"""It takes the builder, the op's node and a value for each input, and returns the outputs."""

RULES: dict[str, Rule] = {}
_Rule = TypeVar("_Rule", bound=Rule)


def rule(op_types: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


def expect(condition: object, complaint: str) -> None:
    """Refuse what TensorFlow would refuse too, so that it is the one to say so."""
    if not condition:
        raise Unsupported(complaint)


def dtype_attr(node: Any, name: str) -> Any:
    return dtypes._from_code(node.attr(name).type)


def sizes(value: Value, *ranks: int) -> list[Dim]:
    """Return the elements of a tensor that follows from shapes and constants alone."""
    if value.known is None:
        raise Unsupported("a size or an axis depends on the values of the inputs")
    expect(len(value.shape) in (ranks or (1,)), "a list of sizes or axes has the wrong rank")
    return list(value.known.flat)


def size(value: Value) -> Dim:
    return sizes(value, 0)[0]


def fixed(dim: Dim) -> int:
    if not isinstance(dim, int):
        raise Unsupported("an axis or a step depends on the shapes of the inputs")
    return dim


def axis_in(axis: Dim, rank: int) -> int:
    expect(-rank <= fixed(axis) < rank, f"there is no axis {axis} among {rank}")
    return fixed(axis) % rank


def constant_number(value: Value) -> Any:
    """Return the number that a value is known to be, or None."""
    if value.producer.op != "Constant" or value.shape:
        return None
    return value.producer.params.read().item()
