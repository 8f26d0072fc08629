"""No client and no model keeps the server from answering probes, freeing memory or ending."""

import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest

import tfcy
from tests.serving import support
from tests.serving.support import (
    GRPC_PREDICT,
    PREDICT,
    predict_request,
    serving,
    spinning,
    write_config,
)
from tests.support import wait_for

pytestmark = pytest.mark.slow

MANY = 5_000_000  # So many numbers do not fit into the buffers of a connection.
HEAD = "POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n"
GRACE_SECONDS = 30


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The flag for a model that answers with as many numbers as it is told, and one that spins."""
    folder = tmp_path_factory.mktemp("models")

    def fill(x):
        return {"y": tfcy.ops.fill(x, 0.12345)}

    def count(inputs):
        return {"outputs": tfcy.ops.fill(tfcy.ops.shape(inputs), 1.0)}

    signatures = {
        "serving_default": tfcy.function(fill, [tfcy.TensorSpec([1], "int32")]),
        "count": tfcy.function(count, [tfcy.TensorSpec([None], "string")]),
    }
    tfcy.save(signatures, folder / "fill")
    spinning(folder / "spin")
    config = write_config(folder / "config", default="base_path: 'fill'", spin="base_path: 'spin'")
    return f"--model_config_file={config}"


def sent(port, data):
    connection = socket.create_connection(("127.0.0.1", port), 60)
    connection.sendall(data.encode())
    return connection


def unread_rest_answer(client):
    body = json.dumps({"inputs": [MANY]})
    connection = sent(client.rest_port, HEAD % (PREDICT, len(body)) + body)
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


@contextmanager
def unread_grpc_answer(target):
    """Make a call as a stream, whose messages gRPC takes only when the caller asks for them."""
    options = {
        "grpc.enable_http_proxy": 0,
        "grpc.http2.bdp_probe": 0,
        "grpc.use_local_subchannel_pool": 1,
        "grpc.max_receive_message_length": -1,
    }
    with grpc.insecure_channel(target, list(options.items())) as channel:
        request = predict_request(x=np.int32([MANY])).SerializeToString()
        call = channel.unary_stream(GRPC_PREDICT)(request)
        call.initial_metadata()
        yield call


def test_probes_are_answered_while_a_body_is_parsed(models):
    body = b'{"signature_name": "count", "examples": [{"x": [%b1.5]}]}' % (b"1.5e-9," * 3_000_000)
    with serving(models) as client, ThreadPoolExecutor(1) as pool:
        start = time.monotonic()
        answer = pool.submit(client.ok, "/v1/models/default:regress", body)
        moments = [start]
        while not answer.done():
            client.ok("/healthz")
            moments.append(time.monotonic())
        assert answer.result() == {"results": [1]}
        assert np.diff(moments).max() < (moments[-1] - start) / 4


@pytest.mark.watches_memory
def test_rows_of_the_wrong_kind_do_not_become_objects(models):
    """As objects, these numbers would take 200 MB more."""
    body = b'{"signature_name": "%b", "instances": [{"%b": [%b1.5]}]}'
    with serving(models) as client:
        resident = support.memory_of(client.process, "VmRSS")
        for names in (b"count", b"inputs"), (b"serving_default", b"x"):
            status, answer = client.rest(PREDICT, body % (*names, b"1," * MANY))
            assert (status, "got float64" in answer["error"]) == (400, True), answer
        assert support.memory_of(client.process, "VmHWM") - resident < 170 << 20


def test_unread_answers_time_out(models, tmp_path):
    flags = "--rest_api_timeout_in_ms=3000", f"--grpc_socket_path={tmp_path}/s"
    with serving(models, *flags) as client, ExitStack() as stack:
        connection = stack.enter_context(unread_rest_answer(client))
        targets = f"127.0.0.1:{client.port}", f"unix:{tmp_path}/s"
        calls = [stack.enter_context(unread_grpc_answer(target)) for target in targets]
        assert len(client.predict(predict_request(x=np.int32([MANY]))).outputs["y"].float_val)
        assert [call.code().name for call in calls] == ["UNAVAILABLE"] * 2
        own = f":{client.rest_port:04X} 0100007F:{connection.getsockname()[1]:04X} "
        wait_for(lambda: own not in Path("/proc/net/tcp").read_text())
        assert len(client.ok(PREDICT, {"inputs": [MANY]})["outputs"]) == MANY


@contextmanager
def slow_link(port, bytes_per_second):
    """Yield a port that passes one connection on to `port`, and the answers at this rate."""

    def pump(source, target, pause):
        with suppress(OSError):
            while data := source.recv(32 << 10):
                target.sendall(data)
                time.sleep(len(data) * pause)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def link(listener):
        with listener.accept()[0] as near, socket.socket() as far:
            far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 << 10)
            far.connect(("127.0.0.1", port))
            requests = pool.submit(pump, near, far, 0)
            pump(far, near, 1 / bytes_per_second)
            requests.result()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(2) as pool:
        listener.settimeout(60)
        pool.submit(link, listener)
        yield listener.getsockname()[1]


def test_a_grpc_answer_may_be_read_slowly_but_not_left_among_others(models):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    large, small = (predict_request(x=np.int32([n])).SerializeToString() for n in (MANY, 100_000))
    with serving(models, "--rest_api_timeout_in_ms=1500") as client:
        with (
            slow_link(client.port, MANY) as port,
            grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel,
        ):
            assert len(channel.unary_unary(GRPC_PREDICT)(large, 60)) > 4 * MANY
        options.append(("grpc.http2.bdp_probe", 0))
        with grpc.insecure_channel(f"127.0.0.1:{client.port}", options) as channel:
            unread = channel.unary_stream(GRPC_PREDICT)(large)
            unread.initial_metadata()
            deadline = time.monotonic() + 60
            while not unread.done():
                assert time.monotonic() < deadline
                channel.unary_unary(GRPC_PREDICT).future(small, 60).exception()
            assert unread.code().name == "UNAVAILABLE"


def test_a_batch_of_images_as_listed_integers(tmp_path):
    """Clients that have no NumPy send pixels in `int_val`."""
    shape = 128, 224, 224, 3
    total = tfcy.function(
        lambda x: {"y": tfcy.ops.reduce_sum(tfcy.ops.cast(x, "int32"))},
        [tfcy.TensorSpec(shape, "uint8")],
    )
    tfcy.save(total, tmp_path / "1")
    request, dims = predict_request(), [{"size": size} for size in shape]
    head = tfcy.protos.TensorProto(dtype="DT_UINT8", tensor_shape={"dim": dims})
    row = tfcy.protos.TensorProto(int_val=[1] * (224 * 224 * 3))
    request.inputs["x"].ParseFromString(head.SerializeToString() + row.SerializeToString() * 128)
    with serving(f"--model_base_path={tmp_path}") as client:
        assert list(client.predict(request).outputs["y"].int_val) == [np.prod(shape)]


def test_a_stopping_server_waits_for_slow_readers(models):
    with (
        serving(models) as client,
        unread_rest_answer(client) as connection,
        unread_grpc_answer(f"127.0.0.1:{client.port}") as call,
    ):
        client.process.terminate()
        time.sleep(3)
        assert len(next(call)) > 4 * MANY
        with connection.makefile("rb") as rest:
            assert rest.read().endswith(b"0.12345]}")
        assert client.process.wait(GRACE_SECONDS / 2) == 0


def test_a_signal_ends_the_server_in_time_whatever_its_clients_do(models):
    """The servers wait side by side, since each takes the whole grace period."""
    cases = [(1, signal.SIGTERM), (1, signal.SIGINT), (2, signal.SIGTERM), (2, signal.SIGINT)]
    endless = json.dumps({"inputs": [1e6]})
    with ExitStack() as stack:
        clients, workers = [], []
        for count, _ in cases:
            flags = f"--workers={count}", "--rest_api_timeout_in_ms=0"
            clients.append(client := stack.enter_context(serving(models, *flags)))
            stack.enter_context(unread_rest_answer(client))
            stack.enter_context(unread_grpc_answer(f"127.0.0.1:{client.port}"))
            for data in ("", "POST /", HEAD % (PREDICT, 9), "GET /healthz HTTP/1.1\r\n\r\n"):
                stack.enter_context(sent(client.rest_port, data))
            stack.enter_context(sent(client.port, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
            workers += support.workers_of(client)
        head = HEAD % ("/v1/models/spin:predict", len(endless))
        stack.enter_context(sent(clients[0].rest_port, head + endless))
        wait_for(lambda: clients[0].figure("tfcy_batch_size_count", model="spin"))
        os.kill(workers[0], signal.SIGSTOP)
        stack.callback(
            lambda: support.is_running(workers[0]) and os.kill(workers[0], signal.SIGKILL)
        )
        for client, (_, number) in zip(clients, cases, strict=True):
            client.process.send_signal(number)
        deadline = time.monotonic() + GRACE_SECONDS + 10
        assert [client.process.wait(deadline - time.monotonic()) for client in clients] == [0] * 4
        assert not any(map(support.is_running, workers))


def test_a_second_signal_ends_the_server_at_once(models):
    with serving(models, status=128 + signal.SIGINT) as client, unread_rest_answer(client):
        client.process.terminate()
        wait_for(lambda: "no longer ready" in client.log())
        client.process.send_signal(signal.SIGINT)
        client.process.wait(GRACE_SECONDS / 2)


@pytest.mark.parametrize(("workers", "number"), [(1, "SIGTERM"), (1, "SIGINT"), (2, "SIGTERM")])
def test_a_signal_ends_a_load_that_does_not_end(tmp_path, workers, number):
    os.mkfifo(config := tmp_path / "config")
    writers = []

    def is_being_read(_):
        with suppress(OSError):
            writers.append(os.open(config, os.O_WRONLY | os.O_NONBLOCK))
        return writers

    flags = f"--model_config_file={config}", f"--workers={workers}"
    with serving(*flags, is_up=is_being_read) as client:
        client.process.send_signal(getattr(signal, number))
        client.process.wait(GRACE_SECONDS / 2)
    os.close(*writers)
