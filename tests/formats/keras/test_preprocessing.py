"""Preprocessing layers as earlier versions of Keras ran them, and what such layers refuse."""

import json

import numpy as np
import pytest

import tfcy
from tests.formats.keras.writing import layer, sequential, write_archive, write_h5
from tests.support import assert_same
from tfcy.errors import InvalidArgumentError, OpError, UnimplementedError

LOOKUP = {"num_oov_indices": 1, "mask_token": None, "oov_token": "[UNK]", "output_mode": "int"}
CROP = {"height": 2, "width": 2, "seed": None}


def model_of(x, kind, config):
    dtype = "string" if x.dtype == object else x.dtype.name
    given = layer("InputLayer", "x", batch_input_shape=[None, *x.shape[1:]], dtype=dtype)
    return sequential(given, layer(kind, "y", **config))


def result(path, x):
    with tfcy.load(path) as model:
        [y] = model(x=x).values()
    return y


def run(tmp_path, version, x, kind, weights=(), **config):
    path = write_h5(tmp_path / "m.h5", model_of(x, kind, config), {"y": weights}, version)
    return result(path, x)


@pytest.mark.parametrize(("version", "shape"), [("3.3.3", (2, 1, 3)), ("3.4.1", (2, 3))])
def test_early_keras_3_keeps_the_last_axis_in_one_hot(tmp_path, version, shape):
    x = np.array([[2], [0]])
    y = run(tmp_path, version, x, "CategoryEncoding", num_tokens=3, output_mode="one_hot")
    assert_same(y, np.eye(3, dtype="float32")[[2, 0]].reshape(shape))


@pytest.mark.parametrize(
    ("version", "columns"), [("2.4.0", [2 / 3, 3]), ("2.13.1", [1.5, 3.5]), ("3.6.0", [1, 2])]
)
def test_each_version_has_its_own_random_crop(tmp_path, version, columns):
    x = np.tile(np.arange(7, dtype="float32")[:, None], (1, 4, 1, 1))
    y = run(tmp_path, version, x, "RandomCrop", **CROP)
    assert_same(y[0, :, :, 0], np.array([columns] * 2, "float32"), rtol=1e-6)


def test_the_experimental_normalization_has_its_statistics_as_weights(tmp_path):
    weights = [np.float32([1, 2]), np.float32([4, 16]), np.int64(7)]
    y = run(tmp_path, "2.4.0", np.float32([[3, 0]]), "Normalization", weights, axis=[-1])
    assert_same(y, np.float32([[1, -0.5]]))


@pytest.mark.parametrize(
    ("asset", "ids"), [(b"[UNK]\r\na\r\n \r\nb", [3, 0, 1]), (b"[UNK]\nb\n\n\na", [1, 2, 3])]
)
def test_an_asset_may_be_from_windows_or_hold_a_line_break(tmp_path, asset, ids):
    x = np.array([["b", "\n", "a"]], object)
    description = model_of(x, "StringLookup", {**LOOKUP, "vocabulary_size": 4})
    members = {
        "config.json": json.dumps(description),
        "assets/layers/string_lookup/vocabulary.txt": asset,
    }
    path = write_archive(tmp_path / "m.keras", members, places=())
    assert result(path, x).tolist() == [ids]


def test_a_vocabulary_outside_the_model_is_not_read(tmp_path):
    (words := tmp_path / "words.txt").write_text("a\nb")
    x = np.array([["a"]], object)
    with pytest.raises(UnimplementedError, match=r"'y'.*in another file"):
        run(tmp_path, "2.13.1", x, "StringLookup", vocabulary=str(words), **LOOKUP)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("IntegerLookup", {**LOOKUP, "oov_token": -1, "num_oov_indices": 0, "vocabulary": [1]}),
        ("CategoryEncoding", {"num_tokens": 2, "output_mode": "count"}),
    ],
)
def test_a_category_that_keras_rejects_fails_the_call(tmp_path, kind, config):
    with pytest.raises(InvalidArgumentError, match="the layer 'y'"):
        run(tmp_path, "2.13.1", np.array([[1, 2]]), kind, **config)


@pytest.mark.parametrize(
    ("version", "kind", "config"),
    [
        ("3.6.0", "Discretization", {"bin_boundaries": [0.5], "dtype": "int64"}),
        ("2.13.1", "Hashing", {"num_bins": 2, "output_mode": "count", "sparse": True}),
        ("2.13.1", "Hashing", {"num_bins": -1}),
        ("2.13.1", "Rescaling", {"scale": None}),
        ("2.13.1", "Resizing", {"height": 10**30, "width": 1}),
        ("3.6.0", "MelSpectrogram", {"fft_length": 10**9, "num_mel_bins": 9}),
        ("2.13.1", "TFOpLambda", {"function": "io.read_file"}),
        ("2.4.0", "TensorFlowOpLayer", {"node_def": {"op": "ReadFile"}}),
        ("2.4.0", "TensorFlowOpLayer", {"node_def": {"op": 3}}),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(tmp_path, version, kind, config):
    with pytest.raises(OpError, match="the layer 'y'"):
        run(tmp_path, version, np.zeros((1, 2, 2, 1), "float32"), kind, **config)
