"""The kernels in int8 and bfloat16, against the same rounding in NumPy."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tfcy
from tests.backends.support import assert_same_bits, compiled
from tests.backends.test_kernels import LENGTHS, RANDOM, ending_exactly, normal
from tests.support import const, op, placeholder
from tfcy._cpu import linking
from tfcy._cpu.program import Kernels, instruction_sets
from tfcy._run import choice


def _choices():
    """Return each different set of kernels in lower precision that this CPU can run."""
    made = (
        Kernels(name, precision, uses_extensions)
        for name in instruction_sets()
        for precision in ("int8", "bfloat16")
        for uses_extensions in (True, False)
    )
    return {kernels.key: kernels for kernels in made if kernels.precision != "float32"}.values()


@pytest.fixture(params=_choices(), ids=lambda x: f"{x.name}-{x.precision}{'-vnni' * x.has_vnni}")
def kernels(request, monkeypatch):
    for module in linking, choice:
        monkeypatch.setattr(module, "Kernels", lambda *_: request.param)
    return request.param


def to_bfloat16(x):
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def to_integers(x, limit, axis):
    scale = np.maximum(np.abs(x).max(axis, keepdims=True) / np.float32(limit), np.float32(1e-37))
    return np.rint(x * (1 / scale)).astype(float) * scale


def rounded_rows(kernels, x):
    if kernels.precision == "bfloat16":
        return to_bfloat16(x)
    length = x.shape[-1]
    size = -(-length // -(-length // 128) // 4) * 4
    groups = np.split(x, range(size, length, size), -1)
    return np.concatenate([to_integers(group, 127, -1) for group in groups], -1)


def rounded_weights(kernels, matrix):
    if kernels.precision == "bfloat16":
        return to_bfloat16(matrix)
    return to_integers(matrix, 127 if kernels.has_vnni else 63, tuple(range(matrix.ndim - 1)))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-6 * np.abs(expected).max())


def dense(matrix, after=lambda y: y, **options):
    x = placeholder(graph := tfcy.Graph(), shape=[None, len(matrix)])
    y = op("MatMul", x, const(graph, matrix.T.copy()), transpose_b=True)
    return compiled([after(y)], [x], **options)


def test_products_of_every_edge_size(kernels):
    for columns in LENGTHS[15:-1]:
        depth = (16, 17, 63, 128, 129, 390, 1027)[columns % 7]
        matrix, bias = normal(depth, columns), normal(columns)
        run = dense(matrix, partial(lambda bias, y: op("Relu", y + bias), bias))
        assert run.kernels[0] == "narrow"
        assert len(run.kernels) == 2
        for rows in (1, 2, 3, 4, 5, 6, 7, 13, 50):
            x = normal(rows, depth)
            expected = rounded_rows(kernels, x) @ rounded_weights(kernels, matrix) + bias
            assert_close(run(ending_exactly(x, rows % 4))[0], np.maximum(expected, 0))


def test_the_greatest_values_do_not_overflow(kernels):
    signs = np.float32([1, -1])
    matrix, x = np.tile(signs, (4096, 16)), np.tile(signs[:, None], (1, 4096))
    assert_close(dense(matrix)(x)[0], x @ matrix)


def test_convolutions_and_their_padding(kernels):
    for channels, taps, stride in (8, 3, 1), (19, 3, 2), (64, 1, 2), (150, 2, 1), (16, 7, 1):
        kernel = normal(taps, taps, channels, 21)
        x = placeholder(graph := tfcy.Graph(), shape=[None, None, None, channels])
        options = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 3, 0, 0]}
        y = op("Conv2D", x, const(graph, kernel), strides=[1, stride, stride, 1], **options)
        run = compiled([y], [x])
        for shape in (1, 7, 4), (3, 9, 14):
            images = normal(*shape, channels)
            padded = np.pad(rounded_rows(kernels, images), [(0, 0), (2, 1), (0, 3), (0, 0)])
            patches = sliding_window_view(padded, (taps, taps), (1, 2))[:, ::stride, ::stride]
            expected = np.tensordot(
                patches, rounded_weights(kernels, kernel), [(4, 5, 3), (0, 1, 2)]
            )
            assert_close(run(images)[0], expected)


@pytest.mark.parametrize("width", [33, 128, 391])
def test_a_large_table_is_rounded_row_by_row(kernels, width):
    table, chosen = normal(2000, width), RANDOM.integers(0, 2000, (3, 5), np.int32)
    indices = placeholder(graph := tfcy.Graph(), np.int32, [None, None])
    run = compiled([op("GatherV2", const(graph, table), indices, const(graph, 0, "i4"))], [indices])
    assert_close(run(chosen)[0], rounded_rows(kernels, table)[chosen])


@pytest.mark.filterwarnings("ignore:intra_op_threads")
def test_a_row_is_alone(kernels):
    matrix, x = normal(300, 200), normal(40, 300) * np.float32(10) ** normal(40, 1).round()
    x[3], x[5, 299], x[7, 0], x[9] = 0, np.nan, np.inf, x[9] * 1e-30
    [together], alone = dense(matrix)(x), dense(matrix, intra_op_threads=1)
    assert_same_bits(np.concatenate([alone(row[None])[0] for row in x]), together)
    assert not together[3].any()
    assert not np.isfinite(together[[5, 7]]).any()
    others = [row for row in range(40) if row not in (3, 5, 7)]
    for actual, expected in zip(together[others], x[others].astype(float) @ matrix, strict=True):
        assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


def test_a_weight_that_is_not_finite_spoils_only_its_column(kernels):
    matrix = normal(40, 40)
    matrix[3, 5], matrix[39, 33], matrix[:, 7] = np.nan, -np.inf, 0
    [y] = dense(matrix)(normal(9, 40))
    assert np.flatnonzero(~np.isfinite(y).all(0)).tolist() == [5, 33]
    assert not np.isfinite(y[:, [5, 33]]).any()
    assert not y[:, 7].any()


def test_fed_matrices_and_tiny_ones_stay_in_float32(kernels):
    x, fed = (placeholder(graph, shape=[64, 64]) for graph in [tfcy.Graph()] * 2)
    y = op("MatMul", op("MatMul", x, fed), const(x.graph, normal(64, 2)))
    assert compiled([y], [x, fed]).kernels == ["pack", "product", "product"]
