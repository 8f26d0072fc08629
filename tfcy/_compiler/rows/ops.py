"""How the rows pass through ops that have no decomposition, or none for some dtype or option.

A rule gives an output as None if its rows cannot be followed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfcy import dtypes, specs
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import Input
from tfcy._compiler.primitives.map import Map
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows.roles import same_axes
from tfcy._compiler.rows.rules import first_rule, output_dtype, rule
from tfcy._compiler.rows.sizes import ROWS, counts_in, varies
from tfcy._compiler.rows.tracer import Tracer
from tfcy._compiler.rules.decomposer import Decomposer
from tfcy._compiler.rules.driver import input_shape, needed_ops
from tfcy._compiler.rules.table import RULES, axis_in, dtype_attr, expect, size, sizes
from tfcy._compiler.values import is_static, static_shape
from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Shape, is_at_least
from tfcy.errors import OpError

_ELEMENTWISE = """
    Acos Acosh Asin Asinh Atan Atan2 Atanh Cosh Sinh Tan Digamma Lgamma Erfinv Ndtri Inv Reciprocal
    RealDiv TruncateDiv Xdivy Xlogy Xlog1py Igamma Igammac Betainc Zeta Polygamma NextAfter BesselI0
    BesselI0e BesselI1 BesselI1e ApproximateEqual ClipByValue LeftShift RightShift PopulationCount
    Complex ComplexAbs Real Imag Angle Conj Bucketize Cast FakeQuantWithMinMaxArgs
    AsString StringToNumber StringLower StringUpper StringStrip StringLength StringJoin Substr
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong EncodeBase64 DecodeBase64
    RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace UnicodeTranscode
    UnicodeScript CaseFoldUTF8 NormalizeUTF8
"""
# Ops that work on the last few axes of their first input, once for each index of the others.
_WORK_ON_LAST_AXES = {
    0: "DecodeRaw DecodePaddedRaw DecodeCSV",
    1: """FFT IFFT RFFT IRFFT TopKV2 NthElement MatrixDiag RGBToHSV HSVToRGB AdjustHue
        AdjustSaturation FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel""",
    2: """FFT2D IFFT2D RFFT2D IRFFT2D Cholesky MatrixInverse MatrixDeterminant LogMatrixDeterminant
        MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 Qr Svd SelfAdjointEigV2 Mfcc""",
    3: """Conv2D DepthwiseConv2dNative Dilation2D AvgPool MaxPool MaxPoolV2 LRN ExtractImagePatches
        DepthToSpace SpaceToDepth ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor
        ScaleAndTranslate AdjustContrastv2 FFT3D IFFT3D RFFT3D IRFFT3D""",
    4: "Conv3D AvgPool3D MaxPool3D",
}
_LAST_AXES = {op: count for count, ops in _WORK_ON_LAST_AXES.items() for op in ops.split()}
# Ops whose first few inputs, and all of whose outputs, have the batch as their first axis.
_BATCHED = {
    **dict.fromkeys(["Fingerprint", "MaxPoolWithArgmax", "Multinomial"], 1),
    **dict.fromkeys(["LowerBound", "UpperBound", "InTopKV2", "CombinedNonMaxSuppression"], 2),
    **dict.fromkeys(["SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"], 2),
    **dict.fromkeys(["ImageProjectiveTransformV2", "ImageProjectiveTransformV3"], 2),
    **{"GRUBlockCell": 2, "LSTMBlockCell": 3},
}
# Ops that move and combine the same elements as one that has a decomposition.
_STAND_INS = {
    "EuclideanNorm": "Sum",
    "ReduceJoin": "Sum",
    "Cumprod": "Cumsum",
    "CumulativeLogsumexp": "Cumsum",
    "ConjugateTranspose": "Transpose",
}


def inferred_shapes(b: Tracer, node: Node, inputs: Sequence[Value]) -> list[Shape | None]:
    """Return the shapes of an op's outputs, with a symbol for each unknown size."""
    types = node.input_types()
    expect(len(types) == len(inputs) and not node.function_attrs(), "it is not known")
    graph = Graph()
    operands = []
    fed: dict[Value, specs.Shape] = {}
    for x, (_, _, code) in zip(inputs, types, strict=True):
        if x.known is not None and is_static(items := x.known.ravel().tolist()):
            operand = graph.add_constant("in", np.array(items, x.dtype).reshape(x.known.shape))
        else:
            operand = graph.add("in", FEED).output()
            operand.dtype, fed[operand] = dtypes._from_code(code), static_shape(x.shape)
        operands.append(operand)
    copy = graph.insert(node.copy("op"))
    copy.set_inputs(operands)
    copy.drop_attrs(*(name for name in copy.attr_names() if name.startswith("_")))
    outputs = [copy.output(index) for index, _ in enumerate(copy.output_types())]
    try:
        infer = b.infer_shapes or _infer_by_rules
        shape_of = infer(Excerpt(graph, list(fed), outputs, []), list(fed.values()))
    except OpError:
        raise Unsupported("its inputs do not fit") from None
    return [None if shape is None else b.new_shape(shape) for shape in map(shape_of, outputs)]


def _infer_by_rules(
    excerpt: Excerpt, shapes: Sequence[specs.Shape]
) -> Callable[[Value], specs.Shape]:
    """Infer the shapes of one op's outputs without TensorFlow, by decomposing it."""
    decomposer, values = Decomposer(Builder(), {}), {}
    for position, (feed, shape) in enumerate(zip(excerpt.feeds, shapes, strict=True)):
        dims = input_shape(feed, shape) or ()
        values[feed] = decomposer.builder.add(Input(position), (), feed.dtype, dims)
    for node in needed_ops(excerpt):
        decomposer.apply(node, values)
    return lambda x: static_shape(values[x].shape) if isinstance(values.get(x), Value) else None


@rule(_ELEMENTWISE)
def _elementwise(b: Tracer, node: Node, *inputs: Value) -> Value:
    shape = b.broadcast_shape([x.shape for x in inputs])
    return b.add(Map(node.op), [b.broadcast(x, shape) for x in inputs], output_dtype(node), shape)


@rule(" ".join(_LAST_AXES))
def _on_last_axes(b: Tracer, node: Node, x: Value, *others: Value) -> list[Value | None]:
    count = len(x.shape) - _LAST_AXES[node.op]
    inputs = [x, *others]
    expect(count >= 0, "its input has too few axes")
    axes = [same_axes(count), *[{}] * len(others)]
    outputs: list[Value | None] = []
    for i, shape in enumerate(inferred_shapes(b, node, inputs)):
        if shape is None:
            outputs.append(None)
        else:
            dims = x.shape[:count] + shape[count:]
            if varies(*x.shape[count:]) or not all(map(b.is_shared, others)):
                # A size that inference left open would pass for the same in every batch.
                own = (d if isinstance(d, int) else b.new_varying_size() for d in shape[count:])
                dims = (*x.shape[:count], *own)
            outputs.append(b.opaque(inputs, axes, output_dtype(node, i), dims))
    return outputs


@rule("MatrixDiagV2 MatrixDiagV3")
def _from_diagonal(b: Tracer, node: Node, x: Value, *others: Value) -> Value:
    b.expect_shared(*others)
    is_plain = list(map(size, others[:3])) == [0, -1, -1]
    expect(x.shape and is_plain, "it makes no square matrix from its main diagonal")
    return b.opaque([x], [same_axes(len(x.shape) - 1)], x.dtype, (*x.shape, x.shape[-1]))


@rule("MatrixSolve MatrixTriangularSolve MatrixSolveLs")
def _solve(b: Tracer, node: Node, matrix: Value, sides: Value, *others: Value) -> Value:
    """Each matrix has its own solutions, and each column of the right-hand sides has its own."""
    b.expect_shared(*others)
    expect(min(len(matrix.shape), len(sides.shape)) >= 2, "its inputs are no matrices")
    b.unify(matrix.shape[-2], sides.shape[-2])
    batch = b.broadcast_shape([matrix.shape[:-2], sides.shape[:-2]])
    inputs = [b.broadcast(x, batch + x.shape[-2:]) for x in (matrix, sides)]
    outer, last = same_axes(len(batch)), len(batch) + 1
    shape = (*batch, matrix.shape[-1], sides.shape[-1])
    return b.opaque(inputs, [outer, outer | {last: last}], sides.dtype, shape)


@rule("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4")
def _quantize(b: Tracer, node: Node, x: Value, *limits: Value) -> Value:
    """Each index of `axis` has its own range. Unless that is given, it comes from the values."""
    axis, is_given = node.attr("axis").i, node.attr("range_given").b
    along = {} if axis == -1 else {0: axis_in(axis, len(x.shape))}
    for limit in limits if along else ():
        expect(len(limit.shape) == 1, "its limits are no vectors")
        b.unify(limit.shape[0], x.shape[axis])
    axes = {i: i for i in range(len(x.shape)) if is_given or i == axis}
    return b.opaque([x, *limits], [axes, along, along], x.dtype, x.shape)


@first_rule("LowerBound UpperBound")
def _search_shared(b: Tracer, node: Node, boundaries: Value, x: Value) -> Value:
    b.expect_shared(boundaries)
    expect(len(x.shape) == len(boundaries.shape) == 2, "its inputs are no matrices")
    b.unify(boundaries.shape[0], x.shape[0])
    return b.opaque([x], [{1: 1}], output_dtype(node), x.shape)


@rule("Squeeze")
def _squeeze_all(b: Tracer, node: Node, x: Value) -> Value:
    """Follow a squeeze that names no axis, which takes the batch's axis too if it has one row."""
    expect(b.for_table and not node.attr("squeeze_dims").list.i, "a request may have one row")
    dims = [dim for dim in x.shape if dim != 1]
    expect(all(dim == ROWS or is_at_least(dim, 2) for dim in dims), "its rank depends on the call")
    b.needs_two_rows = b.source
    return b.reshape(x, dims)


@rule(" ".join(_STAND_INS))
def _by_stand_in(b: Tracer, node: Node, x: Value, *others: Value) -> Any:
    stand_in = node.copy(node.name)
    stand_in.op = _STAND_INS[node.op]
    unknown = b.opaque([x], [same_axes(len(x.shape))], x.dtype, x.shape)
    return RULES[stand_in.op](b, stand_in, unknown, *others)


@rule("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _transposed_convolution(b: Tracer, node: Node, shape: Value, kernel: Value, x: Value) -> Value:
    dims = sizes(shape)
    expect(len(dims) == len(x.shape), "its sizes do not fit")
    return b.opaque([x, kernel], [{0: 0}, {}], x.dtype, (b.unify(x.shape[0], dims[0]), *dims[1:]))


@rule("Roll")
def _roll(b: Tracer, node: Node, x: Value, shift: Value, along: Value) -> Value:
    rolled = {axis_in(axis, len(x.shape)) for axis in sizes(along, 0, 1)}
    axes = {axis: axis for axis in range(len(x.shape)) if axis not in rolled}
    return b.opaque([x, shift], [axes, {}], x.dtype, x.shape)


@rule(" ".join(_BATCHED))
def _on_each_row(b: Tracer, node: Node, *inputs: Value) -> list[Value | None]:
    batched = inputs[: _BATCHED[node.op]]
    b.expect_shared(*inputs[len(batched) :])
    expect(batched[0].shape, "its input is a scalar")
    expect(not node.attr("include_batch_in_index").b, "its indices count the rows")
    rows = batched[0].shape[0]
    for x in batched:
        b.expect_rows(x, rows)
    shapes = enumerate(inferred_shapes(b, node, inputs))
    return [b.given(output_dtype(node, i), (rows, *own[1:])) if own else None for i, own in shapes]


def _declared(b: Tracer, node: Node, dtype: str, shape: str) -> Value:
    """Return a value whose dtype and shape are in the attributes of these names."""
    dims = specs.shape_from_proto(node.attr(shape).shape)
    if dims is None:
        raise Unsupported("its rank is not known")
    return b.given(dtype_attr(node, dtype), b.new_shape(dims))


@rule("VarHandleOp VariableV2 Variable")
def _variable(b: Tracer, node: Node) -> Value:
    return _declared(b, node, "dtype", "shape")


@rule("HashTable HashTableV2 MutableHashTable MutableHashTableV2 MutableHashTableOfTensors")
@rule("MutableHashTableOfTensorsV2 MutableDenseHashTable MutableDenseHashTableV2")
def _table(b: Tracer, node: Node, *special_keys: Value) -> Value:
    """Represent a table's handle by one of the table's values."""
    expect(not any(key.shape for key in special_keys), "its keys are no scalars")
    return _declared(b, node, "value_dtype", "value_shape")


@rule("LookupTableFind LookupTableFindV2")
def _look_up(b: Tracer, node: Node, entry: Value, keys: Value, default: Value) -> Value:
    # Most kinds of table take the first of several defaults for all keys.
    b.expect_shared(default)
    axes = [{}, same_axes(len(keys.shape))]
    return b.opaque([entry, keys], axes, entry.dtype, keys.shape + entry.shape)


@rule("LookupTableSize LookupTableSizeV2")
def _table_size(b: Tracer, node: Node, entry: Value) -> Value:
    return b.as_sizes(b.given(output_dtype(node), (), entry))


@rule("RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal")
def _random(b: Tracer, node: Node, shape: Value, *limits: Value) -> Value:
    """Give each row its own numbers. The op has no seed, since seeded runs are never merged."""
    dims = tuple(sizes(shape))
    expect(any(map(counts_in, dims)), "merged requests would share a draw")
    b.expect_shared(*limits)
    return b.given(output_dtype(node), dims)


def either(b: Tracer, first: Value, second: Value) -> Value:
    """Return a value that is one of two, by a choice that is the same for all rows."""
    expect(len(first.shape) == len(second.shape), "its values differ in rank")
    pairs = list(zip(first.shape, second.shape, strict=True))
    expect(all(x == y or not varies(x, y) for x, y in pairs), "its values differ in their rows")
    shape = tuple(x if x == y else b.new_size() for x, y in pairs)
    return b.opaque([first, second], [same_axes(len(shape))] * 2, first.dtype, shape)
