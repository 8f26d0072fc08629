"""The Open Inference Protocol, with Triton's own clients."""

import json

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import tfcy
from tests.serving.protocols.triton import Triton
from tests.serving.support import serving, write_config
from tests.support import DIGITS, assert_same, floats
from tfcy._values.composite import spread_parts

INFER = "/v2/models/{}/infer"
HEADER_LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(params=["json", "binary", "grpc"])
def triton(request, server):
    made = Triton(request.param, server)
    yield made
    made.client.close()


def test_health_and_metadata(triton):
    client = triton.client
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    asked = [("digits", ""), ("digits", "1"), ("digits", "2"), ("absent", "")]
    assert [client.is_model_ready(*model) for model in asked] == [True, True, False, False]
    extensions = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]
    assert triton.as_json("get_server_metadata")["extensions"] == extensions
    metadata = triton.as_json("get_model_metadata", "digits")
    [image] = metadata["inputs"]
    assert (metadata["versions"], image["name"], image["datatype"]) == (["1"], "image", "FP32")
    assert list(map(int, image["shape"])) == [-1, 8, 8]


def test_inference(triton):
    images = floats(900, 8, 8) % 13  # large enough to be read on a thread
    expected = tfcy.load(DIGITS)(images)
    result = triton.infer(
        "digits", {"image": images}, list(expected), request_id="7", model_version="1"
    )
    assert_same({key: result.as_numpy(key) for key in expected}, expected)
    response = result.get_response()
    assert (response.id if triton.kind == "grpc" else response["id"]) == "7"
    assert triton.infer("digits", {"image": images[:1]}).as_numpy("digit") == expected["digit"][0]


@pytest.mark.parametrize(
    ("model", "array"),
    [
        ("float32", np.float32([[0.1, -np.inf]])),
        ("float32", floats(2, 0)),
        ("int64", np.int64([2**63 - 1, -5])),
        ("int64", np.arange(100_000).reshape(2, -1)),
        ("string", np.arange(120_000).astype("S").astype(object)),
        ("bool", np.array([True, False])),
        ("string", np.array([[b"a\0b", "é".encode()], [b"", b"c"]], object)),
    ],
)
def test_values_come_back_as_they_went(triton, model, array):
    result = triton.infer(model, {"x": array}, ["y"]).as_numpy("y")
    items = [item.encode() if isinstance(item, str) else item for item in result.ravel().tolist()]
    assert (result.shape, items) == (array.shape, array.ravel().tolist())


def test_errors(triton):
    for model, arrays, wanted, words in [
        ("absent", {"x": floats(1)}, None, "Servable not found"),
        ("digits", {"image": floats(1, 8)}, None, "expected shape"),
        ("digits", {"other": floats(1, 8, 8)}, None, "unknown input 'other'"),
        ("digits", {"image": floats(1, 8, 8)}, ["other"], "no output 'other'"),
        ("int64", {"x": floats(1)}, None, "does not cast"),
    ]:
        with pytest.raises(InferenceServerException, match=words):
            triton.infer(model, arrays, wanted)


def tensor(**fields):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2], **fields}]}


@pytest.mark.parametrize(
    ("body", "raw", "status", "words"),
    [
        ({}, b"", 400, "'inputs' must be a list"),
        ({"inputs": [1]}, b"", 400, "list of objects"),
        (tensor(shape=[3]), b"", 400, "do not fit the shape"),
        (tensor(shape=[2, 1], data=[[1, 2]]), b"", 400, "do not fit the shape"),
        (tensor(shape=[2.0]), b"", 400, "list of integers"),
        (tensor(shape=[-2]), b"", 400, "none below 0"),
        (tensor(shape=[1] * 33), b"", 400, "at most 32"),
        (tensor(shape=[2**40, 0], data=[]), b"", 429, "limit"),
        (tensor(datatype="FLOAT"), b"", 400, "datatype must be"),
        (tensor(datatype="UINT8", data=[1, 256]), b"", 400, "overflows"),
        (tensor(data=[1, True]), b"", 400, "true or false"),
        (tensor(data=[1, None]), b"", 400, "null"),
        (tensor(data=None), b"", 400, "one of data and"),
        ({"inputs": tensor()["inputs"] * 2}, b"", 400, "twice"),
        (
            {**tensor(), "outputs": [{"name": "y", "parameters": {"classification": 1}}]},
            b"",
            501,
            "classif",
        ),
        (tensor(), b"more", 400, "no input's"),
        (tensor(data=None, parameters={"binary_data_size": 8}), b"1234", 400, "lacks its 8"),
        (tensor(data=None, parameters={"binary_data_size": 4}), b"1234", 400, "takes 8"),
        (
            tensor(data=None, datatype="BYTES", parameters={"binary_data_size": 4}),
            b"\xff" * 4,
            400,
            "not 2 strings",
        ),
    ],
)
def test_bad_bodies(server, body, raw, status, words):
    text = json.dumps(body).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    actual, answer = server.rest(INFER.format("float32"), text + raw, headers)
    assert (actual, words in answer["error"]) == (status, True), answer


def test_nested_data_and_the_limit_on_a_body(server):
    answer = server.ok(INFER.format("float32"), tensor(shape=[2, 1], data=[[0.1], [2]]))
    assert answer["outputs"] == [
        {"name": "y", "datatype": "FP32", "shape": [2, 1], "data": [0.1, 2]}
    ]
    assert server.rest(INFER.format("float32"), b" " * 4_000_001)[0] == 413
    assert (
        server.rest(INFER.format("float32"), b"{}", {"Inference-Header-Content-Length": "3"})[0]
        == 400
    )


def test_a_number_beyond_float32_is_an_infinity(server):
    for data in ([1e39, -1e300], [10**39, -(10**39)]):
        [output] = server.ok(INFER.format("float32"), tensor(data=data))["outputs"]
        assert output["data"] == [np.inf, -np.inf]


@pytest.mark.parametrize(
    ("name", "field", "value", "status", "code"),
    [
        ("sequence_id", "int64_param", 0, 200, "OK"),
        ("sequence_id", "uint64_param", 0, 200, "OK"),
        ("sequence_id", "string_param", "", 200, "OK"),
        ("sequence_start", "bool_param", False, 200, "OK"),
        ("sequence_end", "bool_param", False, 200, "OK"),
        ("priority", "uint64_param", 0, 200, "OK"),
        ("classification", "int64_param", 0, 200, "OK"),
        ("sequence_id", "uint64_param", 7, 501, "UNIMPLEMENTED"),
        ("sequence_id", "string_param", "0", 501, "UNIMPLEMENTED"),
        ("classification", "int64_param", 2, 501, "UNIMPLEMENTED"),
        ("sequence_start", "bool_param", True, 400, "INVALID_ARGUMENT"),
    ],
)
def test_a_parameter_of_zero_asks_for_no_extension(server, name, field, value, status, code):
    def with_parameter(given):
        place = {"parameters": {name: given}}
        return {"outputs": [{"name": "y", **place}]} if name == "classification" else place

    assert server.rest(INFER.format("float32"), {**tensor(), **with_parameter(value)})[0] == status
    item = {"name": "x", "datatype": "FP32", "shape": [1], "contents": {"fp32_contents": [1]}}
    request = service_pb2.ModelInferRequest(
        model_name="float32",
        inputs=[item],
        **with_parameter(service_pb2.InferParameter(**{field: value})),
    )
    call = service_pb2_grpc.GRPCInferenceServiceStub(server.channel).ModelInfer.future(request, 60)
    assert call.code().name == code


@pytest.mark.slow
def test_raw_binary_requests(tmp_path):
    six = floats(6).tobytes()
    cases = [  # The input's shape and dtype, the body, and the output's shape or the error's words.
        ([2, 3], "float32", six, [2, 3]),
        ([None, 2], "float32", six, [3, 2]),
        ([None, None, 3], "float32", six, [1, 2, 3]),
        (None, "int16", six, [12]),
        ([None], "float32", b"", [0]),
        ([None, 1], "string", b"\xff\0", [1, 1]),
        ([], "string", b"", []),
        ([None, 4], "float32", six, "it has 24 bytes"),
        ([None, None, None], "float32", six, "several unknown sizes"),
        ([2], "string", b"ab", "holds one string"),
    ]
    models = {}
    for i, (shape, dtype, _, _) in enumerate(cases):
        echo = tfcy.function(lambda x: {"y": tfcy.ops.identity(x)}, [tfcy.TensorSpec(shape, dtype)])
        tfcy.save(echo, tmp_path / f"m{i}")
        models[f"m{i}"] = f"base_path: 'm{i}'"
    config = write_config(tmp_path / "config", **models)
    with serving(f"--model_config_file={config}") as client, client.connect() as connection:
        for name, (_, dtype, body, expected) in zip(models, cases, strict=True):
            connection.request("POST", INFER.format(name), body, {HEADER_LENGTH: "0"})
            response = connection.getresponse()
            answer = response.read()
            if isinstance(expected, str):
                assert (response.status, expected in answer.decode()) == (400, True), answer
                continue
            result = tritonclient.http.InferResult.from_response_body(
                answer, header_length=int(response.headers[HEADER_LENGTH])
            )
            assert result.get_output("y")["shape"] == expected
            assert answer.endswith(len(body).to_bytes(4, "little") * (dtype == "string") + body)


def test_a_raw_binary_request_for_several_inputs(server):
    status, answer = server.rest(INFER.format("pair"), bytes(8), {HEADER_LENGTH: "0"})
    assert (status, "one input, but this has 2" in answer["error"]) == (400, True)


def test_typed_contents(server):
    def infer(datatype, **contents):
        item = {"name": "x", "datatype": datatype, "shape": [2], "contents": contents}
        request = service_pb2.ModelInferRequest(model_name="int64", inputs=[item])
        return service_pb2_grpc.GRPCInferenceServiceStub(server.channel).ModelInfer(
            request, timeout=60
        )

    assert infer("INT8", int_contents=[1, -2]).raw_output_contents == [np.int64([1, -2]).tobytes()]
    for words, contents in [
        ("overflows", {"int_contents": [1, 200]}),
        ("must be in int_contents", {"int64_contents": [1, 2]}),
        ("do not fit", {"int_contents": [1]}),
    ]:
        with pytest.raises(grpc.RpcError, match=words):
            infer("INT8", **contents)


def test_sparse_and_ragged_values(oracle):
    values = {
        "sparse": tfcy.SparseValue(np.int64([[0, 1]]), np.float32([5]), np.int64([1, 3])),
        "ragged": tfcy.RaggedValue(
            tfcy.RaggedValue(np.int32([1]), np.int64([0, 1])), np.int64([0, 1])
        ),
        "text": np.array([b"a b"], object),
    }
    expected = spread_parts(tfcy.load(oracle / "composites")(values))
    with serving(oracle / "composites") as client:
        for kind in ("binary", "grpc"):
            triton = Triton(kind, client)
            described = triton.as_json("get_model_metadata", "default")
            assert {item["name"] for item in described["inputs"]} == spread_parts(values).keys()
            result = triton.infer("default", spread_parts(values), list(expected))
            assert_same({key: result.as_numpy(key) for key in expected}, expected)
            triton.client.close()
