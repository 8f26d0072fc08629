"""Finds the variables that are a model's state, and gives them to the runs that use them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tfcy import dtypes, specs
from tfcy._compiler.explicit_state import make_explicit
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.table import dtype_attr
from tfcy._compiler.values import is_half
from tfcy._compiler.variable_uses import Uses, find_uses, has_only_covered_ops
from tfcy._cpu.compiled import StateUse
from tfcy._cpu.program import LIMITS
from tfcy._ir.constant import LARGE_BYTES
from tfcy._ir.excerpt import Excerpt, cut_excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.node import VARIABLE_OPS, Node
from tfcy._ir.resources import identity, is_plain_array
from tfcy._ir.seeds import seeds_advanced_by
from tfcy._ir.validation import check_graph
from tfcy._values.convert import _kind
from tfcy.errors import OpError
from tfcy.models.outline import Run
from tfcy.models.standalone.blueprint import State, StateVariable

_MIN_PATCHED_BYTES = 1 << 16  # Copying less takes no longer than the steps that a patch adds.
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
    """Return the state for the `runs` that write. `sources` has each variable's first value."""
    variables: dict[Hashable, StateVariable] = {}
    for node in graph:
        if node.op in VARIABLE_OPS and not is_plain_array(node):
            variables |= _described(node, sources)
    seeds: set[Hashable] = set()
    for run in runs:
        with suppress(Unsupported, OpError):  # Then the run is TensorFlow's.
            excerpt = cut_excerpt(graph, *run)
            check_graph(excerpt.graph, excerpt.graph)
            if names := seeds_advanced_by(
                partial(cut_excerpt, graph, ()), run.fetches, entry_points
            ):
                seeds.update(identity(graph.nodes[name]) for name in names if name in graph.nodes)
            elif has_only_covered_ops(excerpt):
                for uses in find_uses(excerpt).values():
                    variables |= _described(uses.ops[0], sources) if uses.writes else {}
    kept = {key: item for key, item in variables.items() if key not in seeds}
    return State(kept, tuple(sorted(seeds, key=repr)))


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


def with_state(excerpt: Excerpt, shapes: Iterable[specs.Shape], state: State) -> Explicit:
    """Turn the state that an excerpt uses into feeds and fetches. It may raise `Unsupported`."""
    shapes = list(shapes)
    if not (state.variables or state.seeds):
        return Explicit(excerpt, shapes, [], StateUse())
    uses = find_uses(excerpt)
    used = [key for key in uses if key in state.variables]
    keys = [key for key in used if uses[key].writes or not state.variables[key].is_weight]
    fed = [(state.variables[key], uses[key]) for key in keys]
    unchecked = _guess_ranks(excerpt, shapes, fed)
    patched = [i for i, pair in enumerate(fed) if _is_patched(*pair)]
    waste = next(filter(None, (_waste(*pair) for pair in fed)), "")

    seeds = [item.ops for key, item in uses.items() if key in state.seeds]
    explicit, written = make_explicit(excerpt, [item.ops for _, item in fed], patched, seeds)
    # A write may give a variable another shape than it declares.
    unchecked += range(len(shapes), len(explicit.feeds))
    shapes += (variable.shape for variable, _ in fed)
    writes_floats = any(_kind(fed[i][0].dtype) == "f" for i in written + patched)
    use = StateUse(tuple(keys), tuple(written), tuple(patched), keys != used, writes_floats, waste)
    return Explicit(explicit, shapes, unchecked, use)


def _guess_ranks(
    excerpt: Excerpt, shapes: list[specs.Shape], fed: list[tuple[StateVariable, Uses]]
) -> list[int]:
    """Give an input without a rank that of a variable that it is assigned to. List such inputs."""
    ranks = {}
    for variable, uses in fed:
        for node in (write.inputs[1].producer for write in uses.writes if len(write.inputs) == 2):
            while node.op in _KEEP_RANK:
                node = node.inputs[0].producer
            ranks[node] = len(variable.shape)
    guessed = [i for i, x in enumerate(excerpt.feeds) if shapes[i] is None and x.producer in ranks]
    for i in guessed:
        shapes[i] = (None,) * ranks[excerpt.feeds[i].producer]
    return guessed


def _is_patched(variable: StateVariable, uses: Uses) -> bool:
    """Tell whether a run is to return only the rows that it writes."""
    is_large = variable.is_weight and variable.nbytes >= _MIN_PATCHED_BYTES
    return is_large and uses.suits_patch and not is_half(variable.dtype)


def _waste(variable: StateVariable, uses: Uses) -> str:
    """Describe a write that would copy far more than its run touches, or return ''."""
    if variable.nbytes <= _MAX_COPIED_BYTES or uses.reads_all or _is_patched(variable, uses):
        return ""
    if not uses.writes or any(len(node.inputs) == 2 for node in uses.writes):
        return ""
    return f"{uses.writes[0].op} ({uses.writes[0].name!r}) writes a part of a large variable"
