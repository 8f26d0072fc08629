"""Gathers that cut frames, those that only look like them, and windows."""

import numpy as np
import pytest

import tfcy
from tests.compiler.rules.agreement import Agreement, built
from tests.compiler.rules.signals.test_complex_numbers import noise
from tests.support import floats
from tfcy import ops
from tfcy import raw_ops as raw


def counting(count):
    return raw.Range(start=0, limit=count, delta=1)


def places(count, hop, length):
    return ops.reshape(counting(count) * hop, [-1, 1]) + ops.reshape(counting(length), [1, -1])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("hop", "length"), [(1, 1), (2, 5), (7, 3), (0, 2), (100, 300)])
def test_frames_are_views(axis, hop, length):
    def model(x):
        count = ops.maximum((ops.shape(x)[axis] - length) // max(hop, 1) + 1, 0)
        frames = ops.gather(x, places(count, hop, length), axis=axis)
        return frames, frames * 2, ops.reduce_max(frames, axis % 3 + 1), ops.reshape(frames, [-1])

    shape = [2, 3, 4]
    for size in (length + 5 * hop + 1, length):
        shape[axis] = size
        for spec in (shape, [None] * 3):
            graph = Agreement(model, ("f4", spec))
            graph.on(floats(*shape))
            assert "gather" not in graph.kernels
    shape[axis] = length - 1
    graph.on(floats(*shape), in_kernels=False)


def test_a_fed_number_of_frames_must_fit():
    graph = Agreement(lambda x, n: ops.gather(x, places(n, 3, 4)), ("f4", [None]), ("i4", []))
    for size, count in [(10, 3), (10, 1), (10, 0), (2, 0)]:
        graph.on(floats(size), count)
    assert "is not in [0, 9)" in graph.refuses(floats(9), 3)


@pytest.mark.parametrize(
    "indices",
    [
        lambda n: places(n, 2, 3) + 1,
        lambda n: places(n, -1, 3) + 5,
        lambda n: places(n, 2, 3) * 2 + 0,
        lambda n: places(n, 1, 3) * places(n, 1, 3) + 0,
        lambda n: ops.reshape(places(n, 2, 3), [3, -1]) + 0,
        lambda n: ops.reshape(raw.Cumsum(x=counting(n), axis=0), [-1, 1]) + np.int32([[0, 1]]),
        lambda n: places(n, 2**31 - 1, 1) * 2 + places(n, 3, 1),
        lambda n: np.int64([[0, 1], [2, 3], [3, 4]]),
    ],
)
def test_other_indices_are_gathered(indices):
    def model(x):
        return ops.gather(x, indices(ops.shape(x)[1]))

    graph = Agreement(model, ("f4", [None, None]))
    graph.on(floats(40, 4))
    graph.refuses(floats(3, 4))


def test_the_bessel_function_of_kaiser_windows():
    graph = Agreement(lambda x: raw.BesselI0e(x=x), ("f4", [None]), rtol=1e-6)
    graph.on([*np.linspace(-40, 40, 801), 1e-30, 1e4, 1e38, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize(
    "use",
    [
        lambda frames: frames * floats(20),
        lambda frames: frames @ floats(20, 17),
        lambda frames: raw.BatchMatMulV2(x=frames, y=frames, adj_y=True),
        lambda frames: ops.reduce_sum(frames, 1),
        lambda frames: raw.Softmax(logits=frames),
        lambda frames: raw.MaxPool(
            input=frames[..., None], ksize=[1, 2, 2, 1], strides=[1, 1, 1, 1], padding="SAME"
        ),
        lambda frames: raw.ComplexAbs(x=raw.RFFT2D(input=frames, fft_length=[5, 18])),
    ],
)
def test_overlapping_frames_are_read_where_they_are_and_in_merged_requests(use):
    def model(x):
        return use(ops.gather(x, places(6, 8, 20), axis=1))

    spec, x = ("f4", [None, 60]), noise(9, 60)
    [expected] = Agreement(model, spec, rtol=1e-5, atol=1e-3).on(x)
    fetches, feeds = built(model, spec)
    call = tfcy.Session(feeds[0].graph, backend="compiled").make_callable(fetches, feeds)
    results = call.run_batch([[part.copy()] for part in np.split(x, [1, 4])], merge=True)
    np.testing.assert_allclose(np.concatenate([y for [y] in results]), expected, atol=1e-3)
