"""A real server's limits, with loads far past them, while its memory and time are capped."""

import gzip
import itertools
import resource
import socket
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import grpc
import numpy as np
import pytest

import tfcy
from tests.serving.support import (
    GRPC_PREDICT,
    PREDICT,
    add_version,
    adder,
    memory_of,
    predict_request,
    serving,
)
from tests.support import const, op, placeholder, slow_product, wait_for
from tfcy.serving import messages
from tfcy.serving.protocols import wire

pytestmark = pytest.mark.slow

MEGABYTE = bytes(1 << 20)
FEW_PENDING_BYTES = f"--max_pending_bytes={100 << 20}"
OUTPUTS = [f"y{i}" for i in range(10)]


@contextmanager
def capped(base, graph, *flags):
    """Serve a model of one row of `x`. It must still answer at the end."""
    add_version(base, 1, graph)
    with serving(base, *flags) as client:
        row = predict_request(x=np.float32([1]))
        answers = client.predict(row), client.ok(PREDICT, {"inputs": [1]})
        resident = memory_of(client.process, "VmRSS")
        # The hard cap also counts the 8 MB that each new thread reserves for its stack.
        most = memory_of(client.process, "VmData") + (1 << 30)
        resource.prlimit(client.process.pid, resource.RLIMIT_DATA, (most, most))
        resource.prlimit(client.process.pid, resource.RLIMIT_CPU, (60, 60))
        yield client
        assert (client.predict(row), client.ok(PREDICT, {"inputs": [1]})) == answers
        assert memory_of(client.process, "VmHWM") - resident < 400 << 20


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tmp_path_factory.mktemp("versions")


@pytest.fixture(scope="module")
def server(base):
    x = placeholder(graph := tfcy.Graph(), shape=[1])
    for name in OUTPUTS:
        op("Neg", x, name=name)
    with capped(base, graph, FEW_PENDING_BYTES, "--file_system_poll_wait_seconds=0.05") as client:
        yield client


@pytest.fixture(scope="module")
def parser(tmp_path_factory):
    """A server of its own, since the allocator keeps some memory from each kind of load."""
    with capped(tmp_path_factory.mktemp("parser"), adder(1)) as client:
        yield client


def outcomes(client, requests):
    predict = client.channel.unary_unary(GRPC_PREDICT)
    calls = [predict.future(request, timeout=60) for request in requests]
    return Counter(call.code().name for call in calls)


def test_headers_without_end(server):
    with socket.create_connection(("127.0.0.1", server.rest_port), 60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nPadding: ")
        with pytest.raises(ConnectionError):
            connection.sendall(b"x" * (600 << 20))


def test_many_bodies_at_once(server):
    head = f"POST {PREDICT} HTTP/1.1\r\nContent-Length: {31 << 20}\r\n\r\n".encode()
    with ExitStack() as stack:
        address = "127.0.0.1", server.rest_port
        connections = [
            stack.enter_context(socket.create_connection(address, 60)) for _ in range(30)
        ]
        for connection in connections:
            with suppress(ConnectionError):
                for piece in [head, *[MEGABYTE] * 30]:
                    connection.sendall(piece)
        assert connections[-1].recv(100).startswith(b"HTTP/1.1 503")
    wait_for(lambda: "tfcy_pending_bytes 0.0" in server.metrics())


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_a_grpc_message(server, compression):
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        server.channel.unary_unary(GRPC_PREDICT)(bytes(600 << 20), 60, compression=compression)


@pytest.mark.parametrize(
    ("path", "key", "item", "encoding"),
    [
        (PREDICT, "instances", "[]", "utf-8"),
        (PREDICT, "instances", '"ab"', "utf-8"),
        (PREDICT, "instances", '{"x":[1]}', "utf-8"),
        (PREDICT, "instances", '"\u2200",{}', "utf-16"),  # That character has the byte of a quote.
        ("/v1/models/default:classify", "examples", "{}", "utf-8"),
        ("/v1/models/default:regress", "examples", '{"x":1.5}', "utf-8"),
        ("/v2/models/default/infer", "inputs", "{}", "utf-8"),
    ],
)
def test_a_small_body_that_stands_for_millions_of_objects(parser, path, key, item, encoding):
    text = f'{{"{key}":[{(item + ",") * (30_000_000 // (len(item) + 1))}0]}}'
    body = gzip.compress(text.encode(encoding), 1)
    status, answer = parser.rest(path, body, {"Content-Encoding": "gzip"})
    assert (status, "separate values" in answer["error"]) == (429, True), answer


def test_bad_json_beside_a_long_array(parser):
    status, answer = parser.rest(PREDICT, b'{"inputs": [%b1.5] x' % (b"1.5," * 12_000_000))
    assert (status, answer["error"]) == (400, "invalid JSON: Expecting ',' delimiter")


def test_a_long_string_among_numbers(parser):
    status, answer = parser.rest(PREDICT, {"inputs": [1] * 20_000 + ["a" * 50_000]})
    assert (status, "strings and numbers" in answer["error"]) == (400, True), answer


@pytest.mark.parametrize(
    ("method", "path", "item"),
    [
        ("Regress", "input example_list", b"\x0a\0"),
        ("Predict", "", b"\x12\0"),
        ("Predict", "inputs value int64_val", b"\0\0"),
        ("Predict", "inputs value", b"\x42\0"),
    ],
)
def test_a_message_of_millions_of_fields(server, method, path, item):
    service = messages.POOL.FindServiceByName("tensorflow.serving.PredictionService")

    def wrap(message_type, names):
        if not names:
            return [item * 20_000_000]
        inner = message_type.fields_by_name[names[0]].message_type
        return wire.field(message_type, names[0], wrap(inner, names[1:]))

    request = b"".join(wrap(service.methods_by_name[method].input_type, path.split()))
    with pytest.raises(grpc.RpcError, match=r"RESOURCE_EXHAUSTED(?s:.*)separate values"):
        server.channel.unary_unary(f"/{service.full_name}/{method}")(request, 60)


def test_output_filters(server):
    requests = [predict_request(x=np.float32([1])) for _ in range(252)]
    for request, names in zip(requests, itertools.combinations(OUTPUTS, 5), strict=True):
        request.output_filter.extend(names)
    counts = outcomes(server, [request.SerializeToString() for request in requests])
    assert counts == {"OK": 16, "RESOURCE_EXHAUSTED": 236}


def test_instances_for_a_model_of_one_row(server):
    status, answer = server.rest(PREDICT, {"instances": [1] * 10**6})
    assert (status, "1000000" in answer["error"]) == (400, True), answer


def test_warm_up_records(server, base, tmp_path):
    tfcy.summary.create_file_writer(tmp_path).close()  # an event file holds TFRecords
    records = next(tmp_path.iterdir()).read_bytes() * 10**4
    version = add_version(tmp_path, 2)
    (version / "assets.extra").mkdir()
    with (version / "assets.extra" / "tf_serving_warmup_requests").open("wb") as stream:
        stream.writelines([records] * 20)
    version.rename(base / "2")
    wait_for(lambda: "more than 1000 records" in str(server.ok("/v1/models/default")))


@pytest.mark.parametrize(
    ("flag", "count", "size"),
    [
        ("--max_queue=4", 3000, 1),
        (FEW_PENDING_BYTES, 80, 2 << 20),
        (FEW_PENDING_BYTES, 900, 1 << 18),
    ],
)
def test_a_burst_of_calls(tmp_path, flag, count, size):
    y, _ = slow_product(graph := tfcy.Graph())
    graph_def = graph.as_graph_def()
    first = op("Max", placeholder(graph := tfcy.Graph(), shape=[None]), const(graph, 0, "i4"))
    [y] = graph.import_graph_def(graph_def, {"seed:0": first}, [y.name])
    op("Max", y, const(graph, [0, 1], np.int32), name="y")
    request = predict_request(as_content=True, x=np.ones(size, np.float32)).SerializeToString()
    with capped(tmp_path, graph, flag) as client:
        assert set(outcomes(client, [request] * count)) == {"OK", "UNAVAILABLE"}
