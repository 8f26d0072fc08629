"""Sizes that depend on values: masks, distinct values, ranges, and strings that are only moved."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.support import floats
from tfcy import ops
from tfcy import raw_ops as raw

MASKS = [[0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [1, 0, 0, 0, 0]]
WORDS = [b"", b"a", b"\0", b"a" * 22, b"a" * 23, b"b" * 500, b"a", b""]


def masked(x, mask):
    return ops.gather(x, raw.Where(input=mask)[:, 0])


@pytest.mark.parametrize("dtype", ["?", "i4", "i8", "f4"])
@pytest.mark.parametrize("shape", [(7,), (3, 4), (2, 1, 5)])
def test_where_gives_coordinates(dtype, shape):
    graph = Agreement(lambda x: raw.Where(input=x), (dtype, [None] * len(shape)))
    for share in (0, 0.5, 1):
        graph.on(np.random.default_rng(0).random(shape) < share)


def test_any_number_of_rows_may_pass_a_mask(isa):
    weights = floats(3, 20)

    def model(x, mask):
        rows = masked(x, mask)
        hidden = raw.Relu(features=rows @ weights + 1)
        sums = ops.reduce_sum(rows, 0), ops.reduce_max(rows), ops.reduce_mean(hidden, 0)
        return raw.Softmax(logits=hidden), ops.concat([x, rows, rows], 0), ops.shape(rows), *sums

    graph = Agreement(model, ("f4", [None, 3]), ("?", [None]), rtol=1e-5, atol=1e-6)
    for mask in MASKS:
        graph.on(floats(5, 3), mask)
    graph.refuses(floats(2, 3), [0, 0, 1])


def test_threads_share_steps_of_measured_sizes():
    weights = floats(64, 256)
    graph = Agreement(
        lambda x, mask: ops.tanh(masked(x, mask) @ weights),
        ("f4", [None, 64]),
        ("?", [None]),
        atol=1e-4,
    )
    for rows in (3000, 2, 5000):
        graph.on(floats(rows, 64), np.arange(rows) % 3 == 0)


def test_sizes_and_bounds_may_be_fed():
    def model(x, n, m):
        return [
            raw.Range(start=m, limit=m + n, delta=1),
            raw.Fill(dims=ops.stack([n, 2]), value=1.5),
            raw.Tile(input=x, multiples=ops.stack([n, 1])),
            raw.Pad(input=x, paddings=ops.reshape(ops.stack([n, 0, 1, n]), [2, 2])),
            x[m:n],
            x[:, :m],
            x[::-1, m:],
            raw.OneHot(indices=[0, 2], depth=n, on_value=1.0, off_value=0.0),
        ]

    graph = Agreement(model, ("f4", [None, 4]), ("i4", []), ("i4", []))
    for n in (0, 1, 3, 9):
        for m in (-9, -2, 0, 1, 7):
            graph.on(floats(5, 4), n, m)
    graph.refuses(floats(5, 4), -1, 0)


def test_a_fed_shape_must_fit():
    graph = Agreement(lambda x, shape: ops.reshape(x, shape) * 2, ("f4", [None]), ("i4", [2]))
    graph.on(floats(6), [2, 3])
    graph.on(floats(6), [6, 1])
    graph.on(floats(6), [-1, 2], in_kernels=False)
    assert "6 values" in graph.refuses(floats(6), [4, 2])


def test_a_slice_stays_within_its_input():
    graph = Agreement(
        lambda x, begin, size: raw.Slice(input=x, begin=begin, size=size),
        ("f4", [None, 4]),
        ("i8", [2]),
        ("i8", [2]),
    )
    graph.on(floats(5, 4), [1, 2], [3, 2])
    graph.on(floats(5, 4), [5, 0], [0, 4])
    for begin, size in [
        ([3, 0], [3, 1]),
        ([-1, 0], [1, 1]),
        ([0, 0], [1, 2**62]),
        ([0, 0], [-2, 1]),
    ]:
        graph.refuses(floats(5, 4), begin, size)


@pytest.mark.parametrize(
    "values",
    [
        np.int32([5, 1, 5, 5, -2, 1]),
        np.int64(np.arange(3000) * 2**32 % 7000),
        np.float32([0, -0.0, np.nan, 1.5, np.nan, 1.5]),
        np.array(WORDS, object),
    ],
)
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_unique_keeps_the_order_of_first_appearance(values, index):
    spec = values.dtype, [None]
    Agreement(lambda x: list(raw.UniqueWithCounts(x=x, out_idx=index)), spec).on(values)
    graph = Agreement(lambda x: list(raw.ListDiff(x=x, y=x[1:3], out_idx=index)), spec)
    graph.on(values)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_unique_along_an_axis(axis):
    graph = Agreement(lambda x: list(raw.UniqueV2(x=x, axis=[axis])), ("i4", [None, None]))
    graph.on([[1, 2, 1], [3, 4, 3], [1, 2, 1]])


@pytest.mark.parametrize("x", [floats(5, 2), np.array(WORDS[2:7], object)])
def test_partitions_are_stitched_together_again(x):
    def model(x, parts):
        pieces = raw.DynamicPartition(data=x, partitions=parts, num_partitions=3)
        numbers = raw.Range(start=0, limit=ops.shape(x)[0], delta=1)
        places = raw.DynamicPartition(data=numbers, partitions=parts, num_partitions=3)
        return [*pieces, raw.DynamicStitch(indices=places, data=pieces)]

    graph = Agreement(model, (x.dtype, [None, *x.shape[1:]]), ("i4", [None]))
    graph.on(x, [2, 0, 2, 1, 0])
    graph.on(x, [1] * 5)
    assert "partitions[1] = 3" in graph.refuses(x, [0, 3, 0, 0, 0])


def test_strings_are_moved_as_numbers_are(isa):
    names = np.array([b"zero", b"", b"two" * 20], object)

    def model(words, numbers):
        chosen = ops.gather(names, numbers)
        either = ops.where(numbers > 0, chosen, words)
        square = ops.stack([words, chosen])
        return words, either, ops.transpose(square), masked(words, numbers > 1), chosen[0]

    graph = Agreement(model, (object, [None]), ("i4", [None]))
    graph.on(WORDS, [0, 1, 2, 0, 1, 2, 0, 0])
    graph.on(WORDS * 300, [1] * 2400)
    graph.refuses([b"a"], [3])


def test_the_mean_of_no_complex_numbers_is_zero():
    graph = Agreement(lambda z, n: ops.reduce_mean(z[:n], 0), ("c8", [None, 2]), ("i4", []))
    for count in (0, 2):
        graph.on([[1 + 2j, 3], [5, -1j]], count)
