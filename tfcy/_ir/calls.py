"""How values pass into the functions that calls, conditionals and loops run, and out again."""

from __future__ import annotations

from typing import NamedTuple

from tfcy._ir.node import Node, function_references
from tfcy._ir.op_effects import BRANCH_OPS, CALL_OPS, LOOP_OPS


class Entry(NamedTuple):
    """A function that gets an input of a node."""

    attr: str
    position: int  # among the attribute's functions
    argument: int
    is_loop_body: bool

    def function_name(self, node: Node) -> str:
        return list(function_references(node.attr(self.attr)))[self.position].name  # type: ignore[no-any-return]


def entries(node: Node, position: int) -> list[Entry]:
    """List the functions that get the input at `position`. Other ops use it themselves."""
    if node.op in LOOP_OPS:
        return [Entry("cond", 0, position, False), Entry("body", 0, position, True)]
    argument = position - (node.op in BRANCH_OPS)
    if node.op not in (*BRANCH_OPS, *CALL_OPS) or argument < 0:
        return []
    return [
        Entry(name, i, argument, False)
        for name in node.function_attrs()
        for i, _ in enumerate(function_references(node.attr(name)))
    ]
