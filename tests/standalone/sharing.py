"""A model with about 100 MB of weights, and the memory that a process does not share."""

import re
from pathlib import Path

import numpy as np

from tests.standalone.graphs import Frozen

WIDTH, LAYERS = 1024, 24
WEIGHT_BYTES = LAYERS * WIDTH * WIDTH * 4


def write_dense_model(path, seed=0, layers=LAYERS):
    """Write a chain of products from `x` to `y`. Return an input and its result."""
    graph, random = Frozen(), np.random.default_rng(seed)
    x = expected = random.standard_normal((2, WIDTH), np.float32)
    last = graph.input("x", "f4", [None, WIDTH])
    for i in range(layers):
        matrix = (random.random((WIDTH, WIDTH), np.float32) - 0.5) * (12 / WIDTH) ** 0.5
        last = graph.op(f"product{i}", "MatMul", last, graph.constant(f"w{i}", matrix), T="f4")
        expected = expected @ matrix
    graph.op("y", "Identity", last, T="f4")
    graph.write(path)
    return x, expected


def own_megabytes(pid):
    figures = re.findall(r"Private_\w+: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
    return sum(map(int, figures)) * 1024 / 1e6


def maps_tensorflow(pid):
    return "libtensorflow" in Path(f"/proc/{pid}/maps").read_text()
