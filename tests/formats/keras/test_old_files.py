"""Files of the versions of Keras that can no longer be installed, or that Keras no longer reads."""

import json
import marshal

import h5py
import numpy as np
import pytest

import tfcy
from tests.formats.keras.writing import (
    WEIGHTS,
    X,
    layer,
    network,
    sequential,
    two_layers,
    write_archive,
    write_h5,
    write_weights,
    y_of,
)
from tests.support import SHARED_MODELS

FIRST, SECOND = WEIGHTS.values()


def result(path, x=X, **options):
    with tfcy.load(path, backend="compiled", **options) as model:
        [name] = model.default_signature.inputs
        [y] = model(**{name: x}).values()
    return y


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def other_peoples(name):
    if not (folder := SHARED_MODELS.with_name("keras_files") / name).is_dir():
        pytest.skip(f"{folder} is not there")
    return folder


def test_a_model_that_keras_2_0_wrote():
    folder = other_peoples("emotion")
    with np.load(folder / "case.npz") as case:
        assert_close(result(folder / "model.hdf5", case["x"]), case["y"])


def test_a_lambda_is_never_unmarshalled(monkeypatch):
    monkeypatch.setattr(marshal, "load", None)
    with pytest.raises(tfcy.errors.UnimplementedError, match=r"'lambda_\d+' \(Lambda\).*export"):
        tfcy.load(other_peoples("activity") / "model.h5")


@pytest.mark.parametrize("version", ["2.0.0", "2.1.6-tf", "2.2.4"])
def test_a_sequential_model_as_a_bare_list(tmp_path, version):
    path = write_h5(tmp_path / "model.h5", two_layers(), WEIGHTS, version)
    with tfcy.load(path) as model:
        assert_close(model(first_input=X)["second"], y_of(X))


def test_the_declared_number_of_rows_does_not_bind(tmp_path):
    description = two_layers(batch_input_shape=[32, 3])
    assert_close(result(write_h5(tmp_path / "model.h5", description, WEIGHTS)), y_of(X))


def test_a_missing_input_shape_follows_from_the_first_kernel(tmp_path):
    description = two_layers(batch_input_shape=None)
    assert_close(result(write_h5(tmp_path / "model.h5", description, WEIGHTS)), y_of(X))
    description["config"].insert(0, layer("Flatten", "flat"))
    with pytest.raises(tfcy.errors.UnimplementedError, match="what shape its input has"):
        tfcy.load(write_h5(tmp_path / "model.h5", description, WEIGHTS))


@pytest.mark.parametrize(
    ("version", "rank", "epsilon"),
    [
        ("2.1.6", 4, 1e-8),
        ("2.2.4", 4, 1.001e-5),
        ("2.2.4", 5, 1e-8),
        ("2.11.0", 2, 1e-8),
        ("2.11.0", 5, 1.001e-5),
        ("2.12.0", 4, 1e-8),
    ],
)
def test_fused_batch_normalization_had_a_least_epsilon(tmp_path, version, rank, epsilon):
    x = X.reshape(5, *[1] * (rank - 2), 3)
    options = {"epsilon": 1e-8, "scale": False, "center": False}
    norm = layer("BatchNormalization", "norm", batch_input_shape=[None, *x.shape[1:]], **options)
    mean, variance = np.float32([[0, 1, 2], [0, 1e-5, 1]])
    path = write_h5(tmp_path / "model.h5", sequential(norm), {"norm": [mean, variance]}, version)
    assert_close(result(path, x), (x - mean) / np.sqrt(variance + epsilon))


def test_lists_of_names_in_several_attributes(tmp_path):
    path = write_h5(tmp_path / "model.h5", two_layers(), WEIGHTS)
    with h5py.File(path, "r+") as file:
        lists = {"model_weights": "layer_names", "model_weights/first": "weight_names"}
        for group, name in lists.items():
            for i, item in enumerate(file[group].attrs.pop(name)):
                file[group].attrs[f"{name}{i}"] = [item]
    assert_close(result(path), y_of(X))


@pytest.mark.parametrize("first_call", [0, 1])
def test_the_calls_of_a_nested_model_count_from_either_number(tmp_path, first_call):
    inner = sequential(layer("Dense", "first", units=3, activation="tanh"))
    calls = [[["x", 0, 0]], [["inner", first_call, 0]]]
    description = network({"inner": (inner, calls)}, ["inner", first_call + 1, 0])
    once = np.tanh(X @ FIRST[0] + FIRST[1])
    path = write_h5(tmp_path / "model.h5", description, {"inner": FIRST})
    assert_close(result(path), np.tanh(once @ FIRST[0] + FIRST[1]))


def test_a_frozen_model_that_the_file_does_not_mark(tmp_path):
    """Keras 2.2 stored its weights last, but left a model's `trainable` out of the description."""
    first, second = two_layers()["config"]
    inner = sequential(sequential(first), second)
    stored = {
        f"{name}/{kind}:0": array
        for name in ("second", "first")
        for kind, array in zip(("kernel", "bias"), WEIGHTS[name], strict=True)
    }
    description = network({"inner": (inner, [[["x", 0, 0]]])}, ["inner", 1, 0])
    path = write_h5(tmp_path / "model.h5", description, {"inner": stored}, "2.2.4")
    assert_close(result(path), y_of(X))


@pytest.mark.parametrize(
    "places",
    [
        ["_layer_checkpoint_dependencies/dense", "_layer_checkpoint_dependencies/dense_2"],
        ["layers\\dense", "layers\\dense_1"],
    ],
)
def test_the_paths_in_early_archives(tmp_path, places):
    path = write_archive(tmp_path / "model.keras", places=places, version="2.13.1")
    assert_close(result(path), y_of(X))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_weights_under_other_names_go_by_their_order(tmp_path, encoding):
    description = {**two_layers(), "keras_version": "2.0.8"}
    (tmp_path / "model.json").write_text(json.dumps(description, indent=2), encoding)
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        write_weights(file, {"dense_7": FIRST, "dropout_1": [], "dense_8": SECOND})
    assert_close(result(tmp_path / "model.json", weights=tmp_path / "weights.h5"), y_of(X))


def test_keras_1_is_refused(tmp_path):
    with pytest.raises(tfcy.errors.UnimplementedError, match=r"Keras 1\.2\.2 wrote it"):
        tfcy.load(write_h5(tmp_path / "model.h5", two_layers(), WEIGHTS, "1.2.2"))


def test_calls_that_keras_3_2_numbered_wrongly(tmp_path):
    first = two_layers()["config"][0]
    shared = first, [[["x", 0, 0]], [["first", 0, 0]]]
    last = layer("Activation", "last", activation="relu"), [[["first", 0, 0]]]
    description = network({"first": shared, "last": last}, ["last", 0, 0])
    with pytest.raises(tfcy.errors.DataLossError, match="nothing uses one of the calls of 'first'"):
        tfcy.load(write_h5(tmp_path / "model.h5", description, {"first": FIRST}, "3.2.1"))
