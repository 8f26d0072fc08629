"""Rules for the ops that measure, make and move elements."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler import complaints
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.views import base_of
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.table import (
    axis_in,
    dtype_attr,
    expect,
    measured_size,
    measured_sizes,
    rule,
    size,
    sizes,
    static_int,
    verify,
)
from tfcy._compiler.values import (
    INT32,
    INT64,
    inverse_permutation,
    is_static,
    may_be_zero,
    object_array,
)
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, is_at_least, product
from tfcy.errors import UnimplementedError


@rule("Shape ShapeN VariableShape")
def _shape(b: Builder, node: Node, *inputs: Value) -> list[Value]:
    dtype = dtype_attr(node, "out_type")
    expect(dtype in (INT32, INT64), "its result is neither int32 nor int64")
    if dtype == INT32:
        for x in inputs:
            for dim in x.shape:
                b.require(2**31 - 1, dim, "the size {1} overflows int32")
    return [b.from_known(object_array(x.shape, (len(x.shape),)), dtype) for x in inputs]


@rule("Size")
def _size(b: Builder, node: Node, x: Value) -> Value:
    dtype = dtype_attr(node, "out_type")
    b.require(2**31 - 1 if dtype == INT32 else 2**63 - 1, product(x.shape), "its size overflows")
    return b.cast(b.scalar(product(x.shape), INT64), dtype)


@rule("Rank")
def _rank(b: Builder, node: Node, x: Value) -> Value:
    return b.scalar(len(x.shape), INT32)


@rule("BroadcastArgs")
def _broadcast_args(b: Builder, node: Node, first: Value, second: Value) -> Value:
    shape = b.broadcast_shape(
        [as_shape(b, measured_sizes(b, first)), as_shape(b, measured_sizes(b, second))]
    )
    return b.from_known(object_array(shape, (len(shape),)), first.dtype)


def as_shape(b: Builder, dims: Sequence[Dim]) -> Shape:
    for dim in dims:
        b.require(dim, 0, "the size {} is negative")
    return tuple(dims)


@rule("Fill")
def _fill(b: Builder, node: Node, dims: Value, x: Value) -> Value:
    verify(x.shape in ((), (1,)), "its value is no scalar")
    return b.broadcast(b.reshape(x, ()), as_shape(b, measured_sizes(b, dims)))


@rule("ZerosLike OnesLike")
def _fill_like(b: Builder, node: Node, x: Value) -> Value:
    return b.fill(int(node.op == "OnesLike"), x.dtype, x.shape)


def is_backward(b: Builder, step: Dim) -> Dim:
    """Return 1 for a negative step, and 0 for a positive one."""
    b.require(symbols.maximum(step, -step), 1, "a step is 0")
    return is_negative(step)


def is_negative(number: Dim) -> Dim:
    """Return 1 for a negative number, and else 0."""
    return symbols.minimum(symbols.maximum(-number, 0), 1)


def steps_between(start: Dim, stop: Dim, step: Dim) -> Dim:
    """Return the length of `range(start, stop, step)`."""
    distance = (stop - start) * (1 - 2 * is_negative(step))
    stride = symbols.maximum(symbols.maximum(step, -step), 1)
    return symbols.maximum(symbols.floordiv(distance + stride - 1, stride), 0)


def progression(b: Builder, start: Dim, step: Dim, length: Dim) -> Value:
    """Return evenly spaced integers, as int64."""
    counts = b.map("multiply", b.count_to(length), b.scalar(step, INT64))
    return b.map("add", counts, b.scalar(start, INT64))


def open_sizes(b: Builder, vector: Value) -> tuple[Shape, Shape]:
    """Return sizes with 0 for each -1, which leaves a size open, and flags of 1 for those.

    A size that a graph computes by itself is taken not to be -1, so that it stays simple. Only
    one in a vector that comes whole may be either.
    """
    dims, source = measured_sizes(b, vector), base_of(vector)
    while operation_of(source.producer) in ("to_i32", "to_i64"):
        source = base_of(source.producer.inputs[0])
    is_whole = (
        vector.known is None and source.shape and not isinstance(source.producer.primitive, Concat)
    )
    flags = tuple(is_negative(dim) if is_whole else int(dim == -1) for dim in dims)
    given = [dim + flag for dim, flag in zip(dims, flags, strict=True)]
    return as_shape(b, given), flags


def _filled_in(b: Builder, dims: Shape, flags: Shape, size: Dim) -> Shape:
    b.require(1, sum(flags), "more than one size is -1")
    return as_shape(b, [dim + flag * size for dim, flag in zip(dims, flags, strict=True)])


def _share(b: Builder, shape: Shape, factors: list[Dim], is_needed: Dim) -> Dim:
    """Return what a -1 among `factors` stands for. TensorFlow leaves out zeros that both have."""
    own = list(shape)
    if 0 in factors and 0 in own:
        factors, own = ([dim for dim in dims if dim != 0] for dims in (factors, own))
    for dim in [dim for dim in factors if not isinstance(dim, int) and may_be_zero(dim)]:
        if dim in own:
            factors.remove(dim)
            own.remove(dim)
            b.assume(dim + product(own), 1, "several of its sizes are 0")
    b.require(product(factors), is_needed, "a size is 0 and another -1")
    divisor = product(factors) if is_needed == 1 else symbols.maximum(product(factors), 1)
    return symbols.floordiv(product(own), divisor)


@rule("Reshape")
def _reshape(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    try:
        dims, flags = open_sizes(b, shape)
        if sum(flags) != 0:
            factors = [dim + flag for dim, flag in zip(dims, flags, strict=True)]
            dims = _filled_in(b, dims, flags, _share(b, x.shape, factors, sum(flags)))
        b.unify(product(dims), product(x.shape))
    except Invalid as reason:
        given = f"Input to reshape is a tensor with {product(x.shape)} values"
        wanted = measured_sizes(b, shape)
        raise reason.about(f"{given}, but the requested shape is {wanted}") from None
    return b.reshape(x, dims)


@rule("ExpandDims")
def _expand_dims(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    verify(product(axis.shape) == 1 or not is_static(axis.shape), "it needs one axis")
    return _expanded(b, x, axis_in(sizes(axis, len(axis.shape))[0], len(x.shape) + 1))


def _expanded(b: Builder, x: Value, axis: int) -> Value:
    return b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@rule("Squeeze")
def _squeeze(b: Builder, node: Node, x: Value) -> Value:
    axes = {axis_in(axis, len(x.shape)) for axis in node.attr("squeeze_dims").list.i}
    for axis in axes:
        b.unify(x.shape[axis], 1)
    if not axes:
        expect(
            all(dim in (0, 1) or is_at_least(dim, 2) for dim in x.shape),
            "its rank depends on the call",
        )
        axes = {axis for axis, dim in enumerate(x.shape) if dim == 1}
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


@rule("Transpose")
def _transpose(b: Builder, node: Node, x: Value, order: Value) -> Value:
    axes = list(map(static_int, sizes(order)))
    rank, reason = len(x.shape), "its order {} is no permutation of {} axes"
    verify(sorted(axis_in(axis, rank) for axis in axes) == list(range(rank)), reason, axes, rank)
    expect(min(axes, default=0) >= 0 or not b.for_kernels, "its order has a negative axis")
    return b.transpose(x, [axis % rank for axis in axes])


@rule("BroadcastTo")
def _broadcast_to(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    dims = as_shape(b, measured_sizes(b, shape))
    verify(len(x.shape) <= len(dims), "the shape {} has too few axes", dims)
    for own, wanted in zip(reversed(x.shape), reversed(dims), strict=False):
        b.require_broadcastable(own, wanted)
    return b.broadcast(x, dims)


@rule("Tile")
def _tile(b: Builder, node: Node, x: Value, multiples: Value) -> Value:
    counts = as_shape(b, measured_sizes(b, multiples))
    verify(len(counts) == len(x.shape), "it needs a count for each axis")
    pairs = list(zip(counts, x.shape, strict=True))
    spread = b.reshape(x, [item for dim in x.shape for item in (1, dim)])
    spread = b.broadcast(spread, tuple(item for pair in pairs for item in pair))
    return b.reshape(spread, [count * dim for count, dim in pairs])


@rule("ReverseV2")
def _reverse(b: Builder, node: Node, x: Value, axes: Value) -> Value:
    if not b.for_kernels and not x.shape:  # TensorFlow then ignores the axes
        return x
    chosen = [axis_in(axis, len(x.shape)) for axis in sizes(axes)]
    verify(len(set(chosen)) == len(chosen), "it names an axis twice")
    for axis in chosen:
        x = reverse(b, x, axis)
    return x


def reverse(b: Builder, x: Value, axis: int) -> Value:
    return b.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@rule("ReverseSequence")
def _reverse_sequence(b: Builder, node: Node, x: Value, lengths: Value) -> Value:
    axes = [node.attr(name).i for name in ("batch_dim", "seq_dim")]
    is_sound = len(set(axes) & set(range(len(x.shape)))) == 2 and len(x.shape) <= 5
    verify(is_sound and len(lengths.shape) == 1, "its axes {} do not fit", axes)
    order = axes + [axis for axis in range(len(x.shape)) if axis not in axes]
    x = b.transpose(x, order)
    ends = b.reshape(b.cast(lengths, INT64), (b.unify(lengths.shape[0], x.shape[0]), 1))
    with b.complaining(complaints.bad_lengths, lengths, x.shape[1]):
        if 0 in x.shape:
            b.check_within(ends, x.shape[1] + 1)
        b.map("check", b.map("less_equal", 0, ends))  # one that is too long fails in the look-up
        places = b.count_to(x.shape[1])
        mirrored = b.map("subtract", b.map("subtract", ends, 1), places)
        x = b.gather(x, b.map("select", b.map("less", places, ends), mirrored, places), 1, 1)
    return b.transpose(x, inverse_permutation(order))


@rule("ConcatV2 Concat")
def _concat(b: Builder, node: Node, *inputs: Value) -> Value:
    parts, axis = (inputs[1:], inputs[0]) if node.op == "Concat" else (inputs[:-1], inputs[-1])
    return b.concat(parts, axis_in(size(axis), len(parts[0].shape)))


@rule("Pack")
def _pack(b: Builder, node: Node, *parts: Value) -> Value:
    axis = axis_in(node.attr("axis").i, len(parts[0].shape) + 1)
    verify(len({len(part.shape) for part in parts}) == 1, "its inputs differ in rank")
    return b.concat([_expanded(b, part, axis) for part in parts], axis)


def pairs_in(b: Builder, widths: Value, count: int) -> list[tuple[Dim, Dim]]:
    """Return a width before and one after each of `count` axes."""
    verify(widths.shape == (count, 2), "its paddings do not fit {} axes", count)
    numbers = as_shape(b, measured_sizes(b, widths, 2))
    return list(zip(numbers[::2], numbers[1::2], strict=True))


@rule("Pad PadV2")
def _pad(b: Builder, node: Node, x: Value, paddings: Value, *given: Value) -> Value:
    filler = given[0] if given else b.scalar(0, x.dtype)
    verify(not filler.shape, "its filler is no scalar")
    return b.pad(x, pairs_in(b, paddings, len(x.shape)), filler)


@rule("MirrorPad")
def _mirror(b: Builder, node: Node, x: Value, paddings: Value) -> Value:
    skipped = int(node.attr("mode").s == b"REFLECT")  # the edge is not repeated
    if len(x.shape) > 5:
        raise Invalid("its rank is above 5", UnimplementedError)
    for axis, (before, after) in enumerate(pairs_in(b, paddings, len(x.shape))):
        size = x.shape[axis]
        b.require(
            size - skipped, symbols.maximum(before, after), "a padding of {1} is wider than {0}"
        )
        head = b.slice_axis(x, axis, before - 1 + skipped, before, -1)
        x = b.concat([head, x, b.slice_axis(x, axis, size - 1 - skipped, after, -1)], axis)
    return x


def pieces_of(b: Builder, x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    """Cut `x` along an axis into consecutive slices of these lengths."""
    pieces: list[Value] = []
    start: Dim = 0
    for length in lengths:
        pieces.append(b.slice_axis(x, axis, start, length))
        start += length
    return pieces


@rule("Unpack")
def _unpack(b: Builder, node: Node, x: Value) -> list[Value]:
    axis = axis_in(node.attr("axis").i, len(x.shape))
    count = node.attr("num").i
    b.unify(x.shape[axis], count)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [b.reshape(piece, shape) for piece in pieces_of(b, x, axis, [1] * count)]


@rule("Split")
def _split(b: Builder, node: Node, along: Value, x: Value) -> list[Value]:
    axis = axis_in(size(along), len(x.shape))
    count = node.attr("num_split").i
    length = symbols.floordiv(x.shape[axis], count)
    b.unify(length * count, x.shape[axis])
    return pieces_of(b, x, axis, [length] * count)


@rule("SplitV")
def _split_unevenly(b: Builder, node: Node, x: Value, lengths: Value, along: Value) -> list[Value]:
    axis = axis_in(size(along), len(x.shape))
    verify(lengths.shape == (node.attr("num_split").i,), "it needs a length for each piece")
    dims, flags = open_sizes(b, lengths)
    dims = _filled_in(b, dims, flags, x.shape[axis] - sum(dims))
    b.unify(sum(dims), x.shape[axis])
    return pieces_of(b, x, axis, dims)


@rule("OneHot")
def _one_hot(b: Builder, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    if indices.dtype.itemsize < 4:  # the classes would wrap around
        indices = b.cast(indices, INT32)
    rank = len(indices.shape) + 1
    given = node.attr("axis").i
    verify(given >= -1 and not on.shape and not off.shape, "its axis or its values do not fit")
    axis = axis_in(given, rank)
    [length] = as_shape(b, [measured_size(b, depth)])
    classes = b.reshape(
        b.cast(b.count_to(length), indices.dtype), (length,) + (1,) * (rank - 1 - axis)
    )
    return b.map("select", b.map("equal", _expanded(b, indices, axis), classes), on, off)


@rule("MatrixBandPart")
def _band(b: Builder, node: Node, x: Value, below: Value, above: Value) -> Value:
    """Zero all but a band of a matrix, as for a causal mask. A negative width keeps its side."""
    verify(len(x.shape) >= 2, "its input is no matrix")
    rows, columns = x.shape[-2:]
    depth = b.map("subtract", b.reshape(b.count_to(rows), (rows, 1)), b.count_to(columns))
    for distance, width, limit in (
        (depth, measured_size(b, below), rows),
        (b.map("negative", depth), measured_size(b, above), columns),
    ):
        if not is_at_least(-1, width):
            b.require(limit, width, "a band of {1} is wider than the matrix, with {0}")
            reach = b.scalar(width + is_negative(width) * (limit - width), INT64)
            x = b.map("select", b.map("less_equal", distance, reach), x, 0)
    return x
