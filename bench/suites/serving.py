"""`tfcy serve` beside other servers under wrk, and under more load than it can hold."""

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
import uvloop

import tfcy
from bench import report, workloads
from bench.report import Row
from bench.servers import HOST, ROUTE
from bench.timing import Race, duration
from tests.serving.support import predict_request

CONNECTIONS, ROUNDS, TURN_SECONDS, OVERLOAD_SECONDS = 32, 7, 2, 28
OURS, EMPTY, MOSEC = "`tfcy serve`", "an empty application on uvicorn", "mosec with TensorFlow"
INFER, GRPC_PREDICT = "/v2/models/default/infer", "/tensorflow.serving.PredictionService/Predict"
_SCRIPT = """
wrk.method, wrk.body = "POST", io.open("%s", "rb"):read("*a")
function done(summary, latency)
    local e = summary.errors
    print("RESULT", summary.duration / summary.requests, latency:percentile(50),
          latency:percentile(99), e.status + e.connect + e.read + e.write + e.timeout)
end
"""


def _post(port, body):
    with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("POST", ROUTE, body)
        response = connection.getresponse()
        return json.load(response) if response.status == 200 else None


def _free_ports():
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    grpc_port: int
    answer: dict


@contextmanager
def _started(kind, path, workers, body):
    port, grpc_port = _free_ports()
    arguments = ["bench.servers", kind, path, port, workers]
    if kind == "tfcy":
        arguments = ["tfcy", "serve", path, f"--port={grpc_port}", f"--rest_api_port={port}"]
        arguments += [f"--workers={workers}"]
    command = [sys.executable, "-m", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet) as process:
        try:
            answer, deadline = None, time.monotonic() + 120
            while answer is None:
                assert process.poll() is None, f"{kind} has ended"
                assert time.monotonic() < deadline, f"{kind} does not answer"
                time.sleep(0.2)
                with suppress(ConnectionError):
                    answer = _post(port, body)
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


def _channel(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.aio.insecure_channel(f"{HOST}:{server.grpc_port}", options)


def _grpc_turn(server, request):
    latencies = []

    async def call_in_a_loop(predict, end):
        while (start := time.monotonic()) < end:
            await predict(request)
            latencies.append(time.monotonic() - start)

    async def load():
        async with _channel(server) as channel:
            predict, end = channel.unary_unary(GRPC_PREDICT), time.monotonic() + TURN_SECONDS
            await asyncio.gather(*(call_in_a_loop(predict, end) for _ in range(CONNECTIONS)))

    with _awake(server):
        uvloop.run(load())
    return [TURN_SECONDS / len(latencies), *np.percentile(latencies, [50, 99])]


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
                server = stack.enter_context(_started(kind, path, workers, body))
                if "empty" not in name:
                    np.testing.assert_allclose(server.answer["predictions"], expected, atol=1e-5)
                tried.append((_turn(server, body), server.port, server))
            rivals[name] = partial(_turn, min(tried)[-1], body)
        request = predict_request(as_content=True, **{_only_input(path): x}).SerializeToString()
        rivals["`tfcy serve`, over gRPC"] = partial(_grpc_turn, rivals[OURS].args[0], request)

        path, image = workloads.saved_model("mobilenet"), workloads.ordinary((1, 224, 224, 3))
        server = stack.enter_context(_started("tfcy", path, 1, text := _as_json(image)))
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


def _resident_megabytes(server):
    with closing(http.client.HTTPConnection(HOST, server.port, timeout=60)) as connection:
        connection.request("GET", "/monitoring/prometheus/metrics")
        page = connection.getresponse().read().decode()
    return float(re.search("^process_resident_memory_bytes (.*)", page, re.M)[1]) / 1e6


async def _offer(server, body, request, rate):
    """Send requests at a fixed rate, whatever comes back, over the two protocols in turn."""
    head = f"POST {ROUTE} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    outcomes, memory, tasks = Counter(), [], []
    channels = [_channel(server) for _ in range(16)]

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
    with _started("tfcy", path, workers, body := _as_json(x)) as server:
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


def section():
    turns = _compare()
    race = Race({name: [turn[0] for turn in results] for name, results in turns.items()})
    rows = []
    for name, results in turns.items():
        seconds, p50, p99 = map(statistics.median, zip(*results, strict=True))
        rows.append([name, f"{1 / seconds:,.0f}", duration(p50), duration(p99)])
    targets = [
        report.faster("each request", race, OURS, EMPTY, 1),
        report.faster("each request", race, OURS, MOSEC, 2),
        *_overload(1),
        *_overload(2),
    ]
    servers = report.table(["Server", "Requests a second", "p50", "p99"], rows)
    return report.Section(servers, targets)
