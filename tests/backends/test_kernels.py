"""The kernels at every edge size and alignment, against float64."""

import math

import numpy as np
import pytest

import tfcy
from tests.backends.support import assert_same_bits, compiled, plain_session
from tests.support import const, op, placeholder

RANDOM = np.random.default_rng(0)
LENGTHS = [*range(1, 20), 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 513, 1100]


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ending_exactly(values, offset):
    """Return a copy that begins `offset` bytes into an allocation, and ends where that does."""
    array = np.empty(values.nbytes + offset, np.uint8)[offset:].view(values.dtype)
    array[...] = values.ravel()
    return array.reshape(values.shape)


def test_products_of_every_edge_size(isa):
    graph = tfcy.Graph()
    a, b, bias = (placeholder(graph, shape=[None] * rank) for rank in (2, 2, 1))
    run = compiled([op("Relu", op("BiasAdd", op("MatMul", a, b), bias))], [a, b, bias])
    for m in (1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 150):
        for n in LENGTHS[:-1]:
            k = (1, 5, 6, 512, 513, 1100)[(m + n) % 6]
            x, w, c = (np.rint(4 * normal(*shape)) for shape in ((m, k), (k, n), (n,)))
            [y] = run(ending_exactly(x, n % 4), ending_exactly(w, m % 4), ending_exactly(c, 1))
            np.testing.assert_array_equal(y, np.maximum(x @ w + c, 0), f"{m} {n} {k}")


@pytest.mark.parametrize("seed", range(20))
def test_a_product_applies_the_ops_after_it_in_any_order(isa, seed):
    random, graph = np.random.default_rng(seed), tfcy.Graph()
    rows, columns = random.choice([1, 7, 40]), random.choice([5, 64, 100])
    x, w = np.rint(normal(rows, 6)), np.rint(normal(6, columns))
    feeds = {placeholder(graph, shape=value.shape): value for value in (x, w)}
    y, expected = op("MatMul", *feeds), x @ w
    functions = {"AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply}
    for name in random.choice([*functions, *functions, "Relu", "Relu6"], 12):
        if name in functions:
            other = normal(*[(1,), (columns,), (rows, columns)][random.integers(3)])
            feeds[feed := placeholder(graph, shape=other.shape)] = other
            y, expected = op(str(name), y, feed), functions[name](expected, other)
        else:
            y, expected = op(str(name), y), expected.clip(0, 6 if name == "Relu6" else None)
    [actual] = compiled([y], list(feeds))(*feeds.values())
    np.testing.assert_array_equal(actual, expected)


def test_short_runs_give_the_same_bits_with_helpers_and_without():
    """The runner takes turns between the two, to find out which is faster."""
    x = placeholder(graph := tfcy.Graph(), shape=[None, 100])
    run = compiled([op("Tanh", op("MatMul", x, const(graph, normal(100, 256))))], [x])
    for values in (normal(60, 100), normal(121, 100)):
        [first] = run(values)
        for _ in range(600):
            assert_same_bits(*run(values), first)


@pytest.mark.parametrize("dtype", ["f4", "i4", "i8", "?"])
def test_elementwise_steps_of_every_edge_size(isa, dtype):
    graph = tfcy.Graph()
    x, row = (placeholder(graph, dtype, [None] * rank) for rank in (2, 1))
    column = placeholder(graph, bool, [None, 1])
    chosen = op("SelectV2", column, x, row)
    run = compiled([chosen, op("Transpose", x, const(graph, [1, 0], "i4"))], [x, row, column])
    for n in LENGTHS:
        for m in (1, 3, 40):
            values = [np.rint(normal(*shape)).astype(dtype) for shape in ((m, n), (n,))]
            flags = normal(m, 1) > 0
            y, turned = run(*(ending_exactly(value, n % 3) for value in (*values, flags)))
            assert_same_bits(y, np.where(flags, *values))
            assert_same_bits(turned, values[0].T)


def test_rows_of_every_length(isa):
    x = placeholder(graph := tfcy.Graph(), shape=[None, None])
    first, last = const(graph, 0, "i4"), const(graph, 1, "i4")
    names = "Sum", "Max", "Min", "ArgMax"
    fetches = [op(name, x, axis) for axis in (first, last) for name in names]
    run = compiled([*fetches, op("Softmax", x), op("LogSoftmax", x)], [x])
    for n in LENGTHS:
        for values in (normal(3, n), normal(n, 3)):
            exact = values.astype(float)
            expected = [getattr(exact, name.lower())(axis) for axis in (0, 1) for name in names]
            shifted = exact - np.log(np.exp(exact).sum(1, keepdims=True))
            results = run(ending_exactly(values, n % 4))
            for actual, wanted in zip(results, [*expected, np.exp(shifted), shifted], strict=True):
                np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6 * n**0.5)


def test_long_sums_are_as_accurate_as_tensorflows(isa):
    x = placeholder(graph := tfcy.Graph(), shape=[None, 20_000])
    weights = np.abs(normal(20_000, 40))
    values = np.abs(normal(40, 20_000))
    turned = op("Transpose", x, const(graph, [1, 0], "i4"))
    fetches = [op("MatMul", x, const(graph, weights)), op("Sum", x, const(graph, 1, "i4"))]
    fetches.append(op("Sum", turned, const(graph, 0, "i4")))
    exact = [values.astype(float) @ weights, *[values.astype(float).sum(1)] * 2]
    ours, theirs = compiled(fetches, [x])(values), plain_session(graph).run(fetches, {x: values})
    for a, b, wanted in zip(ours, theirs, exact, strict=True):
        errors = [np.sqrt(np.mean((result / wanted - 1) ** 2)) for result in (a, b)]
        assert errors[0] < 3 * errors[1] + 2**-24


FUNCTIONS = {  # with the most units in the last place by which each may be off
    "Exp": (np.exp, 2),
    "Expm1": (np.expm1, 3),
    "Log": (np.log, 2),
    "Log1p": (np.log1p, 3),
    "Tanh": (np.tanh, 4),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4),
    "Erf": (np.vectorize(math.erf), 4),
    "Erfc": (np.vectorize(math.erfc), 8),
    "Rsqrt": (lambda x: 1 / np.sqrt(x), 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_a_few_ulp(isa, name):
    reference, limit = FUNCTIONS[name]
    everywhere = np.arange(0x00800000, 0x7F800000, 40_009, np.uint32).view(np.float32)
    special = np.float32([0, np.inf, np.nan, 1, 88.72, 88.73, 87.3, 3.4e38])
    sizes = np.concatenate([everywhere, np.linspace(0, 12, 40_001, dtype=np.float32), special])
    values = np.concatenate([sizes, -sizes])
    x = placeholder(tfcy.Graph(), shape=[None])
    [actual] = compiled([op(name, x)], [x])(values)
    with np.errstate(all="ignore"):
        exact = reference(values.astype(float))
        rounded = exact.astype(np.float32)
        is_ordinary = np.isfinite(rounded) & (exact != 0)
        off = np.abs(actual - exact) / np.spacing(np.abs(rounded)).astype(float)
    is_tiny = np.abs(exact) < 1.001 * np.finfo(np.float32).tiny
    assert off[is_ordinary & ~is_tiny].max() <= limit
    assert np.abs(actual[is_tiny]).max(initial=0) < 1.002 * np.finfo(np.float32).tiny
    assert_same_bits(actual[~is_ordinary], rounded[~is_ordinary])


def test_the_greatest_elements_come_in_order(isa):
    x = placeholder(graph := tfcy.Graph(), shape=[None, None])
    for k in (1, 2, 7, 50):
        run = compiled(op("TopKV2", x, const(graph, k, "i4")), [x])
        for n in (k, k + 1, 300):
            values = np.rint(3 * normal(4, n)) + 0
            order = np.argsort(-values, kind="stable")[:, :k]
            np.testing.assert_equal(run(values), [np.take_along_axis(values, order, 1), order])


@pytest.mark.parametrize("taps", [3, 5])
@pytest.mark.parametrize("stride", [1, 2, 7])
def test_depthwise_convolutions_of_every_edge_size(isa, taps, stride):
    x = placeholder(graph := tfcy.Graph(), shape=[None, None, None, None])
    for channels in (16, 32, 48, 64, 150):
        images = op("EnsureShape", x, shape=[None, None, None, channels])
        kernel, bias = (const(graph, np.rint(normal(*s, 1))) for s in [(taps, taps, channels), ()])
        options = {"strides": [1, stride, stride, 1], "padding": "SAME"}
        y = op("Relu6", op("DepthwiseConv2dNative", images, kernel, **options) + bias)
        ours, theirs = compiled([y], [x]), plain_session(graph).make_callable([y], [x])
        for width in (*range(1, 15), 41):
            values = np.rint(normal(1 + width % 2, 1 + width % 7, width, channels))
            np.testing.assert_equal(ours(ending_exactly(values, width % 4)), theirs(values))


@pytest.mark.parametrize(
    ("taps", "strides", "dilation"),
    [((7, 7), (1, 1), 1), ((1, 31), (1, 2), 1), ((3, 3), (1, 1), 2)],
)
def test_a_convolution_with_a_group_for_each_channel(isa, taps, strides, dilation):
    x = placeholder(graph := tfcy.Graph(), shape=[None, 9, None, 20])
    kernel = np.rint(normal(*taps, 1, 20))
    options = {"strides": [1, *strides, 1], "dilations": [1, dilation, dilation, 1]}
    y = op("Conv2D", x, const(graph, kernel), padding="SAME", **options)
    plain = op(
        "Conv2D", x, const(graph, kernel * np.eye(20, dtype="f4")), padding="SAME", **options
    )
    ours, values = compiled([y], [x]), np.rint(normal(2, 9, 13, 20))
    np.testing.assert_equal(ours(values), plain_session(graph).make_callable([plain], [x])(values))
    assert "slide" in ours.kernels


@pytest.mark.parametrize("side", [None, 13, 14])
def test_pixels_that_nothing_reads_are_left_out(isa, side):
    x = placeholder(graph := tfcy.Graph(), shape=[None, side, side, 4])

    def convolved(images, taps, stride, padding="VALID", kind="Conv2D"):
        kernel = const(graph, np.rint(normal(*taps, 4, 4 if kind == "Conv2D" else 1)))
        return op(kind, images, kernel, strides=[1, *stride, 1], padding=padding)

    def stem():
        wide = convolved(x, (3, 3), (1, 1), "SAME", "DepthwiseConv2dNative")
        return op("Relu", convolved(convolved(wide, (3, 3), (1, 1), "SAME"), (1, 1), (1, 1)) + x)

    def pooled(images):
        return op("MaxPool", images, ksize=[1, 2, 3, 1], strides=[1, 2, 3, 1], padding="VALID")

    both, unequal, fetched = stem(), stem(), stem()
    fetches = [
        convolved(both, (1, 1), (2, 2)) + convolved(both, (1, 1), (2, 2), "SAME"),
        *(convolved(unequal, (1, 1), stride) for stride in [(2, 2), (2, 3)]),
        *(fetched, convolved(fetched, (1, 1), (2, 2))),
        convolved(convolved(stem(), (1, 3), (2, 1)), (1, 1), (3, 2)),
        convolved(convolved(x, (3, 3), (2, 2), "SAME", "DepthwiseConv2dNative"), (1, 1), (2, 3)),
        pooled(convolved(pooled(op("Abs", convolved(stem(), (3, 2), (1, 1)))), (2, 1), (1, 1))),
    ]
    ours, theirs = compiled(fetches, [x]), plain_session(graph).make_callable(fetches, [x])
    for size in [side] if side else range(10, 16):
        values = np.rint(normal(2, size, size, 4))
        np.testing.assert_equal(ours(ending_exactly(values, 0)), theirs(values))


def test_a_convolution_before_a_strided_one_takes_its_stride():
    x = placeholder(graph := tfcy.Graph(), shape=[1, 32, 32, 64])
    y = op("Conv2D", x, const(graph, normal(3, 3, 64, 64)), strides=[1] * 4, padding="VALID")
    kernel = const(graph, normal(1, 1, 64, 8))
    y = op("Conv2D", op("Relu", y), kernel, strides=[1, 2, 2, 1], padding="VALID")
    assert compiled([y], [x]).kernels == ["product", "product"]  # and not Winograd's, of stride 1


def test_transposes_of_every_edge_size(isa):
    x = placeholder(graph := tfcy.Graph(), np.int32, [None, None, None])
    run = compiled([op("Transpose", x, const(graph, [0, 2, 1], "i4"))], [x])
    for rows, columns in zip(LENGTHS * 2, LENGTHS + LENGTHS[::-1], strict=True):
        values = RANDOM.integers(-(2**31), 2**31, (2, rows, columns), np.int32)
        np.testing.assert_array_equal(
            run(ending_exactly(values, rows % 4))[0], values.swapaxes(1, 2)
        )


def test_convolutions_and_pools_of_every_edge_size(isa):
    x = placeholder(graph := tfcy.Graph(), shape=[None, None, None, None])
    for channels in (1, 3, 15, 16, 17, 64, 70, 131):
        images = op("EnsureShape", x, shape=[None, None, None, channels])
        dense, depthwise = (const(graph, np.rint(normal(3, 2, channels, n))) for n in (19, 1))
        fetches = []
        for stride, padding in ((1, "SAME"), (2, "SAME"), (2, "VALID")):
            options = {"strides": [1, stride, stride, 1], "padding": padding}
            fetches.append(op("Conv2D", images, dense, **options))
            fetches.append(op("DepthwiseConv2dNative", images, depthwise, **options))
            fetches.append(op("MaxPool", images, ksize=[1, 3, 2, 1], **options))
        ours, theirs = compiled(fetches, [x]), plain_session(graph).make_callable(fetches, [x])
        for width in (*range(2, 15), 121, 250):
            values = np.rint(3 * normal(1 + width % 2, 3 + width % 3, width, channels))
            np.testing.assert_equal(ours(ending_exactly(values, width % 4)), theirs(values))
