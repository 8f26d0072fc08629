"""The tables of the proof's own rules, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tfcy import dtypes
from tfcy._ir.node import Node, Value
from tfcy._ir.registry import registrar

FIRST_RULES: dict[str, Callable[..., Any]] = {}
"""These are tried before an op's decomposition, since they know more about some inputs."""
LAST_RULES: dict[str, Callable[..., Any]] = {}
"""These are for the ops that have no decomposition, or one that loses the rows."""
first_rule, rule = registrar(FIRST_RULES), registrar(LAST_RULES)


def output_dtype(node: Node, index: int = 0) -> Any:
    return dtypes._from_code(node.output_types()[index][2])


def by_argument(node: Node, inputs: Sequence[Value]) -> Callable[[str], list[Value]]:
    """Return a function that gives the inputs of one of an op's arguments."""
    names = [name for name, _, _ in node.input_types()]
    return lambda wanted: [x for name, x in zip(names, inputs, strict=False) if name == wanted]
