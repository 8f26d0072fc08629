"""The proof on random programs that index, split and pad, most of which mix rows somewhere."""

import contextlib
import random

import numpy as np
import pytest

import tfcy
from tfcy import errors, ops
from tfcy import raw_ops as raw

ZERO, ONE = np.int64(0), np.int64(1)


def rows(x):
    return ops.shape(x, "int64")[0]


def longest(x):
    return ops.maximum(ZERO, ops.reduce_max(x))


def where(x):
    return raw.Where(x > 1)[:, 0]


def splits(x):
    return ops.concat([np.zeros(1, np.int64), ops.cumsum(x)], 0)


def mask(x):
    return ops.range(ZERO, longest(x)) < x[:, None]


def repeat(x, counts):
    tiled = ops.tile(x[:, None], ops.stack([ONE, longest(counts)]))
    return ops.gather(ops.reshape(tiled, [-1]), raw.Where(ops.reshape(mask(counts), [-1]))[:, 0])


def padded(values, counts, default=ZERO):
    return raw.RaggedTensorToTensor(-ONE, values, default, [splits(counts)], ["ROW_SPLITS"])


def lists(values, counts, start, stop):
    edges = splits(counts)
    limits = ops.minimum(edges[:-1] + stop, edges[1:])
    return raw.RaggedRange(ops.minimum(edges[:-1] + start, limits), limits, ONE).rt_dense_values


# Each takes three vectors, and gives one.
STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a * 2,
    lambda a, b, c: a % 3,
    lambda a, b, c: ops.minimum(a, b),
    lambda a, b, c: ops.where(a < 0, b, c),
    lambda a, b, c: a[::-1],
    lambda a, b, c: ops.cumsum(a),
    lambda a, b, c: splits(a)[1:] - splits(b)[:-1],
    lambda a, b, c: ops.range(ZERO, rows(a)),
    lambda a, b, c: where(a),
    lambda a, b, c: ops.gather(a, b),
    lambda a, b, c: ops.gather(a, where(b)),
    lambda a, b, c: raw.Unique(a, "int64").idx,
    lambda a, b, c: ops.gather(*raw.Unique(a, "int64")),
    lambda a, b, c: repeat(a, b % 3),
    lambda a, b, c: repeat(ops.range(ZERO, rows(a)), a % 3),
    lambda a, b, c: raw.UnsortedSegmentSum(a, b, rows(c)),
    lambda a, b, c: raw.UnsortedSegmentMax(ops.gather(a, where(b)), where(b), rows(c)) % 5,
    lambda a, b, c: raw.SegmentSum(a, b),
    lambda a, b, c: raw.DenseBincount(a, rows(b), np.zeros(0, np.int64)),
    lambda a, b, c: raw.ScatterNd(a[:, None], b, rows(c)[None]),
    lambda a, b, c: raw.SparseToDense(a, rows(c)[None], b, ONE),
    lambda a, b, c: ops.reduce_sum(ops.cast(mask(a), "int64") * b[:, None], 1),
    lambda a, b, c: ops.reduce_sum(ops.where(mask(a), b[:, None], c[:, None]), 1),
    lambda a, b, c: ops.reduce_sum(padded(a, b % 3), 1),
    lambda a, b, c: ops.reduce_sum(padded(repeat(a, b % 3), b % 3) + c[:, None] % 2, 1),
    lambda a, b, c: ops.reduce_sum(padded(repeat(a, b % 3), b % 3) * c[:, None], 1),
    lambda a, b, c: ops.reduce_prod(padded(repeat(a, b % 3), b % 3, ONE), 1),
    lambda a, b, c: ops.pad(padded(repeat(a, b % 3), b % 3), [[0, 0], [0, 2]])[:, :2][:, 1],
    lambda a, b, c: lists(a, b % 3, 1, 2),
    lambda a, b, c: ops.reshape(ops.stack([a, b], 1), [-1]),
    lambda a, b, c: ops.reshape(ops.stack([a, b]), [-1]),
    lambda a, b, c: ops.reshape(a, [-1, 2])[:, 1],
]


def outcome(call):
    try:
        return [result.tolist() for result in call()]
    except errors.OpError:
        return "it fails"


@pytest.mark.slow
def test_what_is_proven_holds():
    proven = 0
    for seed in range(100):
        choices, numbers = random.Random(seed), np.random.default_rng(seed)
        with tfcy.Graph().as_default() as graph:
            pool = [ops.placeholder("int64", [None]) for _ in range(2)]
            for _ in range(5):
                with contextlib.suppress(errors.InvalidArgumentError):
                    pool.append(choices.choice(STEPS)(*choices.choices(pool[-4:], k=3)))
        session = tfcy.Session(graph, backend="tensorflow")
        for fetch in pool[2:]:
            step = session.make_callable(fetch, pool[:2])
            if not step._plan.merge_check.allows((), False):
                continue
            proven += 1
            for _ in range(4):
                requests = [tuple(numbers.integers(0, 5, (2, size))) for size in (1, 3, 1, 2)]
                alone = outcome(lambda: step.run_batch(requests))  # noqa: B023
                merged = outcome(lambda: step.run_batch(requests, merge=True))  # noqa: B023
                assert merged == alone, f"seed {seed}: {fetch.name}"
    assert proven > 60
