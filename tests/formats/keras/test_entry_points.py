"""Every place that takes a model's path takes that of a Keras file."""

import json
import pickle

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

import tfcy
from tests.formats.keras.writing import (
    WEIGHTS,
    X,
    two_layers,
    write_archive,
    write_h5,
    write_weights,
    y_of,
)
from tests.serving.support import serving
from tests.standalone.processes import run_without_tensorflow
from tfcy.cli import main


@pytest.fixture(params=["h5", "keras", "json"])
def files(request, tmp_path):
    path = tmp_path / f"model.{request.param}"
    if request.param == "json":
        path.write_text(json.dumps(two_layers()))
        with h5py.File(tmp_path / "weights.h5", "w") as file:
            write_weights(file, WEIGHTS)
        return {"path": path, "weights": tmp_path / "weights.h5"}
    is_archive = request.param == "keras"
    return {"path": write_archive(path) if is_archive else write_h5(path, two_layers(), WEIGHTS)}


def assert_right(y, x=X, atol=1e-5):
    np.testing.assert_allclose(y, y_of(x), atol=atol)


def test_neither_keras_nor_tensorflow_is_loaded(tmp_path):
    run_without_tensorflow(
        """
        assert "h5py" not in sys.modules
        with tfcy.load(sys.argv[1]) as model:
            assert model(first_input=np.ones((2, 3)))["second"].shape == (2, 3)
        assert not {"keras", "tf_keras"} & sys.modules.keys()
        """,
        write_archive(tmp_path / "model.keras"),
    )


def test_pickles_and_predictors(files):
    with tfcy.load(**files) as model, pickle.loads(pickle.dumps(model)) as copy:
        assert_right(copy(first_input=X)["second"])
    predictor = pickle.loads(pickle.dumps(tfcy.Predictor(**files, batch_size=2)))
    assert_right(predictor.score({"first_input": X})["second"])


@pytest.mark.parametrize("backend", ["compiled", "tensorflow"])
@pytest.mark.parametrize("freeze", [False, True])
def test_freezing_and_composing(tmp_path, backend, freeze):
    path = write_archive(tmp_path / "model.keras")
    with tfcy.load(path, freeze=freeze, backend=backend) as model:
        path.unlink()
        model.write_frozen(tmp_path / "frozen.pb")
        with tfcy.compose(model, model, {"first_input": "second"}) as twice:
            assert_right(twice(first_input=X)["second"], y_of(X))
        assert_right(model.session.run("second:0", {"first_input:0": X}))
    with tfcy.load(tmp_path / "frozen.pb") as frozen:
        assert_right(frozen(first_input=X)["second"])


def test_new_weights_do_not_get_the_old_results_from_the_cache(tmp_path):
    for scale in (0, 1):
        weights = {name: [x * scale for x in arrays] for name, arrays in WEIGHTS.items()}
        with tfcy.load(write_h5(tmp_path / "model.h5", two_layers(), weights)) as model:
            np.testing.assert_allclose(model(first_input=X)["second"], y_of(X) * scale, atol=1e-5)


def test_the_commands(files, tmp_path):
    def command(name, *arguments):
        weights = ["--weights", files["weights"]] if "weights" in files else []
        done = CliRunner().invoke(main, [*map(str, [name, files["path"], *weights, *arguments])])
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    np.save(tmp_path / "x.npy", X)
    assert_right(command("run", tmp_path / "x.npy")["second"])
    described = command("inspect", "--explain", "--json")
    assert (described["format"], len(described["graphs"][0]["variables"])) == ("Keras model", 4)
    assert command("bench", "--seconds", "0.01", "--json")


@pytest.mark.slow
def test_version_folders_of_a_server(tmp_path):
    for version in "12":
        (tmp_path / version).mkdir()
    write_h5(tmp_path / "1" / "model.h5", two_layers(), WEIGHTS)
    with serving(f"--model_base_path={tmp_path}", "--file_system_poll_wait_seconds=1") as client:
        client.wait_for_states({1: "AVAILABLE"})
        assert_right(client.ok(body={"instances": X.tolist()})["predictions"])
        write_archive(tmp_path / "2" / "model.keras")
        client.wait_for_states({2: "AVAILABLE"})
        assert_right(client.ok(body={"instances": X.tolist()})["predictions"])
