"""Tells which inputs hold the items of a sparse or a ragged value, of which there may be none."""

from __future__ import annotations

from tfcy._ir.node import Value

_MAX_VALUES = 300  # that are followed from one feed
_USES_ITEMS = ("Sparse", "Ragged", "Segment", "UnsortedSegment", "Bincount")
_ON_DENSE_VALUES = ("SparseSoftmaxCrossEntropyWithLogits", "SparseMatMul")
# The first axis of what these give does not count the items of their inputs.
_ENDS = ("Shape", "Size", "Rank", "Parse", "StringSplit", "UnicodeDecode", "Conv", "Assert")
_ENDS_FOR_MATRICES = (*_ENDS, "Reshape", "Where", "GatherNd")


def axes_that_may_be_empty(feed: Value, rank: int) -> set[int]:
    """Return the axes of a feed that may count such items, to judge from the ops that it reaches.

    A wrong guess costs only time: the program is a little more general than it need be, or the
    interpreter answers a call without items.
    """
    ends = _ENDS if rank == 1 else _ENDS_FOR_MATRICES
    reached, seen, is_only_passed_on = [feed], set(), True
    for value in reached:
        for user, _ in value.users:
            if user.op.startswith(_USES_ITEMS) and user.op not in _ON_DENSE_VALUES:
                return {0}
            is_only_passed_on &= user.op in ("Identity", "IdentityN")
            if user not in seen and not user.op.startswith(ends) and len(reached) < _MAX_VALUES:
                seen.add(user)
                reached += user.outputs.values()
    return {0} if is_only_passed_on else set()
