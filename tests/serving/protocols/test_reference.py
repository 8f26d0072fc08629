"""TensorFlow Serving's own test models, with its own client and with plain HTTP."""

import json
import re

import numpy as np
import pytest

from tests.models.test_reference_models import read_arrays
from tests.serving.support import PREDICT, copy_shared, serving
from tests.support import installed, run_python, shared_model, wait_for
from tfcy._tables.matching.json_values import encode

REAL_CLIENT = """
import sys, grpc, numpy as np, pytest, tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2, get_model_metadata_pb2, get_model_status_pb2, inference_pb2,
    model_management_pb2, model_service_pb2_grpc, predict_pb2, prediction_log_pb2,
    prediction_service_pb2_grpc, regression_pb2,
)

def examples(*values):
    features = [{"feature": {"x": {"float_list": {"value": [v]}}}} for v in values]
    return {"example_list": {"examples": [{"features": item} for item in features]}}

def predict(value, **spec):
    return predict_pb2.PredictRequest(model_spec=spec, inputs={"x": tf.make_tensor_proto(value)})
"""


@pytest.fixture
def real_client():
    installed("tensorflow_serving")
    return lambda code, *arguments: run_python(code, *map(str, arguments), prelude=REAL_CLIENT)


@pytest.mark.slow
def test_the_real_client(half_plus_two, server, real_client):
    code = """
        first, second = (
            grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
            for port in sys.argv[1:]
        )
        stub = prediction_service_pb2_grpc.PredictionServiceStub(first)
        for name in ("default", "gpu", "tf2"):
            answer = stub.Predict(predict([2.0], name=name))
            assert list(answer.outputs["y"].float_val) == [3]
            spec = answer.model_spec
            assert (spec.name, spec.version.value) == (name, 123)
            assert spec.signature_name == "serving_default"
        for choice in ({"version": {"value": 123}}, {"version_label": "stable"}):
            answer = stub.Predict(predict([[1.0], [5.0]], name="default", **choice))
            assert tf.make_ndarray(answer.outputs["y"]).tolist() == [[2.5], [4.5]]

        for name in ("default", "tf2"):
            kinds, both = ("regress", "classify"), examples(2, 4)
            specs = [{"name": name, "signature_name": f"{kind}_x_to_y"} for kind in kinds]
            request = regression_pb2.RegressionRequest(model_spec=specs[0], input=both)
            regressed = stub.Regress(request).result
            assert [item.value for item in regressed.regressions] == [3, 4]
            request = classification_pb2.ClassificationRequest(model_spec=specs[1], input=both)
            classified = stub.Classify(request).result
            assert [row.classes[0].score for row in classified.classifications] == [3, 4]
            methods = ["tensorflow/serving/regress", "tensorflow/serving/classify"]
            tasks = [{"model_spec": s, "method_name": m} for s, m in zip(specs, methods)]
            request = inference_pb2.MultiInferenceRequest(tasks=tasks, input=both)
            results = stub.MultiInference(request).results
            assert results[0].regression_result == regressed
            assert results[1].classification_result == classified
            assert results[1].model_spec.signature_name == "classify_x_to_y"

        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec={"name": "default"}, metadata_field=["signature_def"]
        )
        signatures = get_model_metadata_pb2.SignatureDefMap()
        assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
        assert signatures.signature_def["serving_default"].inputs["x"].name == "x:0"

        models = model_service_pb2_grpc.ModelServiceStub(first)
        request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "default"})
        [status] = models.GetModelStatus(request).model_version_status
        assert (status.version, status.state) == (123, status.AVAILABLE)
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED(?s:.*)allow_config_reload"):
            models.HandleReloadConfigRequest(model_management_pb2.ReloadConfigRequest())
        with pytest.raises(grpc.RpcError, match=r"NOT_FOUND(?s:.*)Latest\\(other\\)"):
            stub.Predict(predict([2.0], name="other"))

        stub = prediction_service_pb2_grpc.PredictionServiceStub(second)
        for name, value in {
            "float16": np.float16([1.5, -2]), "int64": np.int64([[2**62], [-1]]),
            "bool": [True, False], "string": [b"a\\0", b"\\xff"], "float32": np.float32(7),
        }.items():
            echoed = tf.make_ndarray(stub.Predict(predict(value, name=name)).outputs["y"])
            assert echoed.tolist() == tf.constant(value).numpy().tolist()

        texts = np.arange(70_000).astype("S").astype(object)
        echoed = tf.make_ndarray(stub.Predict(predict(texts, name="string")).outputs["y"])
        assert echoed.tolist() == texts.tolist()

        from tfcy import dtypes, protos
        from tfcy._values import tensor_protos
        from tfcy.serving.protocols import tensors, wire
        for name in set(dtypes._NAMES.values()) - {"resource", "variant", "string"}:
            dtype = dtypes.as_dtype(name)
            array = np.array([[1, 0], [1, 1]]).astype(dtype)
            for content in (False, True):
                tensor_protos.encode(array, ours := protos.TensorProto(), content)
                parsed = tf.io.parse_tensor(ours.SerializeToString(), tf.as_dtype(ours.dtype))
                assert parsed.numpy().tobytes() == array.tobytes(), name
                large = np.tile(array, (20_000, 1)).T
                pieces = wire.tensor_pieces(large, content)
                parsed = tf.io.parse_tensor(b"".join(pieces), tf.as_dtype(ours.dtype)).numpy()
                assert (parsed.shape, parsed.tobytes()) == (large.shape, large.tobytes()), name
                assert tensors.decode_all({"x": ours})["x"].tobytes() == array.tobytes(), name
    """
    real_client(code, half_plus_two.port, server.port)


@pytest.mark.slow
def test_warm_up_records_run_before_traffic(tmp_path, real_client):
    versions = tmp_path / "versions"
    records = copy_shared("counter", versions / "1") / "assets.extra" / "tf_serving_warmup_requests"
    records.parent.mkdir()
    code = """
        def write(name, signature, count):
            request = {"model_spec": {"signature_name": signature}}
            with tf.io.TFRecordWriter(f"{sys.argv[1]}/{name}") as writer:
                for _ in range(count):
                    log = prediction_log_pb2.PredictionLog(predict_log={"request": request})
                    writer.write(log.SerializeToString())
        write("good", "incr_counter", 3), write("long", "incr_counter", 1001)
        write("wrong", "no", 1)
    """
    real_client(code, tmp_path)
    good = (tmp_path / "good").read_bytes()
    records.write_bytes(good)
    count = {"signature_name": "get_counter", "inputs": {}}
    with serving(versions, "--enable_model_warmup=false") as client:
        assert client.ok(PREDICT, count) == {"outputs": 0}
    with serving(versions, "--file_system_poll_wait_seconds=0.02") as client:
        bad = {
            "more than 1000 records": (tmp_path / "long").read_bytes(),
            "record 0: Serving signature key 'no' not found": (tmp_path / "wrong").read_bytes(),
            "truncated": good[:-5],
            "corrupt": good[:14] + b"?" + good[15:],
        }
        for version, (words, data) in enumerate(bad.items(), 2):
            file = copy_shared("counter", tmp_path / "new") / records.relative_to(versions / "1")
            file.parent.mkdir()
            file.write_bytes(data)
            (tmp_path / "new").rename(versions / str(version))
            wait_for(lambda version=version: client.states().get(version) == "END")
            [status] = client.ok(f"/v1/models/default/versions/{version}")["model_version_status"]
            assert words in status["status"]["error_message"]
        assert client.ok(PREDICT, count) == {"outputs": 3}


@pytest.mark.parametrize(
    "model", ["default", "gpu", "tf2", "default/versions/123", "tf2/labels/stable"]
)
def test_predict(half_plus_two, model):
    answer = half_plus_two.ok(f"/v1/models/{model}:predict", {"instances": [1.0, 2.0, 1111111.0]})
    assert answer == {"predictions": [2.5, 3, 555557.5]}


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ({"instances": [[1], [2]]}, {"predictions": [[2.5], [3]]}),
        ({"instances": [{"x": 1}, {"x": 2}]}, {"predictions": [2.5, 3]}),
        ({"inputs": [1, 2], "signature_name": "serving_default"}, {"outputs": [2.5, 3]}),
        ({"inputs": {"x": [[1]], "extra": "ignored"}}, {"outputs": [[2.5]]}),
        ({"inputs": [[1]], "signature_name": "regress_x2_to_y3"}, {"outputs": [[3.5]]}),
    ],
)
def test_spellings_of_predict(half_plus_two, body, answer):
    assert half_plus_two.ok(PREDICT, body) == answer


@pytest.mark.parametrize("model", ["default", "tf2"])
def test_classify_and_regress(half_plus_two, model):
    examples = {"examples": [{"x": 1.0}, {"x": [2.0], "other": ["a", {"b64": "AA=="}]}]}
    path = f"/v1/models/{model}"
    answer = half_plus_two.ok(f"{path}:classify", {"signature_name": "classify_x_to_y", **examples})
    assert answer == {"results": [[["", 2.5]], [["", 3]]]}
    answer = half_plus_two.ok(f"{path}:regress", {"signature_name": "regress_x_to_y", **examples})
    assert answer == {"results": [2.5, 3]}
    shared = {"signature_name": "regress_x_to_y", "context": {"x": 4.0}, "examples": [{}, {"a": 1}]}
    assert half_plus_two.ok(f"{path}:regress", shared) == {"results": [4, 4]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"examples": []}, "at least one example"),
        ({"examples": [1]}, "example 0 must be an object"),
        ({"examples": [{"x": 1}]}, "Expected type: float|Data types don't match"),
        ({"examples": [{"x": [1.0, 2]}]}, "feature 'x'.*all integers, floats or strings"),
        ({"examples": [{"x": None}]}, "feature 'x'"),
        ({"examples": [{"x": 2**63}]}, "feature 'x'"),
        ({"examples": [{"\ud800": "\ud800"}]}, "feature"),
        ({"examples": [{"x": 1.0}], "signature_name": ""}, "cannot regress"),
        ({"examples": [{"x": 1.0}], "signature_name": "no"}, "'no' not found"),
    ],
)
def test_bad_examples(half_plus_two, body, words):
    body = {"signature_name": "regress_x_to_y", **body}
    status, answer = half_plus_two.rest("/v1/models/default:regress", body)
    assert status == 400
    assert re.search(words, answer["error"]), answer


def test_a_feature_beyond_float32_is_an_infinity(half_plus_two):
    body = {"signature_name": "regress_x_to_y", "examples": [{"x": 1e300}, {"x": [-1e39]}]}
    assert half_plus_two.ok("/v1/models/default:regress", body) == {"results": [np.inf, -np.inf]}
    body["signature_name"] = "classify_x_to_y"
    answer = half_plus_two.ok("/v1/models/default:classify", body)
    assert answer == {"results": [[["", np.inf]], [["", -np.inf]]]}


def test_many_examples(half_plus_two):
    body = {"signature_name": "classify_x_to_y", "examples": [{"x": 2.0 * i} for i in range(9000)]}
    answer = half_plus_two.ok("/v1/models/default:classify", body)
    assert answer == {"results": [[["", i + 2]] for i in range(9000)]}


def test_a_context_counts_once_for_each_example(half_plus_two):
    body = {"context": {"a": "x" * 100_000}, "examples": [{}] * 10_000}
    status, answer = half_plus_two.rest("/v1/models/default:regress", body)
    assert (status, "limit" in answer["error"]) == (429, True)


def test_status_and_metadata(half_plus_two):
    status = {"version": "123", "state": "AVAILABLE"}
    status["status"] = {"error_code": "OK", "error_message": ""}
    for path in ("", "/versions/123", "/labels/stable"):
        assert half_plus_two.ok(f"/v1/models/default{path}") == {"model_version_status": [status]}
    expected = json.loads((shared_model("half_plus_two_cpu") / "serving_metadata.json").read_text())
    assert half_plus_two.ok("/v1/models/default/metadata") == expected


def test_answers_equal_the_reference(half_plus_two):
    for name, kind in {"default": "cpu", "gpu": "gpu", "tf2": "tf2"}.items():
        folder = shared_model(f"half_plus_two_{kind}")
        with np.load(folder / "ref.npz") as stored:
            for call in json.loads((folder / "ref.json").read_text())["calls"]:
                inputs, outputs = (read_arrays(call[side], stored) for side in ("feeds", "fetches"))
                body = {"inputs": {key: encode(value, True) for key, value in inputs.items()}}
                body["signature_name"] = call["signature"]
                [expected] = outputs.values()
                answer = half_plus_two.ok(f"/v1/models/{name}:predict", body)
                assert answer == {"outputs": expected.tolist()}
