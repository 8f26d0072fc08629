"""Activations, normalizations and attention as libraries spell them, each as one step."""

import math

import numpy as np
import pytest

import tfcy
from tests.backends.support import assert_same_bits, compiled, plain_session
from tests.backends.test_kernels import LENGTHS, ending_exactly, normal
from tests.support import const, op, placeholder, run_python
from tfcy import ops

SPECIAL = np.float32([0, -0.0, np.nan, np.inf, -np.inf, 1e30, -1e30, 1e-30, 88, -88, 3e38, -3e38])


def number(x, value):
    return const(x.graph, value)


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def tanh_gelu(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def cube(x):
    return op("Pow", x, number(x, 3))


ACTIVATIONS = {
    "gelu by erfc": (lambda x: 0.5 * x * op("Erfc", -x * 0.7071067811865476), gelu),
    "gelu by erf": (lambda x: 0.5 * x * (1.0 + op("Erf", x / 1.4142135623730951)), gelu),
    "gelu by cdf": (lambda x: x * (0.5 * (1.0 + op("Erf", x / op("Sqrt", number(x, 2))))), gelu),
    "gelu by tanh": (
        lambda x: x * (0.5 * (1.0 + op("Tanh", 0.7978845608 * (x + 0.044715 * cube(x))))),
        tanh_gelu,
    ),
    "fast gelu": (
        lambda x: 0.5 * x * (1.0 + op("Tanh", x * 0.7978845608 * (1.0 + 0.044715 * x * x))),
        tanh_gelu,
    ),
    "swish": (lambda x: x * op("Sigmoid", 1.0 * x), lambda x: x / (1 + np.exp(-x))),
    "hard swish": (
        lambda x: x * (op("Relu6", x + 3.0) / 6.0),
        lambda x: x * np.clip(x + 3, 0, 6) / 6,
    ),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_one_operation_and_as_exact_as_its_ops(isa, name):
    spelled, exact = ACTIVATIONS[name]
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    y = spelled(x)
    run, theirs = compiled([y], [x]), plain_session(graph).make_callable(y, [x])
    assert run.kernels == ["map"]
    values = np.linspace(-20, 20, 40_001, dtype=np.float32)
    [actual], expected = run(values), exact(values.astype(float))
    np.testing.assert_allclose(actual, expected, rtol=5e-7, atol=2e-7)
    near = np.abs(values) < 4
    np.testing.assert_allclose(actual[near], expected[near], rtol=1e-5)
    assert (actual != theirs(values)).any()  # so it was replaced
    finite = SPECIAL[:-2] if name == "hard swish" else SPECIAL
    np.testing.assert_allclose(run(finite)[0], theirs(finite), rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize(
    "spelled",
    [
        lambda x, _: x * op("Sigmoid", 1.702 * x),
        lambda x, z: z * op("Sigmoid", x),
        lambda x, _: x * x * op("Sigmoid", x),
        lambda x, _: x / op("Sigmoid", x),
        lambda x, _: 0.5 * x * (1.0 + op("Erf", x / 1.4143)),
        lambda x, _: 0.5 * x * (1.0 - op("Erf", x / 1.4142135623730951)),
        lambda x, _: 0.5 * x * op("Erfc", x * 0.7071067811865476),
        lambda x, _: 0.5 * x * (2.0 + op("Tanh", 0.7978845608 * (x + 0.044715 * cube(x)))),
        lambda x, _: x * (op("Relu6", x + 2.0) / 6.0),
        lambda x, z: x * op("Sigmoid", x) * z + op("Sigmoid", x),
    ],
)
def test_what_only_resembles_an_activation_keeps_its_values(spelled):
    x, z = (placeholder(graph, shape=[None]) for graph in [tfcy.Graph()] * 2)
    y, values = spelled(x, z), (2 * normal(500), normal(500))
    expected = plain_session(x.graph).make_callable(y, [x, z])(*values)
    np.testing.assert_allclose(compiled([y], [x, z])(*values)[0], expected, rtol=3e-6, atol=1e-6)


def test_gates_residuals_and_activations_are_folded_into_products(isa):
    x = placeholder(graph := tfcy.Graph(), shape=[None, 20])
    first, second = (op("MatMul", x, const(graph, normal(20, 150) / 4)) for _ in range(2))
    hidden = first * op("Sigmoid", first) * second
    y = op("Tanh", op("MatMul", hidden, const(graph, normal(150, 20) / 12)) + x) * 3.0 + x
    run, theirs = compiled([y], [x]), plain_session(graph).make_callable(y, [x])
    assert run.kernels == ["product"] * 3
    for rows in range(1, 15):
        values = normal(rows, 20)
        np.testing.assert_allclose(run(values)[0], theirs(values), rtol=1e-5, atol=1e-5)


def mean(x, axes=-1):
    return op("Mean", x, const(x.graph, axes, "i4"), keep_dims=True)


def moments(x, kind):
    center = mean(x)
    if kind == "one pass":
        return center, op("Maximum", mean(x * x) - center * center, number(x, 0))
    if kind == "two passes":
        return center, mean(op("SquaredDifference", x, op("StopGradient", center)))
    error = mean(x - center)
    return center, op("Maximum", mean(op("Square", x - center)) - error * error, number(x, 0))


def multiplied_out(x, scale, offset, kind):
    center, variance = moments(x, kind)
    factor = op("Rsqrt", variance + 1e-3) * scale
    return x * factor + (offset - center * factor)


def negated(x, scale, offset):
    center, variance = moments(x, "one pass")
    factor = op("Rsqrt", variance + 1e-3) * scale
    return x * factor + (-center * factor + offset)


def divided(x, scale, offset):
    center, variance = moments(x, "two passes")
    return (x - center) / op("Sqrt", 1e-3 + variance) * scale + offset


def as_batch_normalization(x, scale, offset):
    length = x.shape[-1]
    rows = op("Reshape", x, const(x.graph, [1, -1, length, 1], "i4"))
    count = ops.shape(rows)[1:2]
    vectors = [op("Fill", count, number(x, n)) for n in (1, 0)] + [number(x, [])] * 2
    y = op("FusedBatchNormV3", rows, *vectors, epsilon=1e-3, data_format="NCHW")[0]
    return op("Reshape", y, ops.shape(x)) * scale + offset


NORMALIZATIONS = {
    "two passes": lambda *given: multiplied_out(*given, "two passes"),
    "corrected": lambda *given: multiplied_out(*given, "corrected"),
    "negated": negated,
    "divided": divided,
    "as batch normalization": as_batch_normalization,
    "rms": lambda x, scale, offset: scale * (x * op("Rsqrt", mean(x * x) + 1e-3)) + offset,
}


@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_a_normalization_is_one_step_at_every_length(isa, name):
    for length in LENGTHS[1::3]:
        x = placeholder(graph := tfcy.Graph(), shape=[None, None, length])
        scale, offset = normal(length), normal(length)
        run = compiled([NORMALIZATIONS[name](x, const(graph, scale), const(graph, offset))], [x])
        assert run.kernels == ["normalize"]
        values = 3 * normal(2, 1 + length % 7, length) + np.float32([[[1]], [[1e5]]])
        exact = values.astype(float)
        exact -= exact.mean(-1, keepdims=True) * (name != "rms")
        expected = exact / np.sqrt((exact**2).mean(-1, keepdims=True) + 1e-3) * scale + offset
        [actual] = run(ending_exactly(values, length % 4))
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6)
        if length > 1:  # As in TensorFlow, the variance overflows and leaves only the offset.
            assert (run(1e31 * normal(2, 3, length))[0] == offset).all()
        values[0, 0, -1] = np.nan
        [spoiled] = run(values)
        assert np.isnan(spoiled[0, 0]).all()
        assert_same_bits(spoiled[1], actual[1])


@pytest.mark.parametrize(
    "spelled",
    [
        lambda x: x * op("Rsqrt", moments(x, "two passes")[1] + 1e-3),
        lambda x: x * op("Rsqrt", moments(x, "one pass")[1] + 1e-3),
        lambda x: (x - mean(x, 0)) * op("Rsqrt", mean(op("Square", x - mean(x, 0))) + 1e-3),
        lambda x: (x - mean(x)) * op("Rsqrt", mean(x * x) + 1e-3),
        lambda x: x * op("Rsqrt", mean(x * x, 0) + 1e-3),
        lambda x: x * op("Rsqrt", op("Mean", x * x, const(x.graph, 1, "i4")) + 1e-3),
        lambda x: x * op("Rsqrt", mean(x * x) + number(x, np.arange(6)[:, None])),
        lambda x: (
            x * (inverse := op("Rsqrt", moments(x, "two passes")[1] + 1e-3)) + mean(x) * inverse
        ),
        lambda x: x * (inverse := op("Rsqrt", mean(x * x) + 1e-3)) * inverse,
        lambda x: x * op("Sqrt", mean(x * x) + 1e-3),
        lambda x: x * op("Rsqrt", mean(x * x, [0, 1]) + 1e-3),
    ],
)
def test_what_only_resembles_a_normalization_keeps_its_values(spelled):
    x = placeholder(graph := tfcy.Graph(), shape=[6, 6])
    y, values = spelled(x), normal(6, 6) + 1
    expected = plain_session(graph).run(y, {x: values})
    np.testing.assert_allclose(compiled([y], [x])(values)[0], expected, rtol=1e-5, atol=1e-6)


def heads_first(x):
    return op("Transpose", x, const(x.graph, [0, 2, 1, 3], "i4"))


def causal(queries, keys):
    """Number the rows and the columns by running sums of ones, as Keras does."""
    ones = op(
        "Fill",
        ops.stack([1, ops.shape(queries)[1], ops.shape(keys)[1]]),
        const(keys.graph, 1, "i4"),
    )
    rows, columns = (op("Cumsum", ones, const(keys.graph, axis, "i4")) for axis in (1, 2))
    return rows >= columns


def by_products(q, k, v, mask):
    scores = op("BatchMatMulV2", heads_first(q), heads_first(k), adj_y=True) / 3.0
    bias = (1.0 - ops.cast(mask, "float32")[:, None, None]) * -10000.0
    weights = op("Softmax", scores + bias + 1e-9)
    return heads_first(op("BatchMatMulV2", weights, heads_first(v)))


def by_einsum(q, k, v, mask):
    scores = op("Einsum", [k, q * 0.3], equation="aecd,abcd->acbe")
    allowed = op("LogicalAnd", mask[:, None], causal(q, k))[:, None]
    weights = op("Softmax", op("SelectV2", allowed, scores, number(q, -1e9)))
    return op("Einsum", [weights * ops.cast(allowed, "float32"), v], equation="acbe,aecd->abcd")


def keys_by_queries(q, k, v, mask):
    products = op("BatchMatMulV2", heads_first(k), heads_first(q * 0.3), adj_y=True)
    scores = op("Transpose", products, const(q.graph, [0, 1, 3, 2], "i4"))
    weights = op("Softmax", op("SelectV2", mask[:, None, None], scores, number(q, -1e9)))
    return heads_first(op("BatchMatMulV2", weights, heads_first(v)))


def with_merged_heads(q, k, v, mask):
    def merged(x):
        return ops.reshape(heads_first(x), [-1, ops.shape(x)[1], x.shape[3]])

    rows, sizes = ops.shape(q)[0], [ops.shape(q)[1], ops.shape(k)[1]]
    scores = ops.reshape(op("BatchMatMulV2", merged(q), merged(k), adj_y=True), [rows, 3, *sizes])
    scores = 5.0 * op("Tanh", scores / 5.0) - 1e30 * (
        1.0 - ops.cast(mask, "float32")[:, None, None]
    )
    weights = op("Softmax", ops.reshape(scores, [rows * 3, *sizes]))
    return op("BatchMatMulV2", weights, merged(v))


def attention_inputs(depth, width):
    graph = tfcy.Graph()
    floats = [placeholder(graph, shape=[None, None, 3, n]) for n in (depth, depth, width)]
    return [*floats, placeholder(graph, bool, [None, None])]


@pytest.mark.parametrize("spelled", [by_products, by_einsum, keys_by_queries, with_merged_heads])
@pytest.mark.parametrize(("depth", "width"), [(5, 3), (32, 70)])
def test_attention_is_one_step_at_every_length(isa, spelled, depth, width):
    feeds = attention_inputs(depth, width)
    y = spelled(*feeds)
    run, theirs = compiled([y], feeds), plain_session(y.graph).make_callable(y, feeds)
    assert run.kernels.count("attention") == 1
    assert not {"softmax", "product"} & set(run.kernels)
    for keys in LENGTHS[::2]:
        queries = (1, 2, 7, 49, 100)[keys % 5]
        mask = normal(2, keys) > -1
        mask[:, 0] = True
        values = [
            normal(2, queries, 3, depth),
            normal(2, keys, 3, depth),
            normal(2, keys, 3, width),
        ]
        values = [ending_exactly(x, keys % 4) for x in (*values, mask)]
        [actual] = run(*values)
        np.testing.assert_allclose(actual, theirs(*values), rtol=1e-4, atol=1e-5)
        [alone] = run(*(x[1:] for x in values))
        assert_same_bits(alone, actual[len(alone) :])


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("position", range(3))
def test_attention_spreads_what_is_not_finite_as_tensorflow_does(isa, special, position):
    feeds = attention_inputs(4, 4)
    y = by_products(*feeds)
    values = [*(normal(2, 21, 3, 4) for _ in range(3)), np.ones((2, 21), bool)]
    values[position][0, 20, 1, 2] = special
    expected = plain_session(y.graph).make_callable(y, feeds)(*values)
    np.testing.assert_allclose(compiled([y], feeds)(*values)[0], expected, rtol=1e-4, atol=1e-5)


def test_attention_whose_weights_are_fetched_too_still_gives_them():
    q, k, v, _ = feeds = attention_inputs(4, 4)
    weights = op("Softmax", op("BatchMatMulV2", q, k, adj_y=True))
    fetches, values = (
        [weights, op("BatchMatMulV2", weights, v)],
        [normal(2, 5, 3, 4) for _ in "qkv"],
    )
    expected = plain_session(q.graph).make_callable(fetches, feeds[:3])(*values)
    for ours, theirs in zip(compiled(fetches, feeds[:3])(*values), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_an_op_without_a_kernel_in_a_large_mask_is_named():
    x = placeholder(graph := tfcy.Graph(), shape=[2, 300, 4])
    levels = placeholder(graph, "i4", [2, 300, 300])
    bias = ops.cast(op("Round", levels, name="rounded"), "float32")
    weights = op("Softmax", op("BatchMatMulV2", x, x, adj_y=True) + bias)
    with pytest.raises(tfcy.errors.UnimplementedError, match=r"\('rounded'\): no kernel does rint"):
        compiled([op("BatchMatMulV2", weights, x)], [x, levels])


@pytest.mark.watches_memory
@pytest.mark.parametrize("name", ["by_products", "by_einsum", "with_merged_heads"])
def test_the_memory_of_attention_is_linear_in_its_length(name):
    code = f"""
import resource
from tests.backends import test_fusing as t
feeds = t.attention_inputs(4, 4)
run = t.compiled([t.{name}(*feeds)], feeds)
for length in 16, 6000:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run(*[t.normal(1, length, 3, 4)] * 3, np.ones((1, length), bool))
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000)
"""
    assert float(run_python(code).stdout) < 20  # a mask of bools alone would take 36 MB
