"""Ragged values, and dense tensors and counts of them and of sparse ones."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement, built
from tests.compiler.rules.sparse.sparse_values import (
    elements,
    nested_splits,
    row_ids,
    sparse,
    sparse_specs,
)
from tests.compiler.support import interpret, interpreter_of, outcome
from tfcy import errors
from tfcy import raw_ops as raw

VECTOR = ("i8", [None])


def padding(kinds, shape=None):
    def model(values, default, *rest):
        return raw.RaggedTensorToTensor(
            shape=rest[-1] if shape is None else np.int64(shape),
            values=values,
            default_value=default,
            row_partition_tensors=list(rest[: len(kinds)]),
            row_partition_types=kinds,
        )

    return model


@pytest.mark.parametrize(
    ("dtype", "index", "inner", "default", "kinds"),
    [
        ("f4", "i8", [], [], "ROW_SPLITS"),
        (object, "i4", [], [], "ROW_SPLITS ROW_SPLITS"),
        ("?", "i8", [2, 3], [2, 1], "FIRST_DIM_SIZE VALUE_ROWIDS"),
        ("i8", "i4", [3], [3], "FIRST_DIM_SIZE VALUE_ROWIDS ROW_SPLITS VALUE_ROWIDS"),
        ("i4", "i8", [2], [], "ROW_SPLITS VALUE_ROWIDS"),
    ],
)
def test_ragged_rows_are_padded_and_cut(dtype, index, inner, default, kinds):
    rng, kinds = np.random.default_rng(0), kinds.split()
    levels = [kind for kind in kinds if kind != "FIRST_DIM_SIZE"]
    specs = [(index, [] if kind == "FIRST_DIM_SIZE" else [None]) for kind in kinds]
    specs = [(dtype, [None, *inner]), (dtype, default), *specs]
    shapes = [-1, [-1, *[2] * len(levels), *inner], [3, *[-1] * (len(levels) + len(inner))]]
    graphs = [Agreement(padding(kinds, shape), *specs) for shape in shapes]
    fed = None if inner else Agreement(padding(kinds), *specs, ("i8", [len(levels) + 1]))
    for _ in range(8):
        splits = nested_splits(rng, len(levels))
        parts = [
            x if k == "ROW_SPLITS" else row_ids(x) for x, k in zip(splits, levels, strict=True)
        ]
        parts = [len(splits[0]) - 1] * (len(kinds) - len(levels)) + parts
        values = elements(rng, dtype, splits[-1][-1], *inner), elements(rng, dtype, *default)
        for graph in graphs:
            graph.on(*values, *parts)
        if fed:
            shape = rng.integers(-1, 5, len(levels) + 1)
            fed.on(*values, *parts, shape)


def test_bad_partitions_are_refused():
    specs = ("f4", [None]), ("f4", [])
    graph = Agreement(padding(["ROW_SPLITS"]), *specs, VECTOR, ("i8", [2]))
    for splits in ([], [1, 3], [0, 2, 1, 3], [0, -1, 3], [0, 4]):
        graph.refuses([1, 2, 3], 0, splits, [-1, -1])
    graph.on([1, 2, 3], 0, [0, 2], [-1, -1])
    graph.refuses([1, 2, 3], 0, [0, 3], [-2, -5])
    graph.on([], 0, [0], [-1, -1], in_kernels=False)
    graph.refuses([1, 2, 3], 0, [0, 3], [2**40, 2**40])
    error = graph.on([1, 2, 3], 0, [0, 3], [2**25, 2**25], steps=False)
    assert isinstance(error, errors.ResourceExhaustedError)
    graph = Agreement(padding(["FIRST_DIM_SIZE", "VALUE_ROWIDS"], -1), *specs, ("i8", []), VECTOR)
    for rows, ids in [
        (2, [0, 1, 2]),
        (2, [-1, 0, 0]),
        (-1, [0, 0, 0]),
        (2, [1, 0, 1]),
        (1, [0] * 4),
    ]:
        graph.refuses([1, 2, 3], 0, rows, ids)


@pytest.mark.parametrize(
    ("depth", "inner", "index"), [(1, [], "i8"), (3, [], "i4"), (2, [2, 3], "i8")]
)
def test_ragged_values_become_sparse(depth, inner, index):
    graph = Agreement(
        lambda x, *s: list(raw.RaggedTensorToSparse(rt_nested_splits=list(s), rt_dense_values=x)),
        (object, [None, *inner]),
        *[(index, [None])] * depth,
    )
    rng = np.random.default_rng(1)
    for _ in range(12):
        splits = nested_splits(rng, depth)
        values = elements(rng, object, splits[-1][-1], *inner)
        graph.on(values, *splits)
    for bad in ([1, 1], [0, 2, 1], [0, 2], []):
        graph.refuses(elements(rng, object, 1, *inner), bad, *[[0, 1]] * (depth - 1))


@pytest.mark.parametrize("dtype", ["i4", "i8", "f4"])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_ragged_ranges(dtype, index):
    def model(starts, limits, deltas):
        return [
            *raw.RaggedRange(starts=starts, limits=limits, deltas=deltas, Tsplits=index),
            *raw.RaggedRange(starts=starts[0], limits=limits, deltas=deltas[0], Tsplits=index),
            *raw.RaggedRange(starts=starts[0], limits=limits[0], deltas=deltas[0], Tsplits=index),
        ]

    graph, rng = Agreement(model, *[(dtype, [None])] * 3), np.random.default_rng(2)
    for rows in (1, 3, 40):
        graph.on(*rng.uniform(-20, 20, (2, rows)), rng.choice([-3.3, -1.1, 1, 2.7], rows))
    graph.on([4], [4], [1])
    graph.refuses([0, 1], [5, 5], [1, 0])
    graph.refuses([0, 1], [5], [1, 1])
    if dtype == "f4":
        for limit in (np.nan, np.inf, 1e30):
            graph.refuses([0], [limit], [1])


@pytest.mark.parametrize(("depth", "shape"), [(1, [4]), (1, []), (2, []), (3, [5]), (2, [2, 3, 2])])
def test_ragged_rows_are_gathered(depth, shape):
    def model(values, indices, *splits):
        nested, chosen = raw.RaggedGather(
            params_nested_splits=list(splits),
            params_dense_values=values,
            indices=indices,
            OUTPUT_RAGGED_RANK=depth + len(shape) - 1,
        )
        return [*nested, chosen]

    graph = Agreement(model, ("f4", [None, 2]), ("i4", [None] * len(shape)), *[VECTOR] * depth)
    rng = np.random.default_rng(3)
    for _ in range(10):
        splits = nested_splits(rng, depth, 4)
        values = elements(rng, "f4", splits[-1][-1], 2)
        graph.on(values, rng.integers(0, 4, shape), *splits)
    values, others = elements(rng, "f4", 3, 2), [[0, 1, 2, 3]] * (depth - 1)
    graph.on(values, np.zeros(shape), [1, 2], *others)
    for index, first in [(1, [0, 3]), (-1, [0, 3]), (0, [-1, 3]), (0, [0, 9]), (0, [0, 2, 1])]:
        graph.refuses(values, np.full(shape, index), first, *others)


@pytest.mark.parametrize(("dtype", "rank"), [("f4", 1), (object, 2), ("?", 3), ("i8", 2)])
@pytest.mark.parametrize("validate", [False, True])
def test_sparse_values_become_dense(dtype, rank, validate):
    def model(indices, values, shape, default):
        return raw.SparseToDense(
            sparse_indices=indices,
            output_shape=shape,
            sparse_values=values,
            default_value=default,
            validate_indices=validate,
        )

    graph, rng = Agreement(model, *sparse_specs(dtype, rank), (dtype, [])), np.random.default_rng(4)
    default = elements(rng, dtype)
    for turn in range(10):
        parts = sparse(rng, dtype, *rng.integers(0, 5, rank), shuffled=turn % 3 == 0)
        graph.on(*parts, default)
    two, ones = elements(rng, dtype, 2), np.ones((2, rank), int)
    graph.on(ones, two, [2] * rank, default)
    assert "out of bounds" in graph.refuses(ones * [[0], [2]], two, [2] * rank, default)
    graph.refuses(ones * [[-1], [0]], two, [2] * rank, default)
    graph.refuses(ones[:1], two, [2] * rank, default)
    graph.refuses(ones[:1], two[:1], [-2] * rank, default)
    if rank > 1:
        graph.refuses(ones[:1], two[:1], [2**50] * rank, default)


@pytest.mark.parametrize("shape", [[], [None]])
def test_one_value_may_go_to_all_places(shape):
    def model(indices):
        return raw.SparseToDense(
            sparse_indices=indices, output_shape=[5], sparse_values=2.5, default_value=-1.0
        )

    Agreement(model, ("i4", shape)).on([1, 3] if shape else 4)


@pytest.mark.parametrize("dtype", ["f4", "i4", "i8"])
def test_bins_are_counted(dtype):
    graph = Agreement(
        lambda x, size, weights: raw.Bincount(arr=x, size=size, weights=weights),
        ("i4", [None]),
        ("i4", []),
        (dtype, [None]),
    )
    for size in (0, 3, 9):
        graph.on([1, 5, 1, 0], size, [2, 3, 4, 5])
        graph.on([1, 5, 1, 0], size, [], in_kernels=False)
    graph.refuses([1, -1], 3, [1, 1])
    graph.refuses([1, 1], -3, [1, 1])
    graph.refuses([1, 1], 3, [1])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_bins_are_counted_in_each_row(binary, weighted):
    def options(weights):
        return {"weights": weights if weighted else np.float32([]), "binary_output": binary}

    rng = np.random.default_rng(5)
    graph = Agreement(
        lambda s, x, w: raw.RaggedBincount(splits=s, values=x, size=np.int64(3), **options(w)),
        *(VECTOR, VECTOR, ("f4", [None])),
    )
    for _ in range(6):
        [splits] = nested_splits(rng, 1)
        bins = rng.integers(0, 5, splits[-1])
        graph.on(splits, bins, elements(rng, "f4", len(bins)))
    for splits, bins in [([0, 2], [1, -1]), ([1, 2], [1, 1]), ([0, 3], [1, 1]), ([], [1, 1])]:
        graph.refuses(splits, bins, [1, 1])
    for rank in (1, 2):
        graph = Agreement(
            lambda i, x, s, w: raw.SparseBincount(
                indices=i, values=x, dense_shape=s, size=3, **options(w)
            ),
            *sparse_specs("i4", rank),
            ("f4", [None]),
        )
        for _ in range(6):
            indices, bins, shape = sparse(rng, "i4", *[4] * rank, shuffled=True)
            graph.on(indices, abs(bins), shape, bins)
        graph.on([[0] * rank], [-1], [1] * rank, [1])
        graph.refuses([[1] * rank], [1], [1] * rank, [1])


@pytest.mark.parametrize("shape", [[0, 2**62], [2**62, 0], [2**45, 2**10], [2**63 - 1, 2]])
def test_huge_sizes_are_an_error_or_an_empty_result(shape):
    def model(values, splits, indices, shape):
        parts = {"sparse_indices": indices, "sparse_values": 1.0, "default_value": 0.0}
        return [
            padding(["ROW_SPLITS"])(values, 0.0, splits, shape),
            raw.SparseToDense(output_shape=shape, **parts),
            raw.UnsortedSegmentSum(data=values, segment_ids=[-1], num_segments=shape[0]),
            raw.SegmentSum(data=values, segment_ids=shape[:1]),
            raw.RaggedRange(starts=np.int64(0), limits=shape, deltas=np.int64(1))[1],
        ]

    fetches, feeds = built(model, ("f4", [None]), VECTOR, ("i8", [None, 2]), ("i8", [2]))
    values = np.float32([1]), np.int64([0, 1]), np.zeros((0, 2), np.int64), np.int64(shape)
    for fetch in fetches:
        result = outcome(interpret, interpreter_of([fetch], feeds), *values)
        assert isinstance(result, errors.OpError) or result[0].size <= 1
