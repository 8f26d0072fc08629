"""Lets a segment reduction read an embedding table itself, so that no rows are copied first."""

from __future__ import annotations

from tfcy._compiler.primitives.gather import Gather
from tfcy._compiler.primitives.routine import Routine
from tfcy._compiler.primitives.views import Reshape, base_of
from tfcy._compiler.rewrites.draft import Draft
from tfcy._ir.node import Node, Value


def fold_gathers_into_segments(draft: Draft) -> None:
    """Give each `reduce_segments` the table and the indices of a `Gather` that only it reads.

    Needs users that really run, and leaves the gathers unused.
    """
    for node in list(draft.builder.scope):
        if isinstance(node.primitive, Routine) and node.primitive.name == "reduce_segments":
            rows, ids, empty, *chosen = node.inputs
            if gather := _gather_behind(rows):
                table, indices = _as_lookup(draft, gather, chosen)
                node.set_inputs([table, ids, empty, indices])


def _gather_behind(rows: Value) -> Node | None:
    """Return the gather of whole, contiguous rows that a matrix is, if nothing else reads it."""
    x = rows.producer.inputs[0] if isinstance(rows.producer.primitive, Reshape) else rows
    if not isinstance(x.producer.primitive, Gather) or len(x.users) + len(rows.users) != 2:
        return None
    table = x.producer.inputs[0]
    source = table.producer.inputs[0] if isinstance(table.producer.primitive, Reshape) else table
    is_alongside = x.producer.loop is next(iter(rows.users))[0].loop
    if is_alongside and x.shape == (1, 1, *rows.shape) and source is base_of(table):
        return x.producer
    return None


def _as_lookup(draft: Draft, gather: Node, chosen: list[Value]) -> tuple[Value, Value]:
    """Return a gather's table, and the indices of all of its rows or of those `chosen`."""
    assert isinstance(gather.primitive, Gather)
    b, (table, indices) = draft.beside(gather), gather.inputs
    length, indices = table.shape[2], b.reshape(indices, indices.shape[1:])
    if gather.primitive.wraps:
        wrapped = b.map("add", indices, b.scalar(length, indices.dtype))
        indices = b.map("select", b.map("less", indices, 0), wrapped, indices)
    if chosen:  # the routine checks only the indices that it is given
        b.check_within(indices, length)
        indices = b.gather(indices, chosen[0], 0)
    b.checks[:] = [check for check in b.checks if check is not gather]
    return b.reshape(table, table.shape[2:]), indices
