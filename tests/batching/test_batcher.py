"""`Batcher`."""

import asyncio
import concurrent.futures as futures
import gc
import threading
import time
from functools import partial

import numpy as np
import pytest

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    blocking_model,
    counting_copies,
    floats,
    invalid,
    row_model,
    run_python,
    unary,
    wait_for,
)
from tfcy import Batcher, errors

FOREVER = 3600
# The models that reveal the size of their run, or wait for a queue, cannot be proven to merge.
Trusting = partial(Batcher, assume_independent=True)


def test_every_way_to_call():
    model, image = tfcy.load(DIGITS), floats(2, 8, 8)
    with Batcher(model) as batcher:
        future = batcher.submit({"image": image})
        assert isinstance(future, futures.Future)
        for result in (
            batcher(image=image),
            future.result(),
            asyncio.run(batcher.run_async(image)),
        ):
            assert_same(result, model(image), atol=1e-6)
        with invalid("missing input 'image'"):
            batcher.submit()
    with pytest.raises(errors.FailedPreconditionError, match="batcher is closed"):
        batcher(image)


def test_one_client_is_not_copied():
    with Batcher(unary("Neg")) as batcher, counting_copies() as copied:
        assert_same([batcher(floats(50)), batcher.submit(floats(50)).result()], [-floats(50)] * 2)
    assert copied.bytes == 0


def test_a_full_batch_runs_at_once_and_is_reported():
    with Trusting(row_model(), max_batch_size=6, max_wait=FOREVER) as batcher:
        values = [floats(rows, 2) + rows for rows in (1, 2, 3)]
        for future, value in zip([batcher.submit(v) for v in values], values, strict=True):
            assert_same(future.result(60), (value, np.full(len(value), 6, np.int32)))
        stats = batcher.stats()
    assert (stats.requests, stats.queued, stats.batch_sizes) == (3, 0, {6: 1})
    assert sum(stats.queue_waits.values()) == 3
    assert 0 < stats.mean_queue_wait <= stats.max_queue_wait <= max(stats.queue_waits)


def test_max_wait_ends_the_wait():
    with Trusting(row_model(), max_wait=0.02) as batcher:
        assert batcher([[1]])[1] == 1
        assert batcher.stats().max_queue_wait >= 0.02


def test_without_waiting_it_takes_what_is_there():
    step, let_one_finish = blocking_model()
    with Trusting(step) as batcher:
        first = batcher.submit([1])
        wait_for(first.running)
        rest = [batcher.submit([i]) for i in range(5)]
        let_one_finish(), let_one_finish()
        assert [future.result() for future in rest] == [0, -1, -2, -3, -4]
        assert batcher.stats().batch_sizes == {1: 1, 5: 1}


def test_workers_run_side_by_side():
    step, let_one_finish = blocking_model()
    with Trusting(step, max_batch_size=1, workers=3) as batcher:
        pending = [batcher.submit([i]) for i in range(4)]
        wait_for(lambda: sum(future.running() for future in pending) == 3)
        assert batcher.stats().queued == 1
        for _ in pending:
            let_one_finish()


@pytest.mark.parametrize("dtype", ["float32", "string"])
def test_an_oversize_request_is_split_and_filled_up(dtype):
    value = floats(11, 2) if dtype == "float32" else floats(11, 2).astype("S").astype(object)
    with Trusting(row_model(dtype), allowed_batch_sizes=[2, 4]) as batcher:
        assert_same(batcher(value), (value, np.full(11, 4, np.int32)))
        assert_same(batcher(value[:1]), (value[:1], np.int32([2])))
        assert batcher.stats().batch_sizes == {1: 1, 3: 1, 4: 2}


@pytest.mark.parametrize(("dtype", "pad"), [("int32", -1), ("string", b"-")])
def test_padding_only_when_asked(dtype, pad):
    a, b = (
        np.arange(4).reshape(s).astype("i4" if pad == -1 else "S") for s in [(1, 1, 4), (1, 2, 2)]
    )
    step = row_model(dtype, [None] * 3)
    with Trusting(step, 2, FOREVER) as plain, Trusting(step, 2, FOREVER, pad_value=pad) as padding:
        results = [batcher.submit(value) for batcher in (plain, padding) for value in (a, b)]
    results = [future.result()[0].tolist() for future in results]
    assert results[:2] == [a.tolist(), b.tolist()]
    assert results[2] == [[a[0, 0].tolist(), [pad] * 4]]
    assert results[3] == [[[*row, pad, pad] for row in b[0].tolist()]]


def test_a_request_that_a_kernel_rejects_fails_alone():
    with Trusting(row_model(fragile=True), 16, FOREVER) as batcher:
        pending = [batcher.submit([[np.nan if i in (3, 12) else i]]) for i in range(16)]
    assert [i for i, future in enumerate(pending) if future.exception()] == [3, 12]
    assert "bad row" in str(pending[3].exception())
    assert all(f.result()[0] == i for i, f in enumerate(pending) if not f.exception())


def test_a_full_queue_refuses_and_cancelling_makes_room():
    with Trusting(row_model(), max_wait=FOREVER, max_queue=3) as batcher:
        pending = [batcher.submit([[i]]) for i in range(3)]
        for call in (batcher, batcher.submit):
            with pytest.raises(errors.UnavailableError, match="queue is full"):
                call([[9]])
        assert pending[1].cancel()
        assert futures.wait([pending.pop(1)], 60).done
        pending.append(batcher.submit([[3]]))
    assert [future.result() for future in pending] == [(0, 3), (2, 3), (3, 3)]
    assert (batcher.stats().refused, pending[0].cancel()) == (2, False)


def test_deadlines_pass_in_the_queue_and_during_a_run():
    step, let_one_finish = blocking_model()
    with Trusting(step, timeout=0.05) as batcher:
        with pytest.raises(errors.DeadlineExceededError):
            batcher([1])
        patient, hasty = batcher.submit([2], timeout=FOREVER), batcher.submit([3], timeout=0.01)
        with pytest.raises(errors.DeadlineExceededError):
            asyncio.run(batcher.run_async([4]))
        assert isinstance(hasty.exception(60), errors.DeadlineExceededError)
        let_one_finish(), let_one_finish()
        assert patient.result(60) == -2
        running = batcher.submit([5], timeout=0.2)
        assert isinstance(running.exception(60), errors.DeadlineExceededError)
        let_one_finish()


def test_close_can_cancel_what_has_not_begun():
    step, let_one_finish = blocking_model()
    batcher = Trusting(step)
    running = batcher.submit([1])
    wait_for(running.running)
    assert not running.cancel()
    waiting = batcher.submit([2])
    waiting.add_done_callback(lambda _: let_one_finish())
    batcher.close(cancel_futures=True)
    assert (running.result(0), waiting.cancelled()) == (-1, True)


def test_callbacks_may_use_the_batcher():
    with Batcher(unary("Neg"), max_wait=0.01) as batcher:
        outcome = futures.Future()
        batcher.submit([1]).add_done_callback(
            lambda done: outcome.set_result((batcher(done.result()), batcher.close()))
        )
        assert outcome.result(60) == (1, None)


def test_coroutines_share_a_batch_and_can_be_cancelled():
    async def main(batcher):
        doomed = asyncio.ensure_future(batcher.run_async([[9]]))
        await asyncio.sleep(0)
        doomed.cancel()
        await asyncio.wait([doomed])
        return await asyncio.gather(*(batcher.run_async([[i]]) for i in range(4)))

    with Trusting(row_model(), 4, FOREVER) as batcher:
        assert asyncio.run(main(batcher)) == [(i, 4) for i in range(4)]


def test_a_dropped_batcher_finishes_its_requests_and_ends():
    before = threading.active_count()
    future = Batcher(unary("Neg"), max_wait=FOREVER).submit([1])
    gc.collect()
    assert future.result(60) == -1
    wait_for(lambda: threading.active_count() <= before)


def test_a_dropped_batchers_session_is_gone_before_its_threads():
    handles, others = tfcy.stats().live_handles, set(threading.enumerate())
    batcher = Batcher(unary("Neg"))
    threads = set(threading.enumerate()) - others
    del batcher
    for thread in threads:
        thread.join(60)
    gc.collect()
    assert tfcy.stats().live_handles == handles


def test_closing_the_model_fails_the_requests():
    model = tfcy.load(DIGITS)
    with Batcher(model, max_wait=FOREVER) as batcher:
        pending = [batcher.submit(floats(1, 8, 8)) for _ in range(3)]
        model.close()
    assert all("session is closed" in str(future.exception()) for future in pending)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_batch_size": 0}, "max_batch_size"),
        ({"max_wait": -1}, "max_wait"),
        ({"max_wait": np.nan}, "max_wait"),
        ({"max_queue": 0}, "max_queue"),
        ({"workers": 0}, "workers"),
        ({"timeout": 0}, "timeout"),
        ({"allowed_batch_sizes": [128]}, "allowed batch size must be an integer from 1 to 64"),
        ({"pad_value": {"typo": 0}}, "pad_value has 'typo'"),
        ({"pad_value": {"image": "a"}}, "pad_value for input 'image'"),
    ],
)
def test_bad_options(options, words):
    with invalid(words):
        Batcher(tfcy.load(DIGITS), **options)


def test_an_output_without_rows_is_refused_at_once():
    with invalid(r"has shape \(\), so it does not follow"):
        Batcher(unary("Size"))


def test_ctrl_c_fork_and_exit():
    code = """
        import os, signal, sys
        step, _ = blocking_model()
        batcher = tfcy.Batcher(step, max_wait=0.001)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            batcher([1])
        wait_until_other_threads_sleep()
        if not os.fork():
            with pytest.raises(RuntimeError, match="spawn"):
                batcher.submit([1])
            batcher.close()
            sys.exit(0)
        assert os.wait()[1] == 0
        busy = tfcy.Batcher(tfcy.load(DIGITS), 1, max_queue=10**6)
        pending = [busy.submit(floats(50, 8, 8)) for _ in range(1000)] + [batcher.submit([2])]
    """
    run_python(code, timeout=60)


@pytest.mark.parametrize("workers", [1, 3])
def test_64_threads_get_their_own_answers_through_every_entry_point(workers):
    step = row_model(fragile=True)
    batcher = Trusting(step, 16, 0.0005 * (workers - 1), 48, workers=workers)
    stop = time.monotonic() + 3
    excused = errors.UnavailableError, errors.DeadlineExceededError, futures.CancelledError
    excused += errors.CancelledError, errors.FailedPreconditionError

    def cancelled(value):
        future = batcher.submit(value)
        future.cancel()
        return future.result(60)

    entry_points = [
        step,
        lambda value: step.run_batch([(value * 0,), (value,)])[1],
        lambda value: step.run_batch([(value * 0,), (value,)], merge=True)[1],
        lambda value: list(step.map([(value * 0,), (value,)], 2))[1],
        lambda value: asyncio.run(step.run_async(value)),
        batcher,
        lambda value: batcher(value, timeout=0.002),
        lambda value: batcher.submit(value).result(60),
        lambda value: batcher.submit(value, timeout=0.002).result(60),
        lambda value: asyncio.run(batcher.run_async(value)),
        cancelled,
    ]

    def client(number):
        random, answered = np.random.default_rng(number), set()
        while time.monotonic() < stop:
            value = random.random((random.integers(1, 20), random.integers(1, 3)), np.float32)
            value[-1] = np.nan if random.random() < 0.1 else number
            which = random.integers(len(entry_points))
            try:
                result, _ = entry_points[which](value)
            except errors.InvalidArgumentError:
                assert np.isnan(value).any()
            except excused:
                assert which >= entry_points.index(batcher)
            else:
                assert not np.isnan(value).any()
                assert_same(result, value)
                answered.add(which)
        return answered

    with futures.ThreadPoolExecutor(64) as pool:
        clients = [pool.submit(client, number) for number in range(64)]
        time.sleep(2.5)
        batcher.close(cancel_futures=workers > 1)
        answered = set().union(*(done.result() for done in clients))
    assert answered >= {0, 1, 2, 3, 4, 5, 7, 9}


def test_without_a_proof_each_request_runs_alone_and_at_once():
    with Batcher(row_model(), max_wait=FOREVER, allowed_batch_sizes=[4], pad_value=0) as batcher:
        pending = [batcher.submit(floats(rows, rows)) for rows in (1, 2, 9)]
        assert [future.result(60)[1].tolist() for future in pending] == [[1], [2, 2], [9] * 9]


def test_after_a_fork_a_future_works_though_another_thread_held_its_lock():
    code = """
        import threading
        step, _ = blocking_model()
        future = tfcy.Batcher(step).submit([1])
        holder = threading.Thread(target=future._pending_lock.acquire)
        holder.start(), holder.join()
        wait_until_other_threads_sleep()
        if not os.fork():
            assert future._pending_lock.acquire(blocking=False)
            assert not future.cancel()
            os._exit(7)
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]) - 7)
    """
    run_python(code, timeout=60)


@pytest.mark.parametrize("wait", ["future.result()", "raise future.exception()", "next(stream)"])
def test_after_a_fork_waiting_raises_at_once(wait):
    code = f"""
        step, let_one_finish = blocking_model()
        stream = step.map([([1],)] * 3)
        let_one_finish(), next(stream)
        future = tfcy.Batcher(step).submit([1])
        wait_until_other_threads_sleep()
        if not os.fork():
            with pytest.raises(tfcy.errors.FailedPreconditionError, match="fork"):
                {wait}
            os._exit(7)
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]) - 7)
    """
    run_python(code, timeout=60)
