"""Rules for sparse and ragged values, segments, and `tf.Example`."""

from tfcy._compiler.rules.sparse import (  # noqa: F401 (their rules)
    arithmetic,
    coordinates,
    dense,
    examples,
    ragged,
    segments,
    sets,
)
from tfcy._compiler.rules.sparse.feeds import axes_that_may_be_empty

__all__ = ["axes_that_may_be_empty"]
