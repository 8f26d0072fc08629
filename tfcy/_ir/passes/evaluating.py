"""Finds what follows from weights alone, so that it can be computed once."""

from __future__ import annotations

from collections.abc import Container, Iterable

from tfcy import dtypes
from tfcy._ir.graph import Graph
from tfcy._ir.node import PLACEHOLDERS, Node, in_order
from tfcy._ir.op_effects import effects_of_type
from tfcy._ir.registry import registered_op

PASSES_ON = ("Identity", "IdentityN", "NoOp")
_OPAQUE = (dtypes._CODES["resource"], dtypes._CODES["variant"])


def find_fixed(graph: Graph, fed: Container[Node]) -> list[Node]:
    """Return, in order, the nodes that give the same in every run and do nothing else."""
    fixed: dict[Node, None] = {}
    for node in in_order(graph):
        if node not in fed and _is_pure(node.op) and all(x in fixed for x in node.predecessors()):
            is_plain = node.op == "Const" or not node.function_attrs()
            if is_plain and all(code not in _OPAQUE for _, _, code in node.output_types()):
                fixed[node] = None
    return list(fixed)


def stop_waiting_for(fixed: Iterable[Node]) -> None:
    """Drop the control edges from constants, such as the reads of variables that were frozen."""
    idle: set[Node] = set()
    for node in fixed:
        if node.op in ("Const", *PASSES_ON) and idle.issuperset(node.predecessors()):
            idle.add(node)
    for node in {dependent for control in idle for dependent in control.dependents}:
        node.set_controls(control for control in node.controls if control not in idle)


def derived_from(weights: Iterable[Node], fixed: list[Node]) -> list[Node]:
    """Return, in order, the fixed nodes that compute something from these weights."""
    derived = dict.fromkeys(weights, False)
    for node in fixed:
        if any(value.producer in derived for value in node.inputs):
            derived[node] = node.op not in PASSES_ON
    return [node for node in fixed if derived.get(node)]


def _is_pure(op_type: str) -> bool:
    op_def = registered_op(op_type)
    if op_def is None or op_type in (*PLACEHOLDERS, "PlaceholderWithDefault", "ReadFile"):
        return False
    return not (op_def.is_stateful or effects_of_type(op_type))
