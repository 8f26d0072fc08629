"""Closing, forking, interrupting and exiting. All of it could crash or hang."""

import numpy as np
import pytest

import tfcy
from tests.support import DIGITS, complaints, conda_environment, run_python


def test_a_closed_session_refuses_everything():
    with tfcy.load(DIGITS) as model:
        result = model(np.ones((1, 8, 8)))
        assert not model.session.closed
    model.close()
    assert model.session.closed
    assert result["probabilities"].sum() == pytest.approx(1)
    for use in (
        lambda: model(np.ones((1, 8, 8))),
        lambda: model.default_signature.run_batch([np.ones((1, 8, 8))]),
        lambda: model.session.run("NoOp"),
        model.session.list_devices,
    ):
        with pytest.raises(tfcy.errors.FailedPreconditionError, match="closed"):
            use()


@pytest.mark.parametrize("library", ["default", "conda"])
def test_closing_during_runs(library, oracle):
    code = """
        import sys, time
        from concurrent.futures import ThreadPoolExecutor
        stopped = (tfcy.errors.CancelledError, tfcy.errors.FailedPreconditionError)

        def until_closed(step, value):
            with pytest.raises(stopped):
                while True:
                    step(value)
                    step.run_batch([(value,)] * 20)

        graph = tfcy.Graph.load(sys.argv[1])
        x, dequeue = graph.get_tensor_by_name("x:0"), queue(graph)[2]
        slow, seed = slow_product(graph, 200)
        work = [(op("Neg", x), x), (slow, seed), (dequeue, x), ("loop:0", x)]
        for round in range(15):
            session = tfcy.Session(graph)
            steps = [session.make_callable(y, [feed]) for y, feed in work] * 2
            with ThreadPoolExecutor(10) as pool:
                calls = [pool.submit(until_closed, s, placed(np.float32(np.inf))) for s in steps]
                time.sleep(0.01 * round)
                calls += [pool.submit(session.close), pool.submit(session.close)]
                for call in calls:
                    call.result()
        assert tfcy.stats().pinned_arrays == 0
        assert tfcy.stats().live_handles == 1
    """
    run_python(code, oracle / "switches.pb", env=conda_environment() if library == "conda" else {})


def test_ctrl_c_stops_a_batch():
    code = """
        import signal
        y, x = slow_product(tfcy.Graph(), 300)
        step = tfcy.Session(y.graph).make_callable(y, [x])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with pytest.raises(KeyboardInterrupt):
            step.run_batch([(placed(np.float32(1)),)] * 100_000)
        assert tfcy.stats()[1:3] == (0, 0)
    """
    run_python(code, timeout=60)


def test_a_signal_handler_may_close_the_session_of_a_batch():
    code = """
        import signal
        y, x = slow_product(tfcy.Graph(), 300)
        session = tfcy.Session(y.graph)
        signal.signal(signal.SIGALRM, lambda *_: session.close())
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with pytest.raises(RuntimeError, match="closed"):
            session.make_callable(y, [x]).run_batch([(1,)] * 100_000)
    """
    run_python(code, timeout=60)


def test_fork_is_fine_before_a_session_and_refused_after():
    code = """
        import os, sys
        def in_child(work):
            if not os.fork():
                work()
                sys.exit(0)
            assert os.wait()[1] == 0

        tfcy.Graph.load(DIGITS)
        in_child(lambda: tfcy.load(DIGITS)(np.ones((1, 8, 8))))

        model = tfcy.load(DIGITS, inter_op_threads=2)
        assert not model.session.closed
        def refused():
            for use in (lambda: model(np.ones((1, 8, 8))), lambda: tfcy.load(DIGITS)):
                with pytest.raises(tfcy.errors.FailedPreconditionError, match="spawn"):
                    use()
            model.close()
        in_child(refused)
        model(np.ones((1, 8, 8)))
    """
    run_python(code, timeout=60)


@pytest.mark.parametrize("attempt", range(3))
def test_exit_with_work_in_flight(attempt):
    code = """
        import threading, time
        graph = tfcy.Graph()
        item, enqueue, _ = queue(graph)
        blocked, (slow, seed) = queue(graph)[2], slow_product(graph, 300)
        session, model = tfcy.Session(graph), tfcy.load(DIGITS)
        session.run(enqueue, {item: floats(100)})
        kept = tfcy.Tensor(floats(100)), model(floats(1, 8, 8))

        def forever(work):
            while True:
                work()

        for work in (
            lambda: session.run(blocked),
            lambda: session.run(slow, {seed: 1}),
            lambda: model(floats(1, 8, 8)),
            lambda: model.default_signature.run_batch([floats(1, 8, 8)] * 50_000),
            lambda: tfcy.load(DIGITS),
            lambda: tfcy.load(DIGITS).session,
        ):
            threading.Thread(target=forever, args=(work,), daemon=True).start()
        time.sleep(0.5)
    """
    assert complaints(run_python(code, timeout=60)) == []


@pytest.mark.watches_memory
@pytest.mark.parametrize("onednn", ["0", "1"])
def test_allocation_failure_under_a_memory_cap(onednn):
    code = """
        size, identity = unary("Size", np.uint8), unary(dtype=np.uint8)
        size([1]), identity([1])
        memory = tfcy.zeros(1 << 30, np.uint8)
        rows, texts = unary(dtype=np.uint8, shape=[None]), unary(dtype="string", shape=[None])
        batcher = tfcy.Batcher(texts, pad_value=b"", allowed_batch_sizes=[64])
        x = placeholder(graph := tfcy.Graph(), np.int64)
        fill = tfcy.Session(graph).make_callable(op("Fill", x, const(graph, 1)), [x])
        batcher([b""]), fill([1]), list(rows.map([([1],)])), tfcy.ops.negative(1)
        long, many = bytes(1 << 28), [bytes(1000)] * 500_000
        held = tfcy.Tensor([long])
        cap_memory(200)
        for call in (
            lambda: texts([long]),
            lambda: texts(many),
            lambda: tfcy.Tensor(held, copy=True),
            lambda: tfcy.Variable(held),
            lambda: batcher([long[: 1 << 23]]),
            lambda: list(rows.map(iter([(memory,)]))),
            lambda: rows.run_batch([([1],), (memory,)], merge=True),
            lambda: tfcy.ops.identity(memory),
            lambda: size(memory[1:]),
            lambda: size(memory[::-1]),
            lambda: identity(memory),
            lambda: identity.run_batch([([1],), (memory,)]),
            lambda: tfcy.Tensor(memory, copy=True),
        ):
            with pytest.raises(MemoryError):
                call()
        # This comes last since, after it, oneDNN's pool takes all that is left when it next grows.
        with pytest.raises(tfcy.errors.ResourceExhaustedError, match="OOM"):
            fill([1 << 30])
        assert size(memory) == 1 << 30 and batcher([b"a"]) == [b"a"]
        batcher.close()
        del held, batcher
        assert tfcy.stats()[1:3] == (0, 0)
    """
    run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": onednn})


def test_exit_waits_for_a_kernel_on_a_daemon_thread():
    code = """
        import threading, time
        y, x = slow_product(tfcy.Graph(), 1500, 6)
        step = tfcy.Session(y.graph).make_callable(y, [x])
        for _ in range(3):
            threading.Thread(target=step.run_batch, args=([(1,)] * 999,), daemon=True).start()
        time.sleep(1)
    """
    run_python(code, timeout=90)
