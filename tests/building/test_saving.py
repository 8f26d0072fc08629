"""What `save` writes, as tfcy, its server and TensorFlow read it."""

import pickle
import shutil

import numpy as np
import pytest

import tfcy
from tests.serving.support import PREDICT, serving
from tests.support import assert_same, floats, invalid, oracle_cases, run_python
from tfcy import TensorSpec, errors, ops
from tfcy._formats import files


def adder(amount):
    v = tfcy.Variable(amount)
    return tfcy.function(lambda x: x + v, [TensorSpec([None])])


@pytest.mark.slow
def test_three_loaders_run_it_after_it_has_moved(tmp_path, oracle):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "word.txt").write_text(folder)
    first, second = (tfcy.Asset(tmp_path / folder / "word.txt") for folder in "ab")
    weights, calls = tfcy.Variable(floats(2, 3), name="é weights"), tfcy.Variable(0, False)
    other = tfcy.Variable(np.float32([1, 2, 3]), name="é weights")
    tables, [(_, words, looked_up)] = tfcy.load(oracle / "tables"), oracle_cases(oracle, "tables")

    @tfcy.function(input_signature=[TensorSpec([None, 2], name="features")])
    def predict(x):
        calls.assign_add(1)
        return {"y": x @ weights + other, "calls": calls}

    @tfcy.function(input_signature=[TensorSpec([], "bool")])
    def read(which):
        return ops.cond(which, lambda: ops.io.read_file(first), lambda: "") + ops.io.read_file(
            second
        )

    count = tfcy.function(
        lambda: (calls, ops.while_loop(lambda i: i < calls, lambda i: i + 2, [0])[0])
    )
    lookup = tfcy.function(lambda words, scale: tables(words=words, scale=scale))
    lookup(**{key: np.asarray(value) for key, value in words.items()})
    predict(floats(1, 2))
    tfcy.save(
        {"serving_default": predict, "read": read, "count": count, "lookup": lookup}, tmp_path / "m"
    )
    path = (tmp_path / "m").rename(tmp_path / "moved é")
    shutil.rmtree(tmp_path / "a"), shutil.rmtree(tmp_path / "b")

    cases = [
        (
            "serving_default",
            {"features": floats(1, 2)},
            {"y": np.float32([[4, 6, 8]]), "calls": np.array(2, "i4")},
        ),
        ("count", {}, {"output_0": np.array(2, "i4"), "output_1": np.array(2, "i4")}),
        ("read", {"which": np.True_}, {"output_0": np.array(b"ab", object)}),
        ("lookup", words, looked_up),
    ]
    for freeze in (False, True):
        model = tfcy.load(path, freeze=freeze)
        for name, inputs, expected in cases:
            assert_same(model.signatures[name](inputs), expected)
    with serving(path) as client:
        assert client.ok(PREDICT, {"inputs": [[0, 1]]}) == {
            "outputs": {"y": [[4, 6, 8]], "calls": 2}
        }
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    code = """
        import sys, tensorflow as tf
        model = tf.saved_model.load(sys.argv[1])
        assert [v.trainable for v in model.variables].count(True) == 2
        for name, inputs, expected in pickle.loads(Path(sys.argv[2]).read_bytes()):
            outputs = model.signatures[name](**{k: tf.constant(v) for k, v in inputs.items()})
            arrays = {k: np.asarray(v.numpy(), expected[k].dtype) for k, v in outputs.items()}
            assert_same(arrays, expected)
    """
    run_python(code, path, tmp_path / "cases")


@pytest.mark.parametrize("can_swap", [True, False])
def test_saving_again_replaces_the_model_and_keeps_the_rest(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr("ctypes.CDLL", lambda name: None)
    tfcy.save(adder(1.0), path := tmp_path / "new" / "model")
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / "notes").write_text("mine")
    tfcy.save(adder(2.0), path)
    assert tfcy.load(path)([0])["output_0"] == 2
    assert (path / "assets.extra" / "notes").read_text() == "mine"
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_or_killed_save_leaves_what_was_there(tmp_path, monkeypatch):
    tfcy.save(adder(1.0), path := tmp_path / "model")
    code = """
        import resource, signal, sys
        from tests.building.test_saving import adder
        large = adder(floats(100_000))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with pytest.raises(OSError, match="too large") as caught:
            tfcy.save(large, sys.argv[1])
        assert isinstance(caught.value, tfcy.errors.OpError)
        assert len(list(Path(sys.argv[1]).parent.iterdir())) == 1
        tfcy._formats.files.flush = lambda path: os._exit(0)
        tfcy.save(adder(3.0), sys.argv[1])
        sys.exit("it was not interrupted")
    """
    run_python(code, path)

    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "flush", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tfcy.save(adder(2.0), path)
    assert tfcy.load(path)([0])["output_0"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_what_cannot_be_saved(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(errors.AlreadyExistsError):
        tfcy.save(adder(1.0), tmp_path)
    for function, words in [
        (abs, "expected a tfcy.function"),
        (tfcy.function(lambda x: x), "0 traces and no input_signature"),
        (tfcy.function(lambda: None), "returns no tensor"),
    ]:
        with invalid(words):
            tfcy.save(function, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
