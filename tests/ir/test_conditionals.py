"""The conditionals of TensorFlow 1 compile, and run only the branch that is taken."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.support import op
from tfcy import ops


def cond(holds, inputs, if_true, if_false):
    """Build a conditional as TensorFlow 1 does. Each branch gets a pivot, and the inputs."""
    pivots = [op("Identity", x) for x in op("Switch", holds, holds)]
    sides = zip(*(op("Switch", x, holds) for x in inputs), strict=True)
    results = (f(pivot, *x) for f, pivot, x in zip((if_false, if_true), pivots, sides, strict=True))
    return [op("Merge", list(pair))[0] for pair in zip(*results, strict=True)]


def constant(pivot, value):
    return op("Identity", ops.constant(np.float32(value)), after=[pivot.op])


def random_block(random, depth, pivot, x, y):
    """Return two vectors, after some conditionals that may be nested, or share a condition."""
    holds = ops.reduce_sum(x) > ops.reduce_sum(y)
    for _ in range(random.integers(1, 3)):
        kind = random.integers(3) + 3 * bool(depth and random.integers(4))
        if kind == 0:
            x, y = y - x[0], ops.concat([x, y], 0)
        elif kind == 1:
            x = x * x - 1
        elif kind == 2:
            y = y + 1 if pivot is None else constant(pivot, random.normal(size=2))
        else:
            x, y = cond(
                holds, [x, y], *[lambda *given: random_block(random, depth - 1, *given)] * 2
            )
    return x, y


@pytest.mark.parametrize("seed", range(25))
def test_nested_conditionals(seed):
    def model(x, y):
        return random_block(np.random.default_rng(seed), 2, None, x, y)

    graph, random = Agreement(model, *[("f4", [None])] * 2, rtol=1e-4), np.random.default_rng(0)
    for _ in range(6):
        graph.on(*(random.integers(-3, 4, size) for size in random.integers(1, 4, 2)))


def test_a_condition_may_come_from_outside_its_branch():
    def model(x):
        def inner(_, x, is_large):
            return cond(is_large, [x], lambda _, x: [x * x], lambda _, x: [x + x])

        return cond(x[0] > 0, [x, x[0] > 5], inner, lambda _, x, is_large: [-x])

    graph = Agreement(model, ("f4", [None]))
    for first in (-1, 3, 7):
        graph.on([first, 1])


def test_only_the_branch_that_is_taken_can_fail():
    def model(x, index):
        return cond(
            x[0] > 0, [x, index], lambda _, x, i: [ops.gather(x, i)], lambda _, x, i: [x[0]]
        )

    graph = Agreement(model, ("f4", [None]), ("i4", []))
    graph.on([1, 2], 1)
    graph.on([-1, 2], 7)
    graph.refuses([1, 2], 7)
