"""Rules for unions, intersections and differences of sets.

Limits: Both operands must be dense, and hold integers.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.sparse.coordinates import reshaped
from tfcy._compiler.rules.sparse.operands import distinct_places, kept, vector_of
from tfcy._compiler.rules.sparse.ragged import to_sparse
from tfcy._compiler.rules.sparse.segments import reduce_segments
from tfcy._compiler.rules.table import expect, rule, verify
from tfcy._compiler.values import INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product


def _members(b: Builder, x: Value, sets: Dim) -> Value:
    """Return a row for each element, with the number of its set and its value."""
    shape = sets, x.shape[-1], 1
    numbers = b.broadcast(b.reshape(b.count_to(sets), (sets, 1, 1)), shape)
    return b.reshape(
        b.concat([numbers, b.reshape(b.cast(x, INT64), shape)], 2), (product(shape), 2)
    )


@rule("DenseToDenseSetOperation")
def _combine(b: Builder, node: Node, left: Value, right: Value) -> list[Value]:
    verify(len(left.shape) == len(right.shape) >= 2, "both sets must have one rank, of at least 2")
    expect(left.dtype.kind in "iu", "it works on strings")
    outer = list(map(b.unify, left.shape[:-1], right.shape))
    sets = product(outer)
    first, second = (_members(b, x, sets) for x in (left, right))
    members, numbers = distinct_places(b, b.concat([first, second], 0))
    [count, _], cut = members.shape, first.shape[0]

    def marks(start: Dim, length: Dim) -> Value:
        ids = b.slice_axis(numbers, 0, start, length)
        return reduce_segments(b, "Max", b.fill(1, INT64, (length,)), ids, count)

    in_left, in_right = marks(0, cut), marks(cut, second.shape[0])
    tests = {
        b"a-b": ("less", in_right, in_left),
        b"b-a": ("less", in_left, in_right),
        b"intersection": ("equal", in_left, in_right),
        b"union": ("equal", in_left, in_left),
    }
    expect((operation := node.attr("set_operation").s.lower()) in tests, "its operation is unknown")
    [members] = kept(b, b.map(*tests[operation]), members)
    ids, values = (b.reshape(b.slice_axis(members, 1, i, 1), members.shape[:1]) for i in (0, 1))
    ends = b.map("add", ids, 1)
    lengths = reduce_segments(b, "Sum", b.fill(1, INT64, ids.shape), ends, sets + 1, start=0)
    splits = b.rows("cumsum", lengths, INT64, sets + 1, 0)
    indices, values, shape = to_sparse(b, [splits], b.cast(values, left.dtype))
    wanted = b.concat([vector_of(b, outer), b.slice_axis(shape, 0, 1, 1)], 0)
    return [reshaped(b, indices, shape, wanted)[0], values, wanted]
