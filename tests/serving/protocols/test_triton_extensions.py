"""Triton's model configuration, repository index and statistics, and what the server refuses."""

import asyncio
import time
from contextlib import closing

import numpy as np
import pytest
import tritonclient.grpc.aio
import tritonclient.http.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import tfcy
from tests.serving.protocols.triton import Triton
from tests.serving.support import add_version, serving, workers_of, write_config
from tests.support import floats, op, placeholder, wait_for
from tfcy.serving import messages


def _checked(dtype):
    """Return a model that refuses NaN. With an integer input, it runs on the batcher's threads."""
    x = placeholder(graph := tfcy.Graph(), shape=[None, 2])
    op("CheckNumerics", x, message="bad row", name="y")
    op("Neg", placeholder(graph, dtype, [None, 1], "n"), name="m")
    return graph


@pytest.fixture(scope="module")
def batching(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batching")
    for version in (1, 2):
        add_version(folder / "adder", version)
    (add_version(folder / "adder", 3) / "model.pb").write_bytes(b"no model")
    for dtype in ("float32", "int32"):
        add_version(folder / dtype, 1, _checked(dtype))
    (folder / "empty").mkdir()
    config = write_config(
        folder / "config",
        adder="base_path: 'adder' model_version_policy { all {} }",
        **{name: f"base_path: '{name}'" for name in ("float32", "int32", "empty")},
    )
    (folder / "batching").write_text("max_batch_size { value: 8 }")
    flags = ["--enable_batching", f"--batching_parameters_file={folder / 'batching'}"]
    with serving(f"--model_config_file={config}", *flags) as client:
        yield client


@pytest.fixture(params=["binary", "grpc"])
def connect(request):
    made = []
    yield lambda server: made.append(Triton(request.param, server)) or made[-1]
    for triton in made:
        triton.close()


def _counts(triton, *model):
    [entry] = triton.statistics(*model)
    counts = {key: value["count"] for key, value in entry["inference_stats"].items()}
    return np.array(
        [entry["inference_count"], entry["execution_count"], counts["success"], counts["fail"]]
    )


def test_the_messages_have_the_fields_of_tritons():
    def check(ours, theirs):
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (other.number, other.type), field.full_name
            if field.message_type:
                check(field.message_type, other.message_type)
            for value in field.enum_type.values if field.enum_type else ():
                assert other.enum_type.values_by_name[value.name].number == value.number

    service = messages.POOL.FindServiceByName("inference.GRPCInferenceService")
    for theirs in service_pb2.DESCRIPTOR.services_by_name[service.name].methods:
        check(service.methods_by_name[theirs.name].input_type, theirs.input_type)
        check(service.methods_by_name[theirs.name].output_type, theirs.output_type)


def test_config_without_batching(server, connect):
    triton = connect(server)
    config = triton.config("pair", "1")
    assert (config["name"], config["max_batch_size"]) == ("pair", 0)
    assert config["version_policy"] == {"latest": {"num_versions": 1}}
    assert "dynamic_batching" not in config
    assert [(i["name"], i["data_type"], i["dims"], i["format"]) for i in config["input"]] == [
        ("a", "TYPE_INT32", [-1, 2], "FORMAT_NONE"),
        ("b", "TYPE_STRING", [-1], "FORMAT_NONE"),
    ]
    for model in (["absent"], ["pair", "2"]):
        for ask in (triton.config, triton.statistics):
            with pytest.raises(InferenceServerException, match="Servable not found"):
                ask(*model)


def test_config_with_batching(batching, connect):
    triton = connect(batching)
    config = triton.config("int32")
    assert (config["max_batch_size"], "dynamic_batching" in config) == (8, True)
    assert {item["name"]: item["dims"] for item in config["output"]} == {"y": [2], "m": [1]}
    vectors = triton.config("adder")
    assert (vectors["max_batch_size"], vectors["input"][0]["dims"]) == (0, [-1])
    assert vectors["version_policy"] == {"all": {}}


def test_index(batching, connect):
    index = connect(batching).index()
    assert [(item["name"], item.get("version"), item["state"]) for item in index] == [
        ("adder", "1", "READY"),
        ("adder", "2", "READY"),
        ("adder", "3", "UNAVAILABLE"),
        ("empty", None, "UNAVAILABLE"),
        ("float32", "1", "READY"),
        ("int32", "1", "READY"),
    ]
    assert "version 3 of model 'adder'" in index[2]["reason"]
    assert index[3]["reason"] == "it has no version"


def test_index_of_the_ready_versions(batching):
    path, stub = "/v2/repository/index", service_pb2_grpc.GRPCInferenceServiceStub(batching.channel)
    assert [item["state"] for item in batching.ok(path, {"ready": True})] == ["READY"] * 4
    assert len(stub.RepositoryIndex(service_pb2.RepositoryIndexRequest(ready=True)).models) == 4
    for body in ({"ready": 1}, [], [1], b"{", b" " * 10_000):
        assert batching.rest(path, body)[0] == 400


@pytest.mark.parametrize("model", ["float32", "int32"])
def test_statistics_count_what_happened(batching, connect, model):
    triton, n = connect(batching), np.ones((3, 1), model)
    before, start = _counts(triton, model), time.time()
    for _ in range(4):
        triton.infer(model, {"x": floats(3, 2), "n": n})
    for bad in (np.full((3, 2), np.nan, np.float32), floats(3, 5)):
        with pytest.raises(InferenceServerException):
            triton.infer(model, {"x": bad, "n": n})
    end = time.time()
    triton.as_json("get_model_metadata", model)
    assert list(_counts(triton, model, "1") - before) == [12, 4, 4, 2]
    [entry] = triton.statistics(model)
    assert int(start * 1e3) <= entry["last_inference"] <= end * 1e3
    times = {key: value["ns"] for key, value in entry["inference_stats"].items()}
    assert 0 < times["compute_infer"] < times["compute_infer"] + times["queue"] < times["success"]
    [batch] = entry["batch_stats"]
    assert batch["batch_size"] == 3
    assert batch["compute_infer"] == {
        "count": entry["execution_count"],
        "ns": times["compute_infer"],
    }


def test_statistics_by_version_include_the_other_protocol(batching, connect):
    triton = connect(batching)
    before = _counts(triton, "adder", "1")
    for _ in range(5):  # The later ones take the fast path.
        batching.ok("/v1/models/adder/versions/1:predict", {"instances": [1, 2]})
    assert list(_counts(triton, "adder", "1") - before) == [10, 5, 5, 0]
    used, unused = triton.statistics("adder")
    assert (unused["last_inference"], unused["inference_count"], unused["batch_stats"]) == (
        0,
        0,
        [],
    )
    everything = triton.statistics()
    assert everything[:2] == [used, unused]
    assert [entry["name"] for entry in everything[2:]] == ["float32", "int32"]


def test_rows_are_counted_on_threads_without_batching(server, connect):
    triton = connect(server)
    before, rows = _counts(triton, "string"), server.figure("tfcy_batch_size_sum", model="string")
    triton.infer("string", {"x": np.full(2000, b"a", object)})
    assert list(_counts(triton, "string") - before) == [2000, 1, 1, 0]
    assert server.figure("tfcy_batch_size_sum", model="string") == rows + 2000


def test_statistics_are_summed_over_workers(tmp_path):
    add_version(tmp_path, 1)
    with serving(tmp_path, "--workers=2") as client:
        wait_for(lambda: len(workers_of(client)) == 2)
        for _ in range(20):  # Each has a new connection.
            client.ok(body={"instances": [1, 2, 3]})
        with closing(Triton("grpc", client)) as triton:
            assert list(_counts(triton)) == [60, 20, 20, 0]
            assert triton.statistics()[0]["last_inference"] <= time.time() * 1e3


def test_the_clients_for_asyncio(server):
    async def ask(module, port, **options):
        async with module.InferenceServerClient(f"127.0.0.1:{port}", **options) as client:
            for answer in (
                await client.get_model_config("digits"),
                await client.get_model_repository_index(),
                await client.get_inference_statistics(),
            ):
                assert "digits" in str(answer)

    asyncio.run(ask(tritonclient.http.aio, server.rest_port))
    asyncio.run(ask(tritonclient.grpc.aio, server.port, channel_args=Triton.CHANNEL))


@pytest.mark.parametrize(
    ("extension", "method", "arguments"),
    [
        ("model_repository", "load_model", ["digits"]),
        ("model_repository", "unload_model", ["digits"]),
        ("trace", "get_trace_settings", []),
        ("trace", "update_trace_settings", ["digits", {"trace_rate": "1"}]),
        ("logging", "get_log_settings", []),
        ("logging", "update_log_settings", [{"log_info": True}]),
        ("system_shared_memory", "get_system_shared_memory_status", []),
        ("system_shared_memory", "register_system_shared_memory", ["region", "/key", 8]),
        ("system_shared_memory", "unregister_system_shared_memory", []),
        ("cuda_shared_memory", "get_cuda_shared_memory_status", ["region"]),
        ("cuda_shared_memory", "unregister_cuda_shared_memory", ["region"]),
    ],
)
def test_a_missing_extension_is_named(server, connect, extension, method, arguments):
    with pytest.raises(InferenceServerException, match=f"the {extension} extension") as caught:
        getattr(connect(server).client, method)(*arguments)
    assert caught.value.status() in ("501", "StatusCode.UNIMPLEMENTED")
