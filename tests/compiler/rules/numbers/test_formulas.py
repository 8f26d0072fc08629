"""The less usual functions, norms, losses, counts and forms of `Einsum`."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.support import const, floats, op

TOLERANCES = {"f4": {"rtol": 2e-5, "atol": 2e-6}, "f8": {"rtol": 1e-12, "atol": 1e-13}}
SPECIAL = [np.nan, np.inf, -np.inf, 0, 1, -1, 0.5, -2, 40]
RANDOM = np.random.default_rng(0)
NUMBERS = np.concatenate([SPECIAL, RANDOM.normal(0, 3, 50), RANDOM.random(50)])
each_float = pytest.mark.parametrize("dtype", TOLERANCES)


def axes(x, numbers):
    return const(x.graph, numbers, np.int32)


@each_float
def test_functions_of_one_number(dtype):
    names = "Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Lgamma Digamma Erfinv Ndtri Inv"
    graph = Agreement(
        lambda x: [op(name, x) for name in names.split()], (dtype, [None]), **TOLERANCES[dtype]
    )
    graph.on(NUMBERS)
    graph.on([], in_kernels=False)


@each_float
def test_the_tails_of_the_normal_distribution(dtype):
    small = np.geomspace(np.finfo(dtype).tiny * 100, 0.5, 200)
    graph = Agreement(lambda x: op("Ndtri", x), (dtype, [None]), **TOLERANCES[dtype])
    graph.on(np.concatenate([small, 1 - small]))
    graph = Agreement(lambda x: op("Erfinv", x), (dtype, [None]), **TOLERANCES[dtype])
    graph.on(np.concatenate([small, 1 - small]))


@each_float
def test_functions_of_two_numbers(dtype):
    specs = (dtype, [None, 1]), (dtype, [None])
    x = np.append(NUMBERS[:20], -0.0)

    def rounded(x, y):
        return [op(name, x, y) for name in ("Atan2", "Xdivy", "Xlogy", "Xlog1py", "TruncateDiv")]

    def exact(x, y):
        whole = x + y
        close = op("ApproximateEqual", whole, op("Rint", whole), tolerance=0.5)
        clips = [op("ClipByValue", y, y[i], y[j]) for i, j in ((5, 4), (4, 5), (0, 4), (5, 0))]
        total = op("AccumulateNV2", [y, y, y], shape=[None])
        return op("NextAfter", x, y), close, *clips, op("ClipByValue", y, y[::-1], y[8]), total

    Agreement(rounded, *specs, **TOLERANCES[dtype]).on(x[:, None], x)
    Agreement(exact, *specs).on(x[:, None], x[:-1])


def test_bounds_must_fit_what_they_clip():
    graph = Agreement(lambda x, y: op("ClipByValue", x, y, y), ("u1", [None]), ("u1", [None]))
    graph.on([1, 200], [3, 4])
    graph.refuses([1, 200], [3])


@each_float
@pytest.mark.parametrize("is_reversed", [False, True])
def test_running_results_and_norms(dtype, is_reversed):
    def model(x):
        running = (
            op(name, x, axes(x, axis), exclusive=axis == 1, reverse=is_reversed)
            for name in ("Cumprod", "CumulativeLogsumexp")
            for axis in (0, 1, -1)
        )
        norms = (op("EuclideanNorm", x, axes(x, i), keep_dims=is_reversed) for i in (0, [1, 2]))
        return [*running, *norms, op("EuclideanNorm", x[..., :1], axes(x, 2))]

    graph = Agreement(model, (dtype, [None, 3, 5]), **TOLERANCES[dtype])
    x = floats(4, 3, 5) * 9
    graph.on(x)
    x[0, :, :2], x[1, 1, 2:4] = -np.inf, np.inf
    graph.on(x)
    graph.on(x[:0], in_kernels=False)


def test_an_unsorted_top_k_of_one_or_all():
    def model(x):
        return [y for k in (1, 6) for y in op("TopKV2", x, axes(x, k), sorted=False)]

    Agreement(model, ("i4", [None, 6])).on(RANDOM.integers(0, 4, (20, 6)))


@each_float
def test_cross_entropies(dtype):
    def model(logits, chances, labels):
        return [
            *op("SoftmaxCrossEntropyWithLogits", logits, chances),
            *op("SparseSoftmaxCrossEntropyWithLogits", logits, labels),
        ]

    specs = (dtype, [None, 5]), (dtype, [None, 5]), ("i8", [None])
    graph = Agreement(model, *specs, **TOLERANCES[dtype])
    logits, chances = floats(3, 5) * 50, RANDOM.random((3, 5))
    graph.on(logits, chances, [4, 0, 2])
    graph.on(logits, chances[:1], [4, 0, 2])
    graph.on(logits[:0], chances[:0], [], in_kernels=False)
    assert "labels[1] = 5" in graph.refuses(logits, chances, [4, 5, 2])
    graph.refuses(logits, chances, [4, 2])


@pytest.mark.parametrize(
    "equation", ["aa->", "aba->ab", "aaa->a", "a->aa", "ab->baba", "...aa,ab->...bb", "abab,b->a"]
)
def test_einsum_repeats_labels(equation):
    terms = equation.replace("...", "c").partition("->")[0].split(",")
    specs = [("f4", [None] * len(term)) for term in terms]
    graph = Agreement(lambda *x: op("Einsum", list(x), equation=equation), *specs, atol=1e-5)
    for a in (3, 1, 0):
        sizes = {"a": a, "b": 4, "c": 2}
        graph.on(*(floats(*map(sizes.get, term)) for term in terms), in_kernels=a > 0)


def test_the_axes_of_a_diagonal_must_be_equal():
    graph = Agreement(lambda x: op("Einsum", [x], equation="aa->a"), ("f4", [None, None]))
    graph.refuses(floats(2, 3))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
@pytest.mark.parametrize("shape", [(9,), (3, 4)])
def test_counts_may_have_weights_and_any_number_of_bins(dtype, shape):
    def model(x, bins, weights):
        none = const(x.graph, [], dtype)
        marks = op("DenseBincount", x, bins, none, binary_output=True)
        return op("DenseBincount", x, bins, weights), op("DenseBincount", x, bins, none), marks

    free = [None] * len(shape)
    graph = Agreement(model, ("i4", free), ("i4", []), (dtype, free))
    x, weights = RANDOM.integers(0, 6, (2, *shape))
    for bins in (0, 4, 9):
        graph.on(x, bins, weights)
    graph.on(x[:0], 3, weights[:0], in_kernels=False)
    graph.refuses(x, -1, weights)
    graph.refuses(x - 9, 4, weights)
    graph.refuses(x, 4, weights[1:])


@pytest.mark.parametrize(("is_training", "share"), [(False, 1.0), (True, 1.0), (True, 0.1)])
def test_a_batch_normalization_gives_its_statistics(is_training, share):
    def model(x, vectors):
        options = {"is_training": is_training, "exponential_avg_factor": share}
        return op("FusedBatchNormV3", x, *(vectors[i] for i in range(4)), **options)[:3]

    graph = Agreement(model, ("f4", [None, 1, None, 3]), ("f4", [4, 3]), rtol=1e-4, atol=1e-5)
    vectors = RANDOM.random((4, 3)) + 0.5
    graph.on(floats(4, 1, 5, 3), vectors)
    graph.on(floats(2, 1, 1, 3), vectors)


def test_vector_functions_hold_at_all_magnitudes(isa):
    def model(x):
        angles = op("Atan2", x[::7, None], x[::5])
        return angles, *(op(name, x) for name in ("Asin", "Acos", "Atan", "Sinh", "Cosh"))

    sizes = [*np.geomspace(1e-15, 1e15, 301), *np.linspace(0, 1, 99), *np.linspace(1, 88, 99)]
    x = np.repeat([np.inf, 0], 7).tolist() + sizes
    Agreement(model, ("f4", [None]), rtol=2e-6).on([*x, *np.negative(x)])
