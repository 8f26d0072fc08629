"""The op layer beside TensorFlow's."""

import gc
import time

import numpy as np
import tensorflow as tf

import tfcy
from bench.report import Row, faster
from bench.timing import Race, duration, looped, race
from tfcy import ops

OPS, ROUNDS = 10_000, 5


def _calls():
    values = np.linspace(-1, 1, 16, dtype=np.float32)
    fields = {"`a + b`, 16 floats": {}, "traced call": {}, "traced call with a variable": {}}
    answers = []
    for name, m, front in (("tfcy", ops, tfcy), ("TensorFlow", tf, tf)):
        a, v = m.constant(values), front.Variable(values)
        plain = front.function(lambda x, m=m: m.tanh(x * 2) + x)
        with_variable = front.function(lambda x, m=m, v=v: m.tanh(x * v) + x)
        answers.append([result.numpy() for result in (a + a, plain(a), with_variable(a))])
        rivals = (
            looped("a + a", a=a),
            looped("f(a)", f=plain, a=a),
            looped("f(a)", f=with_variable, a=a),
        )
        for field, rival in zip(fields.values(), rivals, strict=True):
            field[name] = rival
    np.testing.assert_allclose(*answers, rtol=1e-5)
    for (measure, field), target in zip(fields.items(), (3, 10, 10), strict=True):
        yield faster(measure, race(field), "tfcy", "TensorFlow", target)


def _build(graph, m, placeholder, count):
    gc.collect()
    start = time.perf_counter()
    with graph.as_default():
        x = y = placeholder("float32", [None, 4])
        for _ in range(count // 2):
            y = m.tanh(y + x)
    seconds = time.perf_counter() - start
    assert len(graph.get_operations()) == count + 1
    return seconds


def rows():
    yield from _calls()
    times = {"tfcy": [], "TensorFlow": [], "large": []}
    for _ in range(ROUNDS):
        times["tfcy"].append(_build(tfcy.Graph(), ops, ops.placeholder, OPS))
        times["TensorFlow"].append(_build(tf.Graph(), tf, tf.compat.v1.placeholder, OPS))
        times["large"].append(_build(tfcy.Graph(), ops, ops.placeholder, 10 * OPS))
    result = Race(times)
    yield faster("building 10,000 ops", result, "tfcy", "TensorFlow", 3)
    growth = result.ratio("large", "tfcy")
    yield Row(
        "building 100,000 ops",
        duration(result.seconds("large")),
        f"10,000 ops: {duration(result.seconds('tfcy'))}",
        f"{growth:.1f}× the time",
        "linear: at most 15×",
        growth <= 15,
    )
