import asyncio
import gzip
import json
import re
import socket
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.routing import Mount

import tfcy
from tests.serving.support import PREDICT, Client, add_version, serving
from tests.support import DIGITS, assert_same, floats, wait_for
from tfcy.serving import ModelServer, Options
from tfcy.serving.repository.event_loop_runner import EventLoopRunner
from tfcy.serving.repository.signature_queue import SignatureQueue


def route(model):
    return f"/v1/models/{model}:predict"


def test_every_float32_survives_the_round_trip(server):
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    values = np.concatenate(
        [bits[np.isfinite(bits)], np.float32([-0.0, 7.038531e-26, 3.4028235e38])]
    )
    for tail in ([], [float("nan")]):  # each has a parser and a writer of its own
        answer = server.ok(route("float32"), {"inputs": values.tolist() + tail})["outputs"]
        assert np.float32(answer[: len(values)]).tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("model", "text"),
    [
        ("float32", "[NaN,Infinity,-Infinity,1.5]"),
        ("float32", "[[],[]]"),
        ("float32", "[0.1,0.33333334,NaN,7.0385307e-26]"),
        ("float16", "0.5"),
        ("float16", "[0.1,-0.0,1.001,Infinity]"),
        ("int64", "[9223372036854775807,-9223372036854775808]"),
        ("bool", "[[true],[false]]"),
        ("string", '["a\\u0000","\\"</script>",{"b64":"/w=="}]'),
    ],
)
def test_values_come_back_as_they_went(server, model, text):
    answer = server.raw(route(model), f'{{"inputs":{text}}}'.encode())
    assert answer == (200, f'{{"outputs":{text}}}'.encode())


@pytest.mark.parametrize(
    "body",
    [
        '{"instances": [%s]}',
        '{"inputs": {"x": [%s]}}',
        '{"instances": [%s], "unused": NaN}',
        '{"instances": [%s], "unused": "\\u0000"}',  # Its numbers are read one by one.
    ],
)
def test_a_number_beyond_float32_is_an_infinity(server, body):
    numbers = f"1.7976931348623157e308, -1e39, {10**39}, 1e999, 3.4028235677973366e38, 3.4028235e38"
    expected = np.float32([np.inf, -np.inf, np.inf, np.inf, np.inf, 3.4028235e38])
    for model in ("default", "default", "float32"):  # The second may take the fast path.
        [answer] = server.ok(route(model), (body % numbers).encode()).values()
        assert np.float32(answer).tolist() == expected.tolist()
    rows = [{"x": 1e39}, {"x": -(10**39)}]
    assert server.ok(PREDICT, {"instances": rows}) == {"predictions": [np.inf, -np.inf]}


@pytest.mark.parametrize("shape", [(9_000,), (2, 9_000), (1, 1, 70_000), (3_000, 30)])
def test_long_answers_are_whole(server, shape):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    texts = numbers.astype(str).tolist()
    assert server.ok(route("string"), {"inputs": texts}) == {"outputs": texts}
    for model in ("int64", "float16"):
        values = (numbers % 2000).tolist()
        assert server.ok(route(model), {"inputs": values}) == {"outputs": values}
    rows = [{"a": [i, 1], "b": str(i)} for i in range(shape[0])]
    answer = server.ok(route("pair"), {"instances": rows})["predictions"]
    assert [(row["negated"], row["text"]) for row in answer] == [
        ([-i, -1], str(i)) for i in range(shape[0])
    ]


def test_several_inputs_and_outputs(server):
    rows = [{"a": [1, 2], "b": "é"}, {"a": [3, 4], "b": {"b64": "YQ==\n"}}]
    assert server.ok(route("pair"), {"instances": rows})["predictions"] == [
        {"negated": [-1, -2], "text": "é", "text_bytes": {"b64": "w6k="}},
        {"negated": [-3, -4], "text": "a", "text_bytes": {"b64": "YQ=="}},
    ]
    answer = server.ok(route("pair"), {"inputs": {"a": [[1, 2]], "b": ["x", "y"]}})["outputs"]
    assert (answer["negated"], answer["text"]) == ([[-1, -2]], ["x", "y"])


def test_a_saved_model_without_versions(server):
    expected = tfcy.load(DIGITS)(floats(3, 8, 8))
    answer = server.ok(route("digits/versions/1"), {"inputs": floats(3, 8, 8).tolist()})["outputs"]
    assert_same({k: np.array(v, expected[k].dtype) for k, v in answer.items()}, expected)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (PREDICT, b"", 400, "invalid JSON"),
        (PREDICT, b'{"instances": [1,', 400, "invalid JSON"),
        (PREDICT, b"\xff\xfe\xfd", 400, "invalid JSON"),
        (PREDICT, b"[1]", 400, "JSON object"),
        (PREDICT, b'{"inputs": [1], "inputs": [2]}', 400, "twice"),
        (PREDICT, b'{"instances": [{"x": 1, "x": 2}]}', 400, "twice"),
        (PREDICT, b'{"inputs": ' + b"[" * 100_000, 400, "nested too deeply"),
        (route("float32"), b'{"inputs": ' + b"[" * 70 + b"]" * 70 + b"}", 400, "dimension"),
        (route("string"), b'{"inputs": ' + b"[" * 70 + b"]" * 70 + b"}", 400, "input 'x'"),
        (PREDICT, {}, 400, "exactly one"),
        (PREDICT, {"inputs": [1], "instances": [1]}, 400, "exactly one"),
        (PREDICT, {"instances": []}, 400, "at least one row"),
        (PREDICT, {"instances": 1}, 400, "at least one row"),
        (PREDICT, {"instances": [[1], [2, 3]]}, 400, "regular array"),
        (PREDICT, {"instances": [[1, 2]]}, 400, r"expected shape \(None,\)"),
        (PREDICT, {"instances": [1, None]}, 400, "input 'x'"),
        (PREDICT, {"instances": ["1"]}, 400, "got strings"),
        (PREDICT, {"instances": [1, True]}, 400, "true or false"),
        (PREDICT, {"instances": [10**400]}, 400, "overflows"),
        (route("float16"), {"instances": [1e5]}, 400, "overflows"),
        (PREDICT, {"instances": [1, "a"]}, 400, "input 'x'.*both strings and numbers"),
        (PREDICT, {"instances": [{"x": 1, "z": 2}]}, 400, "unknown input 'z'"),
        (PREDICT, {"instances": [{"x": 1}, 2]}, 400, "row 1"),
        (PREDICT, {"inputs": {"z": [1]}}, 400, "missing input 'x'"),
        (PREDICT, {"inputs": [1], "signature_name": 1}, 400, "signature_name"),
        (PREDICT, {"inputs": [1], "signature_name": "no"}, 400, "'no' not found"),
        (route("int64"), {"inputs": [1.0]}, 400, "does not cast"),
        (route("int64"), {"inputs": [2**63]}, 400, "overflows"),
        (route("bool"), {"inputs": [1]}, 400, "does not cast"),
        (route("string"), {"inputs": [1]}, 400, "input 'x'"),
        (route("string"), {"inputs": ["\ud800"]}, 400, "input 'x'"),
        (route("string"), {"inputs": [{"b64": "*"}]}, 400, "base64"),
        (route("pair"), {"instances": [[1, 2]]}, 400, "no name"),
        (route("total"), {"instances": [1, 2]}, 400, "'total' has no rows"),
        (route("x"), {"inputs": [1]}, 404, r"^Servable not found for request: Latest\(x\)$"),
        (route("..%2F..%2Fetc"), {"inputs": [1]}, 400, "Malformed"),
        (route("default/versions/2"), {"inputs": [1]}, 404, r"Specific\(default, 2\)"),
        (route("default/labels/new"), {"inputs": [1]}, 400, "label: new"),
        ("/v1/models/x", None, 404, "any versions of model x"),
        ("/v1/models/default/versions/" + "9" * 19, None, 404, "version 9"),
        (PREDICT, None, 404, "default:predict"),
        ("/v1/models/default", {}, 400, "Malformed request: POST"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests(server, path, body, status, words):
    actual, answer = server.rest(path, body)
    assert (actual, list(answer)) == (status, ["error"])
    assert re.search(words, answer["error"]), answer


@pytest.mark.parametrize(
    ("coding", "pack"),
    [("X-GZip", gzip.compress), ("deflate", zlib.compress), ("identity", bytes)],
)
def test_content_codings(server, coding, pack):
    answer = server.rest(PREDICT, pack(b'{"inputs": [1]}'), {"Content-Encoding": coding})
    assert answer == (200, {"outputs": [2]})


def test_an_upgrade_is_declined_and_other_routes_are_not_found(server):
    upgrade = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    assert server.rest(PREDICT, {"inputs": [1]}, upgrade) == (200, {"outputs": [2]})
    assert [server.rest(path)[0] for path in ("/", "/v1/other", "/v2/other")] == [404, 400, 404]


def test_the_fast_path_answers_and_counts_as_the_usual_way_does(server):
    def answers(end):
        rows = ["[0.1, -1]", "[1e39]", "[[1]]", "[3e38, 1e-30]", "[1, 2"]
        return [
            server.raw(PREDICT, f'{{"instances": {row}}}{end}'.encode())[1][:40] for row in rows
        ]

    counted = server.figure("tfcy_batch_size_sum", model="default")
    assert answers("  ") == answers("")  # the spaces make a body unusual
    assert server.figure("tfcy_batch_size_sum", model="default") >= counted + 8


def post_in_process(app, body, headers):
    """Return the status and the JSON with which an ASGI application answers a prediction."""
    sent = []

    async def post():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        encoded = [(key.encode(), str(value).encode()) for key, value in headers.items()]
        scope = {"type": "http", "method": "POST", "path": PREDICT, "headers": encoded}
        await app(scope, messages.get, send)

    async def send(message):
        sent.append(message)

    asyncio.run(post())
    return sent[0]["status"], json.loads(sent[1]["body"])


def predict_in_process(app, document):
    body = json.dumps(document).encode()
    return post_in_process(app, body, {"content-length": len(body)})


def test_the_fast_path_sees_a_variable_that_another_signature_wrote(tmp_path, monkeypatch):
    weights = tfcy.Variable(np.float32([[1], [1]]))

    def write(x):
        return {"y": weights.assign(x)}

    signatures = {
        "serving_default": tfcy.function(lambda x: x @ weights, [tfcy.TensorSpec([None, 2])]),
        "write": tfcy.function(write, [tfcy.TensorSpec([2, 1])]),
    }
    tfcy.save(signatures, tmp_path / "1")
    # A busy machine must not make the model look too slow for the fast path.
    monkeypatch.setattr(SignatureQueue, "_time", lambda *_: 1e-6)
    monkeypatch.setattr(EventLoopRunner, "pause", lambda *_: None)
    with ModelServer(tmp_path) as models:
        request = {"instances": [[1, 2]]}
        assert predict_in_process(models.app, request) == (200, {"predictions": [[3]]})
        for value in (2, 5):
            update = {"signature_name": "write", "inputs": [[value], [value]]}
            assert predict_in_process(models.app, update)[0] == 200
            begun = models._budget.begun
            for _ in range(2):  # The first finds the packed weights stale, and the second does not.
                answer = predict_in_process(models.app, request)
                assert answer == (200, {"predictions": [[3 * value]]})
            assert models._budget.begun == begun  # Only the fast path makes no reservation.


def test_a_model_for_one_row_whose_outputs_differ_in_length(tmp_path):
    def count(x):
        return {"y": tfcy.ops.fill([1, x[0]], 1)}

    tfcy.save(tfcy.function(count, [tfcy.TensorSpec([1], "int32")]), tmp_path / "1")
    with ModelServer(tmp_path) as models:
        answer = predict_in_process(models.app, {"instances": [2, 2]})
        assert answer == (200, {"predictions": [[1, 1], [1, 1]]})
        status, answer = predict_in_process(models.app, {"instances": [1, 2]})
        assert (status, "one instance at a time" in answer["error"]) == (400, True)


def test_the_limit_holds_for_chunks_that_declare_a_small_length(tmp_path):
    add_version(tmp_path, 1)
    body = b'{"inputs": [1]}' + b" " * 2000
    headers = {"content-length": 9, "transfer-encoding": "chunked"}
    with ModelServer(tmp_path, options=Options(max_body_bytes=1000)) as models:
        assert post_in_process(models.app, body, headers)[0] == 413
    with serving(tmp_path, "--max_body_bytes=1000") as client:  # granian drops the length itself.
        chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        assert client.raw(PREDICT, chunks, headers)[0] == 413


def test_names_are_percent_decoded(server):
    assert server.ok(route("d%65fault"), {"inputs": [1]}) == {"outputs": [2]}


def test_the_limit_on_a_body(server):
    with socket.create_connection(("127.0.0.1", server.rest_port), 60) as connection:
        connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nContent-Length: {10**12}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert server.raw(PREDICT, iter([b" " * 1_000_000] * 5))[0] == 413  # in chunks
    compressed = {"Content-Encoding": "gzip"}
    assert server.rest(PREDICT, gzip.compress(b" " * 50_000_000, 1), compressed)[0] == 413
    body = gzip.compress(b'{"inputs": [1]}')
    assert server.rest(PREDICT, body[:-4], compressed)[0] == 400
    assert server.rest(PREDICT, body + b"more", compressed)[0] == 400
    stored = gzip.compress(b'{"inputs": [1]}' + b" " * 3_000_000, 0)  # It is unpacked in parts.
    assert server.rest(PREDICT, stored, compressed) == (200, {"outputs": [2]})
    assert server.rest(PREDICT, body, compressed) == (200, {"outputs": [2]})


def test_the_limit_on_headers(server):
    with socket.create_connection(("127.0.0.1", server.rest_port), 60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nPadding: " + b"x" * 65_520)
        assert connection.recv(100).startswith(b"HTTP/1.1 431 Request Header Fields Too Large")


def test_metrics_count_requests_and_hold_no_clients_text(server):
    def counts():
        families = text_string_to_metric_families(server.metrics())
        samples = [s for f in families for s in f.samples if s.name == "tfcy_request_seconds_count"]
        return {
            tuple(s.labels[k] for k in ("model", "protocol", "method", "code")): s.value
            for s in samples
        }

    before = counts()
    server.ok(PREDICT, {"inputs": [1]})
    _, answer = server.rest(route("evil%22%0A%1B"), {"inputs": [1]})
    assert answer["error"].endswith('Latest(evil"\n\x1b)')
    changed = {key: n - before.get(key, 0) for key, n in counts().items() if n != before.get(key)}
    assert changed == {
        ("default", "rest", "predict", "OK"): 1,
        ("", "rest", "predict", "NOT_FOUND"): 1,
    }
    assert "evil" not in server.metrics() + server.log()
    assert "tfcy_pending_bytes 0.0" in server.metrics()


def test_both_ports_are_on_loopback_only(server):
    lines = [
        line
        for name in ("tcp", "tcp6")
        for line in Path("/proc/net", name).read_text().splitlines()
    ]
    listening = [line.split()[1] for line in lines if line.split()[3] == "0A"]
    for port in (server.port, server.rest_port):
        [address] = [item for item in listening if item.endswith(f":{port:04X}")]
        assert address.partition(":")[0] in ("0100007F", "0000000000000000FFFF00000100007F")


def test_it_mounts_in_another_application(tmp_path):
    add_version(tmp_path, 3)

    async def load():  # as a lifespan handler would
        return ModelServer(tmp_path, name="adder")

    with asyncio.run(load()) as models, socket.create_server(("127.0.0.1", 0)) as listener:
        app = Starlette(routes=[Mount("/tf", models.app)])
        host = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", loop="asyncio"))
        client = Client(None, 0, listener.getsockname()[1], None)
        thread = threading.Thread(target=host.run, args=([listener],))
        thread.start()
        try:
            wait_for(lambda: host.started)
            assert client.ok("/tf" + route("adder"), {"inputs": [1]}) == {"outputs": [4]}
            assert json.loads(client.raw("/tf/readyz")[1]) == {}
            models.close()
            assert client.rest("/tf" + route("adder"), {"inputs": [1]})[0] == 503
            assert client.rest("/tf/readyz")[0] == 503
        finally:
            host.should_exit = True
            thread.join()
