"""Hashes and crosses have TensorFlow's exact values."""

import random

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.text.texts import MATRIX, VECTOR, rounds, row_splits, texts
from tfcy import raw_ops as raw

OF_ALL_LENGTHS = np.array([random.Random(n).randbytes(n) for n in [*range(270), 5000]], object)
SPARSE = [("i8", [None, 2]), VECTOR, ("i8", [2])]
SPARSE_INTEGERS = [("i8", [None, 2]), ("i8", [None]), ("i8", [2])]


@pytest.mark.parametrize("buckets", [1, 1000, 2**32, 2**62 + 1, 2**63 - 1])
def test_strings_fall_into_tensorflows_buckets(buckets):
    def model(x):
        return [
            raw.StringToHashBucketFast(input=x, num_buckets=buckets),
            raw.StringToHashBucketStrong(input=x, num_buckets=buckets, key=[-5, 2**62 + 3]),
            raw.StringToHashBucket(string_tensor=x, num_buckets=buckets),
        ]

    graph = Agreement(model, VECTOR)
    graph.on(OF_ALL_LENGTHS)
    graph.on([], in_kernels=False)


@pytest.mark.parametrize(
    "x",
    [
        OF_ALL_LENGTHS,
        OF_ALL_LENGTHS[:24].reshape(2, 4, 3),
        np.arange(60, dtype="f4").reshape(2, 30),
        np.int64([1, -1]),
    ],
)
def test_rows_have_fingerprints(x):
    spec = x.dtype, [None] * x.ndim
    Agreement(lambda x: raw.Fingerprint(data=x, method="farmhash64"), spec).on(x)


def integers(rng, *shape):
    items = [rng.choice([0, 7, -3, 2**40, -(2**63)]) for _ in range(np.prod(shape))]
    return np.int64(items).reshape(shape)


def sparse(rng, rows, make):
    counts = np.diff(row_splits(rng, rows))
    indices = [(row, i) for row, count in enumerate(counts) for i in range(count)]
    if rng.random() < 0.2:
        rng.shuffle(indices)
    return np.int64(indices).reshape(-1, 2), make(rng, len(indices)), [rows, 3]


def crosses(salts=True, **columns):
    attrs = {"hash_key": -956888297470, "internal_type": np.int64, **columns}
    results = [
        *raw.SparseCross(hashed_output=True, num_buckets=100, out_type=np.int64, **attrs),
        *raw.SparseCross(hashed_output=True, num_buckets=0, out_type=np.int64, **attrs),
        *raw.SparseCross(hashed_output=False, num_buckets=0, out_type=object, **attrs),
        *raw.SparseCrossV2(sep="+", **columns),
    ]
    for is_strong in (False, salts):
        salted = {"num_buckets": np.int64(0), "salt": np.int64([3, -4]), "strong_hash": is_strong}
        results += raw.SparseCrossHashed(**salted, **columns)
    return results


def test_sparse_and_dense_columns_are_crossed():
    def model(*x):
        return crosses(indices=x[0:6:3], values=x[1:6:3], shapes=x[2:6:3], dense_inputs=x[6:])

    graph = Agreement(model, *SPARSE, *SPARSE_INTEGERS, MATRIX)
    for rng in rounds(12):
        rows = rng.randint(0, 5)
        inputs = [*sparse(rng, rows, texts), *sparse(rng, rows, integers), texts(rng, rows, 2)]
        graph.on(*inputs, in_kernels=all(map(np.size, inputs)))
    graph.refuses(*inputs[:-1], texts(rng, rows + 1, 1))
    graph.refuses(inputs[0], texts(rng, 99), *inputs[2:])


def test_dense_columns_need_no_measure():
    def model(*x):
        return crosses(False, indices=[], values=[], shapes=[], dense_inputs=x)

    graph = Agreement(model, MATRIX, ("i8", [None, None]))
    assert "measure" not in graph.kernels
    rng = random.Random(0)
    for rows, first, second in [(1, 1, 1), (4, 2, 3), (0, 1, 1), (2, 0, 1)]:
        graph.on(texts(rng, rows, first), integers(rng, rows, second), in_kernels=rows * first)


@pytest.mark.parametrize(("dtype", "splits"), [(object, np.int64), (np.int64, np.int32)])
def test_ragged_columns_are_crossed(dtype, splits):
    def model(words, starts, indices, values, shape, dense):
        return raw.RaggedCross(
            ragged_values=[words],
            ragged_row_splits=[starts],
            sparse_indices=[indices],
            sparse_values=[values],
            sparse_shape=[shape],
            dense_inputs=[dense],
            input_order="DRS",
            hashed_output=dtype is not object,
            num_buckets=1000,
            hash_key=77,
            out_values_type=dtype,
            out_row_splits_type=splits,
        )

    graph = Agreement(model, VECTOR, (splits, [None]), *SPARSE_INTEGERS, MATRIX)
    for rng in rounds(20):
        rows = rng.randint(0, 5)
        starts = row_splits(rng, rows)
        inputs = [texts(rng, starts[-1]), starts, *sparse(rng, rows, integers), texts(rng, rows, 2)]
        graph.on(*inputs, in_kernels=all(map(np.size, inputs)))
    for starts in ([1, 1, 2], [0, 3, 2], [0, -1, 2], [0, 1, 3], [0, 2]):
        graph.refuses([b"a", b"b"], starts, [[0, 0]], [1], [2, 1], [[b"c"], [b"d"]])
