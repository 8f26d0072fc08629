"""The rewrites of TensorFlow's ops that come before any rule is applied, in their order."""

from __future__ import annotations

from collections.abc import Callable, Container

from tfcy._ir.graph import Graph
from tfcy._ir.passes.assertions import AssertionData, simplify_assertions
from tfcy._ir.passes.conditionals import fold_conditionals
from tfcy._ir.passes.frames import fold_loops, resolve_switches
from tfcy._ir.passes.guards import simplify_guards
from tfcy._ir.passes.inlining import inline_calls

GRAPH_REWRITES: tuple[Callable[[Graph], object], ...] = (
    inline_calls,
    simplify_assertions,
    resolve_switches,
    simplify_guards,
    fold_loops,
    fold_conditionals,
)
NOT_FOR_STAGES = (inline_calls, simplify_assertions, simplify_guards, fold_conditionals)
"""A graph that is cut into stages is inlined already, and its assertions must keep their words."""
NOT_FOR_ROWS = (fold_conditionals,)
"""The proof about rows follows each `Switch` and `Merge` itself."""


def simplify(graph: Graph, without: Container[object] = ()) -> AssertionData:
    """Bring a graph, in place, into the form that the rules take, except for some rewrites.

    Return the tensors that its assertions would have shown.
    """
    shown: AssertionData = {}
    for rewrite in GRAPH_REWRITES:
        if rewrite in without:
            continue
        if rewrite is simplify_assertions:
            shown = simplify_assertions(graph)
        else:
            rewrite(graph)
    return shown
