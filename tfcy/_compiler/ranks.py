"""Chooses the ranks for which a graph is compiled, if its inputs have no known ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tfcy._compiler.rules.driver import input_shape
from tfcy._ir.excerpt import Excerpt
from tfcy.specs import Shape

_RANKS = (1, 2, 0, 3, 4)
_MAX_INPUTS, _MAX_OPS = 2, 5000  # The ops count once for each choice.


def choices_of_ranks(excerpt: Excerpt, shapes: Sequence[Shape]) -> list[list[Shape]]:
    """Return `shapes` with each choice of the ranks that no op shows, unless those are too many."""
    feeds = zip(excerpt.feeds, shapes, strict=True)
    unknown = [input_shape(feed, shape) is None for feed, shape in feeds]
    count, graph = sum(unknown), excerpt.graph
    if not 0 < count <= _MAX_INPUTS:
        return []
    if sum(1 for _ in graph.with_bodies(graph)) * len(_RANKS) ** count > _MAX_OPS:
        return []
    options = (
        [(None,) * rank for rank in _RANKS] if is_unknown else [shape]
        for is_unknown, shape in zip(unknown, shapes, strict=True)
    )
    return list(map(list, itertools.product(*options)))
