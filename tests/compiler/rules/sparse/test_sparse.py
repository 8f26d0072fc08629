"""Ops that rearrange sparse values, and compute with them."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.sparse.sparse_values import (
    elements,
    nested_splits,
    sparse,
    sparse_specs,
)
from tfcy import raw_ops as raw

KINDS = [("f4", 1), (object, 2), ("i8", 3)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("wanted", [[-1], [4, 6], [2, -1, 1, 3], [2, 3, 4]])
def test_reshaping(rng, wanted):
    def model(indices, shape, fed):
        return [
            *raw.SparseReshape(input_indices=indices, input_shape=shape, new_shape=fed),
            *raw.SparseReshape(input_indices=indices, input_shape=shape, new_shape=wanted),
        ]

    graph = Agreement(model, ("i8", [None, None]), ("i8", [None]), ("i8", [None]))
    for shape in [(2, 3, 4), (24, 1, 1), (1, 8, 3)] * 2:
        indices, _, _ = sparse(rng, "f4", *shape, shuffled=True)
        graph.on(indices, shape, wanted)
    graph.on([[-1, 7, 2], [2**62, 0, 0]], [4, 3, 2], wanted)
    others = len(wanted) - 1
    for shape in ([5, 5, 1], [0, 1, 1], [-2, -3, 4], [2**40] * 3):
        graph.on([[0, 0, 0]], shape, wanted)
    for bad in ([-2] + [1] * others, [0] + [-1] * others, [7] + [-1] * others):
        graph.refuses([[0, 0, 0]], [2, 3, 4], bad)


@pytest.mark.parametrize(("dtype", "rank"), KINDS)
def test_empty_rows_are_filled(rng, dtype, rank):
    def model(indices, values, shape, default):
        return [
            *raw.SparseFillEmptyRows(
                indices=indices, values=values, dense_shape=shape, default_value=default
            ),
            *raw.RaggedFillEmptyRows(
                value_rowids=indices[:, 0], values=values, nrows=shape[0], default_value=default
            ),
        ]

    graph, default = Agreement(model, *sparse_specs(dtype, rank), (dtype, [])), elements(rng, dtype)
    for turn in range(12):
        parts = sparse(rng, dtype, 1 + turn % 5, *[2] * (rank - 1), shuffled=turn % 2)
        graph.on(*parts, default)
    for row, rows in [(2, 2), (-1, 2), (0, 0)]:
        graph.refuses([[row] * rank], elements(rng, dtype, 1), [rows] * rank, default)


@pytest.mark.parametrize(("dtype", "rank"), KINDS)
def test_sorting_slicing_and_splitting(rng, dtype, rank):
    def model(indices, values, shape, start, size):
        parts = {"indices": indices, "values": values, "shape": shape}
        split = raw.SparseSplit(split_dim=-1, num_split=3, **parts)
        return [
            *raw.SparseReorder(input_indices=indices, input_values=values, input_shape=shape),
            *raw.SparseSlice(start=start, size=size, **parts),
            *(x for each in split for x in each),
        ]

    graph = Agreement(model, *sparse_specs(dtype, rank), *[("i8", [rank])] * 2)
    for _ in range(12):
        parts = sparse(rng, dtype, *rng.integers(3, 8, rank), shuffled=True)
        box = rng.integers(0, 5, rank), rng.integers(0, 9, rank)
        graph.on(*parts, *box)
    graph.refuses([[0] * rank], elements(rng, dtype, 1), [2] * rank, *box)
    graph.refuses([[0] * rank], elements(rng, dtype, 2), [3] * rank, *box)


@pytest.mark.parametrize(("dtype", "rank"), KINDS)
@pytest.mark.parametrize("axis", [0, -1])
def test_joining(rng, dtype, rank, axis):
    def model(*x):
        parts = {"indices": x[::3], "values": x[1::3], "shapes": x[2::3]}
        return list(raw.SparseConcat(concat_dim=axis, **parts))

    graph = Agreement(model, *sparse_specs(dtype, rank) * 3)
    for _ in range(10):
        shapes = np.tile(rng.integers(1, 4, rank), (3, 1))
        shapes[:, axis] = rng.integers(1, 5, 3)
        parts = [x for shape in shapes for x in sparse(rng, dtype, *shape, shuffled=True)]
        graph.on(*parts)
    if rank > 1:
        graph.refuses(*parts[:-1], parts[-1] + 1)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("flips", [(False, False), (True, False), (False, True), (True, True)])
def test_products(rng, dtype, flips):
    def model(indices, values, shape, right):
        options = {"adjoint_a": flips[0], "adjoint_b": flips[1]}
        return raw.SparseTensorDenseMatMul(
            a_indices=indices, a_values=values, a_shape=shape, b=right, **options
        )

    graph = Agreement(model, *sparse_specs(dtype, 2), (dtype, [None, None]), rtol=0)
    for _ in range(6):
        rows, inner, columns = rng.integers(1, 40, 3)
        left = sparse(rng, dtype, *(rows, inner)[:: -1 if flips[0] else 1], shuffled=True)
        right = elements(rng, dtype, inner, columns)
        graph.on(*left, right.T if flips[1] else right)
    for place, shape in [([0, 2], [2, 2]), ([2, 0], [2, 2]), ([-1, 0], [2, 2]), ([0, 0], [3, 3])]:
        graph.refuses([place], [1], shape, np.ones((2, 2)))


@pytest.mark.parametrize("sizes", [[], [4], [3, 1], [2, 1, 4], [2, 3, 4]])
def test_arithmetic_with_dense_values(rng, sizes):
    def model(indices, values, shape, other):
        ops = [getattr(raw, f"SparseDenseCwise{name}") for name in ("Add", "Mul", "Div")]
        return [op(sp_indices=indices, sp_values=values, sp_shape=shape, dense=other) for op in ops]

    graph = Agreement(model, *sparse_specs("f4", 3), ("f4", sizes), rtol=1e-6)
    other = elements(rng, "f4", *sizes) + 0.5
    for _ in range(5):
        parts = sparse(rng, "f4", 2, 3, 4, shuffled=True)
        graph.on(*parts, other)
    with_zero = np.arange(other.size).reshape(other.shape)
    assert "zero" in graph.refuses([[0, 0, 0]], [1], [2, 3, 4], with_zero)
    graph.on([[1, 2, 3]], [1], [2, 3, 4], with_zero)
    if sizes:
        graph.refuses([[0, 3, 4]], [1], [2, 3, 4], other)
        graph.refuses([[0, 0, 0]], [1], [2, 2, 2], other)


@pytest.mark.parametrize(("dtype", "rank"), [("f4", 1), ("i4", 2), ("f4", 3)])
def test_sums_and_extremes(rng, dtype, rank):
    def model(*x):
        names = [f"{side}_{part}" for side in "ab" for part in ("indices", "values", "shape")]
        both = dict(zip(names, x, strict=False))
        return [
            raw.SparseTensorDenseAdd(a_indices=x[0], a_values=x[1], a_shape=x[2], b=x[6]),
            *raw.SparseAdd(thresh=x[7], **both),
            *raw.SparseSparseMaximum(**both),
            *raw.SparseSparseMinimum(**both),
        ]

    graph = Agreement(model, *sparse_specs(dtype, rank) * 2, (dtype, [None] * rank), (dtype, []))
    for least in [0, 0, 1, 3, 99] * 2:
        shape = rng.integers(1, 5, rank)
        parts = [*sparse(rng, dtype, *shape), *sparse(rng, dtype, *shape)]
        graph.on(*parts, elements(rng, dtype, *shape), least)
    one, dense = ([[0] * rank], [1], [2] * rank), np.ones([2] * rank)
    graph.refuses([[2] * rank], *one[1:], *one, dense, 0)
    graph.refuses(*one, *one[:2], [3] * rank, dense, 0)
    graph.refuses(*one, *one, dense[:1], 0)


@pytest.mark.parametrize("axes", [[], [0], -1, [2, 0], [1, 1], [0, 1, 2]])
@pytest.mark.parametrize("keep", [False, True])
def test_reductions(rng, axes, keep):
    def model(indices, values, shape):
        parts = {"input_indices": indices, "input_values": values, "input_shape": shape}
        parts |= {"reduction_axes": np.int32(axes), "keep_dims": keep}
        results = [raw.SparseReduceSum(**parts), raw.SparseReduceMax(**parts)]
        if keep or np.size(axes) < 3:
            results += [*raw.SparseReduceSumSparse(**parts), *raw.SparseReduceMaxSparse(**parts)]
        return results

    graph = Agreement(model, *sparse_specs("f4", 3), rtol=0)
    for _ in range(5):
        parts = sparse(rng, "f4", *rng.integers(1, 5, 3), shuffled=True)
        graph.on(*parts)


@pytest.mark.parametrize(
    "options",
    [{}, {"binary_output": True}, {"minlength": 7}, {"maxlength": 3}, {"maxlength": 0}],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_counts_may_be_sparse(rng, options, weighted):
    def counting(op, *names):
        def model(weights, *inputs):
            given = {"binary_output": False, **options, **dict(zip(names, inputs, strict=True))}
            return list(op(weights=weights if weighted else np.float32([]), **given))

        return model

    for rank in (1, 2):
        free = [None] * rank
        graph = Agreement(
            counting(raw.DenseCountSparseOutput, "values"), ("f4", free), ("i4", free)
        )
        for _ in range(3):
            shape = rng.integers(1, 9, rank)
            graph.on(elements(rng, "f4", *shape), rng.integers(0, 5, shape))
        graph.refuses(np.ones(shape), -np.ones(shape))
        model = counting(raw.SparseCountSparseOutput, "indices", "values", "dense_shape")
        graph = Agreement(model, ("f4", [None]), *sparse_specs("i8", rank))
        for _ in range(4):
            indices, bins, shape = sparse(rng, "i8", *[5] * rank)
            graph.on(bins, indices, abs(bins), shape)
    model = counting(raw.RaggedCountSparseOutput, "splits", "values")
    graph = Agreement(model, ("f4", [None]), *[("i8", [None])] * 2)
    for _ in range(4):
        [splits] = nested_splits(rng, 1)
        bins = elements(rng, "i8", splits[-1])
        graph.on(bins, splits, abs(bins))
    graph.refuses([1], [0, 2], [1])


@pytest.mark.parametrize("rank", [2, 3])
def test_softmax(rng, rank):
    graph = Agreement(
        lambda i, x, shape: raw.SparseSoftmax(sp_indices=i, sp_values=x * 30, sp_shape=shape),
        *sparse_specs("f4", rank),
        rtol=1e-5,
        atol=1e-7,
    )
    for _ in range(6):
        graph.on(*sparse(rng, "f4", *rng.integers(1, 5, rank), shuffled=True))


@pytest.mark.parametrize(("dtype", "outer"), [("i4", [3]), ("i8", [2, 2])])
def test_sets(rng, dtype, outer):
    def model(a, b):
        names = ["a-b", "b-a", "intersection", "union"]
        results = (raw.DenseToDenseSetOperation(set1=a, set2=b, set_operation=x) for x in names)
        return [part for result in results for part in result]

    graph = Agreement(model, *[(dtype, [None] * (len(outer) + 1))] * 2)
    for widths in [(1, 1), (3, 7), (9, 2), (0, 2)]:
        graph.on(*(elements(rng, dtype, *outer, n) for n in widths), in_kernels=all(widths))
    graph.on(np.ones([*outer, 2]), np.ones([*outer, 1]))
    graph.refuses(np.ones([*outer, 2]), np.ones([*outer, 2])[:1])
