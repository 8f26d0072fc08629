"""`freeze=True` and `write_frozen`. tests/models/test_models.py compares frozen models' results."""

import numpy as np
import pytest

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    const,
    floats,
    op,
    oracle_cases,
    placeholder,
    run_python,
    write_graph,
)
from tfcy import errors, ops, protos
from tfcy.models import freezing


def count_ops(model, *op_types):
    return sum(operation.type in op_types for operation in model.graph.get_operations())


def test_calls_are_inlined_and_variables_become_constants(oracle):
    model = tfcy.load(oracle / "conv", freeze=True)
    assert count_ops(model, "VarHandleOp", "StatefulPartitionedCall", "PartitionedCall") == 0
    assert count_ops(model, "Conv2D") == len(model.signatures)
    assert not model.graph.as_graph_def().library.function


def test_only_a_variable_that_is_written_stays(oracle):
    assert count_ops(tfcy.load(oracle / "variables_in_bodies"), "VarHandleOp") == 3
    assert count_ops(tfcy.load(oracle / "variables_in_bodies", freeze=True), "VarHandleOp") == 1


def test_weights_beyond_a_graph_defs_room_stay_variables(monkeypatch, tmp_path):
    expected = tfcy.load(DIGITS)(floats(2, 8, 8))
    whole = tfcy.load(DIGITS, freeze=True).graph.as_graph_def().ByteSize()
    monkeypatch.setattr(freezing, "GRAPH_DEF_BUDGET", whole - 1000)
    model = tfcy.load(DIGITS, freeze=True)
    assert 0 < count_ops(model, "VarHandleOp") < count_ops(tfcy.load(DIGITS), "VarHandleOp")
    assert_same(model(floats(2, 8, 8)), expected, rtol=1e-5, atol=1e-6)

    (tmp_path / "model.pb").write_bytes(b"what was there")
    with pytest.raises(errors.ResourceExhaustedError, match="do not fit"):
        model.write_frozen(tmp_path / "model.pb")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"what was there"]


@pytest.mark.parametrize("name", ["lstm", "stateful", "tables", "mutable_table", "control_flow"])
def test_one_file_holds_the_model_as_it_is_now(oracle, tmp_path, name):
    cases = oracle_cases(oracle, name)
    model = tfcy.load(oracle / name)
    for key, inputs, expected in cases:
        model.write_frozen(tmp_path / "frozen.pb")
        model = tfcy.load(tmp_path / "frozen.pb")
        assert_same(model.signatures[key](inputs), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_tensorflow_reads_the_file(tmp_path):
    model = tfcy.load(DIGITS, freeze=True)
    model.write_frozen(tmp_path / "frozen.pb")
    np.save(tmp_path / "expected.npy", model(floats(2, 8, 8))["probabilities"])
    signature = tfcy.load(tmp_path / "frozen.pb").default_signature
    code = """
        import sys, tensorflow as tf
        folder, x, y = Path(sys.argv[1]), *sys.argv[2:]
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            graph_def = tf.compat.v1.GraphDef.FromString((folder / "frozen.pb").read_bytes())
            tf.import_graph_def(graph_def, name="")
            result = session.run(y, {x: floats(2, 8, 8)})
        assert_same(result, np.load(folder / "expected.npy"), atol=1e-6)
    """
    names = signature.input_tensors["image"].name, signature.output_tensors["probabilities"].name
    run_python(code, tmp_path, *names)


@pytest.mark.parametrize("convolution", ["Conv2D", "DepthwiseConv2dNative"])
@pytest.mark.parametrize(
    ("vector", "shared", "biases"),
    [((6,), False, 1), ((6,), True, 1), ((1,), False, 0), ((6, 1), False, 0)],
)
def test_batch_norm_is_folded_only_where_it_is_per_channel(
    tmp_path, convolution, vector, shared, biases
):
    random = np.random.default_rng(0).normal
    x = placeholder(graph := tfcy.Graph(), shape=[None, 6, 6, 2])
    kernel = const(graph, random(size=(3, 3, 2, 6 if convolution == "Conv2D" else 3)))
    features = op(convolution, x, kernel, strides=[1] * 4, padding="SAME")
    scale = op("Rsqrt", op("AddV2", const(graph, random(size=vector) ** 2), const(graph, 0.1)))
    scaled = op("Mul", scale, features)
    op("Relu", op("AddV2", const(graph, random(size=vector)), scaled), name="y")
    if shared:
        op("Neg", features, name="unscaled")
    path, images = write_graph(graph, tmp_path), random(size=(2, 6, 6, 2))
    frozen = tfcy.load(path, freeze=True)
    assert_same(frozen(images), tfcy.load(path)(images), rtol=1e-4, atol=1e-5)
    assert count_ops(frozen, "BiasAdd") == biases
    assert count_ops(frozen, convolution) == 1
    assert count_ops(frozen, "Reshape") == (biases and not shared and convolution != "Conv2D")


@pytest.fixture(scope="module")
def heavy(made_once):
    """A model with 96 MB of weights, some of which it transposes."""

    def save(folder):
        weights = [tfcy.Variable(np.full((2000, 2000), i + 1, np.float32)) for i in range(6)]

        def layers(x):
            return sum(x @ (ops.transpose(w) if i % 3 else w) for i, w in enumerate(weights))

        tfcy.save(tfcy.function(layers, [tfcy.TensorSpec([None, 2000])]), folder)

    return made_once("heavy", save)


@pytest.mark.watches_memory
@pytest.mark.parametrize("backend", ["auto", "tensorflow"])
@pytest.mark.parametrize(
    "action",
    [
        "assert load(freeze=True)(np.ones((1, 2000)))['output_0'][0, 0] == 42_000",
        "load().write_frozen(sys.argv[3])",
    ],
)
def test_freezing_peaks_at_three_times_the_weights(heavy, tmp_path, backend, action):
    code = f"""
        def load(path=sys.argv[1], **options):
            return tfcy.load(path, backend=sys.argv[2], **options)
        load(DIGITS, freeze=True)(floats(1, 8, 8))
        before = resident_megabytes()
        {action}
        peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        print(int(peak) * 1024 / 1e6 - before)
    """
    assert float(run_python(code, heavy, backend, tmp_path / "frozen.pb").stdout) < 3 * 96


def test_writing_leaves_the_live_graph_as_it_was(oracle, tmp_path):
    for name in ("lstm", "mutable_table"):
        model = tfcy.load(oracle / name)
        before = model.graph.as_graph_def()
        model.write_frozen(tmp_path / "frozen.pb")
        assert model.graph.as_graph_def() == before


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_write_that_stops_leaves_the_old_file_alone(tmp_path, is_killed):
    (tmp_path / "frozen.pb").write_bytes(b"old")
    code = f"""
        import signal
        model = tfcy.load(DIGITS)
        if {is_killed}:
            signal.signal(signal.SIGXFSZ, lambda *_: os._exit(0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.raises(OSError, match="frozen.pb"):
            model.write_frozen(sys.argv[1])
        assert not {is_killed}
    """
    run_python(code, tmp_path / "frozen.pb")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("depth", "scale"), [(2, [1, 2]), (4, [np.inf, 1])], ids=["in groups", "by infinity"]
)
def test_convolutions_that_must_not_be_folded(tmp_path, depth, scale):
    random = np.random.default_rng(0).normal
    x = placeholder(graph := tfcy.Graph(), shape=[None, 3, 3, 4])
    kernel = const(graph, random(size=(2, 2, depth, 2)))
    y = op("Conv2D", x, kernel, strides=[1] * 4, padding="SAME")
    op("AddV2", op("Mul", y, const(graph, scale)), const(graph, [3, 4]), name="y")
    path, images = write_graph(graph, tmp_path), random(size=(2, 3, 3, 4))
    assert_same(tfcy.load(path, freeze=True)(images), tfcy.load(path)(images), atol=1e-5)


def test_a_joined_model_has_its_own_temporary_variable(tmp_path):
    x = placeholder(graph := tfcy.Graph(), shape=[2])
    total = op("TemporaryVariable", graph=graph, shape=[2], dtype="f4", var_name="total")
    total = op("AssignAdd", op("Assign", total, x), x)
    op("DestroyTemporaryVariable", total, var_name="total", name="y")
    outputs = {"y": {"name": "y:0"}}
    meta = protos.MetaGraphDef(
        graph_def=graph.as_graph_def(),
        signature_def={"twice": {"inputs": {"x": {"name": "x:0"}}, "outputs": outputs}},
    )
    (tmp_path / "model.meta").write_bytes(meta.SerializeToString())
    model = tfcy.load(tmp_path / "model.meta")
    assert tfcy.compose(model, model)([1, 2])["y"].tolist() == [4, 8]
