"""Compiled loops and branches. tests/models/test_compiled.py has the recurrent layers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfcy
from tests.backends.support import built, compiled, plain_session
from tests.support import assert_same, invalid, wait_for
from tfcy import errors, ops


def count_down(start):
    """Build a loop that never ends for a start below 0."""
    return ops.while_loop(lambda x: ops.not_equal(x, 0.0), lambda x: [x - 1], [start])


@pytest.mark.parametrize("iterations", [0, 1, 2, 7, -3])
def test_carries_may_swap_and_a_loop_may_never_iterate(isa, iterations):
    def fibonacci(n, x):
        return ops.while_loop(
            lambda i, a, b: i < n, lambda i, a, b: (i + 1, b, a + b), [0, x, x * 2]
        )

    fetches, feeds = built(fibonacci, ("i4", []), ("f4", [None]))
    values = [np.int32(iterations), np.float32([1, 2, 3])]
    expected = plain_session(feeds[0].graph).make_callable(fetches, feeds)(*values)
    assert_same(compiled(fetches, feeds)(*values), expected)


@pytest.mark.parametrize("iterations", [1, 3])
def test_a_part_of_a_next_value_may_be_the_same_in_each_iteration(iterations):
    def iterate(x):
        def body(i, y):
            return i + 1, ops.concat([ops.tanh(y - x)[:, :2] * 2, ops.exp(x[:, 2:])], 1)

        return ops.while_loop(lambda i, _: i < iterations, body, [0, x])

    fetches, [x] = built(iterate, ("f4", [None, 5]))
    values = np.linspace(-1, 1, 15, dtype=np.float32).reshape(3, 5)
    expected = plain_session(x.graph).run(fetches, {x: values})
    assert_same(compiled(fetches, [x])(values), expected, atol=1e-6)


def test_what_is_computed_before_a_loop_lasts_through_all_its_iterations(isa):
    def iterate(x):
        kept = ops.exp(x)

        def body(i, y):
            first = ops.reduce_sum(y * kept, 1, keepdims=True)
            return i + 1, ops.tanh(y / first + ops.reduce_max(y + first, 0))

        return ops.while_loop(lambda i, _: i < 5, body, [0, x + 2])

    fetches, [x] = built(iterate, ("f4", [None, 20]))
    values = np.random.default_rng(0).random((3, 20), np.float32)
    expected = plain_session(x.graph).run(fetches, {x: values})
    assert_same(compiled(fetches, [x])(values), expected, rtol=1e-5)


def test_a_branch_that_is_not_taken_neither_runs_nor_fails():
    def guarded(x, i):
        table = ops.constant([1.0, 2.0])
        return [ops.cond(x < 0.0, lambda: x, lambda: count_down(x)[0] + ops.gather(table, i))]

    fetches, feeds = built(guarded, ("f4", []), ("i4", []))
    run = compiled(fetches, feeds, timeout=30)
    assert [run(-1, 99)[0], run(3, 1)[0]] == [-1, 2]
    with invalid(r"99 is not in \[0, 2\)"):
        run(3, 99)


def test_a_check_in_a_later_iteration_fails_in_tensorflows_words():
    def walk(x):
        return ops.while_loop(
            lambda i, _: i < 4, lambda i, y: (i + 1, y + ops.gather(x, i)), [0, 0.0]
        )

    run = compiled(*built(walk, ("f4", [None])))
    assert run([1, 2, 3, 4])[1] == 10
    with invalid(r"3 is not in \[0, 3\)"):
        run([1, 2, 3])


def test_a_timeout_ends_a_loop():
    run = compiled(*built(count_down, ("f4", [])), timeout=0.05)
    with pytest.raises(errors.DeadlineExceededError, match="outlasted"):
        run(-1)
    assert run(3) == [0]


def test_closing_ends_a_loop():
    fetches, [x] = built(count_down, ("f4", []))
    session = tfcy.Session(x.graph, backend="compiled")
    run = session.make_callable(fetches, [x])
    with ThreadPoolExecutor() as pool:
        pinned = tfcy.stats().pinned_arrays
        endless = pool.submit(run, np.array(-1, np.float32))
        wait_for(lambda: tfcy.stats().pinned_arrays > pinned)
        session.close()
        assert isinstance(endless.exception(60), errors.CancelledError)
