import asyncio

import grpc
import numpy as np
import pytest

import tfcy
from tests.serving.support import add_version, predict_request
from tests.support import counting_copies, op, placeholder
from tfcy.serving import ModelServer, Options, messages
from tfcy.serving.protocols import tensors


def refused(code, words):
    return pytest.raises(grpc.RpcError, match=f"(?s){code}.*{words}")


def request_with(model, dtype, shape, **fields):
    request = predict_request(model)
    dims = [{"size": size} for size in shape]
    request.inputs["x"].CopyFrom(
        tfcy.protos.TensorProto(dtype=dtype, tensor_shape={"dim": dims}, **fields)
    )
    return request


@pytest.mark.parametrize(
    ("model", "dtype", "fields", "expected"),
    [
        ("float32", "DT_FLOAT", {}, [0, 0, 0]),
        ("float32", "DT_FLOAT", {"float_val": [1, 2]}, [1, 2, 2]),
        ("string", "DT_STRING", {}, [b""] * 3),
        ("string", "DT_STRING", {"string_val": [b"a\0"]}, [b"a\0"] * 3),
        ("int64", "DT_INT8", {"int_val": [-3]}, [-3] * 3),
    ],
)
def test_the_last_value_stands_for_the_rest(server, model, dtype, fields, expected):
    answer = server.predict(request_with(model, dtype, [3], **fields))
    assert tensors.decode_all(answer.outputs)["y"].tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "shape", "fields", "code", "words"),
    [
        ("DT_FLOAT", [2**31, 2**31], {"float_val": [1]}, "RESOURCE_EXHAUSTED", "limit"),
        ("DT_FLOAT", [2**62, 0], {}, "RESOURCE_EXHAUSTED", "limit"),
        ("DT_STRING", [10**5], {"string_val": [b"x" * 10**5]}, "RESOURCE_EXHAUSTED", "limit"),
        ("DT_FLOAT", [1] * 300, {}, "INVALID_ARGUMENT", "rank is 300"),
        ("DT_FLOAT", [-1], {}, "INVALID_ARGUMENT", "not fully known"),
        ("DT_FLOAT", [2], {"tensor_content": b"1234"}, "INVALID_ARGUMENT", "4 bytes.*takes 8"),
        ("DT_FLOAT", [1], {"float_val": [1, 2]}, "INVALID_ARGUMENT", "2 values"),
        ("DT_FLOAT", [1], {"double_val": [1]}, "INVALID_ARGUMENT", "must be in float_val"),
        ("DT_UINT8", [1], {"int_val": [256]}, "INVALID_ARGUMENT", "overflows"),
        ("DT_COMPLEX64", [1], {"scomplex_val": [1]}, "INVALID_ARGUMENT", "pairs"),
        ("DT_STRING", [1], {"tensor_content": b"12345678"}, "INVALID_ARGUMENT", "string_val"),
        ("DT_STRING", [1], {"string_val": [b"1"]}, "INVALID_ARGUMENT", "input 'x'"),
        ("DT_VARIANT", [1], {}, "INVALID_ARGUMENT", "cannot be fed"),
        (0, [1], {}, "INVALID_ARGUMENT", "cannot be fed"),
    ],
)
def test_bad_tensors(server, dtype, shape, fields, code, words):
    with refused(code, words):
        server.predict(request_with("float32", dtype, shape, **fields))


def test_strings_in_tensor_content(server):
    words = [b"one", b"", b"x" * 200]
    content = bytes([3, 0, 0xC8, 0x01]) + b"".join(words)
    answer = server.predict(request_with("string", "DT_STRING", [3], tensor_content=content))
    assert list(answer.outputs["y"].string_val) == words


def test_bad_requests(server):
    with refused("INVALID_ARGUMENT", "no PredictRequest"):
        server.predict(b"\xff" * 10)
    with refused("INVALID_ARGUMENT", "names no model"):
        server.predict(b"")
    with refused("FAILED_PRECONDITION", "'no' not found"):
        server.predict(predict_request(signature="no"))
    with refused("NOT_FOUND", r"é\.\.\."):
        server.predict(predict_request("é" * 100_000))
    with refused("RESOURCE_EXHAUSTED", "larger than max"):
        server.predict(predict_request(x=np.zeros(1_100_000, np.float32), as_content=True))
    with refused("INVALID_ARGUMENT", "metadata_field"):
        request = messages.GetModelMetadataRequest(model_spec={"name": "default"})
        server.call("PredictionService/GetModelMetadata", request, "GetModelMetadataResponse")
    task = {"model_spec": {"name": "default"}, "method_name": "tensorflow/serving/regress"}
    for tasks, code, words in [
        ([], "INVALID_ARGUMENT", "names no model"),
        ([task], "INVALID_ARGUMENT", "Input is empty"),
        ([task, task], "INVALID_ARGUMENT", "Duplicate"),
        ([task, {**task, "model_spec": {"name": "pair"}}], "INVALID_ARGUMENT", "same model"),
        ([{**task, "method_name": "other"}], "UNIMPLEMENTED", "other"),
    ]:
        with refused(code, words):
            request = messages.MultiInferenceRequest(tasks=tasks)
            server.call("PredictionService/MultiInference", request, "MultiInferenceResponse")


def test_output_filters_and_their_limit(server):
    def outputs(*names):
        request = predict_request("pair", a=np.int32([[1, 2]]), b=np.array([b"x"], object))
        request.output_filter.extend(names)
        return sorted(server.predict(request).outputs)

    with refused("INVALID_ARGUMENT", "output_filter has 'no'"):
        outputs("no")
    with refused("INVALID_ARGUMENT", "twice"):
        outputs("text", "text")
    assert outputs("text") == ["text"]
    assert outputs("text", "negated") == ["negated", "text"]
    with refused("RESOURCE_EXHAUSTED", "2 distinct output filters"):
        outputs("negated")
    assert outputs("negated", "text") == ["negated", "text"]
    assert (
        outputs("text_bytes", "text", "negated") == outputs() == ["negated", "text", "text_bytes"]
    )


@pytest.mark.parametrize("batching", [None, {"max_batch_size": 100}])
def test_tensor_content_is_copied_at_most_once(tmp_path, batching):
    x = placeholder(graph := tfcy.Graph(), shape=[None, 1000])
    op("Neg", x, name="y")
    add_version(tmp_path, 1, graph)
    values = np.arange(100_000, dtype=np.float32).reshape(-1, 1000)

    async def call(models):
        host = grpc.aio.server()
        models.add_to_grpc_server(host)
        port = host.add_insecure_port("127.0.0.1:0")
        await host.start()
        try:
            options = [("grpc.enable_http_proxy", 0)]
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", options) as channel:
                method = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
                return await method(predict_request(x=values, as_content=True).SerializeToString())
        finally:
            await host.stop(None)

    with ModelServer(tmp_path, options=Options(batching=batching, tensor_content=True)) as models:
        with counting_copies() as copied:
            answer = messages.PredictResponse.FromString(asyncio.run(call(models)))
        assert answer.outputs["y"].tensor_content == (-values).tobytes()
        assert copied.bytes <= values.nbytes
