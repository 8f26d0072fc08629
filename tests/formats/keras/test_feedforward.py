"""Layers mean what they meant to the Keras that wrote them, and bad arguments are refused."""

import numpy as np
import pytest

import tfcy
from tests.formats.keras.writing import layer, sequential, write_h5
from tests.support import assert_same
from tfcy.errors import DataLossError, UnimplementedError

CONVOLUTION = {"filters": 1, "kernel_size": [2], "use_bias": False}
KERNEL = [np.float32([1, 10]).reshape(2, 1, 1)]
BILINEAR = {"size": [1, 2], "interpolation": "bilinear"}


@pytest.fixture
def load(tmp_path):
    """A function that loads a model of one layer."""

    def load(kind, config, shape, weights=(), *, source=None, **origin):
        first = layer("InputLayer", "x", batch_input_shape=[None, *shape], **source or {})
        model = sequential(first, layer(kind, "y", **config))
        return tfcy.load(write_h5(tmp_path / "model.h5", model, {"y": weights}, **origin))

    return load


def check(model, x, expected):
    with model:
        assert_same(model(x=np.float32([x]))["y"], np.float32([expected]), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("version", "name", "expected"),
    [
        ("2.0.8", "hard_sigmoid", [0.7, 0.62]),
        ("3.0.5", "hard_sigmoid", [4 / 6, 0.6]),
        ("3.15.1", "sparsemax", [0.2, 0]),
        ("3.16.0", "sparsemax", [0.7, 0.3]),
    ],
)
def test_an_activation_has_the_formula_of_its_version(load, version, name, expected):
    check(load("Activation", {"activation": name}, [2], version=version), [1, 0.6], expected)


@pytest.mark.parametrize(("backend", "expected"), [("cntk", [21, 32]), ("theano", [12, 23])])
def test_theano_reverses_kernels(load, backend, expected):
    model = load("Conv1D", CONVOLUTION, [3, 1], KERNEL, backend=backend)
    check(model, [[1], [2], [3]], np.reshape(expected, (2, 1)))


@pytest.mark.parametrize(
    ("version", "source", "expected"),
    [
        ("2.2.4", {}, [0, 2, 4, 4]),
        ("2.2.4-tf", {"sparse": False, "ragged": False}, [0, 1, 3, 4]),
        ("2.4.0", {}, [0, 1, 3, 4]),
    ],
)
def test_interpolation_is_aligned_as_in_its_version(load, version, source, expected):
    model = load("UpSampling2D", BILINEAR, [1, 2, 1], source=source, version=version)
    check(model, [[[0], [4]]], np.reshape(expected, (1, 4, 1)))


def test_an_early_embedding_has_the_dtype_of_its_indices(load):
    config = {"input_dim": 2, "output_dim": 1, "dtype": "int32", "input_length": 2}
    check(load("Embedding", config, [2], [np.float32([[0.5], [1.5]])]), [1, 0], [[1.5], [0.5]])


@pytest.mark.parametrize(
    ("kind", "config", "shape", "origin", "reason"),
    [
        ("Activation", {"activation": "gelu"}, [2], {"version": "2.2.4"}, "custom"),
        ("LayerNormalization", {}, [2], {"version": "2.2.4"}, "custom"),
        ("LayerScale", {"init_values": 1}, [2], {"version": "2.13.1"}, "custom"),
        ("Dense", {"units": 1, "lora_rank": 1}, [2], {"version": "3.6.0"}, "LoRA"),
        ("UpSampling2D", BILINEAR, [1, 2, 1], {"version": "2.2.4-tf"}, "1.14"),
        ("Conv1D", CONVOLUTION | {"padding": "same"}, [3, 1], {"backend": "theano"}, "pads"),
        ("Conv1D", CONVOLUTION, [3, 1], {"backend": "mxnet"}, "mxnet"),
        ("MaxPooling1D", {"padding": "same"}, [3, 1], {"backend": "theano"}, "pads"),
    ],
)
def test_what_may_mean_something_else_is_refused(load, kind, config, shape, origin, reason):
    with pytest.raises(UnimplementedError, match=f"'y'.*{reason}"):
        load(kind, config, shape, **origin)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("Dense", {"units": 2**40}),
        ("Dense", {"units": "3"}),
        ("Conv1D", CONVOLUTION | {"strides": [0]}),
        ("Conv1D", CONVOLUTION | {"kernel_size": [4]}),
        ("Conv1D", CONVOLUTION | {"groups": 3}),
        ("Conv1DTranspose", CONVOLUTION | {"output_padding": [1]}),
        ("MaxPooling2D", {}),
        ("Reshape", {"target_shape": [4, -1]}),
        ("Permute", {"dims": [1, 1]}),
        ("ZeroPadding1D", {"padding": [-1, 1]}),
        ("BatchNormalization", {"axis": 3}),
        ("PReLU", {"shared_axes": [5]}),
        ("LeakyReLU", {"alpha": "steep"}),
        ("Add", {}),
    ],
)
def test_a_bad_argument_is_an_error_that_names_the_layer(load, kind, config):
    with pytest.raises(DataLossError, match=f"'y' \\({kind}\\)"):
        load(kind, config, [3, 2])
