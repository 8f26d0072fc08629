"""Every function of `ops`, in each mode, and the gradient of each."""

import pickle
import re
from types import ModuleType

import numpy as np
import pytest

import tfcy
from tests.building import cases
from tests.building.cases import CASES, INDEXES, INPUTS
from tests.support import ROOT, assert_same, invalid, run_script
from tfcy import ops, raw_ops
from tfcy._values import nest
from tfcy.building import gradient_rules

# What a table cannot hold has its tests in the other files.
ELSEWHERE = """placeholder stop_gradient prevent_gradient write_file set_seed group
add_to_collection get_collection global_variables_initializer tables_initializer
control_dependencies device executing_eagerly get_default_graph name_scope"""
WITHOUT_GRADIENT = {".cholesky": "Cholesky", ".qr": "Qr", ".svd": "Svd", "'area'": "ResizeArea"}
RAW_CASES = [
    "raw.LRN(m.cast(pics, 'float32'), 1, 0.5, 0.3, 0.7)",
    "raw.IdentityN([x, row])[0] * raw.Rint(y)",
    "raw.PlaceholderWithDefault(x, None)",
    "m.ones_like(x) * x + m.zeros_like(y) + m.range(row[0], 99, pos[0, 0])[2]",
    "m.pad(x, np.int64([[1, 0], [0, 2]]), constant_values=row[0])",
    "raw.DynamicStitch([[0, 1, 1], [1, 3, 2]], [x, y])",
    "raw.GatherV2(cube, [[1, 0], [1, 1]], 2, -1)",
    "m.nn.max_pool2d(pics, 2, 1, [[0, 0], [1, 0], [0, 1], [0, 0]])",
    # It has no float64, so its elements are set apart, and a large step changes no maximum's place.
    "raw.MaxPool3D(m.cast(pics[None] + np.arange(7)[:, None] % 2 * 2, 'float32'), "
    "[1, 1, 1, 2, 1], [1, 1, 2, 1, 1], 'SAME')",
    *(f"m.reduce_{name}(cube, np.int64(1))" for name in ("sum", "mean", "max", "prod")),
    "m.concat([x, y], np.int64(1))",
    "m.pad(m.slice(x, np.int64([1, 1]), np.int64([2, 2])), np.int64([[1, 0], [0, 1]]))",
    "m.tile(m.broadcast_to(col, np.int64([3, 2])), np.int64([1, 2]))",
    "m.cumsum(m.reverse(m.reshape(x, np.int64([2, 6])), np.int64([0])), np.int64(1))",
    "m.split(m.expand_dims(x, np.int64(0)), np.int64([1, 2]), 1)",
    *(f"slope(m.nn.{name}(x) ** 3, x)" for name in ("relu", "tanh", "sigmoid")),
    "slope(x[1:, n] ** 3, x)",
    "slope(m.nn.sparse_softmax_cross_entropy_with_logits(ids, x), x)",
]


@pytest.fixture(scope="module")
def expected(made_once):
    folder = made_once("ops", lambda folder: run_script(cases.__file__, folder / "results"))
    results = pickle.loads((folder / "results").read_bytes())
    for case in INDEXES:
        results[case] = [
            np.asarray(eval(case, {"np": np, **INPUTS}), object if "words" in case else None)
        ]
    return results


def used_in(case):
    return {name: INPUTS[name] for name in re.findall(r"(?<![.\w'])\w+", case) if name in INPUTS}


def evaluate(case, values):
    names = {"m": ops, "np": np, "raw": raw_ops, "slope": lambda y, x: tfcy.gradients(y, x)[0]}
    return nest.flatten(eval(case, {**names, **values}))[0]


def in_graph(case, shape_of):
    """Return a session, the placeholders and the outputs of a case."""
    with tfcy.Graph().as_default() as graph:
        inputs = {k: ops.placeholder(v.dtype, shape_of(v)) for k, v in used_in(case).items()}
        return tfcy.Session(graph), inputs, evaluate(case, inputs)


def eagerly(case):
    return [
        x.numpy() for x in evaluate(case, {k: ops.constant(v) for k, v in used_in(case).items()})
    ]


def in_session(case):
    session, inputs, outputs = in_graph(case, np.shape)
    results = session.run(outputs, {inputs[key]: value for key, value in used_in(case).items()})
    for output, result in zip(outputs, results, strict=True):
        tfcy.TensorSpec.from_tensor(output).check(result)
    return results


def traced_for_any_size(case):
    values = used_in(case)
    known = "unstack" in case
    specs = {
        k: tfcy.TensorSpec(v.shape if known else [None] * v.ndim, v.dtype)
        for k, v in values.items()
    }
    function = tfcy.function(lambda given: evaluate(case, given), [specs])
    return [x.numpy() for x in function(values)]


@pytest.fixture(autouse=True)
def _seeded():
    ops.random.set_seed(1)
    yield
    ops.random.set_seed(None)


@pytest.mark.parametrize("case", CASES + INDEXES)
def test_results(expected, case):
    for mode in (eagerly, in_session, traced_for_any_size):
        for actual, wanted in zip(mode(case), expected[case], strict=True):
            tolerance = 1e-10 if wanted.dtype == np.float64 else 1e-5
            assert_same(actual, wanted, rtol=tolerance, atol=tolerance)


def public_functions():
    modules = [ops, *(m for m in vars(ops).values() if isinstance(m, ModuleType))]
    found = [getattr(m, name) for m in modules for name in getattr(m, "__all__", ())]
    return {item for item in found if not isinstance(item, ModuleType)}


def test_the_table_is_complete_and_each_function_documented():
    called = {eval(name, {"m": ops}) for case in CASES for name in re.findall(r"\bm\.[\w.]+", case)}
    assert {function.__name__ for function in public_functions() - called} == set(ELSEWHERE.split())
    others = "".join(p.read_text() for p in (ROOT / "tests" / "building").glob("test_*.py"))
    assert [name for name in ELSEWHERE.split() if f".{name}(" not in others] == []
    assert all(function.__doc__ for function in public_functions())


def is_differentiable(case):
    is_smooth = not re.search("random|as_string|x > 0", case)
    return is_smooth and any(value.dtype == np.float64 for value in used_in(case).values())


GRADIENT_CASES = [case for case in CASES + INDEXES + RAW_CASES if is_differentiable(case)]


@pytest.mark.parametrize("case", GRADIENT_CASES)
def test_gradients_match_finite_differences(case):
    session, inputs, outputs = in_graph(
        case, lambda v: v.shape if "unstack" in case else [None] * v.ndim
    )
    values, random = used_in(case), np.random.default_rng(1)
    smooth = [key for key, value in values.items() if value.dtype == np.float64]
    ys = [y for y in outputs if y.dtype.kind == "f"]
    if not ys:
        assert tfcy.gradients(outputs, [inputs[key] for key in smooth]) == [None] * len(smooth)
        return
    if missing := [op_type for word, op_type in WITHOUT_GRADIENT.items() if word in case]:
        with pytest.raises(tfcy.errors.NotFoundError, match=f"no gradient for '{missing[0]}'"):
            tfcy.gradients(ys, [inputs[key] for key in smooth])
        return

    def run(fetches, **changed):
        return session.run(fetches, {inputs[k]: v for k, v in {**values, **changed}.items()})

    weights = [random.standard_normal(result.shape) for result in run(ys)]
    step, tolerance = (1e-6, 1e-6) if ys[0].dtype == np.float64 else (1e-2, 2e-3)
    gradients = tfcy.gradients(ys, [inputs[key] for key in smooth], weights)
    for key, gradient in zip(smooth, gradients, strict=True):
        actual = np.zeros_like(values[key]) if gradient is None else run(gradient)
        assert actual.shape == values[key].shape
        for direction in random.standard_normal((3, *actual.shape)):
            above, below = (run(ys, **{key: values[key] + s * direction}) for s in (step, -step))
            change = sum(np.sum((a - b) * w) for a, b, w in zip(above, below, weights, strict=True))
            slope = pytest.approx(change / (2 * step), tolerance, tolerance)
            assert np.sum(actual * direction) == slope, key


def test_every_rule_is_checked():
    used = {
        op.type for c in GRADIENT_CASES for op in in_graph(c, np.shape)[0].graph.get_operations()
    }
    assert set(gradient_rules.BY_OP_TYPE) - used == {"PreventGradient", "ReadVariableOp"}


@pytest.mark.parametrize("mode", [eagerly, in_session, traced_for_any_size])
@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("x + i", "AddV2.*input 'y'.*float64, got int32"),
        ("i + 0.5", "AddV2.*input 'y'"),
        ("i * 2**40", "Mul.*overflows"),
        ("x + ids", "AddV2"),
        ("x + None", "AddV2.*input 'y'"),
        ("x @ y", "MatMul|Matrix size"),
        ("m.sqrt(i)", "Sqrt.*input 'x'"),
        ("m.reshape(x, [5, -1])", "Reshape|reshape"),
        ("m.concat(x, 0)", "ConcatV2.*'values'.*list"),
        ("m.stack([], 0)", "Pack"),
        ("m.split(x, 0)", "Split.*num_split"),
        ("m.split(x, 10**9)", "Split.*num_split"),
        ("m.cast(x, 'nonsense')", "not a dtype"),
        ("m.zeros([-1])", "Fill"),
        ("m.reduce_sum(x, 2)", "Sum"),
        ("m.where(p, x)", "both x and y"),
        ("m.pad(x, [[1, 1], [1, 1]], 'wrap')", "MirrorPad.*mode"),
        ("m.nn.conv2d(pics, kernel, 0, 'SAME')", "strides"),
        ("m.nn.conv2d(pics, kernel, 1, 'FULL')", "Conv2D.*padding"),
        ("m.nn.max_pool2d(pics, -1, 1, 'SAME')", "MaxPool|ksize"),
        ("m.nn.dropout(x, 1)", "rate"),
        ("m.math.reduce_std(i)", "expected floats"),
        ("m.image.resize(x, [2, 2])", "3 or 4 dimensions"),
        ("m.random.uniform([1], dtype='int32')", "maxval"),
        ("m.io.decode_jpeg(words[0])", "image file format"),
        ("m.einsum('...->......', row)", "einsum"),
        ("m.zeros([1] * 300)", "rank 300"),
        ("m.map_fn(lambda r: r[1], (x, row))", "differ in length"),
        ("x[3]", "out of bounds"),
        ("x[0, 0, 0]", "StridedSlice"),
        ("x[::0]", "strides"),
        ("x[0.5]", "an index takes"),
        ("x[True]", "an index takes"),
        ("x[ids, ids]", "only among slices"),
        ("cube[0, :, ids]", "only among slices"),
        ("x[[3]]", "not in"),
        ("x[q]", "mask of shape|Reshape"),
        ("m.cond(n, lambda: x, lambda: y)", "cond.*bool"),
        ("m.while_loop(lambda k: k < 3, lambda k: x, [n])", "changes a dtype"),
        ("m.while_loop(lambda k: k < 3, lambda k: (k, k), [n])", "what loop_vars holds"),
    ],
)
def test_mistakes(mode, case, words):
    with invalid(words):
        mode(case)
