"""Integers of every width, float64 and halves: moves, casts, arithmetic and products."""

import numpy as np
import pytest

import tfcy
from tests.compiler.rules.agreement import Agreement
from tests.standalone.processes import run_without_tensorflow
from tests.support import const, op, run_script
from tfcy import ops

INTEGERS = list(map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]))
HALVES = [np.dtype("f2"), tfcy.dtypes.as_dtype("bfloat16")]
FLOATS = [np.dtype("f4"), np.dtype("f8"), *HALVES]
SHAPE = [None, 37]


def numbers(dtype, rows=5, seed=0):
    """Return small numbers, large ones, and the extremes."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        x = random.integers(limits.min, limits.max, (rows, 37), dtype, endpoint=True)
        x[::2] = random.integers(-9, 70, x[::2].shape).astype(dtype)
        x[:1, seed : seed + 2] = limits.min, limits.max
        return x
    x = random.normal(0, 3, (rows, 37))
    x[:1, seed : seed + 4] = np.nan, np.inf, -np.inf, 0
    return x.astype(dtype)


def axis(x, number):
    return const(x.graph, number, np.int32)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_around(isa, dtype):
    unary = "Square Relu Relu6 Invert PopulationCount" + " Neg Abs Sign" * (dtype.kind == "i")
    binary = "AddV2 Sub Mul Maximum Minimum Less GreaterEqual Equal BitwiseXor LeftShift RightShift"
    along = "Sum Mean Max Min Prod ArgMax ArgMin Cumsum Cumprod"

    def model(x, y, divisor):
        return [
            *(op(name, x) for name in unary.split()),
            *(op(name, x, y) for name in binary.split()),
            *(op(name, x, divisor) for name in ("Div", "FloorDiv", "FloorMod", "TruncateDiv")),
            *(op(name, x, axis(x, i)) for name in along.split() for i in (0, 1)),
            *op("TopKV2", x, axis(x, 5)),
            op("SelectV2", x < y, x, y[:1, :1]),
        ]

    graph = Agreement(model, (dtype, SHAPE), (dtype, SHAPE), (dtype, [37]))
    x, y = numbers(dtype), numbers(dtype, seed=1)
    divisor = np.where(np.isin(y[2], np.array([0, -1]).astype(dtype)), 3, y[2])
    graph.on(x, y, divisor, steps=isa == "baseline")


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "u8"])
def test_no_integer_is_divided_by_zero(dtype):
    graph = Agreement(lambda x, y: op("FloorDiv", x, y), (dtype, [None]), (dtype, [None]))
    assert "division by zero" in graph.refuses([1, 2], [1, 0])


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "bfloat16", "f8"])
def test_elements_of_every_size_are_moved(isa, dtype):
    dtype = tfcy.dtypes.as_dtype(dtype)

    def model(x, indices):
        return [
            ops.transpose(x),
            ops.concat([x[:, ::-2], x[:, 3:4], const(x.graph, np.ones((5, 2), dtype), dtype)], 1),
            op("PadV2", x, axis(x, [[1, 0], [2, 20]]), x[1, 1]),
            op("GatherV2", x, indices, axis(x, 1)),
            op("OneHot", op("Cast", indices, DstT=np.uint8), axis(x, 300), x[1, 1], x[1, 2]),
        ]

    graph = Agreement(model, (dtype, SHAPE), ("i2", [None]))
    graph.on(numbers(dtype), [36, 0, 7])
    graph.refuses(numbers(dtype), [37])


@pytest.mark.parametrize("source", [*INTEGERS, *FLOATS, np.dtype("?")], ids=str)
def test_casts(isa, source):
    def model(x, modest):
        # A float beyond an integer's range is undefined.
        within = x if source.kind in "biu" else modest
        return [
            *(op("Cast", within, DstT=dtype) for dtype in INTEGERS),
            *(op("Cast", x, DstT=dtype) for dtype in (*FLOATS, np.bool_)),
            *(op("Cast", x, DstT=dtype, Truncate=True) for dtype in FLOATS),
        ]

    x = numbers("i1") > 0 if source.kind == "b" else numbers(source)
    Agreement(model, (source, SHAPE), (source, [None])).on(x, np.arange(0, 127, 0.7), steps=False)


def test_floats_saturate_narrow_integers():
    graph = Agreement(lambda x: [op("Cast", x, DstT=each) for each in INTEGERS[:4]], ("f4", [None]))
    graph.on([-1.5, -200, 255.9, 256, 300, -40000, 70000, -0.5] * 16)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_is_converted_and_every_tie_is_rounded(isa, half):
    def model(x, floats):
        narrowed = op("Cast", floats, DstT=half)
        return op("Cast", x, DstT=np.float32), narrowed, op("Cast", narrowed, DstT=np.float32)

    x = np.arange(2**16).astype("u2").view(half)
    with np.errstate(invalid="ignore"):
        bits = x.astype("f4").view("u4") + (2**12 if half == "f2" else 2**15)
    ties = np.concatenate([bits - 1, bits, bits + 1]).view("f4")
    small = np.arange(-40, 40, dtype="f4") * 2**-26
    graph = Agreement(model, (half, [None]), ("f4", [None]))
    with np.errstate(invalid="ignore"):
        graph.on(x[~np.isnan(x)], np.concatenate([ties[~np.isnan(ties)], small]))


@pytest.mark.parametrize("source", [*INTEGERS, *FLOATS], ids=str)
def test_bitcasts(source):
    def model(x):
        return [
            op("Bitcast", x[:, : max(dtype.itemsize // source.itemsize, 1)], type=dtype)
            for dtype in (*INTEGERS, *FLOATS)
        ]

    # No byte is that of a NaN's exponent.
    x = (np.random.default_rng(0).integers(0, 256, (5, 64)) & 0xBF).astype("u1").view(source)
    graph = Agreement(model, (source, [None, x.shape[1]]))
    graph.on(x)
    graph.on(x[:0], in_kernels=False)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_a_half_is_rounded_where_its_last_bit_matters(half):
    def model(x, y):
        z = x * y
        whole = op("Cast", op("Abs", z), DstT=np.int32)
        largest = op("ArgMax", z * const(x.graph, 2**-7, half) + y[1:2, :1], axis(x, 1))
        tests = op("IsInf", z * const(x.graph, 2**14, half)), op("Equal", z, op("Floor", z))
        return z, whole, largest, *tests, op("Bitcast", z, type=np.uint16)

    graph = Agreement(model, (half, SHAPE), (half, SHAPE))
    graph.on(numbers(half)[1:], numbers(half, seed=1)[1:])


def test_a_round_trip_rounds_even_within_half_precision():
    def model(x):
        wide = op("Cast", x, DstT=np.float32) * 1234.5
        return op("Cast", op("Cast", wide, DstT=np.float16), DstT=np.float32)

    [y] = Agreement(model, ("f2", [None])).on([0.1, 3, 100])
    assert y.tolist() == [123.4375, 3704, np.inf]


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_halves_go_through_loops_and_branches(half):
    weights = np.random.default_rng(0).normal(0, 0.2, (37, 37))

    def model(x, count):
        matrix = const(x.graph, weights, half)
        _, y = ops.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y @ matrix), [0, x])
        return ops.cond(count > 1, lambda: ops.tanh(y), lambda: x)

    graph = Agreement(model, (half, SHAPE), ("i4", []), atol=0.01 if half == "f2" else 0.1)
    for count in (0, 3):
        graph.on(numbers(half)[1:], count)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_halves_cross_the_borders_of_stages(half):
    matrix = np.random.default_rng(0).normal(0, 0.2, (37, 37))
    with tfcy.Graph().as_default() as graph:
        y = x = op("Placeholder", graph=graph, dtype=half, shape=SHAPE)
        for _ in range(2):
            for _ in range(8):
                y = ops.tanh(y @ const(graph, matrix, half))
            y = op("RandomShuffle", y[None])[0]  # which TensorFlow runs, and which keeps one item
    runs = [
        tfcy.Session(graph, backend=name).make_callable(y, [x]) for name in ("auto", "tensorflow")
    ]
    assert runs[0].backend == "mixed"
    ours, theirs = (run(numbers(half)[1:]) for run in runs)
    assert ours.dtype == half
    np.testing.assert_allclose(ours.astype("f4"), theirs.astype("f4"), atol=0.1)


def test_doubles_keep_their_precision(isa):
    names = "Exp Expm1 Tanh Sigmoid Log Log1p Sqrt Erfc Softplus Selu Rint Softmax LogSoftmax"

    def model(x):
        along = (op(name, x, axis(x, i)) for name in ("Mean", "Max", "ArgMin") for i in (0, 1))
        return [*(op(name, x) for name in names.split()), *along]

    graph = Agreement(model, ("f8", [None, None]), rtol=1e-13, atol=1e-300)
    x = np.abs(numbers("f8", 9)[1:])
    for scaled in (x, -x, x * 1e-9, x.reshape(1, -1) * 60):
        graph.on(np.where(np.abs(scaled) < 700, scaled, 1), steps=False)


def test_extremes_of_the_functions_of_doubles(isa):
    names = "Exp", "Expm1", "Tanh", "Sigmoid", "Relu", "Abs"
    graph = Agreement(lambda x: [op(name, x) for name in names], ("f8", [None]), rtol=1e-14)
    graph.on([np.nan, np.inf, -np.inf, 709.7, 710, -700, -800, 1e300, -1e300, 1e-300, 0, 20])


def test_doubles_are_ranked_and_put_into_buckets():
    def model(x):
        return op("Bucketize", x, boundaries=[-1.0, 0.0, 0.1, 1.0]), *op("TopKV2", x, axis(x, 3))

    Agreement(model, ("f8", [None])).on([1 - 1e-12, 1, 1 + 1e-12, 0.1, -1e-60, 0, -np.inf])


@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (7, 16), (40, 37), (300, 130)])
def test_products_of_doubles(isa, depth, columns):
    random = np.random.default_rng(0)
    weights = random.normal(size=(depth, columns))

    def model(x, y):
        stacked = op("BatchMatMulV2", y, y[:1], adj_x=True)
        return x @ const(x.graph, weights, "f8"), stacked, op("MatMul", x, x, transpose_b=True)

    graph = Agreement(model, ("f8", [None, depth]), ("f8", [3, None, columns]), atol=1e-11)
    x, y = random.normal(size=(101, depth)), random.normal(size=(3, 5, columns))
    for rows in (1, 7, 101):
        graph.on(x[:rows], y, steps=rows == 7)
    graph.on(x[:0], y[:, :0], in_kernels=False)


def test_a_product_of_doubles_may_have_no_rows_or_columns():
    def model(x, mask):
        rows = ops.gather(x, op("Where", mask)[:, 0])
        return [rows @ const(x.graph, np.ones((37, n)), "f8") for n in (0, 3)]

    graph = Agreement(model, ("f8", SHAPE), ("?", [None]), atol=1e-12)
    for mask in ([0, 0], [1, 0]):
        graph.on(numbers("f8")[1:3], mask)


@pytest.mark.slow
def test_keras_models_of_each_dtype_need_no_tensorflow(made_once):
    folder = made_once("dtypes", lambda folder: run_script("tests/oracle/dtypes.py", folder))
    code = """
        from pathlib import Path
        errors = {"float64": 1e-12, "int8": 0.02, "mixed_bfloat16": 0.04}
        for name, inputs, expected in oracle_cases(Path(sys.argv[1]), "dtypes"):
            signature = tfcy.load(Path(sys.argv[1], name)).signatures["serving_default"]
            assert signature.backend == "compiled", name
            y = signature(inputs)["y"]
            assert (y.dtype, y.shape) == (expected.dtype, expected.shape), name
            y, expected = y.astype("f8"), expected.astype("f8")
            error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
            assert error < errors.get(name, 0.005), (name, error)
            if "float16" in name:  # It is fused as a float32 model is.
                assert all(f"  {x}" in signature.explain() for x in ("attention", "normalize"))
    """
    run_without_tensorflow(code, folder)
