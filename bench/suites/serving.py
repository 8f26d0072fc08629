"""`tfcy serve` beside other servers under wrk and h2load, and under more load than it can hold."""

import asyncio
import http.client
import json
import os
import re
import resource
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

import grpc
import numpy as np

import tfcy
from bench import report, workloads
from bench.report import Row
from bench.selection import chosen
from bench.servers import GRPC_INFER, GRPC_PREDICT, HOST, ROUTE
from bench.timing import Race, duration
from tests.serving.support import infer_request, predict_request
from tfcy.serving import messages
from tfcy.serving.protocols import tensors

CONNECTIONS, ROUNDS, TURN_SECONDS, OVERLOAD_SECONDS = 32, 7, 2, 28
OURS, EMPTY, MOSEC = "`tfcy serve`", "an empty application on uvicorn", "mosec with TensorFlow"
INFER = "/v2/models/default/infer"
GRPC_CALLS, GRPC_ROUNDS = 4096, 15
AIO, THREADS = "`grpc.aio`", "grpcio on threads"
_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
_SCRIPT = """
wrk.method, wrk.body = "POST", io.open("%s", "rb"):read("*a")
function done(summary, latency)
    local e = summary.errors
    print("RESULT", summary.duration / summary.requests, latency:percentile(50),
          latency:percentile(99), e.status + e.connect + e.read + e.write + e.timeout)
end
"""


def _post(body, port, _):
    with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("POST", ROUTE, body)
        response = connection.getresponse()
        return json.load(response) if response.status == 200 else None


def _call(method, request, _, port):
    with grpc.insecure_channel(f"{HOST}:{port}", _CHANNEL_OPTIONS) as channel:
        return channel.unary_unary(method)(request, 60)


def _free_ports():
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    grpc_port: int
    answer: dict | bytes


@contextmanager
def _started(kind, path, workers, ask):
    """Run a server, and yield it once `ask`, which takes its two ports, has got an answer."""
    port, grpc_port = _free_ports()
    arguments = ["bench.servers", kind, path, grpc_port if "grpc" in kind else port, workers]
    if kind == "tfcy":
        arguments = ["tfcy", "serve", path, f"--port={grpc_port}", f"--rest_api_port={port}"]
        arguments += [f"--host={HOST}", f"--workers={workers}"]
    command = [sys.executable, "-m", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet) as process:
        try:
            answer, deadline = None, time.monotonic() + 120
            while answer is None:
                assert process.poll() is None, f"{kind} has ended"
                assert time.monotonic() < deadline, f"{kind} does not answer"
                time.sleep(0.2)
                with suppress(ConnectionError, grpc.RpcError):
                    answer = ask(port, grpc_port)
            time.sleep(5 * (workers - 1) if kind == "mosec" else 0.5)  # for its other workers
            yield Server(process, port, grpc_port, answer)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def _awake(server):
    os.killpg(server.process.pid, signal.SIGCONT)
    yield
    time.sleep(0.2)
    os.killpg(server.process.pid, signal.SIGSTOP)  # so that polling costs the others nothing


def _turn(server, body, route=ROUTE, header="Accept: */*"):
    """Return the seconds for each request, and the median and 99th percentile of latency."""
    script, file = workloads.CACHE / "post.lua", workloads.CACHE / "post.body"
    file.write_bytes(body)
    script.write_text(_SCRIPT % file)
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{TURN_SECONDS}s", "-H", header, "-s", script]
    with _awake(server):
        printed = subprocess.check_output(
            [*command, f"http://{HOST}:{server.port}{route}"], text=True
        )
    *microseconds, failures = map(float, re.search("RESULT(.*)", printed)[1].split())
    assert not failures, printed
    return [value / 1e6 for value in microseconds]


def _only_input(path):
    [name] = tfcy.load(path, backend="tensorflow").default_signature.inputs
    return name


def _as_json(array):
    return json.dumps({"instances": array.tolist()}).encode()


def _compare():
    path, x = workloads.saved_model("small"), workloads.ordinary((1, 32))
    body, expected = _as_json(x), tfcy.load(path)(x)["output_0"]
    kinds = {
        OURS: ("tfcy", [1]),
        "`tfcy serve --workers=2`": ("tfcy", [2]),
        EMPTY: ("uvicorn", [1]),
        "an empty application on granian": ("granian", [1]),
        MOSEC: ("mosec", sorted({1, os.cpu_count()})),
    }
    with ExitStack() as stack:
        rivals = {}
        for name, (kind, settings) in kinds.items():
            tried = []
            for workers in settings:
                server = stack.enter_context(_started(kind, path, workers, partial(_post, body)))
                if "empty" not in name:
                    np.testing.assert_allclose(server.answer["predictions"], expected, atol=1e-5)
                tried.append((_turn(server, body), server.port, server))
            rivals[name] = partial(_turn, min(tried)[-1], body)

        path, image = workloads.saved_model("mobilenet"), workloads.ordinary((1, 224, 224, 3))
        text = _as_json(image)
        server = stack.enter_context(_started("tfcy", path, 1, partial(_post, text)))
        item = {"name": _only_input(path), "datatype": "FP32", "shape": image.shape}
        item["parameters"] = {"binary_data_size": image.nbytes}
        head = json.dumps({"inputs": [item], "parameters": {"binary_data_output": True}}).encode()
        header = f"Inference-Header-Content-Length: {len(head)}"
        binary = partial(_turn, server, head + image.tobytes(), INFER, header)
        rivals["MobileNetV2, a 224×224 image as binary data"] = binary
        rivals["the same image as JSON"] = partial(_turn, server, text)
        binary()

        turns = {name: [] for name in rivals}
        for _ in range(ROUNDS):
            for name, turn in rivals.items():
                turns[name].append(turn())
    return turns


def _metric(server, pattern):
    """Return the sum of the samples whose names and labels match."""
    with closing(http.client.HTTPConnection(HOST, server.port, timeout=60)) as connection:
        connection.request("GET", "/monitoring/prometheus/metrics")
        page = connection.getresponse().read().decode()
    return sum(map(float, re.findall(f"^{pattern} (.*)", page, re.M)))


def _resident_megabytes(server):
    return _metric(server, "process_resident_memory_bytes") / 1e6


class GrpcCase(NamedTuple):
    key: str
    label: str
    model: str = "small"
    method: str = GRPC_PREDICT
    as_content: bool = True
    connections: int = 4
    streams: int = 8  # of each connection


GRPC_CASES = [
    GrpcCase("grpc:predict", "`Predict`, 32 calls at a time"),
    GrpcCase("grpc:one", "one call at a time", connections=1, streams=1),
    GrpcCase("grpc:infer", "Triton's `ModelInfer`", method=GRPC_INFER),
    GrpcCase("grpc:ranker", "the ranker", "ranker", as_content=False),
    GrpcCase("grpc:clicks", "the click model", "clicks"),
]


def _h2load_turn(server, case, file):
    """Return the seconds for each call. A call that fails has status 200 too, but no message."""
    command = ["h2load", f"-n{GRPC_CALLS}", f"-c{case.connections}", f"-m{case.streams}"]
    command += ["-d", file, "-H", "content-type: application/grpc", "-H", "te: trailers"]
    with _awake(server):
        url = f"http://{HOST}:{server.grpc_port}{case.method}"
        printed = subprocess.check_output([*command, url], text=True)
    received = int(re.search(r"\((\d+)\) data", printed)[1])
    assert received == GRPC_CALLS * len(_framed(server.answer)), printed
    return 1 / float(re.search(r"([\d.]+) req/s", printed)[1])


def _framed(message):
    return len(message).to_bytes(5, "big") + message  # The first byte says "not compressed".


def _grpc_request(case):
    """Return a request of one row, and the model's only output for it."""
    signature = tfcy.load(workloads.saved_model(case.model)).default_signature
    inputs = {}
    for key, spec in signature.inputs.items():
        values = 10 * workloads.ordinary((1, *spec.shape[1:]))
        is_text = spec.dtype.hasobject
        inputs[key] = np.full(values.shape, b"w7", object) if is_text else values.astype(spec.dtype)
    build = partial(predict_request, as_content=case.as_content)
    request = (infer_request if case.method == GRPC_INFER else build)(**inputs)
    [output] = signature(inputs).values()
    return request.SerializeToString(), output


def _only_output(case, answer):
    if case.method == GRPC_INFER:
        [raw] = messages.find("inference.ModelInferResponse").FromString(answer).raw_output_contents
        return np.frombuffer(raw, np.float32)[None]
    [output] = tensors.decode_all(messages.PredictResponse.FromString(answer).outputs).values()
    return output


def _race_grpc(case):
    """Race `tfcy serve` against grpcio's two servers, which answer with the same bytes."""
    request, expected = _grpc_request(case)
    request_file, answer_file = workloads.CACHE / "grpc.request", workloads.CACHE / "grpc.answer"
    request_file.write_bytes(_framed(request))
    ask, path = partial(_call, case.method, request), workloads.saved_model(case.model)
    turn = partial(_h2load_turn, case=case, file=request_file)
    with ExitStack() as stack:
        ours = stack.enter_context(_started("tfcy", path, 1, ask))
        answer_file.write_bytes(ours.answer)

        def start(kind, workers):
            return stack.enter_context(_started(kind, answer_file, workers, ask))

        servers = {OURS: ours, AIO: start("grpc_aio", 1)}
        for server in servers.values():
            turn(server)
        servers[THREADS] = min([start("grpc_threads", n) for n in (1, 2, 8)], key=turn)
        rounds = [list(map(turn, servers.values())) for _ in range(GRPC_ROUNDS)]
        with _awake(ours):
            answer = ask(ours.port, ours.grpc_port)
            succeeded = _metric(ours, 'tfcy_request_seconds_count{code="OK".*"grpc"}')
    np.testing.assert_allclose(_only_output(case, answer), expected, atol=1e-5)
    assert succeeded == (GRPC_ROUNDS + 1) * GRPC_CALLS + 2
    return Race(dict(zip(servers, zip(*rounds, strict=True), strict=True)))


def _grpc_section(cases):
    rows, targets = [], []
    for case in cases:
        race = _race_grpc(case)
        ratios = [f"{race.ratio(rival, OURS):.2f}" for rival in (AIO, THREADS)]
        rows.append([case.label, f"{1 / race.seconds(OURS):,.0f}", *ratios])
        if case is GRPC_CASES[0]:
            rival = min(AIO, THREADS, key=race.seconds)
            targets.append(report.faster("gRPC Predict", race, OURS, rival, 0.8))
    header = ["gRPC", "Calls a second", f"Share of {AIO}", f"Of {THREADS}"]
    return report.Section(report.table(header, rows), targets)


async def _offer(server, body, request, rate):
    """Send requests at a fixed rate, whatever comes back, over the two protocols in turn."""
    head = f"POST {ROUTE} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    outcomes, memory, tasks = Counter(), [], []
    target = f"{HOST}:{server.grpc_port}"
    channels = [grpc.aio.insecure_channel(target, _CHANNEL_OPTIONS) for _ in range(16)]

    async def over_rest(_):
        reader, writer = await asyncio.open_connection(HOST, server.port)
        writer.write(head.encode() + body)
        outcomes[int((await reader.read()).split()[1])] += 1
        writer.close()

    async def over_grpc(i):
        call = channels[i // 2 % len(channels)].unary_unary(GRPC_PREDICT)(request)
        outcomes[(await call.code()).name] += 1

    start = time.monotonic()
    for i in range(int(rate * OVERLOAD_SECONDS)):
        await asyncio.sleep(start + i / rate - time.monotonic())
        tasks.append(asyncio.create_task((over_grpc if i % 2 else over_rest)(i)))
        if i % int(rate) == 0:
            memory.append(asyncio.create_task(asyncio.to_thread(_resident_megabytes, server)))
    await asyncio.gather(*tasks)
    await asyncio.gather(*(channel.close() for channel in channels))
    return outcomes, await asyncio.gather(*memory)


def _overload(workers):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    path, x = workloads.saved_model("heavy"), np.float32([1])
    request = predict_request(**{_only_input(path): x}).SerializeToString()
    with _started("tfcy", path, workers, partial(_post, body := _as_json(x))) as server:
        capacity = 1 / min(_turn(server, body) for _ in range(2))[0]
        with _awake(server):
            time.sleep(1)
            outcomes, memory = asyncio.run(_offer(server, body, request, 2 * capacity))
    quarter = len(memory) // 4
    early, late = max(memory[2 * quarter : 3 * quarter]), max(memory[3 * quarter :])
    yield Row(
        f"memory with `--workers={workers}`, at twice its {capacity:.0f} requests a second",
        f"last {quarter} s: {late:.0f} MB",
        f"the {quarter} s before: {early:.0f} MB",
        f"{late / early:.3f}× the memory",
        "the same, within 2%",
        late / early < 1.02,
    )
    answered, refused = outcomes[200] + outcomes["OK"], outcomes[503] + outcomes["UNAVAILABLE"]
    others = outcomes.total() - answered - refused
    figure = f"{answered} answered, {refused} refused, {others} other"
    met = outcomes[503] > 0 and outcomes["UNAVAILABLE"] > 0 and not others
    yield Row("the requests of that load", "", "", figure, "the excess is refused", met)


def section(only=None):
    over_grpc = _grpc_section(chosen(GRPC_CASES, only))
    if only:
        return over_grpc
    turns = _compare()
    race = Race({name: [turn[0] for turn in results] for name, results in turns.items()})
    rows = []
    for name, results in turns.items():
        seconds, p50, p99 = map(statistics.median, zip(*results, strict=True))
        rows.append([name, f"{1 / seconds:,.0f}", duration(p50), duration(p99)])
    targets = [
        report.faster("each request", race, OURS, EMPTY, 1),
        report.faster("each request", race, OURS, MOSEC, 2),
        *over_grpc.targets,
        *_overload(1),
        *_overload(2),
    ]
    servers = report.table(["Server", "Requests a second", "p50", "p99"], rows)
    return report.Section(f"{servers}\n\n{over_grpc.text}", targets)
