"""Whole models on the compiled back end, and the memory that they hold."""

import pickle

import numpy as np
import pytest

import tfcy
from tests.support import (
    DIGITS,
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
    """A graph with large constants: a table, and matrices used both ways."""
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
def test_large_constants_are_still_part_of_the_graph(large, tmp_path, freeze, backend):
    model = tfcy.load(large, freeze=freeze, backend=backend)
    plain, close = tfcy.load(large, backend="tensorflow"), {"rtol": 1e-4, "atol": 1e-4}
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
def test_a_model_with_large_constants_closes_with_its_session(large, closed):
    model = tfcy.load(large)
    (model if closed == "model" else model.session).close()
    assert model.session.closed
    assert model.graph.get_operation_by_name("first").type == "Const"
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        model([1])


@pytest.mark.watches_memory
@pytest.mark.parametrize("onednn", [0, 1])  # with which TensorFlow keeps freed memory in a pool
@pytest.mark.parametrize(("freeze", "limit"), [(False, 1.2), (True, 1.2)])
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


COMPILED = (
    "convolutions temporal residual application recurrent masked unrolled attention "
    "transformer loops version_1"
)
WITH_RESOURCES = "clicks stateful"  # which compile too, with their tables and their writes
MIXED = "streaming"


@pytest.fixture(scope="module")
def architectures(made_once):
    script = "tests/oracle/architectures.py"
    return made_once("architectures", lambda folder: run_script(script, folder))


@pytest.mark.parametrize("name", f"{COMPILED} {WITH_RESOURCES} {MIXED}".split())
def test_architectures_give_tensorflows_results(architectures, name, isa):
    signature = tfcy.load(architectures / name).default_signature
    assert signature.backend == ("mixed" if name in MIXED else "compiled"), signature.explain()
    for inputs, expected in oracle_cases(architectures, name):
        assert all(output.std() > 0 for output in expected.values() if output.size > 9)
        # It would show only TensorFlow after a fallback, and it must leave the state alone.
        assert "compiled" in {op.backend for op in signature.profile(inputs)}
        assert_same(signature(inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["residual", "masked", "clicks", "stateful", "version_1"])
def test_frozen_architectures_compile_too(architectures, name):
    model = tfcy.load(architectures / name, freeze=True)
    assert model.default_signature.backend != "tensorflow"
    for inputs, expected in oracle_cases(architectures, name):
        assert_same(model(inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:intra_op_threads")
@pytest.mark.parametrize(
    "name", ["convolutions", "residual", "masked", "attention", "transformer", "clicks"]
)
def test_a_rows_bits_do_not_depend_on_its_batch(architectures, name):
    signature, alone = (
        tfcy.load(architectures / name, intra_op_threads=threads).default_signature
        for threads in (None, 1)
    )
    inputs = {
        key: np.concatenate([x] * 8) for key, x in oracle_cases(architectures, name)[1][0].items()
    }
    rows = [{key: x[i : i + 1] for key, x in inputs.items()} for i in range(40)]
    singles = alone.run_batch(rows)
    assert_same(signature.run_batch(rows, merge=True), singles)
    assert_same(
        signature(inputs), {k: np.concatenate([one[k] for one in singles]) for k in singles[0]}
    )


def steps_of(path):
    """Return each step's kernel, and the names of the ops that it computes."""
    lines = tfcy.load(path).default_signature.explain().splitlines()[1:-1]
    return [tuple(line.strip().split(": ")) for line in lines]


def test_convolutions_absorb_what_follows_them(architectures):
    steps = steps_of(architectures / "residual")
    for part in ("BiasAdd", "batchnorm", "Relu", "Relu6", "Sigmoid", "/Add"):
        kernels = {kernel for kernel, names in steps if part in names}
        assert kernels, part
        assert kernels <= {"product", "slide"}, part


def test_keras_attention_normalizations_and_activations_take_no_further_steps(architectures):
    steps = steps_of(architectures / "transformer")
    for part, kernels in {
        "Softmax": ["attention"],
        "layer_normalization": ["normalize"],
        "rms_normalization": ["normalize"],
        "dense": ["product"] * 4,
    }.items():
        assert [kernel for kernel, names in steps if part in names] == kernels, steps
    kernels = [kernel for kernel, _ in steps_of(architectures / "attention")]
    assert kernels.count("attention") == 3  # the additive one has no first product


def test_attention_moves_nothing_but_its_keys_and_values(dense):
    kernels = [kernel for kernel, names in steps_of(dense / "sequences") if "attention" in names]
    assert kernels.count("pack") == 2
    assert "copy" not in kernels


def test_a_profile_has_the_models_own_names_on_either_back_end(architectures):
    inputs, _ = oracle_cases(architectures, "masked")[0]
    names = []
    for backend in ("compiled", "tensorflow"):
        profile = tfcy.load(architectures / "masked", backend=backend).default_signature.profile(
            **inputs
        )
        seconds = [op.seconds for op in profile]
        assert seconds == sorted(seconds, reverse=True)
        assert {op.backend for op in profile} == {backend}
        assert profile[0].name in str(profile)
        names.append({op.name for op in profile if "/while/" in op.name})
    assert names[0] & names[1]
    assert not any("PartitionedCall" in name or "/body/" in name for name in set.union(*names))


@pytest.mark.parametrize("options", [{}, {"executor": "single"}])
def test_a_profile_shows_tensorflow_where_that_answers(options):
    model = tfcy.load(DIGITS, **options)
    assert not model.session.closed  # Without a session, TensorFlow answers nothing.
    signature = model.default_signature
    profile = signature.profile(floats(0 if not options else 1, 8, 8))
    assert {op.backend for op in profile} == {"tensorflow"}
    assert any("MatMul" in op.op_type for op in profile)
    with pytest.raises(errors.InvalidArgumentError, match="unknown input"):
        signature.profile(picture=1)


@pytest.mark.watches_memory
def test_memory_does_not_grow_over_calls_of_varying_sizes(architectures):
    code = """
        images, series = (tfcy.load(f"{sys.argv[1]}/{name}") for name in ("residual", "recurrent"))
        random = np.random.default_rng(0)

        def call(count):
            for rows, height, width in random.integers(1, [4, 60, 60], (count, 3)):
                images(floats(rows, height, width, 3)), series(floats(rows, height, 5))
            return resident_megabytes()

        before = call(1000)
        print(call(10_000) - before)
    """
    assert float(run_python(code, architectures).stdout) < 2
