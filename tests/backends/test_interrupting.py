"""Signals and timeouts end compiled runs, wherever those spend their time."""

import math
import signal
import time
from contextlib import contextmanager

import numpy as np
import pytest

import tfcy
from tests.backends.test_control_flow import built
from tests.support import run_python, uncovered
from tfcy import errors, ops


def turn(x, count):
    """Build a loop over the rows of `x`, which never ends for a count below 0."""

    def body(i, y):
        return i + 1, ops.tanh(y @ np.eye(64, dtype=np.float32))

    return ops.while_loop(lambda i, _: ops.not_equal(i, count), body, [np.int64(0), x])[1]


def looping(*, is_mixed=False, **options):
    """Return a callable of rows and a count. With a count below 0, it never ends."""

    def function(x, count):
        y = turn(x, count)
        return [uncovered(y) if is_mixed else y]

    fetches, feeds = built(function, ("f4", [None, 64]), ("i8", []))
    run = tfcy.Session(feeds[0].graph, **options).make_callable(fetches, feeds)
    assert run.backend == ("mixed" if is_mixed else "compiled")
    return run


def endless_for_any_rows():
    """Return a session, and a callable whose rows can be merged, and shared by threads."""
    fetches, feeds = built(lambda x: [turn(x, np.int64(-1))], ("f4", [None, 64]))
    session = tfcy.Session(feeds[0].graph, backend="compiled")
    return session, session.make_callable(fetches, feeds)


@contextmanager
def signalled(handler=signal.default_int_handler):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    yield


def interrupt_each_kind_of_call():
    row, (_, endless) = np.ones((1, 64), np.float32), endless_for_any_rows()
    for run in looping(), looping(is_mixed=True), looping(timeout=1000):
        expected = run(row, 3)
        for call in run, lambda *request, run=run: run.run_batch([request] * 2):
            with pytest.raises(KeyboardInterrupt), signalled():
                call(row, -1)
            assert np.array_equal(run(row, 3), expected)
    traced = tfcy.function(lambda x: [turn(x, np.int64(-1))])
    with tfcy.Batcher(endless) as batcher:
        for call in (
            lambda: endless(np.ones((500, 64), np.float32)),
            lambda: endless.run_batch([(row,)] * 4, merge=True),
            lambda: batcher(row),
            lambda: traced(row),
        ):
            with pytest.raises(KeyboardInterrupt), signalled():
                call()


def use_the_model_from_handlers():
    row, run, seen = np.ones((1, 64), np.float32), looping(), []

    def go_on_once(*_):
        seen.append((run(row, 1)[0].shape, math.ulp(0) * len(row) > 0))
        if len(seen) == 2:
            raise ZeroDivisionError
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    with pytest.raises(ZeroDivisionError), signalled(go_on_once):
        run(row, -1)
    assert seen == [((1, 64), True)] * 2

    fetches, feeds = built(lambda x: [turn(x, ops.cast(x[0, 0], "int64"))], ("f4", [None, 64]))
    run = tfcy.Session(feeds[0].graph, backend="compiled").make_callable(fetches, feeds)
    with tfcy.Batcher(run, assume_independent=True) as batcher:

        def call_the_batcher(*_):
            assert np.array_equal(batcher.submit(row).result(10), run(row))
            assert np.array_equal(batcher(row), run(row))
            raise ZeroDivisionError

        for _ in range(2):
            with pytest.raises(ZeroDivisionError), signalled(call_the_batcher):
                batcher(-row)

    session, endless = endless_for_any_rows()
    batcher = tfcy.Batcher(endless)

    def shut_down(*_):
        batcher.close()
        session.close()

    with pytest.raises(errors.CancelledError), signalled(shut_down):
        batcher(row)


@pytest.mark.slow
@pytest.mark.parametrize("check", [interrupt_each_kind_of_call, use_the_model_from_handlers])
def test_signal_handlers_run_during_a_loop(check):
    run_python(f"from {__name__} import {check.__name__} as check; check()")


def test_a_timeout_ends_a_single_long_step():
    """The whole convolution has 10**13 terms, and would take minutes."""

    def convolve(images, kernel):
        return [ops.nn.conv2d(images, kernel, 1, "VALID")]

    shapes = (1, 1024, 1024, 4), (512, 512, 4, 32)
    fetches, feeds = built(convolve, *(("f4", shape) for shape in shapes))
    session = tfcy.Session(feeds[0].graph, backend="compiled", timeout=0.5)
    start = time.monotonic()
    with pytest.raises(errors.DeadlineExceededError):
        session.make_callable(fetches, feeds)(*(np.ones(shape, np.float32) for shape in shapes))
    assert time.monotonic() - start < 30


@pytest.mark.parametrize("is_mixed", [False, True])
def test_each_request_has_a_timeout_of_its_own(is_mixed):
    run, row = looping(is_mixed=is_mixed, timeout=0.3), np.ones((1, 64), np.float32)
    with pytest.raises(errors.DeadlineExceededError):
        run(row, -1)
    count = 1
    while True:  # until a batch of short requests has outlasted the timeout of one
        start = time.monotonic()
        run.run_batch([(row, 1000)] * count)
        if time.monotonic() - start > 0.4:
            break
        count *= 4
