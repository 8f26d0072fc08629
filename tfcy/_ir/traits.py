"""The effects and the size of a graph's ops, with those of the functions that they call."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfcy._ir.excerpt import FEED
from tfcy._ir.graph import Graph
from tfcy._ir.node import Node
from tfcy._ir.op_effects import Effect, effects_of_type

# Ops that cost next to nothing, or that TensorFlow removes, do not make a graph large.
_FREE_OPS = frozenset({"Const", "Identity", "NoOp", "Placeholder", "ReadVariableOp", "VarHandleOp"})
_HEAVY_OPS = re.compile(r"(Batch)?MatMul\w*|Einsum|(Depthwise)?Conv\w+|\w*FFT\w*")
HEAVY_SIZE = 256
SMALL_GRAPH_SIZE = 48 * HEAVY_SIZE
_NEEDS_FULL_EXECUTOR = Effect.REFERENCE | Effect.SWITCH | Effect.BLOCKS
_NEEDS_POOL = Effect.BLOCKS | Effect.UNBOUNDED


def size_of(op_type: str) -> int:
    """Return what an op adds to the size of a run.

    Most ops take less time than handing them to a thread does, so they count for little.
    """
    if _HEAVY_OPS.fullmatch(op_type):
        return HEAVY_SIZE
    return 0 if op_type in _FREE_OPS else 1


def effects_of_ops(graph: Graph, nodes: Iterable[Node]) -> Effect:
    """Return what some ops may do, together with the functions that they call."""
    ops = [node for node in graph.with_bodies(nodes) if node.op not in graph.functions]
    effects = Effect.NONE
    for op_type in {node.op for node in ops} - {FEED}:
        effects |= effects_of_type(op_type)
    if Effect.DRAWS in effects and not any(map(_draws_from_seed, ops)):
        effects &= ~Effect.DRAWS
    return effects


def size_of_ops(graph: Graph, nodes: Iterable[Node]) -> int:
    return sum(size_of(node.op) for node in graph.with_bodies(nodes) if node.op != FEED)


def fastest_executor(effects: Effect, size: int) -> str:
    """Return TensorFlow's lightest executor for ops with these effects and this total size."""
    if effects & _NEEDS_POOL or size > SMALL_GRAPH_SIZE:
        return "pool"
    if effects & (_NEEDS_FULL_EXECUTOR | Effect.BRANCH):
        return "inline"
    return "single"


def _draws_from_seed(node: Node) -> bool:
    is_random = Effect.DRAWS in effects_of_type(node.op)
    return is_random and bool(node.attr("seed").i or node.attr("seed2").i)
