"""Each op gives TensorFlow's result or class of error in the interpreter, on odd shapes too."""

import itertools
import os
import random
import time
from collections import Counter

import numpy as np
import pytest

import tfcy
from tests.backends.support import plain_session
from tests.compiler.odd_graphs import OddGraph
from tests.compiler.support import Pair, outcome
from tests.support import const, op, placeholder, run_python

SHAPES = [(), (0,), (1,), (2,), (0, 2), (2, 0), (2, 2), (1, 2), (2, 0, 2), (2, 1, 2)]
IMAGES = [(1, 3, 3, 2), (0, 3, 3, 2), (1, 0, 3, 2), (1, 1, 2, 2), (1, 3, 3, 1), (3, 3, 2)]


def ints(x, value):
    return const(x.graph, np.int32(value), np.int32)


def batch_norm(x, is_training):
    vector = const(x.graph, [1, 2])
    return op("FusedBatchNormV3", x, *[vector] * 4, is_training=is_training)[0]


# What the random graphs lack: the shapes to try for each input, and the op.
CASES = {
    "AddN": ([SHAPES] * 2, lambda x, y: op("AddN", [x, y])),
    "AvgPool": (
        [IMAGES],
        lambda x: op("AvgPool", x, ksize=[1, 2, 2, 1], strides=[1] * 4, padding="VALID"),
    ),
    "BatchMatMul": ([SHAPES] * 2, lambda x, y: op("BatchMatMul", x, y)),
    "BiasAdd": ([SHAPES] * 2, lambda x, y: op("BiasAdd", x, y)),
    "BroadcastArgs": (
        [SHAPES] * 2,
        lambda x, y: op("BroadcastArgs", op("Shape", x), op("Shape", y)),
    ),
    "BroadcastTo": ([SHAPES] * 2, lambda x, y: op("BroadcastTo", x, op("Shape", y))),
    "CheckNumerics": ([SHAPES], lambda x: op("CheckNumerics", x, message="m")),
    "EnsureShape": ([SHAPES], lambda x: op("EnsureShape", x, shape=[None, 2])),
    "Equal": ([SHAPES] * 2, lambda x, y: op("Equal", x, y, incompatible_shape_error=False)),
    "FusedBatchNorm": ([IMAGES], lambda x: batch_norm(x, False)),
    "FusedBatchNorm in training": ([IMAGES], lambda x: batch_norm(x, True)),
    "L2Loss": ([SHAPES], lambda x: op("L2Loss", x)),
    "MirrorPad": (
        [SHAPES],
        lambda x: op("MirrorPad", x, ints(x, [[0, 0], [1, 1]]), mode="REFLECT"),
    ),
    "NotEqual": ([SHAPES] * 2, lambda x, y: op("NotEqual", x, y, incompatible_shape_error=False)),
    "Pack": ([SHAPES] * 2, lambda x, y: op("Pack", [x, y], axis=-1)),
    "Reshape": (
        [SHAPES] * 2,
        lambda x, y: op("Reshape", x, op("ConcatV2", [op("Shape", y), ints(x, [-1])], ints(x, 0))),
    ),
    "Slice": (
        [SHAPES] * 2,
        lambda x, y: op("Slice", x, op("ZerosLike", op("Shape", x)), op("Shape", y)),
    ),
    "Squeeze": ([SHAPES], lambda x: op("Squeeze", x)),
    "Tile": ([SHAPES] * 2, lambda x, y: op("Tile", x, op("Shape", y))),
    "TopKV2": ([SHAPES] * 2, lambda x, y: op("TopKV2", x, op("Size", y))[1]),
}


def compare_cases():
    numbers = np.random.default_rng(0)
    for name, (shapes, build) in CASES.items():
        graph = tfcy.Graph()
        feeds = [placeholder(graph) for _ in shapes]
        pair = Pair([build(*feeds)], feeds)
        for chosen in itertools.product(*shapes):
            try:
                pair.compare(*(numbers.normal(size=shape).astype("f4") for shape in chosen))
            except Exception as error:
                raise AssertionError(f"{name} on {chosen}") from error


def has_no_right_answer(built, values):
    """Tell whether TensorFlow lets a bad input through, or gives what depends on the CPU.

    Nor is there one if two ops fail with errors of different classes, since either may run first.
    """
    session = plain_session(built.fetches[0].graph)
    outcomes = (
        outcome(session.make_callable(x, built.loose_feeds), *values) for x in built.fetches
    )
    if len({type(each) for each in outcomes if isinstance(each, Exception)}) > 1:
        return True
    for operation in session.graph.get_operations():
        if operation.type in ("TopKV2", "Conv2D", "Einsum"):
            inputs = outcome(session.make_callable(operation.inputs, built.loose_feeds), *values)
            if (
                isinstance(inputs, list)
                and {
                    "TopKV2": np.isnan(inputs[0]).any(),  # it leaves such a row unsorted
                    "Conv2D": inputs[0].shape[-1:]
                    == (0,),  # it takes no channels to fit any filter
                    "Einsum": inputs[0].size == 0,  # it takes a size of 0 to equal any later one
                }[operation.type]
            ):
                return True
    return False


def compare_random_graphs():
    """With TFCY_FUZZ_SECONDS, it goes on for that long."""
    counts, end = Counter(), time.monotonic() + float(os.environ.get("TFCY_FUZZ_SECONDS", 0))
    for seed in itertools.takewhile(lambda n: n < 200 or time.monotonic() < end, itertools.count()):
        built = OddGraph(random.Random(seed))
        pair = Pair(built.fetches, built.loose_feeds, len(built.exact))
        for call in range(4):
            values = built.odd_values()
            try:
                result = pair.compare(*values, steps=call == 0)
            except AssertionError as error:
                if not has_no_right_answer(built, values):
                    raise AssertionError(f"seed {seed}, {[x.shape for x in values]}") from error
                counts["no right answer"] += 1
            else:
                counts["failed" if isinstance(result, Exception) else "answered"] += 1
    assert min(counts["answered"], counts["failed"]) > 10 * counts["no right answer"], counts


@pytest.mark.slow
def test_ops_on_odd_shapes():
    """In a new process, since oneDNN has its own ways with NaN, and cannot be turned off later."""
    code = """
        import warnings
        import tests.conftest
        from tests.compiler.test_interpreter_ops import compare_cases, compare_random_graphs
        warnings.simplefilter("error")
        compare_cases()
        compare_random_graphs()
    """
    run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": 0}, timeout=None)
