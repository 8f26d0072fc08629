"""Scatters, and updates of slices and rows."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.support import floats
from tfcy import raw_ops as raw

COMBINATIONS = ["Update", "Add", "Sub", "Min", "Max"]


def values(rng, dtype, shape):
    if dtype is object:
        return np.array([b"", b"a", b"long" * 20], object)[rng.integers(0, 3, shape)]
    if dtype == "?":
        return rng.random(shape) < 0.5
    if dtype == "c8":
        return values(rng, "f4", shape) + 1j * values(rng, "f4", shape)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def scatter_graph(how, dtype, rank, depth, index="i4", outer=1, **attrs):
    return Agreement(
        lambda x, i, u: getattr(raw, f"TensorScatter{how}")(
            tensor=x, indices=i, updates=u, **attrs
        ),
        (dtype, [None] * rank),
        (index, [None] * outer + [depth]),
        (dtype, [None] * (outer + rank - depth)),
    )


@pytest.mark.parametrize(
    ("how", "dtype"),
    [(how, dtype) for how in COMBINATIONS for dtype in ("f4", "i4", "i8")]
    + [("Update", "?"), ("Update", object), ("Update", "c8"), ("Sub", "c8")]
    + [("Update", "f2"), ("Add", "f8"), ("Sub", "u1"), ("Min", "i1"), ("Add", "i2")],
)
def test_updates_are_taken_in_order(how, dtype):
    rng = np.random.default_rng(0)
    for rank, depth, outer, index in [(1, 1, 1, "i4"), (3, 2, 2, "i8"), (3, 3, 1, "i4")]:
        graph = scatter_graph(how, dtype, rank, depth, index, outer)
        for _ in range(3):
            shape, counts = rng.integers(1, 5, rank), rng.integers(1, 6, outer)
            indices = rng.integers(0, shape[:depth], (*counts, depth))
            updates = values(rng, dtype, (*counts, *shape[depth:]))
            graph.on(values(rng, dtype, shape), indices, updates)


def test_bad_indices_fail_unless_they_are_to_be_ignored():
    graph = scatter_graph("Update", "f4", 3, 2, "i8")
    lenient = scatter_graph("Add", "f4", 3, 2, "i8", bad_indices_policy="IGNORE")
    for bad in ([-1, 0], [0, 3], [2, 0], [2**62, 2**62]):
        arguments = floats(2, 3, 4), [[1, 1], bad, [0, 2]], floats(3, 4)
        assert f"indices[1] = {bad}" in graph.refuses(*arguments)
        lenient.on(*arguments)
    graph.refuses(floats(2, 3, 4), [[1, 1]], floats(2, 4))
    graph.refuses(floats(2, 3, 4), [[1, 1]], floats(1, 3))


def test_empty_scatters():
    graph = scatter_graph("Add", "f4", 2, 1)
    for rows, width, count in np.ndindex(2, 2, 2):
        indices = np.zeros((count, 1))
        graph.on(floats(rows, width), indices, floats(count, width), in_kernels=False)


def test_scatter_nd_sums_into_zeros():
    def model(x, mask, shape):
        indices = raw.Where(input=mask)
        updates = raw.GatherNd(params=x, indices=indices)
        return raw.ScatterNd(indices=indices // 2, updates=updates, shape=shape)

    graph = Agreement(model, ("f4", [None, 2]), ("?", [None]), ("i8", [2]))
    graph.on(floats(4, 2), [1, 1, 0, 1], [3, 2])
    graph.on(floats(4, 2), [0, 0, 0, 0], [0, 2])
    for shape in ([1, 2], [0, 2], [-1, 2], [3, 3]):
        graph.refuses(floats(4, 2), [1, 1, 0, 1], shape)


@pytest.mark.parametrize("seed", range(12))
def test_slices_are_updated_and_read_with_any_bounds(seed):
    rng = np.random.default_rng(seed)
    masks = {
        f"{name}_mask": int(rng.integers(4) & rng.integers(4))
        for name in ("begin", "end", "new_axis", "shrink_axis")
    }
    masks["ellipsis_mask"] = int(rng.integers(3))

    def model(x, begin, end, strides):
        bounds = {"input": x, "begin": begin, "end": end, "strides": strides, **masks}
        old = raw.StridedSlice(**bounds)
        return old, *(raw.TensorStridedSliceUpdate(**bounds, value=new) for new in (-old, 7.0))

    graph = Agreement(model, ("f4", [None, 4, None]), *[("i4", [2])] * 3)
    for _ in range(25):
        bounds = rng.integers(-6, 7, (2, 2))
        graph.on(floats(5, 4, 3), *bounds, rng.choice([1, 1, 1, 2, 3, -1, -2, 9, 0], 2))


def test_a_scatter_of_bools_is_true_where_any_update_is():
    graph = Agreement(
        lambda i, u: raw.ScatterNd(indices=i, updates=u, shape=[4]),
        ("i4", [None, 1]),
        ("?", [None]),
    )
    graph.on([[0], [0], [1], [1], [2]], [1, 1, 1, 0, 0])


@pytest.mark.parametrize("op", ["InplaceUpdate", "InplaceAdd", "InplaceSub"])
def test_rows_of_a_copy_are_updated(op):
    def model(x, rows, updates):
        starts = raw.DeepCopy(x=x), raw.Empty(shape=raw.Shape(input=x), dtype=np.float32, init=True)
        return [getattr(raw, op)(x=start, i=rows, v=updates) for start in starts]

    graph = Agreement(model, ("f4", [None, None]), ("i4", [None]), ("f4", [None, None]))
    graph.on(floats(4, 3), [2, -1, 6, 0], floats(4, 3) * 2)
    graph.on(floats(4, 3), [], floats(0, 3), in_kernels=False)
    graph.refuses(floats(4, 3), [2], floats(2, 3))
