"""Rolls, permutations, ranks, searches, and evenly spaced numbers."""

import itertools

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.support import floats
from tfcy import raw_ops as raw

REALS = ["f4", "f8", "i4", "f2", "i8", "u1", "i2"]


@pytest.mark.parametrize("count", [1, 20, 300])
def test_buckets_of_many_numbers(count):
    boundaries = sorted([0.0, *floats(count)[1:].tolist()])
    graph = Agreement(lambda x: raw.Bucketize(input=x, boundaries=boundaries), ("f4", [None]))
    graph.on([np.nan, np.inf, -np.inf, -0.0, -1e-40, *boundaries, *floats(70)])


def test_rolls_and_reversals():
    def model(x, shifts):
        return [
            raw.Roll(input=x, shift=shifts, axis=[0, -1, 0]),
            raw.Roll(input=x, shift=-5, axis=1),
            raw.Roll(input=x, shift=[4, 1], axis=[1, 2]),
            raw.Reverse(tensor=x, dims=[True, False, True]),
        ]

    graph = Agreement(model, ("f4", [None, 4, None]), ("i4", [3]))
    rng = np.random.default_rng(0)
    for _ in range(12):
        graph.on(floats(rng.integers(1, 5), 4, rng.integers(1, 5)), rng.integers(-20, 20, 3))
    graph.on(floats(2, 4, 0), [1, 2, 3], in_kernels=False)
    graph.refuses(floats(0, 4, 2), [1, 2, 3])


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_permutations_are_inverted(dtype):
    graph = Agreement(lambda x: raw.InvertPermutation(x=x), (dtype, [None]))
    graph.on(np.random.default_rng(0).permutation(300))
    graph.on([], in_kernels=False)
    assert "duplicated" in graph.refuses([1, 1])
    for bad in ([0, 2], [-1, 0]):
        graph.refuses(bad)
    order = np.array([1, 2, 0], dtype)
    graph = Agreement(
        lambda x: raw.Transpose(x=x, perm=raw.InvertPermutation(x=order)), ("f4", [None] * 3)
    )
    graph.on(floats(2, 3, 4))


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_indices_are_unravelled(dtype):
    graph = Agreement(
        lambda x, dims: [raw.UnravelIndex(indices=each, dims=dims) for each in (x, x[0])],
        (dtype, [None]),
        (dtype, [3]),
    )
    graph.on(np.arange(24)[::-1], [2, 3, 4])
    graph.on([0, 5], [1, 6, 1])
    graph.refuses([-1], [2, 3, 4])
    for x, dims in [([24], [2, 3, 4]), ([0], [2, 0, 4]), ([0], [-2, -3, 1]), ([0], [2**30] * 3)]:
        graph.refuses(x, dims)


@pytest.mark.parametrize("dtype", REALS)
def test_sorted_rows_are_searched(dtype):
    def model(x, values):
        return [
            raw.LowerBound(sorted_inputs=x, values=values),
            raw.UpperBound(sorted_inputs=x, values=values, out_type=np.int64),
        ]

    graph = Agreement(model, *[(dtype, [None, None])] * 2)
    rng = np.random.default_rng(0)
    for length in (1, 2, 7, 40):
        x, values = rng.integers(0, 20, (3, length)), rng.integers(0, 22, (3, 9))
        graph.on(np.sort(x), values)
        graph.on(x, values)
    if dtype[0] == "f":
        graph.on([[-np.inf, -0.0, 1, np.nan]], [[np.nan, 0, np.inf, -np.inf]])
    graph.on(np.zeros((2, 0)), [[1], [2]], in_kernels=False)
    graph.refuses([[1]], [[1], [2]])


def test_targets_are_ranked():
    def model(scores, targets, k):
        inputs = {"predictions": scores, "targets": targets}
        return raw.InTopKV2(**inputs, k=k), raw.InTopK(**inputs, k=2)

    graph = Agreement(model, ("f4", [None, None]), ("i8", [None]), ("i8", []))
    rng = np.random.default_rng(0)
    scores = rng.choice([*range(5)] * 9 + [np.nan, np.inf, -np.inf], (60, 5))
    for k in (-1, 0, 1, 3, 9):
        graph.on(scores, rng.integers(-1, 6, 60), k)
    graph.on(floats(2, 0), [0, 1], 1, in_kernels=False)
    graph.refuses(floats(2, 3), [0], 1)


@pytest.mark.parametrize("dtype", REALS)
def test_the_nth_element(dtype):
    graph = Agreement(
        lambda x, n: [raw.NthElement(input=x, n=n, reverse=flag) for flag in (False, True)],
        (dtype, [2, None, None]),
        ("i4", []),
    )
    rng = np.random.default_rng(0)
    for length in (1, 2, 9, 300):
        for n in (-1, 0, length // 2, length - 1, length):
            graph.on(rng.integers(0, 40, (2, 3, length)), n)
    graph.on(np.zeros((2, 0, 3)), 1, in_kernels=False)


def test_offsets_in_a_concatenation():
    graph = Agreement(
        lambda *shapes: raw.ConcatOffset(concat_dim=-1, shape=list(shapes)), *[("i4", [2])] * 3
    )
    graph.on([2, 3], [2, 0], [2, 5])
    graph.refuses([2, 3], [1, 1], [2, 5])


@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8"])
def test_ranges_take_any_step(dtype):
    graph = Agreement(lambda a, b, c: raw.Range(start=a, limit=b, delta=c), *[(dtype, [])] * 3)
    for bounds in itertools.product([-3.3, 0, 7.1], [-3.3, 0, 20], [-2.2, -1, 0, 1.1, 3, 50]):
        graph.on(*bounds)
    if dtype[0] == "f":
        graph.on(0.3, 100, 0.1)
        for bounds in [(0, np.inf, 1), (np.nan, 1, 1), (0, 1, np.nan), (0, 1, 1e-30)]:
            graph.refuses(*bounds)


def test_a_range_of_halves_has_tensorflows_length():
    graph = Agreement(
        lambda a, b: raw.Range(start=a, limit=b, delta=a), *[("f2", [])] * 2, rtol=2e-3
    )
    for limit in np.arange(1, 40) / 10:
        graph.on(0.1, limit)


@pytest.mark.parametrize("bounds", [(0.1, 30.0, 0.7), (1.0, -1.0, -0.25), (2.0, 9.0, 2.0)])
def test_a_range_of_constant_floats_has_a_fixed_size(bounds):
    start, limit, delta = bounds
    graph = Agreement(lambda x: x * raw.Range(start=start, limit=limit, delta=delta), ("f4", []))
    graph.on(1)
    assert "measure" not in graph.kernels


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_linspace_ends_exactly(dtype):
    graph = Agreement(
        lambda a, b, n: raw.LinSpace(start=a, stop=b, num=n), *[(dtype, [])] * 2, ("i4", [])
    )
    for count in (-1, 0, 1, 2, 7, 300):
        graph.on(0.1, -7.3, count)
        graph.on(1, np.inf, count)
