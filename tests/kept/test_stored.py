"""Files that each release wrote must open in every later one. Never write a folder again.

For a new release, `python -m tests.kept.test_stored NAME` adds its folder, which is named after its
version or its commit.
"""

import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tfcy
from tests.support import assert_same
from tfcy import nn, ops

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/results.npz"))
WITH_OPTIONS = [path for path in RELEASES if path.name != "0.1.0"]  # it had no such options
X, Y = np.arange(12, dtype=np.float32).reshape(4, 3) / 12, np.array([0, 1, 1, 0])
ROOT_MARK = "/stored"  # a pickle holds an absolute path, which the test has to move


def network():
    model = nn.Sequential([nn.Input([3], name="x"), nn.Dense(4), nn.Dropout(0.5), nn.Dense(2)])
    model.compile("adam", nn.SparseCategoricalCrossentropy(from_logits=True))
    return model


def moved(data, old, new):
    """Protocol 0 has each string on a line of its own, without its length."""
    return data.replace(os.fsencode(old), os.fsencode(new))


def write(folder):
    model = network()
    model.fit(X, Y, epochs=3, verbose=0)
    (words := folder.with_name("words.txt")).write_text("kept")
    asset = tfcy.Asset(words)
    spec = tfcy.TensorSpec([None, 3], name="x")
    signatures = {
        "serving_default": tfcy.function(lambda x: {"y": model(x)}, [spec]),
        "words": tfcy.function(lambda: ops.io.read_file(asset)),
        "totals": tfcy.function(
            lambda items, rate: {"total": ops.reduce_sum(items, 1) * rate},
            [tfcy.TensorSpec([None, 3], name="items"), tfcy.TensorSpec([None], name="rate")],
        ),
    }
    tfcy.save(signatures, folder / "model")
    words.unlink()
    model.export(folder / "exported")
    tfcy.load(folder / "exported").write_frozen(folder / "frozen.pb")
    tfcy.train.Checkpoint(model=model).save(folder / "checkpoints" / "ckpt")
    pickled = {
        "predictor": tfcy.Predictor(folder / "model", outputs=["y"], keep="id", freeze=True),
        "model": tfcy.load(folder / "model", executor="inline"),
        "table_predictor": tfcy.Predictor(
            folder / "model",
            "totals",
            keep=["id"],
            columns={"items": "basket"},
            fill={"rate": 2},
            pad={"items": 100},
            on_error="null",
            batch_size=2,
            backend="tensorflow",
        ),
        "matrix_predictor": tfcy.Predictor(
            folder / "model", columns={"x": ["a", "b", "c"]}, batch_size=0, backend="compiled"
        ),
        "compiled_model": tfcy.load(folder / "exported", backend="compiled"),
        "tensorflow_model": tfcy.load(
            folder / "exported", freeze=True, backend="tensorflow", executor="single"
        ),
        "values": [tfcy.Tensor(X), tfcy.Variable(X), spec, tfcy.RaggedValue(Y, [0, 4])],
    }
    for name, item in pickled.items():
        data = pickle.dumps(item, 4 if name == "values" else 0)
        (folder / f"{name}.pickle").write_bytes(moved(data, folder, ROOT_MARK))
    before = model.predict(X)
    model.train_on_batch(X, Y)
    np.savez(folder / "results.npz", before=before, after=model.predict(X))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def expected(stored, name="before"):
    with np.load(stored / "results.npz") as results:
        return results[name]


def test_models(stored):
    model = tfcy.load(stored / "model")
    assert_same(model(x=X), {"y": expected(stored)}, atol=1e-6)
    assert model.signatures["words"]()["output_0"] == b"kept"
    for name in ("exported", "frozen.pb"):
        assert_same(tfcy.load(stored / name)(x=X), {"output_0": expected(stored)}, atol=1e-6)


def test_the_checkpoint_resumes_with_its_optimizer_and_its_dropout(stored):
    tfcy.train.Checkpoint(model=(model := network())).restore(stored / "checkpoints")
    assert_same(model.predict(X), expected(stored), atol=1e-6)
    model.train_on_batch(X, Y)
    assert_same(model.predict(X), expected(stored, "after"), atol=1e-6)


def unpickled(stored, *names):
    for name in names:
        yield pickle.loads(moved((stored / f"{name}.pickle").read_bytes(), ROOT_MARK, stored))


def test_pickles(stored):
    predictor, model, (tensor, variable, spec, ragged) = unpickled(
        stored, "predictor", "model", "values"
    )
    assert_same(predictor({"x": X, "id": Y, "z": Y}), {"id": Y, "y": expected(stored)}, atol=1e-6)
    assert_same(model(x=X), {"y": expected(stored)}, atol=1e-6)
    assert_same([tensor.numpy(), variable.numpy(), ragged.values], [X, X, Y])
    assert (spec, spec.name) == (tfcy.TensorSpec([None, 3]), "x")
    tfcy.predictor._recently_unpickled.clear()


@pytest.mark.parametrize("stored", WITH_OPTIONS, ids=lambda path: path.name, indirect=True)
def test_pickles_keep_their_table_and_back_end_options(stored):
    predictor, matrix = unpickled(stored, "table_predictor", "matrix_predictor")
    rows = {"id": [7, 8, 9], "basket": [[1, 2, 3], [1], None], "rate": [None, 1, 1], "z": [0] * 3}
    result = predictor.score(pa.table(rows)).to_pydict()
    assert [reason and "null" in reason for reason in result.pop("error")] == [None, None, True]
    assert result == {"id": [7, 8, 9], "total": [12, 201, None]}
    assert_same(matrix(dict(zip("abc", X.T, strict=True))), {"y": expected(stored)}, atol=1e-6)
    assert (predictor.signature.backend, matrix.signature.backend) == ("tensorflow", "compiled")
    for backend in ("compiled", "tensorflow"):
        [model] = unpickled(stored, f"{backend}_model")
        assert_same(model(x=X), {"output_0": expected(stored)}, atol=1e-6)
        assert model.default_signature.backend == backend
    tfcy.predictor._recently_unpickled.clear()


if __name__ == "__main__":
    (new := HERE / sys.argv[1]).mkdir()
    write(new)
