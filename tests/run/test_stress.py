"""Threads that all begin at once on something new, which is where lazy set-up would race."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    op,
    placed,
    placeholder,
    run_python,
    run_script,
    unary,
)

pytestmark = pytest.mark.slow

THREADS = 8


def together(work):
    barrier = threading.Barrier(THREADS)

    def begin(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(begin, range(THREADS)))


def test_a_python_without_the_gil_stays_so():
    for backend in ("compiled", "tensorflow"):
        tfcy.load(DIGITS, backend=backend)(np.zeros((1, 8, 8)))
    is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    assert getattr(sys, "_is_gil_enabled", lambda: True)() != is_free_threaded


def test_the_first_use_of_the_library():
    run_python("""
        from tests.run.test_stress import together
        sums = together(lambda n: unary("Neg", "i8")(n) + tfcy.ops.abs(-2 * n).numpy())
        assert sums == [*range(8)]
    """)


def test_threads_that_read_nested_messages_while_the_collector_runs():
    run_python("""
        import gc, threading, time, weakref
        node = tfcy.protos.NodeDef(attr={"a": {"tensor": {"tensor_shape": {"dim": [{"size": 1}]}}}})
        data, sizes = node.SerializeToString(), []
        shape_class = weakref.ref(type(node.attr["a"].tensor.tensor_shape))
        del node
        for _ in range(3):  # A class goes only after the classes that refer to it.
            gc.collect()
        assert shape_class() is not None
        gc.freeze()
        gc.callbacks.append(lambda *_: time.sleep(0.0001))  # Another thread then gets the GIL.

        def read():
            barrier.wait()
            for _ in range(2):
                tensor = tfcy.protos.NodeDef.FromString(data).attr["a"].tensor
                sizes.extend([dim.size for dim in tensor.tensor_shape.dim])

        for turn in range(600):
            gc.set_threshold(1 + turn % 40, 2, 2)
            barrier = threading.Barrier(3)
            threads = [threading.Thread(target=read) for _ in range(3)]
            for step in (threading.Thread.start, threading.Thread.join):
                list(map(step, threads))
            gc.collect()
        assert sizes == [1] * 3600
    """)


def test_the_first_call_of_a_signature():
    signature = tfcy.load(DIGITS).default_signature
    images = np.random.default_rng(0).random((THREADS, 1, 8, 8), np.float32) * 16
    expected = [signature.select("probabilities")(image) for image in images]
    for _ in range(100):
        new = signature.select("probabilities")
        assert_same(together(lambda n, new=new: [new(images[n]) for _ in range(5)][-1]), expected)


def test_a_graph_grows_while_its_session_runs():
    x = placeholder(graph := tfcy.Graph())
    session = tfcy.Session(graph)

    def grow(number):
        y = x
        for depth in range(1, 15):
            y = op("AddV2", y, x)
            assert session.run(y.name, {x: number}) == number * (depth + 1)
            assert y.op in x.consumers()

    together(grow)
    assert len(graph.get_operations()) == 1 + 14 * THREADS


def test_spare_tensors_staging_buffers_and_pins_are_never_shared():
    negate, text = unary("Neg"), unary(dtype="string")
    shared = tfcy.Tensor([b"x" * 100] * 3)

    def call(number):
        for turn in range(400):
            size = (3, 4, 20_000, 30_000)[turn % 4]
            value = placed(np.full(size, number + turn, np.float32), 4 * (turn % 3))
            assert (negate(value) == -number - turn).all()
            assert text(shared)[2] == b"x" * 100

    together(call)


def test_results_of_one_batch_are_dropped_on_many_threads():
    negate = unary("Neg", shape=[None])
    for _ in range(50):
        results = negate.run_batch([([n],) for n in range(THREADS)], merge=True)
        assert sorted(together(lambda n, left=results: -left.pop().item())) == [*range(THREADS)]


def test_traces_variables_and_optimizers():
    count, optimizer = tfcy.Variable(0.0), tfcy.train.SGD(1)

    @tfcy.function
    def step(x):
        optimizer.apply_gradients([(-1.0, count)])
        return x * 2

    def call(number):
        for turn in range(50):
            value = np.full(1 + turn % 3, number)
            assert_same(step(value).numpy(), value * 2)
            assert int(tfcy.ops.add(number, turn)) == number + turn

    together(call)
    assert float(count) == int(optimizer.iterations) == 50 * THREADS


@pytest.mark.watches_memory
def test_a_short_soak():
    printed = run_script("tools/soak.py", "--calls=16000", "--loads=20").stdout
    assert printed.count(" 0 wrong") == 2
