"""Queues, deadlines, batching, shutting down, and the flags for them."""

import asyncio
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import tfcy
from tests.serving.support import (
    GRPC_PREDICT,
    PREDICT,
    add_version,
    free_ports,
    predict_request,
    serving,
)
from tests.support import ROOT, const, floats, op, placeholder, slow_product, wait_for, write_graph
from tfcy.serving.repository.event_loop_runner import HANDOVER_SECONDS, EventLoopRunner

pytestmark = pytest.mark.slow


def slow_model(folder):
    y, _ = slow_product(graph := tfcy.Graph(), size=1000)
    op("Max", y, const(graph, [0, 1], np.int32), name="y")
    return add_version(folder, 1, graph).parent


def queued(client):
    return float(re.search(r"^tfcy_queued_requests\{.*\} (.*)", client.metrics(), re.M)[1])


def test_a_full_queue_refuses_and_sigterm_finishes_the_rest(tmp_path):
    parameters = tmp_path / "batching"
    parameters.write_text("num_batch_threads { value: 1 }")
    flags = "--max_queue=4", "--enable_batching", f"--batching_parameters_file={parameters}"
    with serving(slow_model(tmp_path / "m"), *flags) as client, ThreadPoolExecutor(5) as pool:
        request = predict_request(seed=np.float32(1))
        accepted = [pool.submit(client.predict, request) for _ in range(2)]
        wait_for(lambda: queued(client) == 1)
        accepted += [pool.submit(client.rest, PREDICT, {"inputs": 1}) for _ in range(3)]
        wait_for(lambda: queued(client) == 4)
        status, answer = client.rest(PREDICT, {"inputs": 1})
        assert (status, "queue is full" in answer["error"]) == (503, True)
        client.process.terminate()
        assert [list(f.result().outputs["y"].float_val) for f in accepted[:2]] == [[1]] * 2
        assert [f.result() for f in accepted[2:]] == [(200, {"outputs": 1})] * 3
        assert client.process.wait(60) == 0


def test_a_waiting_request_goes_with_its_client(tmp_path):
    with serving(slow_model(tmp_path)) as client:
        with ExitStack() as stack:
            for _ in range(40):
                stack.enter_context(client.connect()).request("POST", PREDICT, '{"inputs": 1}')
            wait_for(lambda: queued(client) > 20)
        wait_for(lambda: queued(client) == 0)
        assert float(re.search(r'_count\{code="CANCELLED".* (.*)', client.metrics())[1]) > 15


def test_deadlines_and_the_limit_on_pending_bytes(tmp_path):
    flags = "--rest_api_timeout_in_ms=50", "--max_pending_bytes=1000"
    with serving(slow_model(tmp_path), *flags) as client:
        assert client.rest(PREDICT, {"inputs": 1})[0] == 504
        request = predict_request(seed=np.float32(1))
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            client.predict(request, timeout=0.05)
        with socket.create_connection(("127.0.0.1", client.rest_port), 60) as stalled:
            stalled.sendall(f"POST {PREDICT} HTTP/1.1\r\nContent-Length: 9\r\n\r\n[".encode())
            assert stalled.recv(100).startswith(b"HTTP/1.1 504")
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(client.predict, request)
            wait_for(lambda: "tfcy_pending_bytes 0.0" not in client.metrics())
            status, answer = client.rest(PREDICT, b" " * 1000)
            assert (status, "limit of 1000 bytes" in answer["error"]) == (503, True)
            assert list(first.result().outputs["y"].float_val) == [1]


def test_calls_that_send_no_message_give_their_turns_back(tmp_path):
    add_version(tmp_path, 1)
    ended, request = threading.Event(), predict_request(x=floats(1))

    def stall(channel, count):
        return [
            channel.stream_unary(GRPC_PREDICT).future(iter(ended.wait, True)) for _ in range(count)
        ]

    with ExitStack() as stack:
        stack.callback(ended.set)
        with serving(tmp_path, "--rest_api_timeout_in_ms=0") as client:
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            with grpc.insecure_channel(f"127.0.0.1:{client.port}", options) as other:
                calls = stall(other, 20)
                wait_for(lambda: f"tfcy_pending_bytes {12 << 16}.0" in client.metrics())
                assert client.predict(request).outputs  # eight turns are left for the others
                assert not any(call.done() for call in calls)
            wait_for(lambda: "tfcy_pending_bytes 0.0" in client.metrics())
            with pytest.raises(grpc.RpcError, match="the call has no message"):
                client.channel.stream_unary(GRPC_PREDICT)(iter([]), 60)
        with serving(tmp_path, "--rest_api_timeout_in_ms=500") as client:
            for call in stall(client.channel, 9):
                assert call.exception(60).details() == "the message did not arrive within 0.5 s"
            assert client.predict(request).outputs


def test_a_call_that_ends_before_its_answer_is_no_error_in_the_log(tmp_path):
    """gRPC itself ends these. About one in 150 is answered before the event loop hears of that."""
    add_version(tmp_path, 1)
    with serving(tmp_path, "--max_body_bytes=1000") as client:
        start = client.channel.unary_unary(GRPC_PREDICT).future
        for _ in range(20):
            calls = [start(bytes(2000), 60, compression=grpc.Compression.Gzip) for _ in range(100)]
            assert {call.code().name for call in calls} == {"RESOURCE_EXHAUSTED"}
        assert client.predict(predict_request(x=floats(1))).outputs
        assert "ERROR" not in client.log()


def test_an_endless_loop_does_not_keep_its_thread(oracle):
    with serving(oracle / "control_flow", "--rest_api_timeout_in_ms=50") as client:
        for _ in range(17):  # more than it has threads
            with pytest.raises(grpc.RpcError, match=r"DEADLINE_EXCEEDED(?s:.*)signature 'count'"):
                client.predict(predict_request(signature="count", x=np.float32(np.inf)))
        answer = client.predict(predict_request(signature="count", x=np.float32(3)))
        assert list(answer.outputs["y"].float_val) == [3]


def test_batching_parameters_and_monitoring_config(tmp_path):
    x = placeholder(graph := tfcy.Graph(), shape=[None, None])
    rows = op("GatherV2", op("Shape", x), const(graph, [0], "i4"), const(graph, 0, "i4"))
    op("BroadcastTo", rows, rows, name="size")
    op("Neg", x, name="y")
    add_version(tmp_path / "m", 1, graph)
    (tmp_path / "batching").write_text(
        "max_batch_size { value: 3 } batch_timeout_micros { value: 20000000 } "
        "allowed_batch_sizes: [3] pad_variable_length_inputs: true thread_pool_name { value: 'p' }"
    )
    (tmp_path / "monitoring").write_text("prometheus_config { enable: true path: '/metrics' }")
    flags = ["--enable_batching=true", "--batching_parameters_file", tmp_path / "batching"]
    flags += ["--monitoring_config_file", tmp_path / "monitoring", "--model_name=m"]
    flags += ["--assume_independent"]  # the model reveals the size of its run
    with (
        serving(f"--model_base_path={tmp_path / 'm'}", *flags) as client,
        ThreadPoolExecutor(3) as pool,
    ):
        bodies = [{"instances": [[1] * length]} for length in (1, 2, 3)]
        answers = pool.map(client.ok, ["/v1/models/m:predict"] * 3, bodies)
        assert [answer["predictions"] for answer in answers] == [
            [{"size": 3, "y": y}] for y in ([-1, 0, 0], [-1, -1, 0], [-1, -1, -1])
        ]
        assert b'model="m"' in client.raw("/metrics")[1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("{model} --ssl_config_file=x", "cannot read .*x'"),
        ("{model} --colour=red", "does not support the flag '--colour'"),
        ("{model} --prefer_tflite_model", "does not support the flag '--prefer_tflite_model'"),
        ("{model} --tls_cert_file=README.md", "needs both"),
        ("{model} --tls_cert_file=README.md --tls_key_file=README.md", "must be PEM"),
        ("{model} --grpc_channel_arguments=a", "no KEY=VALUE"),
        ("{model} --model_flags=other", "not served"),
        ("{model}/missing --workers=2 --port=0 --rest_api_port={free}", "No such file"),
        ("", "Give one of MODEL"),
        ("{model} --batching_parameters_file=x", "needs --enable_batching"),
        ("{model} --host=", "--host is empty"),
        ("{model}/missing", "No such file"),
        ("{model} --saved_model_tags=serve,gpu", "no graph with the tags"),
        ("{model} --port={taken} --rest_api_port={free}", "cannot listen on 127.0.0.1:.*in use"),
        ("{model} --port=0 --rest_api_port={taken}", "cannot listen on 127.0.0.1:.*in use"),
    ],
)
def test_mistakes_at_start(tmp_path, flags, words):
    add_version(tmp_path, 1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        values = {"model": tmp_path, "taken": taken.getsockname()[1], "free": free_ports(1)[0]}
        command = [sys.executable, "-m", "tfcy", "serve", *flags.format(**values).split()]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode in (1, 2)
    assert re.search(words, done.stderr), done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("merge_rows", [0, 8])
def test_calls_on_the_loop_fail_and_are_cancelled_alone(tmp_path, merge_rows):
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    op("CheckNumerics", x, message="bad row", name="y")
    signature = tfcy.load(write_graph(graph, tmp_path)).default_signature
    runner = EventLoopRunner(signature, {"x": floats(1)}, HANDOVER_SECONDS / 2, merge_rows, False)

    async def calls():
        assert runner.submit({"x": floats(3)}) is None  # it would take too long
        futures = [runner.submit({"x": np.float32([x])}) for x in (0, 1, np.nan, 3)]
        futures.pop(1).cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    first, failed, last = asyncio.run(calls())
    assert (first["y"].tolist(), last["y"].tolist()) == ([0], [3])
    assert "bad row" in str(failed)


def test_a_call_that_is_slow_after_all_leaves_the_loop(tmp_path):
    signature = tfcy.load(slow_model(tmp_path)).default_signature
    inputs = {"seed": np.ones((), np.float32)}
    runner = EventLoopRunner(signature, inputs, HANDOVER_SECONDS / 2, 0, False)

    async def calls():
        while future := runner.submit(inputs):
            assert (await future)["y"] == 1

    asyncio.run(asyncio.wait_for(calls(), 60))
