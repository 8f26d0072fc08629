"""A brief compiled run keeps the GIL, and every other run releases it."""

import collections
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfcy
from tests.backends.test_control_flow import built
from tests.support import assert_same, const, floats, invalid, op, placeholder, resource_variable
from tfcy import ops

pytestmark = pytest.mark.skipif(
    not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL"
)
CALLS = 10_000  # too few for a thread to release the GIL only because it has made so many
ROW = floats(1, 4)


def releases_gil(call):
    """Tell whether another thread gets a turn during some calls, though Python offers it none."""
    turns, done = [], threading.Event()

    def witness():
        while not done.wait(1e-4):
            turns.append(None)

    def watch():
        call()  # A thread's first call prepares its workspace.
        before = len(turns)
        for _ in range(CALLS):
            call()
            if len(turns) > before:
                return True
        return False

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(witness)
            return pool.submit(watch).result()
        finally:
            done.set()
            sys.setswitchinterval(interval)


def callable_of(function, *specs, backend="compiled"):
    [fetch], feeds = built(lambda *inputs: [function(*inputs)], *specs)
    return tfcy.Session(feeds[0].graph, backend=backend).make_callable(fetch, feeds)


def doubling(**options):
    return callable_of(lambda x: x + x, ("f4", [None, 4]), **options)


def count_up(x, goes_on):
    return ops.while_loop(lambda i, y: goes_on(i, y), lambda i, y: (i + 1, y + 1), [0, x])[1]


def test_each_kind_of_brief_call_keeps_it(tmp_path):
    run, graph = doubling(), tfcy.Graph()
    x = placeholder(graph, shape=[None, 4])
    y = op("Neg", x, name="y")
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    session, signature = tfcy.Session(graph), tfcy.load(path).default_signature
    predictor, out = tfcy.Predictor(path), {"y": np.empty_like(ROW)}
    for call, expected in (
        (lambda: run(ROW), 2 * ROW),
        (lambda: run.run_batch([(ROW,), (-ROW,)]), [2 * ROW, -2 * ROW]),
        (lambda: session.run(y, {x: ROW}), -ROW),
        (lambda: signature(x=ROW), {"y": -ROW}),
        (lambda: signature.run({"x": ROW}, out=out), {"y": -ROW}),
        (lambda: predictor({"x": ROW}), {"y": -ROW}),
    ):
        assert_same(call(), expected)
        assert not releases_gil(call)


def test_the_sizes_of_each_call_decide():
    run = callable_of(lambda x: ops.matmul(x, x), ("f4", [None, None]))
    small, large = tfcy.empty((2, 2), np.float32), tfcy.empty((120, 120), np.float32)
    small[:] = large[:] = 1
    assert releases_gil(lambda: (run(small), run(large)))
    assert releases_gil(lambda: run.run_batch([(small,), (large,)]))
    assert not releases_gil(lambda: run(small))
    assert_same(run.run_batch([(small,), (large,), (small,)]), [2 * small, 120 * large, 2 * small])


def test_a_long_batch_of_brief_calls_releases_it():
    run = doubling()
    assert releases_gil(lambda: run.run_batch([(ROW,)] * 1000))


def test_tensorflow_releases_it():
    run = doubling(backend="tensorflow")
    assert releases_gil(lambda: run(ROW))


def test_a_loop_counts_all_its_iterations():
    def loop(x, n):
        return count_up(x, lambda i, _: i < ops.shape(n)[0])

    run = callable_of(loop, ("f4", [1, 4]), ("u1", [None]))
    few, many = np.zeros(8, np.uint8), np.zeros(2000, np.uint8)
    assert_same([run(ROW, few), run(ROW, many)], [ROW + 8, ROW + 2000])
    assert not releases_gil(lambda: run(ROW, few))
    assert releases_gil(lambda: run(ROW, many))


def test_nested_loops_multiply():
    def loops(x):
        def body(i, y):
            return i + 1, count_up(y, lambda j, _: j < 30)

        return ops.while_loop(lambda i, _: i < 30, body, [0, x])[1]

    run = callable_of(loops, ("f4", [1, 4]))
    assert_same(run(ROW), ROW + 900)
    assert releases_gil(lambda: run(ROW))


def test_a_loop_of_unknown_length_releases_it():
    run = callable_of(lambda x: count_up(x, lambda _, y: y < 2000), ("f4", []))
    start = np.zeros((), np.float32)
    assert run(start) == 2000
    assert releases_gil(lambda: run(start))


def test_a_brief_call_sees_writes_and_names_its_failures():
    x = placeholder(graph := tfcy.Graph(), np.int32, [])
    handle, read = resource_variable(graph, [3])
    session = tfcy.Session(graph)
    pick = session.make_callable(op("GatherV2", read, x, const(graph, 0, "i4")), [x])
    assert pick.backend == "compiled"
    for values in ([1, 2, 3], [4, 5, 6]):
        session.run(op("AssignVariableOp", handle, const(graph, values)))
        assert [pick(i) for i in range(3)] == values
        with invalid("is not in"):
            pick(3)
        with invalid("item 1 of the batch") as caught:
            pick.run_batch([(0,), (3,), (1,)])
        assert caught.value.index == 1


def test_other_threads_get_turns_during_a_loop_in_c():
    run, arguments = doubling(), [ROW]

    def stop():
        time.sleep(0.05)
        arguments.clear()

    requests = itertools.repeat(arguments, 20_000_000)
    run(ROW)
    (stopping := threading.Thread(target=stop)).start()
    collections.deque(itertools.starmap(run, itertools.takewhile(bool, requests)), 0)
    stopping.join()
    assert next(requests, None) is not None
