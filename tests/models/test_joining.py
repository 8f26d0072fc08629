"""`input_map`, `compose`, and gradients across a join."""

import numpy as np
import pytest

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    const,
    floats,
    invalid,
    op,
    oracle_cases,
    placeholder,
    write_graph,
)
from tfcy import errors

RANDOM = np.random.default_rng(0)


def assert_gradient(session, y, x, value, step, **tolerances):
    """Compare the gradient of a random projection of `y` with central differences."""
    run = session.make_callable(y, [x])
    weights = RANDOM.standard_normal(run(value).shape)
    [gradient] = tfcy.gradients(y, x, weights)
    moves = step * np.eye(value.size).reshape(-1, *value.shape)
    slopes = [np.sum((run(value + m) - run(value - m)) * weights) / (2 * step) for m in moves]
    assert np.abs(slopes).max() > 0.01
    np.testing.assert_allclose(session.run(gradient, {x: value}).ravel(), slopes, **tolerances)


def model_of(folder, op_type, *shapes, dtype=np.float32, **attrs):
    """Return a model that computes 'out' from 'x', 'y' and so on, one for each shape."""
    graph = tfcy.Graph()
    inputs = [placeholder(graph, dtype, s, name) for s, name in zip(shapes, "xy", strict=False)]
    op(op_type, *inputs, name="out", **attrs)
    return tfcy.load(write_graph(graph, folder))


def test_a_gradient_across_an_input_map():
    second = tfcy.Graph()
    inner = placeholder(second, np.float64, [2, 3])
    op("MatMul", op("Tanh", inner), const(second, RANDOM.random((3, 2)), np.float64), name="y")
    x = placeholder(first := tfcy.Graph(), np.float64, [2, 3])
    [y] = first.import_graph_def(second.as_graph_def(), {"x:0": op("Square", x)}, ["y:0"], "second")
    assert_gradient(tfcy.Session(first), y, x, RANDOM.random((2, 3)), 1e-6, rtol=1e-6)


def test_composed_models_run_as_one_and_have_gradients(oracle, tmp_path):
    first, second = tfcy.load(oracle / "dense"), model_of(tmp_path, "Sigmoid", [None, 10])
    value = RANDOM.standard_normal((1, 32)).astype(np.float32)
    expected = second(first(value)["output_0"])
    joined = tfcy.compose(first, second)
    first.close(), second.close()
    assert_same(joined(x=value), expected, rtol=1e-5)
    signature = joined.default_signature
    x, y = signature.input_tensors["x"], signature.output_tensors["out"]
    assert_gradient(joined.session, y, x, value, 1e-2, atol=2e-4)


def test_unconnected_inputs_remain(tmp_path):
    first, second = model_of(tmp_path, "Neg", [2]), model_of(tmp_path, "Sub", [2], [2])
    assert tfcy.compose(first, second, {"x": "out"})(x=[1, 2], y=[9, 9])["out"].tolist() == [
        -10,
        -11,
    ]
    clashing = tfcy.compose(first, second, {"y": "out"})
    assert clashing(x=[1, 2], second_x=[9, 9])["out"].tolist() == [10, 11]
    again = tfcy.compose(clashing, first)
    assert again(x=[1, 2], second_x=[9, 9])["out"].tolist() == [-10, -11]


def test_a_model_joined_to_itself_has_two_sets_of_state(oracle):
    model = tfcy.load(oracle / "stateful")
    model.signatures["store"](np.ones(16))
    joined = tfcy.compose(model.signatures["add"], model.signatures["add"])
    assert [joined(np.ones(16))["value"][0] for _ in range(2)] == [3, 6]
    assert model.signatures["read"]()["value"][0] == 1


def test_functions_and_tables_of_the_same_name(oracle):
    first, second = (tfcy.load(oracle / "variables_in_bodies") for _ in range(2))
    joined = tfcy.compose(first, second, {"x": "y"})
    assert_same(joined(floats(3)), second(first(floats(3))["y"]), rtol=1e-5)

    tables = tfcy.load(oracle / "tables")
    [(_, inputs, _)] = oracle_cases(oracle, "tables")
    expected = tables(tables(inputs)["upper"])
    assert_same(tfcy.compose(tables, tables, {"words": "upper"})(inputs), expected)


def test_sparse_and_ragged_connections(oracle):
    model = tfcy.load(oracle / "composites").default_signature.select("doubled")
    ragged = tfcy.RaggedValue(tfcy.RaggedValue([1, 2], [0, 2]), [0, 1])
    assert tfcy.compose(model, model)(ragged)["doubled"].values.values.tolist() == [4, 8]


def test_connections_are_checked(tmp_path):
    digits, negate = tfcy.load(DIGITS), model_of(tmp_path, "Neg", [None, 3])
    for connect, words in [
        (None, "nothing is connected.*'x'.*'digit', 'probabilities'"),
        ({"digit": "x"}, "cannot connect 'digit' to 'x'"),
        ({"x": "digit"}, "input 'x' is .*float32.*output 'digit' is .*int64"),
        ({"x": "probabilities"}, r"\(None, 3\).*\(None, 10\)"),
    ]:
        with invalid(words):
            tfcy.compose(digits, negate, connect)
    with invalid("second must be a loaded Model"):
        tfcy.compose(digits, "path")
    with invalid(r"\[2, ?4\]"):
        tfcy.compose(model_of(tmp_path, "Neg", None), negate)(np.ones((2, 4)))


def test_feeding_an_output_points_to_compose():
    with invalid(r"input 'image'.*input_map.*tfcy\.compose"):
        tfcy.load(DIGITS)(placeholder(tfcy.Graph()))


def test_gradients_that_do_not_exist(oracle):
    x = placeholder(graph := tfcy.Graph())
    ys = [op("Floor", x), op("StopGradient", x), const(graph, 1)]
    assert [tfcy.gradients(y, x) for y in ys] == [[None]] * 3
    with pytest.raises(errors.NotFoundError, match="no gradient for 'Digamma'"):
        tfcy.gradients(op("Digamma", x), x)
    with invalid("belongs to another graph"):
        tfcy.gradients(x, placeholder(tfcy.Graph()))
    signature = tfcy.load(DIGITS).default_signature
    with pytest.raises(errors.UnimplementedError, match="freeze=True"):
        tfcy.gradients(signature.output_tensors["probabilities"], signature.input_tensors["image"])
    switches = tfcy.Graph.load(oracle / "switches.pb")
    with pytest.raises(errors.UnimplementedError, match="control flow"):
        tfcy.gradients(*map(switches.get_tensor_by_name, ("branch:0", "x:0")))
