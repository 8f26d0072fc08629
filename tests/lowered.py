"""Models and checks for the tests of the lower precisions."""

import numpy as np
import pytest

import tfcy
from tests.standalone.graphs import Frozen
from tfcy import ops, raw_ops
from tfcy._cpu.program import Kernels, chosen_instruction_set

WIDTH = 64
ROWS = tfcy.TensorSpec([None, WIDTH])
_HAS_BFLOAT16 = Kernels(chosen_instruction_set(), "bfloat16").precision == "bfloat16"
LOWER = ("int8", "bfloat16") if _HAS_BFLOAT16 else ("int8",)
each_precision = pytest.mark.parametrize("precision", LOWER)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_lowered(actual, exact):
    """Check that the values point the same way, and differ by more than float32 rounds."""
    actual, exact = (np.ravel(np.asarray(values, np.float64)) for values in (actual, exact))
    assert np.abs(actual - exact).max() > 1e-4 * np.abs(exact).max()
    assert actual @ exact > 0.999 * np.linalg.norm(actual) * np.linalg.norm(exact)


def write_product(path, width=WIDTH):
    """Write `y = x @ w` and `best = argmax(y)` without TensorFlow."""
    graph = Frozen()
    x, w = graph.input("x", "f4", [None, width]), graph.constant("w", normal(width, width))
    product = graph.op("product", "MatMul", x, w, T="f4")
    graph.op("y", "Identity", product, T="f4")
    graph.op("best", "ArgMax", product, graph.constant("axis", np.int32(1)), T="f4", Tidx="i4")
    return graph.write(path)


def save_signatures(folder, *names):
    """Save some signatures that share a matrix. The first is the default one."""
    w = tfcy.Variable(normal(WIDTH, WIDTH), name="w")
    calls = tfcy.Variable(np.int32(0), name="calls")

    def in_tensorflow(x):
        return raw_ops.DebugGradientIdentity(x)

    def train(x):
        y = ops.tanh(x @ fixed) @ w
        w.assign_sub(ops.matmul(x, y, transpose_a=True) * 0.01)
        return {"y": y}

    def count(x):
        calls.assign_add(1)
        return {"y": ops.tanh(x @ w) @ w}

    def top(x):
        return {"y": raw_ops.TopKV2(ops.tanh(x @ w) @ w, 5)[0]}

    fixed = normal(WIDTH, WIDTH, seed=1)
    functions = {
        "product": lambda x: {"y": x @ w, "negated": -x},
        "negate": lambda x: {"y": -x},
        "reverse": lambda x: {"y": in_tensorflow(x)},
        "mixed": lambda x: {"y": in_tensorflow(ops.tanh(x @ w * 0.1) @ w)},
        "gram": lambda x: {"y": ops.matmul(x @ w, x, transpose_b=True)},
        "top": top,
        "mixed_top": lambda x: top(in_tensorflow(x)),
        "train": train,
        "count": count,
    }
    keys = ["serving_default", *names[1:]]
    traced = [tfcy.function(functions[name], [ROWS]) for name in names]
    tfcy.save(dict(zip(keys, traced, strict=True)), folder)
    return folder
