"""Rules for the ops on ragged values, and for those that parse examples into such values."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy import dtypes, specs
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.views import Rearrangement, base_of
from tfcy._compiler.rows.bounds import TRUE
from tfcy._compiler.rows.facts import Offsets, Positions, Splits
from tfcy._compiler.rows.indexing import from_columns, new_column
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.rules import by_argument, output_dtype, rule
from tfcy._compiler.rows.sizes import varies
from tfcy._compiler.rows.sparse import new_lists, read_sparse
from tfcy._compiler.rules.table import expect, size, sizes
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product


def read_ragged(b: PositionTracer, splits: Sequence[Value], values: Value) -> list[Value]:
    """Check that the parts of a ragged value follow the rows, and return each level's lengths."""
    return _nested(b, [b.fact(each, Splits).lengths for each in splits], values)


def _nested(b: PositionTracer, levels: list[Value], values: Value) -> list[Value]:
    expect(levels, "it has no partition")
    b.expect_rows(values)
    for lengths, inner in zip(levels, [*levels[1:], values], strict=True):
        # An op may ignore values that no list has, so it does not show that the counts agree.
        expect(b.are_same(b.total(lengths), inner.shape[0]), "its lists are of other values")
    return levels


@rule("RaggedTensorToTensor")
def _to_dense(
    b: PositionTracer, node: Node, shape: Value, values: Value, default: Value, *partitions: Value
) -> Value:
    kinds = list(node.attr("row_partition_types").list.s)
    expect(len(kinds) == len(partitions), "its partitions do not fit")
    levels = [
        b.fact(x, Splits).lengths if kind == b"ROW_SPLITS" else b.lengths_of(x)
        for kind, x in zip(kinds, partitions, strict=True)
        if kind != b"FIRST_DIM_SIZE"
    ]
    rows = _nested(b, levels, values)[0].shape[0]
    b.expect_shared(default)
    expect(kinds[0] == b"ROW_SPLITS" or size(partitions[0]) == rows, "it has other rows")
    own = [rows, *map(b.width_of, levels), *values.shape[1:]]
    wanted = sizes(shape) if shape.shape else [size(shape)] * len(own)
    expect(len(wanted) == len(own) and wanted[0] in (-1, rows), "it has other rows")
    dims = tuple(dim if asked == -1 else asked for dim, asked in zip(own, wanted, strict=True))
    pairs = zip(dims, own, strict=True)
    expect(all(dim == full or not varies(dim) for dim, full in pairs), "it cuts by other rows")
    result = b.given(values.dtype, dims)
    if b.widths[result] is not None:
        b.paddings[result] = b.bounds[default]
    return result


@rule("RaggedTensorToSparse")
def _to_sparse(b: PositionTracer, node: Node, *inputs: Value) -> list[Value]:
    *splits, values = inputs
    levels = read_ragged(b, splits, values)
    rows, count = levels[0].shape[0], product(values.shape)
    inner = (*map(b.width_of, levels), *values.shape[1:])
    is_flat = len(inner) == 1
    first = b.row_ids(levels[0]) if is_flat else b.positions((count,), rows)
    indices = from_columns(b, [first, *(new_column(b, count, dim) for dim in inner)])
    return [indices, b.reshape(values, (count,)), b.vector((rows, *inner))]


@rule("RaggedTensorToVariant")
def _to_variants(b: PositionTracer, node: Node, *inputs: Value) -> Value:
    """Follow a `map_fn` over lists, which first wraps each in a value of its own."""
    expect(node.attr("batched_input").b, "it wraps the whole batch")
    return b.given(output_dtype(node), read_ragged(b, inputs[:-1], inputs[-1])[0].shape)


@rule("RaggedRange")
def _ranges(
    b: PositionTracer, node: Node, starts: Value, limits: Value, step: Value
) -> list[Value]:
    first, last = b.facts.get(starts), b.facts.get(limits)
    if isinstance(first, Offsets) and isinstance(last, Offsets):  # It slices each list.
        is_inside = first.is_from_start and last.is_up_to_end and first.lengths is last.lengths
        expect(is_inside and b.bounds[step] == TRUE and not step.shape, "it may leave its list")
        lengths = b.new_lengths(starts.shape[0])
        values = b.cast(b.positions((b.total(lengths),), b.total(first.lengths)), starts.dtype)
        return [b.splits(lengths, output_dtype(node)), values]
    vectors = [x for x in (starts, limits, step) if x.shape or not b.is_shared(x)]
    expect(vectors and vectors[0].shape, "it has no rows")
    for x in vectors:
        b.expect_rows(x, vectors[0].shape[0])
    lengths = b.new_lengths(vectors[0].shape[0])
    return [b.splits(lengths, output_dtype(node)), b.given(starts.dtype, (b.total(lengths),))]


@rule("RaggedGather")
def _gather(b: PositionTracer, node: Node, *inputs: Value) -> list[Value]:
    """Follow a look-up of lists, in a shared table or among each row's own."""
    *splits, values, indices = inputs
    expect(len(indices.shape) == 1, "its indices are no vector")
    is_stacked = values.producer.primitive == Concat(0)
    if is_stacked and len(splits) == 1 and not b.is_shared(values):
        _expect_interleaved(b, splits[0], values.producer.inputs, indices)
    elif isinstance(at := b.facts.get(indices), Positions):
        b.expect_rows(at.shadow)
        expect(b.are_same(read_ragged(b, splits, values)[0].shape[0], at.into), "it reads others")
    else:
        b.expect_rows(indices)
        b.expect_shared(*splits, values)
    outputs, count = [], indices.shape[0]
    for each in splits:
        outputs.append(b.splits(lengths := b.new_lengths(count), each.dtype))
        count = b.total(lengths)
    return [*outputs, b.given(values.dtype, (count, *values.shape[1:]))]


def _expect_interleaved(b: PositionTracer, splits: Value, parts: list[Value], order: Value) -> None:
    """Recognise `tf.concat` of lists, which stacks whole batches and takes from each in turn."""
    pieces = splits.producer.inputs
    is_joined = isinstance(splits.producer.primitive, Concat)
    expect(is_joined and len(pieces) == len(parts), "it stacks other lists")
    [lengths] = read_ragged(b, pieces[:1], parts[0])
    before = b.total(lengths)
    for piece, part in zip(pieces[1:], parts[1:], strict=True):
        expect(operation_of(piece.producer) == "add", "it is not shifted")
        ends, shift = b.fact(piece.producer.inputs[0], Offsets), base_of(piece.producer.inputs[1])
        is_shifted = shift.known is not None and shift.known.ravel().tolist() == [before]
        expect(is_shifted and ends.edge == "end", "it is not shifted by the lists before it")
        expect(ends.lengths.shape == lengths.shape, "it has other rows")
        before += b.total(_nested(b, [ends.lengths], part)[0])
    views = []
    while isinstance(order.producer.primitive, Rearrangement):
        order = order.producer.inputs[0]
        views.append(order.shape)
    count, lists = len(parts), lengths.shape[0]
    is_in_turn = views == [(lists, count), (count, lists), (count * lists,)]
    expect(is_in_turn and b.fact(order, Positions).is_range, "it takes the lists in another order")


@rule("RaggedBincount")
def _count(
    b: PositionTracer, node: Node, splits: Value, values: Value, bins: Value, weights: Value
) -> Value:
    [lengths] = read_ragged(b, [splits], values)
    b.expect_shared(bins)
    if weights.shape != (0,):
        b.expect_rows(weights, *values.shape)
    return b.given(weights.dtype, (lengths.shape[0], size(bins)))


@rule("RaggedCross")
def _cross(b: PositionTracer, node: Node, *inputs: Value) -> list[Value]:
    given = by_argument(node, inputs)
    ragged = zip(given("ragged_row_splits"), given("ragged_values"), strict=True)
    sparse = zip(*map(given, ("sparse_indices", "sparse_values", "sparse_shape")), strict=True)
    rows: list[Dim] = [read_ragged(b, [splits], values)[0].shape[0] for splits, values in ragged]
    rows += (read_sparse(b, *parts).shape[0] for parts in sparse)
    for x in given("dense_inputs"):
        b.expect_rows(x)
        rows.append(x.shape[0])
    expect(len(set(rows)) == 1, "its inputs have other rows")
    lengths = b.new_lengths(rows[0])
    values = b.given(output_dtype(node), (b.total(lengths),))
    return [values, b.splits(lengths, output_dtype(node, 1))]


@rule("UnicodeDecode UnicodeDecodeWithOffsets")
def _decode(b: PositionTracer, node: Node, x: Value) -> list[Value]:
    b.expect_rows(x)
    lengths = b.new_lengths(product(x.shape))
    others = range(1, len(node.output_types()))
    characters = [b.given(output_dtype(node, i), (b.total(lengths),)) for i in others]
    return [b.splits(lengths, output_dtype(node)), *characters]


@rule("UnicodeEncode")
def _encode(b: PositionTracer, node: Node, values: Value, splits: Value) -> Value:
    return b.given(output_dtype(node), read_ragged(b, [splits], values)[0].shape)


@rule("StringNGrams")
def _ngrams(b: PositionTracer, node: Node, words: Value, splits: Value) -> list[Value]:
    # The kernel pads an empty list only if another list of the batch has a word.
    expect(node.attr("pad_width").i == 0, "it pads its lists")
    lengths = b.new_lengths(read_ragged(b, [splits], words)[0].shape[0])
    return [b.given(words.dtype, (b.total(lengths),)), b.splits(lengths, splits.dtype)]


@rule("ParseExample ParseExampleV2")
def _parse_examples(b: PositionTracer, node: Node, x: Value, *others: Value) -> list[Value | None]:
    b.expect_rows(x)
    b.expect_shared(*others)
    types = node.output_types()
    found: dict[tuple[str, int], Value] = {}
    for argument, i, code in types:
        dtype = dtypes._from_code(code)
        if len(x.shape) != 1 and argument != "dense_values":
            continue
        if argument == "sparse_values":
            names = ("sparse_indices", i), (argument, i), ("sparse_shapes", i)
            found.update(zip(names, new_lists(b, x.shape[0], dtype), strict=True))
        elif argument == "ragged_row_splits":
            found[argument, i] = b.splits(b.new_lengths(x.shape[0], (node, x, i)), dtype)
        elif argument == "ragged_values":
            found[argument, i] = b.given(dtype, (b.total(b.new_lengths(x.shape[0], (node, x, i))),))
        elif argument == "dense_values":
            shape = specs.shape_from_proto(node.attr("dense_shapes").list.shape[i])
            if shape is not None:
                dims = (b.new_width() if dim is None else dim for dim in shape)
                found[argument, i] = value = b.given(dtype, (*x.shape, *dims))
                if b.widths[value] is not None:
                    default = by_argument(node, (x, *others))("dense_defaults")[i]
                    b.paddings[value] = b.bounds[default]
    return [found.get((argument, i)) for argument, i, _ in types]
