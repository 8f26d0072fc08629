"""A server answers in the precision that each model was given."""

import numpy as np
import pytest

import tfcy
from tests.lowered import WIDTH, assert_lowered, each_precision, normal, write_product
from tests.serving.protocols.test_rest import predict_in_process
from tests.serving.support import predict_request, serving, write_config
from tests.support import assert_same, invalid
from tfcy._values import tensor_protos
from tfcy.serving import ModelServer, Options

X = normal(3, WIDTH)


@each_precision
def test_in_process(tmp_path, precision):
    path = write_product(tmp_path / "model.pb")
    with ModelServer(path, options=Options(load_options={"precision": precision})) as server:
        status, answer = predict_in_process(server.app, {"inputs": X.tolist()})
    assert status == 200
    assert_same(np.float32(answer["outputs"]["y"]), tfcy.load(path, precision=precision)(X)["y"])
    assert_lowered(answer["outputs"]["y"], tfcy.load(path)(X)["y"])


def test_a_model_that_it_would_not_change_does_not_load(tmp_path):
    path = write_product(tmp_path / "model.pb", width=8)
    with invalid("would change nothing"):
        ModelServer(path, options=Options(load_options={"precision": "int8"}))


@pytest.mark.parametrize("workers", [1, 2])
def test_each_model_has_its_own_precision(tmp_path, workers):
    width = 512  # large enough for workers to share the weights
    path, x = write_product(tmp_path / "model.pb", width), normal(3, width)
    where = f"base_path: '{path}'"
    write_config(tmp_path / "config", int8=where, float32=where)
    flags = "--precision=int8", "--model_flags=float32 --precision=float32", "--enable_batching"
    arguments = f"--model_config_file={tmp_path / 'config'}", f"--workers={workers}", *flags
    with serving(*arguments) as client:
        for name in ("int8", "float32"):
            expected = tfcy.load(path, precision=name)(x)["y"]
            answer = client.predict(predict_request(name, x=x)).outputs["y"]
            assert_same(np.array(tensor_protos.decode(answer)), expected)
            answer = client.ok(f"/v1/models/{name}:predict", {"inputs": x.tolist()})
            assert_same(np.float32(answer["outputs"]["y"]), expected)
