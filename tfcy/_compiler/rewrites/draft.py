"""`Draft`: the primitives of one program, between decomposition and lowering."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfcy._compiler.builder import Builder
from tfcy._cpu.program import Kernels
from tfcy._ir.node import Node


@dataclass
class Draft:
    """The primitives in `builder.scope`, with what the rewrites have found out about them."""

    builder: Builder
    results: list[Node]
    kernels: Kernels
    roots: list[Node] = field(default_factory=list)
    """The primitives that are needed for their own sake."""
    ordered: list[Node] = field(default_factory=list)
    """All primitives, each after its inputs."""
    weights: set[Node] = field(default_factory=set)
    in_each_call: list[Node] = field(default_factory=list)
    """What a call computes, in order, with the weights that it reads."""
    chains: dict[Node, list[Node]] = field(default_factory=dict)
    """The Maps that run as one step, keyed by the last of them."""

    def beside(self, node: Node) -> Builder:
        """Return the builder, set to give what it adds the name and the loop of `node`."""
        self.builder.source, self.builder.iteration = str(node.key), node.written_in
        return self.builder


def drop_unused(draft: Draft) -> None:
    """Remove the primitives that no result, check or variable needs.

    Needs nothing. Ensures that `roots` is set, and that every user of a value really runs.
    """
    draft.roots = draft.builder.prune(draft.results)
