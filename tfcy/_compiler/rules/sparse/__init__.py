"""Rules for sparse and ragged values, segments, and `tf.Example`."""

from __future__ import annotations

from tfcy._compiler.rules.sparse import arithmetic, coordinates, dense, examples, ragged, segments  # noqa: F401 (their rules)
from tfcy._ir.node import Value


def axes_that_may_be_empty(feed: Value, rank: int) -> set[int]:
    """Return the axes of a feed that count the items of a sparse or a ragged value."""
    return set()
