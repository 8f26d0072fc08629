"""Finds the variables that are a model's state, and gives them to the runs that use them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tfcy import dtypes, specs
from tfcy._compiler.explicit_state import find_variables, make_explicit, writes_to
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.driver import is_covered, needed_ops
from tfcy._compiler.rules.table import dtype_attr, expect
from tfcy._cpu.compiled import StateUse
from tfcy._cpu.program import LIMITS
from tfcy._ir.constant import LARGE_BYTES
from tfcy._ir.excerpt import Excerpt, cut_excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.node import VARIABLE_OPS, Node
from tfcy._ir.op_effects import MAY_WRITE, Effect, effects_of_type
from tfcy._ir.resources import identity, is_plain_array
from tfcy._ir.seeds import seeds_advanced_by
from tfcy._ir.traits import effects_of_ops
from tfcy._ir.validation import check_graph
from tfcy._values.convert import _kind
from tfcy.errors import OpError
from tfcy.models.outline import Run
from tfcy.models.standalone.blueprint import State, StateVariable

_MAX_COPIED_BYTES = 1 << 20  # Copying more takes longer than a whole run of TensorFlow.
_KEEP_RANK = ("Identity", "Cast")


class Explicit(NamedTuple):
    """An excerpt without effects, and the shapes of all its feeds."""

    excerpt: Excerpt
    shapes: list[specs.Shape]
    unchecked: list[int]
    """The positions of the feeds that may come in other shapes."""
    state: StateUse


def find_state(
    graph: Graph, runs: Iterable[Run], entry_points: list[str], sources: Mapping[Hashable, Any]
) -> State:
    """Return the state for some runs. `sources` has the shape of each variable's first value."""
    variables: dict[Hashable, StateVariable] = {}
    for node in graph:
        if node.op in VARIABLE_OPS and not is_plain_array(node):
            variables |= _described(node, sources)
    seeds: set[Hashable] = set()
    for run in runs if any(map(_is_write, graph.with_bodies(graph))) else ():
        with suppress(Unsupported, OpError):  # Then the run is TensorFlow's.
            excerpt = cut_excerpt(graph, *run)
            if effects_of_ops(excerpt.graph, excerpt.graph) & MAY_WRITE != Effect.WRITES:
                continue
            check_graph(excerpt.graph, excerpt.graph)
            if names := seeds_advanced_by(
                partial(cut_excerpt, graph, ()), run.fetches, entry_points
            ):
                seeds.update(identity(graph.nodes[name]) for name in names if name in graph.nodes)
                continue
            for node in _written_by(excerpt):
                variables |= _described(node, sources)
    kept = {key: item for key, item in variables.items() if key not in seeds}
    return State(kept, tuple(sorted(seeds, key=repr)))


def _is_write(node: Node) -> bool:
    return Effect.WRITES in effects_of_type(node.op)


def _described(variable: Node, sources: Mapping[Hashable, Any]) -> dict[Hashable, StateVariable]:
    source = sources.get(identity(variable))
    if source is None or len(source.shape) > LIMITS["loops"]:
        return {}
    dtype = dtype_attr(variable, "dtype")
    shape = specs.shape_from_proto(variable.attr("shape").shape)
    is_large = math.prod(source.shape) * dtype.itemsize >= LARGE_BYTES
    described = StateVariable(
        dtypes._to_code(dtype),
        (None,) * len(source.shape) if shape is None else shape,
        is_large and is_plain_array(variable),
    )
    return {identity(variable): described}


def _written_by(excerpt: Excerpt) -> list[Node]:
    """Return an op of each variable that an excerpt writes, unless it evidently cannot compile."""
    variables, graph = find_variables(excerpt), excerpt.graph
    ops = needed_ops(excerpt)
    regions = (function.region for function in graph.reachable_functions(ops).values())
    for node in (*ops, *(node for region in regions for node in region.needed_ops())):
        expect(is_covered(node) or Effect.SWITCH in effects_of_type(node.op), "it is not covered")
    needed = set(ops)
    return [nodes[0] for nodes in variables.values() if writes_to(graph, nodes, needed)]


def with_state(excerpt: Excerpt, shapes: Iterable[specs.Shape], state: State) -> Explicit:
    """Turn the state that an excerpt uses into feeds and fetches. It may raise `Unsupported`."""
    shapes = list(shapes)
    if not (state.variables or state.seeds):
        return Explicit(excerpt, shapes, [], StateUse())
    variables, needed = find_variables(excerpt), set(needed_ops(excerpt))
    writes = {
        key: writes_to(excerpt.graph, nodes, needed)
        for key, nodes in variables.items()
        if key in state.variables
    }
    fed = {key: state.variables[key] for key in writes}
    fed = {key: item for key, item in fed.items() if writes[key] or not item.is_weight}
    ranks = {
        _source_of(node): len(item.shape)
        for key, item in fed.items()
        for node in writes[key]
        if len(node.inputs) == 2
    }
    unchecked = []
    for i, feed in enumerate(excerpt.feeds):
        if shapes[i] is None and feed.producer in ranks:
            shapes[i] = (None,) * ranks[feed.producer]
            unchecked.append(i)
    wastes = (_waste(item, writes[key]) for key, item in fed.items())
    waste = next(filter(None, wastes), "")

    seeds = [nodes for key, nodes in variables.items() if key in state.seeds]
    explicit, written = make_explicit(excerpt, [variables[key] for key in fed], seeds)
    # A write may give a variable another shape than it declares.
    unchecked += range(len(shapes), len(explicit.feeds))
    shapes += (item.shape for item in fed.values())
    codes = [item.code for item in fed.values()]
    writes_floats = any(_kind(dtypes._from_code(codes[i])) == "f" for i in written)
    use = StateUse(tuple(fed), tuple(written), writes_floats, waste)
    return Explicit(explicit, shapes, unchecked, use)


def _source_of(write: Node) -> Node:
    """Return the op whose rank the value of an assignment has."""
    node = write.inputs[1].producer
    while node.op in _KEEP_RANK:
        node = node.inputs[0].producer
    return node


def _waste(variable: StateVariable, writes: list[Node]) -> str:
    """Describe a write that would copy far more than it changes, or return ''."""
    itemsize = dtypes._from_code(variable.code).itemsize
    if math.prod(size or 1 for size in variable.shape) * itemsize <= _MAX_COPIED_BYTES:
        return ""
    in_part = (node for node in writes if len(node.inputs) > 2)
    return next((f"{x.op} ({x.name!r}) writes a part of a large variable" for x in in_part), "")
