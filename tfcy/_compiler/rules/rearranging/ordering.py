"""Rules for rolls, permutations, ranks, and searches in sorted rows."""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import rounded
from tfcy._compiler.rules.arrays import progression, reverse
from tfcy._compiler.rules.table import (
    axis_in,
    dtype_attr,
    expect,
    measured_size,
    measured_sizes,
    rule,
    size,
    sizes,
    verify,
)
from tfcy._compiler.values import (
    BOOL,
    COMPLEX,
    INT32,
    INT64,
    STRING,
    inverse_permutation,
    is_static,
    object_array,
)
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product


@rule("Roll")
def _roll(b: Builder, node: Node, x: Value, shifts: Value, axes: Value) -> Value:
    verify(x.shape, "input must be 1-D or higher")
    verify(shifts.shape == axes.shape and len(axes.shape) < 2, "shift and axis must be alike")
    shifts = b.cast(shifts, INT32)  # as TensorFlow does
    totals: dict[int, Dim] = {}
    for shift, given in zip(measured_sizes(b, shifts, 0, 1), sizes(axes, 0, 1), strict=True):
        axis = axis_in(given, len(x.shape))
        totals[axis] = totals.get(axis, 0) + symbols.mod(shift, symbols.maximum(x.shape[axis], 1))
    for axis, total in totals.items() if 0 not in x.shape else ():
        dim = x.shape[axis]
        period = symbols.maximum(dim, 1)
        if not isinstance(first := symbols.mod(-total, period), int) or not isinstance(dim, int):
            x = b.gather(
                x, b.map("mod", progression(b, first, 1, dim), b.scalar(period, INT64)), axis
            )
        elif first:
            parts = [b.slice_axis(x, axis, first, dim - first), b.slice_axis(x, axis, 0, first)]
            x = b.concat(parts, axis)
    return x


@rule("Reverse")
def _reverse_where(b: Builder, node: Node, x: Value, flags: Value) -> Value:
    verify(not x.shape or flags.shape == (len(x.shape),), "it needs a bool for each axis")
    if x.shape:
        b.require(x.shape[0], 1, "Invalid input first dimension. Found {}")
    for axis in range(len(x.shape)):
        if sizes(flags)[axis]:
            x = reverse(b, x, axis)
    return x


@rule("InvertPermutation")
def _invert(b: Builder, node: Node, x: Value) -> Value:
    verify(len(x.shape) == 1, "invert_permutation expects a 1D vector")
    order = [] if x.known is None else x.known.tolist()
    if order and is_static(order) and sorted(order) == list(range(len(order))):
        return b.from_known(object_array(inverse_permutation(order), x.shape), x.dtype)
    return b.invoke("invert_permutation", [x], [(x.dtype, x.shape)])[0]


@rule("UnravelIndex")
def _unravel(b: Builder, node: Node, indices: Value, shape: Value) -> Value:
    verify(len(indices.shape) < 2 and len(shape.shape) == 1, "its inputs have too many axes")
    b.require(product(indices.shape), 1, "received empty tensor indices")
    dims = measured_sizes(b, shape)
    expect(dims, "its shape is empty")
    for dim in dims:
        b.require(dim, 1, "Input dims cannot be negative or zero, but one is {}")
    b.require(
        2 ** (8 * shape.dtype.itemsize - 1) - 1, product(dims), "Input dims product overflows"
    )
    with b.complaining(lambda: "index is out of bound as with dims"):
        b.check_within(indices, product(dims))
    spans = [product(dims[axis:]) for axis in range(len(dims) + 1)]
    outer, inner = (
        b.from_known(object_array(part, (len(dims), *[1] * len(indices.shape))), indices.dtype)
        for part in (spans[:-1], spans[1:])
    )
    return b.map("floordiv", b.map("mod", indices, outer), inner)


@rule("LowerBound UpperBound")
def _search_sorted(b: Builder, node: Node, x: Value, values: Value) -> Value:
    verify(len(x.shape) == len(values.shape) == 2, "its inputs must be matrices")
    expect(x.dtype not in (STRING, COMPLEX, BOOL), "it does not work on real numbers")
    b.unify(x.shape[0], values.shape[0])
    x, values = (rounded(b, each, dtype_attr(node, "T")) for each in (x, values))
    outputs = [(dtype_attr(node, "out_type"), values.shape)]
    return b.invoke("search_sorted", [x, values], outputs, [node.op == "UpperBound"], False)[0]


@rule("InTopK InTopKV2")
def _in_top_k(b: Builder, node: Node, scores: Value, targets: Value, *given: Value) -> Value:
    verify(len(scores.shape) == 2 and len(targets.shape) == 1, "it needs a target for each row")
    verify(not given or not given[0].shape, "k must be 0-D")
    rows, classes = b.unify(scores.shape[0], targets.shape[0]), scores.shape[1]
    if 0 in scores.shape:
        return b.fill(False, BOOL, (rows,))
    targets = b.reshape(b.cast(targets, INT64), (rows, 1))
    nearest = b.map("maximum", b.map("minimum", targets, b.scalar(classes - 1, INT64)), 0)
    is_better = b.map("less", b.gather(scores, nearest, 1, 1), scores)
    rank = b.cast(b.reduce("add", b.cast(is_better, INT32), [1]), INT64)
    k = b.cast(given[0], INT64) if given else b.scalar(node.attr("k").i, INT64)
    is_finite = b.reduce("and", b.map("less", b.map("abs", scores), float("inf")), [1])
    is_sound = b.map("and", is_finite, b.map("equal", nearest, targets))
    return b.reshape(b.map("and", is_sound, b.map("less", rank, k)), (rows,))


@rule("NthElement")
def _nth(b: Builder, node: Node, x: Value, position: Value) -> Value:
    verify(x.shape and not position.shape, "it needs rows and a scalar")
    n = measured_size(b, position)
    b.require(n, 0, "n must be non-negative but is {}")
    b.require(x.shape[-1], n + 1, "Input must have last dimension > n")
    rows = b.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    place = x.shape[-1] - 1 - n if node.attr("reverse").b else n
    return b.invoke("nth_element", [rows], [(x.dtype, x.shape[:-1])], [place])[0]


@rule("ConcatOffset")
def _offsets(b: Builder, node: Node, along: Value, *shapes: Value) -> list[Value]:
    verify(len({x.shape for x in shapes}) == 1, "its shapes differ in length")
    first = measured_sizes(b, shapes[0])
    axis = axis_in(size(along), len(first))
    offsets = []
    start: list[Dim] = [0] * len(first)
    for shape in shapes:
        offsets.append(b.from_known(object_array(start, shape.shape), shape.dtype))
        for i, dim in enumerate(measured_sizes(b, shape)):
            if i == axis:
                start[i] += dim
            else:
                b.unify(first[i], dim)
    return offsets
