"""One call on the TensorFlow back end, beside TensorFlow's Python package and the C floor."""

import functools

import numpy as np
import tensorflow as tf

import tfcy
from bench import workloads
from bench.report import Row, faster, within
from bench.timing import looped, race

LARGE = 16 << 20  # float32 values in 64 MiB
BATCH = 256
_load = functools.partial(tfcy.load, backend="tensorflow")


def _signature_rivals(name, x):
    path = workloads.saved_model(name)
    ours = _load(path).signatures["serving_default"]
    loaded = tf.saved_model.load(path)
    theirs = loaded.signatures["serving_default"]
    theirs.keep_alive = loaded
    tensor = tf.constant(x)  # made once, which favours TensorFlow
    np.testing.assert_allclose(
        ours(x=x)["output_0"], theirs(x=tensor)["output_0"], rtol=1e-3, atol=1e-4
    )
    return ours, {
        "tfcy": looped("signature(x=x)", signature=ours, x=x),
        "TensorFlow": looped("signature(x=x)['output_0'].numpy()", signature=theirs, x=tensor),
    }


def small_network():
    x = workloads.ordinary((1, 32))
    signature, rivals = _signature_rivals("small", x)
    result = race({**rivals, "floor": workloads.floor(signature._plan, x)})
    yield faster("signature call, small network", result, "tfcy", "TensorFlow", 20)
    yield within("signature call, small network", result, "tfcy", "floor", 1.15)


def frozen_small_network():
    x, path = workloads.ordinary((1, 32)), workloads.saved_model("small")
    models = {"frozen": _load(path, freeze=True), "not frozen": _load(path)}
    np.testing.assert_allclose(*(model(x)["output_0"] for model in models.values()), atol=1e-5)
    result = race({name: looped("model(x=x)", model=m, x=x) for name, m in models.items()})
    yield faster("frozen small network", result, "frozen", "not frozen", 1.25)


def one_op():
    graph, x, y = workloads.one_op_graph("Neg")
    session = tfcy.Session(graph, backend="tensorflow")
    step = session.make_callable(y, [x])
    # -1 runs on the calling thread, which is TensorFlow's fastest setting here.
    theirs = workloads.tf_session(graph, inter_op_parallelism_threads=-1)
    tf_x, tf_y = map(theirs.graph.get_tensor_by_name, ("x:0", "y:0"))
    for label, make in (("ordinary", workloads.ordinary), ("aligned", workloads.placed)):
        value = make(16)
        np.testing.assert_array_equal(step(value), theirs.run(tf_y, {tf_x: value}))
        requests = [(make(16),) for _ in range(BATCH)]
        result = race(
            {
                "callable": looped("step(a)", step=step, a=value),
                "batch": looped("step.run_batch(requests)", step=step, requests=requests),
                "floor": workloads.floor(step, value),
                "run": looped("s.run(y, {x: a})", s=session, x=x, y=y, a=value),
                "TensorFlow": looped("s.run(y, {x: a})", s=theirs, x=tf_x, y=tf_y, a=value),
            }
        )
        result.rounds["batch"] = [seconds / BATCH for seconds in result.rounds["batch"]]
        yield within(f"callable, one op, {label} array", result, "callable", "floor", 1.3)
        yield within(f"`run_batch`, one op, {label} array", result, "batch", "floor", 1.1)
        yield faster(f"`Session.run`, one op, {label} array", result, "run", "TensorFlow", 25)


def _bytes_copied(function):
    before = tfcy.stats().bytes_copied
    function()
    return tfcy.stats().bytes_copied - before


def large_arrays():
    graph, x, size = workloads.one_op_graph("Size")
    negated = graph.add_op("Neg", [x]).outputs[0]
    session = tfcy.Session(graph, backend="tensorflow")
    feed, fetch = session.make_callable(size, [x]), session.make_callable(negated, [x])
    theirs = workloads.tf_session(graph, inter_op_parallelism_threads=-1)
    their_feed = theirs.make_callable("y:0", ["x:0"])
    tiny, aligned, misaligned = (
        workloads.placed(16),
        workloads.placed(LARGE),
        workloads.ordinary(LARGE),
    )
    assert feed(misaligned) == their_feed(misaligned) == LARGE

    copied = _bytes_copied(lambda: feed(aligned)), _bytes_copied(lambda: fetch(aligned))
    for measure, count in zip(("aligned 64 MiB feed", "64 MiB fetch"), copied, strict=True):
        yield Row(measure, "", "", f"{count} bytes copied", "0", count == 0)
    result = race(
        {"tfcy": looped("f(a)", f=feed, a=aligned), "64 bytes": looped("f(a)", f=feed, a=tiny)}
    )
    yield within("aligned 64 MiB feed", result, "tfcy", "64 bytes", 2)
    result = race(
        {
            "tfcy": looped("f(a)", f=feed, a=misaligned),
            "TensorFlow": looped("f(a)", f=their_feed, a=misaligned),
        }
    )
    yield faster("misaligned 64 MiB feed", result, "tfcy", "TensorFlow", 3)


def mobilenet():
    _, rivals = _signature_rivals("mobilenet", workloads.ordinary((1, 224, 224, 3)))
    result = race(rivals, rounds=61, turn_seconds=0.15)
    yield faster("MobileNetV2, one image", result, "tfcy", "TensorFlow", 1)


def rows():
    for suite in (small_network, frozen_small_network, one_op, large_arrays, mobilenet):
        yield from suite()
