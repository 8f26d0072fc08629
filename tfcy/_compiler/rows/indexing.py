"""Rules for the ops that select, gather and scatter by indices which stay within each row."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.views import Broadcast, Reshape, Slice, base_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows.bounds import CASTS, COUNT, FALSE, TRUE
from tfcy._compiler.rows.facts import Positions
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.roles import Rows
from tfcy._compiler.rows.rules import first_rule, output_dtype, rule
from tfcy._compiler.rows.sizes import is_width, varies, widths_in
from tfcy._compiler.rules.table import axis_in, expect, size, sizes, static_int
from tfcy._compiler.values import BOOL, INT64
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape


def columns_of(b: PositionTracer, indices: Value) -> list[Value]:
    """Take indices apart along their last axis."""
    expect(len(indices.shape) >= 2, "its indices are no matrix")
    *outer, depth = indices.shape
    axis = len(outer)
    return [b.reshape(b.slice_axis(indices, axis, i, 1), outer) for i in range(static_int(depth))]


def from_columns(b: PositionTracer, columns: Sequence[Value]) -> Value:
    return b.concat([b.reshape(column, (*column.shape, 1)) for column in columns], 1)


def new_column(b: PositionTracer, count: Dim, limit: Dim, key: object = None) -> Value:
    """Return the indices of some items along an axis of the size `limit`."""
    column = b.given(INT64, (count,), key and (key, limit), COUNT)
    b.limits[column] = limit
    return column


def expect_own_rows(b: PositionTracer, columns: Sequence[Value], shape: Shape) -> None:
    """Refuse indices into a tensor of this shape, unless each row's stay in that row's part."""
    expect(0 < len(columns) <= len(shape), "its indices do not fit")
    first = b.fact(columns[0], Positions)
    b.expect_rows(first.shadow)
    expect(not first.is_pooled and b.are_same(first.into, shape[0]), "it reaches other rows")
    expect(not widths_in(shape[0]) and not varies(*shape[len(columns) :]), "its shape varies")
    for column, dim in zip(columns[1:], shape[1:], strict=False):
        b.expect_rows(column)
        expect(not varies(dim) or b.limits.get(column) == dim, "it may reach the padding")


def expect_items(b: PositionTracer, values: Value, shape: Shape) -> None:
    """Refuse `values` unless it has an element for each item, or one for all."""
    if values.shape or not b.is_shared(values):
        b.expect_rows(values, *shape)


@rule("Where")
def _where(b: PositionTracer, node: Node, x: Value) -> Value:
    expect(b.leads(x), "its input does not follow the rows")
    if b.widths[x] is not None:
        is_plain = b.ends_in_padding(x) or any(map(is_width, x.shape))
        expect(is_plain and b.paddings[x] == FALSE, "it may select the padding")
    return from_columns(b, _selected(b, x))


def _selected(b: PositionTracer, x: Value) -> list[Value]:
    """Return the indices of the elements that are not 0, for each axis."""
    count = b.count_for(
        (BOOL, x.producer.inputs[0] if isinstance(x.producer.primitive, Reshape) else x)
    )
    if b.bounds[x] == TRUE and b.widths[x] is None:
        count = symbols.product(x.shape)
    first = b.positions((count,), x.shape[0], ("where", x))
    return [first, *(new_column(b, count, dim, (x, i)) for i, dim in enumerate(x.shape[1:]))]


@first_rule("GatherNd")
def _gather_nd(b: PositionTracer, node: Node, x: Value, indices: Value) -> Value:
    columns = columns_of(b, indices)
    expect(b.leads(x), "its input does not follow the rows")
    expect_own_rows(b, columns, x.shape)
    return b.given(x.dtype, indices.shape[:-1] + x.shape[len(columns) :])


@rule("CropAndResize")
def _crop(
    b: PositionTracer, node: Node, images: Value, boxes: Value, owners: Value, wanted: Value
) -> Value:
    expect(len(images.shape) == 4 and len(owners.shape) == 1, "its inputs do not fit")
    b.expect_rows(images)
    expect_own_rows(b, [owners], images.shape)
    b.expect_rows(boxes, *owners.shape)
    b.expect_shared(wanted)
    return b.given(output_dtype(node), (*owners.shape, *sizes(wanted), images.shape[3]))


@rule("ScatterNd")
def _scatter(b: PositionTracer, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    dims = tuple(sizes(shape))
    expect_own_rows(b, columns_of(b, indices), dims)
    b.expect_rows(updates, *indices.shape[:-1])
    result = b.given(updates.dtype, dims)
    if b.widths[result] is not None:
        b.paddings[result] = FALSE
    return result


@rule("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
def _update(b: PositionTracer, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    b.expect_rows(x)
    expect_own_rows(b, columns_of(b, indices), x.shape)
    b.expect_rows(updates, *indices.shape[:-1])
    return b.given(x.dtype, x.shape)


@rule("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
@rule("UnsortedSegmentJoin SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2")
@rule("SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean")
def _segments(b: PositionTracer, node: Node, x: Value, ids: Value, *count: Value) -> Value:
    rest = x.shape[len(ids.shape) :]
    if all(map(b.is_shared, (ids, *count))) and not varies(*x.shape[: len(ids.shape)]):
        axes = {len(ids.shape) + i: 1 + i for i in range(len(rest))}  # It groups columns.
        return b.opaque([x], [axes], x.dtype, (size(count[0]) if count else b.new_size(), *rest))
    b.expect_rows(x, *ids.shape)
    if isinstance(b.roles[ids], Rows) and all(map(b.is_shared, count)):  # It groups by value.
        result = b.given(x.dtype, (size(count[0]) if count else b.new_varying_size(), *rest))
        b.roles[result] = b.mixed()
        return result
    fact = b.fact(ids, Positions)
    expect_own_rows(b, [ids], (fact.into,))
    segments = fact.into
    if count:
        expect(b.are_same(size(count[0]), segments), "it has other segments than the rows")
    elif not fact.covers:
        # Empty rows at the end are left out, which shows when a table's outputs are counted.
        expect(b.for_table, "it has no results for empty rows at the end")
        segments = b.count_for(("trimmed", b.origin(ids)))
        b.trimmed[segments] = fact.into
        b.unpaired.add(segments)
    is_count = "Sum" in node.op and x.dtype.kind == "i" and b.bounds[x] in ((0, 1), (1, 1))
    result = b.given(x.dtype, (segments, *rest), within=COUNT if is_count else None)
    mask = b.origin(x).producer
    if is_count and not rest and operation_of(mask) in CASTS:
        # These are the lengths of what `Where` selects by the same mask.
        b.counts[result] = b.count_for((BOOL, mask.inputs[0]))
    return result


@rule("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments")
@rule("SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments")
def _gathered_segments(
    b: PositionTracer, node: Node, table: Value, indices: Value, ids: Value, *count: Value
) -> Value:
    expect(table.shape, "its table is a scalar")
    return _segments(b, node, b.gather(table, indices, 0), ids, *count)


@first_rule("DenseBincount Bincount")
def _count_items(b: PositionTracer, node: Node, ids: Value, bins: Value, weights: Value) -> Value:
    """Count the items of each list, which turns row numbers into row lengths."""
    lengths = b.lengths_of(ids)
    expect(weights.shape == (0,) and not node.attr("binary_output").b, "it does not just count")
    expect(size(bins) == lengths.shape[0], "it has other bins than the rows")
    return b.cast(lengths, weights.dtype)


@rule("DenseBincount")
def _count_in_rows(b: PositionTracer, node: Node, x: Value, bins: Value, weights: Value) -> Value:
    b.expect_rows(x)
    b.expect_shared(bins)
    expect(len(x.shape) == 2, "it counts over all rows")
    if weights.shape != (0,):
        b.expect_rows(weights, *x.shape)
    return b.given(weights.dtype, (x.shape[0], size(bins)))


@rule("Unique")
def _unique(b: PositionTracer, node: Node, x: Value) -> list[Value]:
    """Give the distinct values an axis of their own, from which only the index leads back.

    What is computed from each alone, such as its embedding, is then right for each row that has it.
    """
    b.expect_rows(x)
    count = b.new_count()
    b.unpaired.add(count)
    index = b.positions(x.shape, count, is_pooled=True)
    return [b.given(x.dtype, (count,), within=b.bounds[x]), b.cast(index, output_dtype(node, 1))]


@rule("DynamicPartition")
def _partition(b: PositionTracer, node: Node, x: Value, partitions: Value) -> list[Value]:
    """Follow the look-up in an embedding that has several shards."""
    b.expect_rows(partitions, *x.shape[:1])
    expect(len(partitions.shape) == 1 and x.shape, "its partitions are no vector")
    fact, parts = b.facts.get(x), []
    for number in range(node.attr("num_partitions").i):
        key = partitions, number
        part = b.gather(x, b.positions((b.count_for(key),), x.shape[0], key), 0)
        if isinstance(fact, Positions) and fact.is_range:
            b.parts[part] = partitions, node.attr("num_partitions").i
        parts.append(part)
    return parts


@rule("DynamicStitch ParallelDynamicStitch")
def _stitch(b: PositionTracer, node: Node, *inputs: Value) -> Value:
    indices, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    expect(all(index in b.parts for index in indices), "its indices are no parts of a range")
    partitions, count = b.parts[indices[0]]
    is_whole = len(set(indices)) == count and len({b.parts[index] for index in indices}) == 1
    expect(is_whole, "it lacks a part")
    for index, part in zip(indices, parts, strict=True):
        b.expect_rows(part, *index.shape)
    return b.given(parts[0].dtype, partitions.shape + parts[0].shape[1:])


@first_rule("Pad PadV2")
def _fill_up(b: PositionTracer, node: Node, x: Value, widths: Value, *filler: Value) -> Value:
    numbers = sizes(widths, 2)
    grown = [i for i, number in enumerate(numbers) if number != 0]
    expect(len(grown) == 1 and grown[0] % 2 and len(numbers) == 2 * len(x.shape), "it is ordinary")
    value = filler[0] if filler else b.scalar(0, x.dtype)
    return _filled_up(b, x, grown[0] // 2, numbers[grown[0]], value)


@first_rule("ConcatV2")
def _append_filler(b: PositionTracer, node: Node, *inputs: Value) -> Value:
    expect(len(inputs) == 3, "it is ordinary")
    x, filler, along = inputs
    axis = axis_in(size(along), len(x.shape))
    is_uniform = isinstance(filler.producer.primitive, Broadcast) and not base_of(filler).shape
    expect(is_uniform and len(filler.shape) == len(x.shape), "it is ordinary")
    pairs = enumerate(zip(x.shape, filler.shape, strict=True))
    expect(all(own == other for i, (own, other) in pairs if i != axis), "its sizes differ")
    return _filled_up(b, x, axis, filler.shape[axis], base_of(filler))


def _filled_up(b: PositionTracer, x: Value, axis: int, added: Dim, filler: Value) -> Value:
    """Follow a padded axis that is filled up to a size, before or after it is cut to that."""
    own = x.shape[axis]
    expect(widths_in(own), "its axis is not padded")
    fixed = _at_zero(own + added)
    missing = fixed - own
    at_least = symbols.maximum(missing, 0), symbols.maximum(0, missing)
    length: Dim = fixed
    if is_width(own):
        expect(added in at_least, "it is not filled to a fixed size")
        length = b.new_width(fixed)
    else:
        taken = x.producer.primitive
        if added not in (missing, *at_least) or not isinstance(taken, Slice):
            raise Unsupported("it is not cut")
        starts, steps, whole = taken.starts, taken.steps, x.producer.inputs[0]
        cut = (
            *whole.shape[:axis],
            symbols.minimum(fixed, whole.shape[axis]),
            *whole.shape[axis + 1 :],
        )
        expect(x.shape == cut and set(starts) == {0} and set(steps) == {1}, "it is no prefix")
        x = whole
    result = b.fitted(x, axis, length, filler)
    if result is None:
        raise Unsupported("it pads with another value")
    return result


def _at_zero(dim: Dim) -> int:
    """Return what a size is if each of its symbols is 0."""
    total = 0
    for atoms, factor in symbols.terms_of(dim).items():
        for atom in atoms:
            expect(atom.operation in ("symbol", "min", "max"), "its size is too complex")
            operands = list(map(_at_zero, atom.operands))
            factor *= symbols.OPERATIONS[atom.operation](*operands) if operands else 0
        total += factor
    return total
