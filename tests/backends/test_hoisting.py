"""What is computed ahead of a loop's iterations changes no result, and takes little memory."""

import random

import numpy as np
import pytest

from tests.backends.support import assert_same_bits, compiled, plain_session
from tests.backends.test_control_flow import built
from tests.support import assert_same, run_python
from tfcy import ops
from tfcy import raw_ops as raw
from tfcy._compiler.rewrites import hoisting

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def over_items(step, state, items):
    """Build a loop that reads `items` from a tensor list, as a recurrent layer does."""
    listed = raw.TensorListFromTensor(items, ops.shape(items)[1:])

    def body(i, state):
        item = raw.TensorListGetItem(listed, i, ops.shape(items)[1:], "float32")
        return i + 1, ops.reshape(step(state, item), ops.shape(state))

    length = ops.shape(items)[0]
    return ops.while_loop(lambda i, _: i < length, body, [0, state])[1]


def test_a_rows_bits_do_not_depend_on_the_length_of_a_block(isa):
    """A block has 128 rows, so these batches have one block, several, and a block for each item."""
    matrix = normal(5, 4096)

    def recur(x):
        def step(state, item):
            return ops.tanh(state + item @ matrix)

        first = ops.zeros([ops.shape(x)[0], 4096])
        return [over_items(step, first, ops.transpose(x, [1, 0, 2]))]

    fetches, [x] = built(recur, ("f4", [None, None, 5]))
    run, values = compiled(fetches, [x]), normal(130, 11, 5)
    [whole] = run(values)
    assert_same([whole], plain_session(x.graph).run(fetches, {x: values}), atol=1e-4)
    for rows in (1, 12, 25, 40, 64):
        assert_same_bits(run(values[:rows])[0], whole[:rows])


def random_nest(rng, values, items, flags, depth):
    """Build a value from `values`, through loops and branches that have invariants of their own."""
    values = list(values)
    for _ in range(rng.randint(2, 5)):
        a, b = rng.choice(values), rng.choice(values)

        def inner(*own):
            return random_nest(rng, [*values, *own], items, flags, depth - 1) + sum(own) / 2

        match rng.randrange(8 if depth else 4):
            case 0:
                new = ops.tanh(a * rng.random() + b)
            case 1:
                new = ops.tanh(a @ rng.choice([normal(4, 4), ops.transpose(b) @ b]))
            case 2:
                new = a - ops.reduce_max(b, 1, keepdims=True)
            case 3:
                new = ops.concat([ops.sin(a[:, :1]), ops.cos(b)[:, 1:]], 1)
            case 4:
                new = over_items(lambda state, item: inner(state, item @ normal(4, 4)), a, items)
            case 5:
                new = ops.cond(rng.choice(flags) > 1, inner, inner)
            case 6:
                new = ops.cond(ops.reduce_sum(b) > 0.1, inner, lambda a=a: a)
            case _:
                count = rng.choice(flags)
                _, new = ops.while_loop(
                    lambda i, _, count=count: i < count * 2 - count,
                    lambda i, x: (i + 1, ops.reshape(inner(x), ops.shape(x))),
                    [0, a],
                )
        values.append(new)
    return ops.tanh(values[-1] + values[-2] / 2) / 2


@pytest.mark.parametrize("seed", range(12))
def test_random_nests_of_loops_and_branches(monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(hoisting, "_BLOCK_ELEMENTS", 24)
    monkeypatch.setattr(hoisting, "_SMALL_ELEMENTS", 0)
    monkeypatch.setattr(hoisting, "_MAX_HELD", rng.choice([1, 4]))

    def nest(items, *flags):
        return [random_nest(rng, [items[0], items[-1]], items, flags, 2)]

    fetches, feeds = built(nest, ("f4", [None, 3, 4]), ("i4", []), ("i4", []))
    run = compiled(fetches, feeds)
    expected = plain_session(feeds[0].graph).make_callable(fetches, feeds)
    for length, *flags in (5, 0, 3), (1, 2, 0), (3, 3, 1):
        values = normal(length, 3, 4), *np.int32(flags)
        assert_same(run(*values), expected(*values), atol=1e-4)


def _total(score, items):
    return over_items(lambda total, item: total + ops.reduce_sum(score(item)), 0.0, items)


def _best(chunk, matrix):
    return ops.reduce_max(chunk @ matrix, 1)


def _many_invariants(x, matrix):
    def score(chunk):
        best = chunk[:, :1]
        for i in range(40):
            best = ops.reduce_max(best * ops.tanh(x[0, :, :1] * matrix[0] + i), 1, keepdims=True)
        return best

    return _total(score, x[:2])


def _many_products(x, matrix):
    def score(chunk):
        return ops.stack([ops.tanh(_best(chunk, matrix[:, i:])) for i in range(40)])

    return _total(score, x[:2])


# One chunk's scores take 2.6 MB. Holding all that could be computed ahead would take over 100 MB.
HUNGRY = {
    "plain": lambda x, w: _total(lambda chunk: _best(chunk, w), x),
    "nested": lambda x, w: _total(lambda chunk: _total(lambda r: _best(r[None], w), chunk), x),
    "convolution": lambda x, w: _total(
        lambda chunk: ops.nn.conv2d(chunk[None, None], w[None, None], 1, "SAME"), x
    ),
    "invariants": _many_invariants,
    "products": _many_products,
    "branch": lambda x, w: ops.cond(
        x[0, 0, 0] > 9, lambda: ops.reduce_max(w[0, :2000, None] * w[1]), lambda: x[0, 0, 0]
    ),
    "no iteration": lambda x, w: ops.while_loop(
        lambda y: y > 9, lambda y: [y - ops.reduce_max(y * (x @ w))], [x[0, 0, 0]]
    )[0],
}


@pytest.mark.watches_memory
def test_a_loop_needs_memory_for_few_iterations():
    code = """
        from pathlib import Path
        from tests.backends.test_hoisting import HUNGRY, built, compiled, normal, ops

        def megabytes(field):
            lines = Path("/proc/self/status").read_text().splitlines()
            return next(int(line.split()[1]) >> 10 for line in lines if line.startswith(field))

        matrix, chunks = normal(16, 20_000), normal(60, 32, 16)
        for name, function in HUNGRY.items():
            for shape in [None, None, 16], chunks.shape:
                run = compiled(*built(lambda x: [function(x, ops.constant(matrix))], ("f4", shape)))
                Path("/proc/self/clear_refs").write_text("5")  # resets the peak
                before = megabytes("VmRSS")
                run(chunks)
                assert megabytes("VmHWM") - before < 40, (name, shape, megabytes("VmHWM") - before)
    """
    run_python(code)
