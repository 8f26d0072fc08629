"""Triton's streaming inference."""

import asyncio
import queue
from contextlib import ExitStack, closing, contextmanager

import grpc
import numpy as np
import pytest
import tritonclient.grpc.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc

import tfcy
from tests.serving.protocols.triton import Triton
from tests.serving.support import add_version, serving, spinning, write_config
from tests.support import floats, wait_for


class Stream(Triton):
    def __init__(self, server, **options):
        super().__init__("grpc", server)
        self._outcomes = queue.SimpleQueue()
        self.client.start_stream(
            lambda result, error: self._outcomes.put(error or result), **options
        )

    def send(self, model, x, **options):
        self.client.async_stream_infer(model, self.inputs({"x": np.float32(x)}), **options)

    def take(self):
        return self._outcomes.get(timeout=60)

    def take_values(self, count=1):
        return [self.take().as_numpy("y").tolist() for _ in range(count)]


def request_for(model, x, request_id=""):
    x = np.float32(x)
    return service_pb2.ModelInferRequest(
        model_name=model,
        id=request_id,
        inputs=[{"name": "x", "datatype": "FP32", "shape": x.shape}],
        raw_input_contents=[x.tobytes()],
    )


@contextmanager
def call_with(server, requests):
    """Open a stream that reads only when it is asked to, on a connection with a small window."""
    options = [*Triton.CHANNEL, ("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"127.0.0.1:{server.port}", options) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield stub.ModelStreamInfer(iter(requests), timeout=60)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """A server with low limits, which receives two unary messages at a time."""
    folder = tmp_path_factory.mktemp("streams")
    add_version(folder / "adder", 1)
    spinning(folder / "spin")
    digits = tfcy.Variable(np.zeros(1, np.float32))
    append = tfcy.function(lambda x: {"y": digits.assign(digits * 2 + x)}, [tfcy.TensorSpec([1])])
    tfcy.save({"serving_default": append}, folder / "state" / "1")
    names = ("adder", "spin", "state")
    config = write_config(folder / "config", **{name: f"base_path: '{name}'" for name in names})
    limits = ["--max_body_bytes=2000000", "--max_pending_bytes=4000000", "--max_queue=24"]
    flags = ["--rest_api_timeout_in_ms=1000", "--access_log", *limits]
    with serving(f"--model_config_file={config}", *flags) as client:
        yield client


def test_every_request_is_answered_in_order_and_recorded(strict):
    before = strict.figure("tfcy_request_seconds_count", model="adder", method="infer")
    with closing(Stream(strict)) as stream:
        stream.send("spin", [0.125])
        for i in range(200):
            stream.send("adder", [i], request_id=f"number {i}")
        stream.client.stop_stream()
        assert stream.take_values(200) == [[0.125], *([i + 1] for i in range(199))]
        last = stream.take().get_response()
    assert (last.id, last.parameters["triton_final_response"].bool_param) == ("number 199", True)
    assert (
        strict.figure("tfcy_request_seconds_count", model="adder", method="infer") == before + 200
    )
    assert 'request_id="number 199"' in strict.log()


def test_requests_change_a_model_in_order(strict):
    bits = [1, 0, 1, 1, 0, 0, 1, 0] * 2
    with closing(Stream(strict)) as stream:
        for bit in bits:
            stream.send("state", [bit])
        assert stream.take_values(len(bits))[-1] == [int("".join(map(str, bits)), 2)]


def test_a_bad_request_fails_alone_with_its_id(strict):
    in_sequence = request_for("adder", [1], "c")
    in_sequence.parameters["sequence_id"].int64_param = 5
    requests = [request_for("absent", [1], "a"), request_for("adder", [[1]], "b"), in_sequence]
    with call_with(strict, [*requests, request_for("adder", [1], "d")]) as call:
        responses = list(call)
    assert [response.infer_response.id for response in responses] == list("abcd")
    for response, words in zip(responses, ["not found", "shape", "sequence_id"], strict=False):
        assert words in response.error_message
    assert not responses[3].error_message


def test_a_header_asks_for_the_stream_to_end_at_an_error(strict):
    with closing(Stream(strict, headers={"triton_grpc_error": "true"})) as stream:
        stream.send("adder", [1])
        stream.send("absent", [1])
        assert stream.take_values() == [[2]]
        assert stream.take().status() == "StatusCode.NOT_FOUND"


def test_a_stream_does_not_exceed_the_budget_by_itself_but_obeys_the_size_limit(strict):
    with closing(Stream(strict)) as stream:
        for size in [10, 490_000, 100_000] * 4:
            stream.send("adder", np.zeros(size))
        assert [len(values) for values in stream.take_values(12)] == [10, 490_000, 100_000] * 4
        stream.send("adder", np.zeros(500_001))
        assert stream.take().status() == "StatusCode.RESOURCE_EXHAUSTED"


def test_a_client_that_never_reads_is_held_back_and_then_cut_off(strict):
    sent = []

    def requests():
        for i in range(1000):
            sent.append(i)
            yield request_for("adder", floats(50_000))

    with closing(Stream(strict)) as idle, call_with(strict, requests()) as call:
        wait_for(lambda: "left an answer unread" in strict.log())
        with pytest.raises(grpc.RpcError):
            list(call)
        assert len(sent) < 20
        idle.send("adder", [1])  # It has been idle for longer than the timeout.
        assert idle.take_values() == [[2]]
    assert strict.figure("tfcy_pending_bytes") == 0


def test_cancelling_a_stream_frees_what_it_held(strict):
    with call_with(strict, [request_for("spin", np.full(1000, 0.3))] * 10) as call:
        wait_for(lambda: strict.figure("tfcy_pending_bytes"))
        call.cancel()
    wait_for(lambda: not strict.figure("tfcy_pending_bytes"))
    assert strict.figure("tfcy_request_seconds_count", model="spin", code="CANCELLED")


def test_idle_streams_hold_up_no_call_and_are_limited(strict):
    with ExitStack() as stack:
        for _ in range(24):
            stream = stack.enter_context(closing(Stream(strict)))
            stream.send("adder", [1])
            assert stream.take_values() == [[2]]
        assert stream.infer("adder", {"x": floats(100_000)}).as_numpy("y").size == 100_000
        assert "24 streams are open" in str(stack.enter_context(closing(Stream(strict))).take())


def test_the_client_for_asyncio(strict):
    async def run():
        address = f"127.0.0.1:{strict.port}"
        client = tritonclient.grpc.aio.InferenceServerClient(address, channel_args=Triton.CHANNEL)

        async def requests():
            for model in ("adder", "absent", "adder"):
                x = tritonclient.grpc.InferInput("x", [1], "FP32")
                x.set_data_from_numpy(np.float32([1]))
                yield {"model_name": model, "inputs": [x]}

        async with client:
            return [outcome async for outcome in client.stream_infer(requests())]

    first, failed, last = asyncio.run(run())
    assert first[0].as_numpy("y") == last[0].as_numpy("y") == 2
    assert "not found" in str(failed[1])


def test_requests_share_a_batch_and_are_answered_before_the_server_stops(tmp_path):
    add_version(tmp_path / "model", 1)
    (file := tmp_path / "batching").write_text(
        "max_batch_size { value: 8 } batch_timeout_micros { value: 1000000 }"
    )
    flags = ["--enable_batching", f"--batching_parameters_file={file}"]
    with serving(tmp_path / "model", *flags) as client, closing(Stream(client)) as stream:
        for i in range(9):
            stream.send("default", [i])
        assert stream.take_values(8) == [[i + 1] for i in range(8)]
        [batch, *_] = reversed(stream.statistics()[0]["batch_stats"])
        assert (batch["batch_size"], batch["compute_infer"]["count"]) == (8, 1)
        client.process.terminate()
        assert stream.take_values() == [[9]]
        assert "the server is shutting down" in str(stream.take())
        client.process.wait(60)
