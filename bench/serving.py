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
from pathlib import Path

import numpy as np

import tfcy
from bench import report, workloads
from bench.report import Row
from bench.servers import HOST, ROUTE
from bench.timing import Race, duration

CONNECTIONS, ROUNDS, TURN_SECONDS, OVERLOAD_SECONDS = 32, 11, 2, 40
FASTAPI, MOSEC = "FastAPI with TensorFlow", "mosec with TensorFlow"
_SCRIPT = """
wrk.method, wrk.body = "POST", '%s'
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


@contextmanager
def _started(kind, path, workers, body):
    """Yield a server's process, port and answer. It is paused, except in `_turn`."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    arguments = ["bench.servers", kind, path, port, workers]
    if kind.startswith("tfcy"):
        arguments = ["tfcy", "serve", path, "--port=0", f"--rest_api_port={port}"]
        arguments += ["--freeze", "--enable_batching"] * (kind == "tfcy_tuned")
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
            time.sleep(5 * (workers - 1))  # for its other workers
            yield process, port, answer
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _turn(process, port, body):
    """Return the seconds for each request, and the median and 99th percentile of latency."""
    script = workloads.CACHE / "post.lua"
    script.write_text(_SCRIPT % body)
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{TURN_SECONDS}s", "-s", script]
    os.killpg(process.pid, signal.SIGCONT)
    printed = subprocess.check_output([*command, f"http://{HOST}:{port}{ROUTE}"], text=True)
    time.sleep(0.2)
    os.killpg(process.pid, signal.SIGSTOP)  # so that polling costs the others nothing
    *microseconds, failures = map(float, re.search("RESULT(.*)", printed)[1].split())
    assert not failures, printed
    return [value / 1e6 for value in microseconds]


def _compare():
    path, x = workloads.saved_model("small"), workloads.ordinary((1, 32))
    body, expected = json.dumps({"instances": x.tolist()}), tfcy.load(path)(x)["output_0"]
    several = sorted({1, os.cpu_count()})
    kinds = {
        "`tfcy serve`": ("tfcy", [1]),
        "`tfcy serve --freeze --enable_batching`": ("tfcy_tuned", [1]),
        "the same on granian": ("granian", [1]),
        "the same on granian, a worker for each core": ("granian", several[-1:]),
        FASTAPI: ("fastapi", several),
        MOSEC: ("mosec", several),
    }
    with ExitStack() as stack:
        servers = {}
        for name, (kind, settings) in kinds.items():
            tried = []
            for workers in settings:
                process, port, answer = stack.enter_context(_started(kind, path, workers, body))
                np.testing.assert_allclose(answer["predictions"], expected, atol=1e-5)
                tried.append((min(_turn(process, port, body) for _ in range(3)), port, process))
            _, port, process = min(tried)
            servers[name] = process, port, body
        turns = {name: [] for name in servers}
        for _ in range(ROUNDS):
            for name, server in servers.items():
                turns[name].append(_turn(*server))
    return turns


def _resident_megabytes(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6


async def _offer(process, port, body, rate):
    """Send requests at a fixed rate, whatever comes back."""
    head = f"POST {ROUTE} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    statuses, memory, tasks = Counter(), [], []

    async def send():
        reader, writer = await asyncio.open_connection(HOST, port)
        writer.write((head + body).encode())
        status = int((await reader.read()).split()[1])
        statuses[status] += 1
        writer.close()

    start = time.monotonic()
    for i in range(int(rate * OVERLOAD_SECONDS)):
        await asyncio.sleep(start + i / rate - time.monotonic())
        tasks.append(asyncio.create_task(send()))
        if i % int(rate) == 0:
            memory.append(_resident_megabytes(process))
    await asyncio.gather(*tasks)
    return statuses, memory


def _overload():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    body = json.dumps({"instances": [1.0]})
    with _started("tfcy", workloads.saved_model("heavy"), 1, body) as (process, port, _):
        capacity = 1 / min(_turn(process, port, body) for _ in range(2))[0]
        os.killpg(process.pid, signal.SIGCONT)
        time.sleep(1)
        statuses, memory = asyncio.run(_offer(process, port, body, 2 * capacity))
    quarter = len(memory) // 4
    early, late = max(memory[2 * quarter : 3 * quarter]), max(memory[3 * quarter :])
    yield Row(
        f"memory at twice the {capacity:.0f} requests a second that it holds",
        f"last {quarter} s: {late:.0f} MB",
        f"the {quarter} s before: {early:.0f} MB",
        f"{late / early:.3f}× the memory",
        "the same, within 2%",
        late / early < 1.02,
    )
    others = statuses.total() - statuses[200] - statuses[503]
    figure = f"{statuses[200]} answered, {statuses[503]} refused, {others} other"
    met = statuses[503] > 0 and not others
    yield Row("the requests of that load", "", "", figure, "the excess is refused", met)


def section(write):
    turns = _compare()
    race = Race({name: [turn[0] for turn in results] for name, results in turns.items()})
    rows = []
    for name, results in turns.items():
        seconds, p50, p99 = map(statistics.median, zip(*results, strict=True))
        rows.append([name, f"{1 / seconds:,.0f}", duration(p50), duration(p99)])
    ours = min(turns.keys() - {FASTAPI, MOSEC}, key=race.seconds)
    targets = [
        report.faster("each request, tfcy's best row", race, ours, FASTAPI, 5),
        report.faster("each request, tfcy's best row", race, ours, MOSEC, 1),
        *_overload(),
    ]
    servers = report.table(["Server", "Requests a second", "p50", "p99"], rows)
    return f"{servers}\n\n{report.target_table(targets)}"
