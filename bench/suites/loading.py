"""How loading grows with the size of a graph, and what listing a checkpoint costs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

import tfcy
from bench import workloads
from bench.report import Row
from bench.timing import duration

ROUNDS = 3
SIZES = 10_000, 100_000
LINEAR = 15  # for ten times the ops, with room for caches that no longer hold the graph

_MEASURE = """
import json, sys, time, tfcy
from pathlib import Path

def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if field in line) * 1024 / 1e6

path = sys.argv[1]
before, start = megabytes("VmRSS"), time.perf_counter()
{}
print(json.dumps([time.perf_counter() - start, megabytes("VmHWM") - before]))
"""


def _cost(statement, path):
    """Return the seconds that `statement` takes in a new process, and the peak MB that it adds."""
    command = [sys.executable, "-c", _MEASURE.format(statement), path]
    return json.loads(
        subprocess.run(
            command, capture_output=True, check=True, env={**os.environ, "TFCY_CACHE_DIR": ""}
        ).stdout
    )


def _write_graph(path, size):
    graph = tfcy.Graph()
    [y] = graph.add_op("Placeholder", [], {"dtype": "float32", "shape": [None]}, "x").outputs
    for i in range(size // 3):
        [constant] = graph.add_op("Const", [], {"value": np.float32(i)}).outputs
        [y] = graph.add_op("Tanh", graph.add_op("AddV2", [y, constant]).outputs).outputs
    path.write_bytes(graph.as_graph_def().SerializeToString())


def growth(folder):
    for size in SIZES:
        _write_graph(folder / f"{size}.pb", size)
    for label, options in (("load", ""), ("load with `freeze=True`", "freeze=True")):
        statement = f"tfcy.load(path, {options})"
        rounds = [[_cost(statement, folder / f"{n}.pb") for n in SIZES] for _ in range(ROUNDS)]
        for i, (what, show) in enumerate([("time", duration), ("memory", "{:.0f} MB".format)]):
            small, large = (statistics.median(costs[j][i] for costs in rounds) for j in (0, 1))
            ratio = statistics.median(costs[1][i] / costs[0][i] for costs in rounds)
            yield Row(
                f"{label}, {SIZES[1]:,} ops: {what}",
                show(large),
                f"{SIZES[0]:,} ops: {show(small)}",
                f"{ratio:.1f}× the {what}",
                f"linear: at most {LINEAR}×",
                ratio <= LINEAR,
            )


_HELD = """
model = tfcy.load(path, freeze={})
model([[1.0] * 2048])
print(json.dumps([0, megabytes("VmRSS") - before]))
sys.exit()
"""


def held_memory():
    path = Path(workloads.saved_model("large"))
    weights = 4 * sum((a + 1) * b for a, b in pairwise(workloads.LARGE)) / 1e6
    for freeze, limit in ((False, 1.2), (True, 1.2)):
        held = statistics.median(_cost(_HELD.format(freeze), path)[1] for _ in range(ROUNDS))
        yield Row(
            f"memory after a call, `freeze={freeze}`",
            f"{held:.0f} MB",
            f"weights: {weights:.0f} MB",
            f"{held / weights:.2f}× the weights",
            f"at most {limit}×",
            held / weights <= limit,
        )


def listing(folder):
    graph, names = tfcy.Graph(), [f"layer_{i}/kernel" for i in range(250)]
    [weights] = graph.add_op("Const", [], {"value": np.ones((1000, 1000), np.float32)}).outputs
    prefix, keys, slices = (
        graph.add_op("Const", [], {"value": value}).outputs[0]
        for value in (str(folder / "weights"), names, [""] * len(names))
    )
    tfcy.Session(graph).run(graph.add_op("SaveV2", [prefix, keys, slices, [weights] * len(names)]))
    statement = "assert sum(t.nbytes for t in tfcy.load_checkpoint(path).values()) == 10**9"
    seconds, memory = _cost(statement, folder / "weights")
    yield Row(
        "listing a 1 GB checkpoint",
        duration(seconds),
        "",
        f"{memory:.1f} MB added",
        "under 20 MB",
        memory < 20,
    )


def rows():
    with tempfile.TemporaryDirectory() as folder:
        yield from growth(Path(folder))
        yield from held_memory()
        yield from listing(Path(folder))
