"""Whole models on the compiled back end, and the memory that they hold."""

import pickle

import numpy as np
import pytest

import tfcy
from tests.support import (
    assert_same,
    const,
    counting_copies,
    floats,
    op,
    oracle_cases,
    placed,
    placeholder,
    run_python,
    run_script,
    shared_model,
    write_graph,
)
from tfcy import errors, ops


@pytest.fixture(scope="module")
def dense(made_once):
    return made_once("dense", lambda folder: run_script("tests/oracle/dense.py", folder))


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    "name", ["activations", "normalizations", "tabular", "sequences", "checked"]
)
def test_keras_layers_are_covered(dense, name, freeze):
    model = tfcy.load(dense / name, freeze=freeze, backend="compiled")
    for inputs, expected in oracle_cases(dense, name):
        counts = set()
        for offset in (0, 4):  # TensorFlow would copy the second
            with counting_copies() as copied:
                results = model({key: placed(value, offset) for key, value in inputs.items()})
            assert_same(results, expected, rtol=2e-5, atol=2e-5)
            counts.add(copied.bytes)
        assert len(counts) == 1


def test_a_guarded_assertion_fails_in_tensorflows_words(dense):
    with pytest.raises(errors.InvalidArgumentError, match="too large"):
        tfcy.load(dense / "checked", backend="compiled")(np.full((1, 4), 60))


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize(
    "name", ["cppflow_multi", "half_plus_two_cpu", "half_plus_two_gpu", "half_plus_two_tf2"]
)
def test_the_dense_reference_models_compile(name, freeze):
    """tests/models/test_reference_models.py checks their results."""
    model = tfcy.load(shared_model(name) / "model", freeze=freeze)
    assert model.default_signature.backend == "compiled"


def test_a_traced_function_is_compiled():
    function = tfcy.function(lambda x: ops.tanh(x) * 2)
    x = placed(floats(1000), 4)
    function(x)
    with counting_copies() as copied:
        np.testing.assert_allclose(function(x), np.tanh(x) * 2, rtol=1e-6)
    assert copied.bytes < x.nbytes


@pytest.fixture
def large(tmp_path):
    """A graph whose constants can be withheld: a table, and matrices used both ways."""
    random = np.random.default_rng(0).normal
    i = placeholder(graph := tfcy.Graph(), np.int32, [None], "i")
    table = const(graph, random(size=(500, 1001)) / 30, name="table")
    x = op("GatherV2", table, i, const(graph, 0, "i4"))
    x = op("MatMul", x, const(graph, random(size=(1001, 333)), name="first"), name="hidden")
    op(
        "MatMul",
        x,
        const(graph, random(size=(1000, 333)) / 20, name="second"),
        transpose_b=True,
        name="y",
    )
    return write_graph(graph, tmp_path)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("backend", ["auto", "tensorflow"])
def test_withheld_constants_are_still_part_of_the_graph(large, tmp_path, freeze, backend):
    model = tfcy.load(large, freeze=freeze, backend=backend)
    plain, close = tfcy.load(large, backend="tensorflow"), {"rtol": 1e-4, "atol": 1e-4}
    assert bool(model.graph._handle.withheld) == (freeze or backend == "auto")
    signature = model.default_signature
    assert_same(model([1, 7]), plain([1, 7]), **close)
    assert_same(
        signature.select("hidden")([3]), plain.default_signature.select("hidden")([3]), **close
    )
    model.write_frozen(tmp_path / "frozen.pb")
    assert_same(tfcy.load(tmp_path / "frozen.pb")([2]), model([2]), **close)
    assert_same(pickle.loads(pickle.dumps(model))([2]), model([2]))
    assert model([])["y"].shape == (0, 1000)
    with pytest.raises(errors.InvalidArgumentError, match=r"500 is not in \[0, 500\)"):
        model([500])
    assert freeze or model.graph.as_graph_def() == plain.graph.as_graph_def()
    x, y = signature.input_tensors["i"], signature.output_tensors["y"]
    assert_same(model.session.run(y, {x: [1]}), model([1])["y"])
    table = plain.session.run("table:0")
    for _ in range(2):
        fetched = model.session.run(["table:0", "table"])[0]
        assert_same(
            [fetched, model.graph.get_operation_by_name("table").get_attr("value")], [table] * 2
        )
        fetched[...] = 0


@pytest.mark.parametrize("closed", ["model", "session"])
def test_a_model_with_withheld_constants_closes_with_its_session(large, closed):
    model = tfcy.load(large)
    (model if closed == "model" else model.session).close()
    assert model.session.closed
    assert model.graph.get_operation_by_name("first").type == "Const"
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        model([1])


@pytest.mark.watches_memory
@pytest.mark.parametrize("onednn", [0, 1])  # with which TensorFlow keeps freed memory in a pool
@pytest.mark.parametrize(("freeze", "limit"), [(False, 2.3), (True, 1.3)])
def test_signatures_share_one_packed_copy_of_the_weights(tmp_path, freeze, limit, onednn):
    weights = [tfcy.Variable(np.full((3000, 3000), i, np.float32)) for i in range(4)]

    def first(x):
        return sum(x @ matrix for matrix in weights)

    spec = [tfcy.TensorSpec([None, 3000])]
    functions = {"a": tfcy.function(first, spec), "b": tfcy.function(lambda x: -first(x), spec)}
    tfcy.save(functions, tmp_path / "model")
    code = """
        tfcy.load(DIGITS, freeze=True)(floats(1, 8, 8))
        before = resident_megabytes()
        model = tfcy.load(sys.argv[1], freeze=sys.argv[2] == "True")
        results = [s(np.ones((1, 3000)))["output_0"][0, 0] for s in model.signatures.values()]
        assert results == [18_000, -18_000]
        print(resident_megabytes() - before)
    """
    done = run_python(code, tmp_path / "model", str(freeze), env={"TF_ENABLE_ONEDNN_OPTS": onednn})
    assert float(done.stdout) < limit * 144
