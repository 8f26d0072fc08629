"""TensorFlow 1's tensor arrays, whose items may be set once and perhaps read only once."""

import numpy as np
import pytest

import tfcy
from tests.backends.support import Compiled, plain_session
from tests.backends.test_control_flow import built
from tests.support import assert_same, invalid
from tfcy import ops
from tfcy import raw_ops as raw

ITEMS = np.arange(6, dtype=np.float32).reshape(3, 2)


class Array:
    def __init__(self, items, clears):
        self.indices = ops.range(ops.shape(items)[0])
        self.handle, self.empty = raw.TensorArrayV3(
            ops.shape(items)[0], "float32", clear_after_read=clears
        )
        self.flow = self.fill(items)

    def fill(self, items):
        return raw.TensorArrayScatterV3(self.handle, self.indices, items, self.empty)

    def read(self, index):
        return raw.TensorArrayReadV3(self.handle, index, self.flow, "float32")

    def stack(self):
        return raw.TensorArrayGatherV3(self.handle, self.indices, self.flow, "float32")


def summed(term, start, stop):
    """Build a loop that adds up `term` of each index."""

    def body(i, total):
        return i + 1, total + ops.reduce_sum(term(i))

    return ops.while_loop(lambda i, _: i < stop, body, [start, 0.0])[1]


# `zero` and `one` are indices that only the call knows.
READ_ONCE = [
    "a.read(0) + a.read(2)",
    "a.read(zero) + a.read(one) + a.read(2)",
    "a.stack()",
    "summed(a.read, 0, 3)",
    "summed(a.read, 1, 3) + a.read(0)",
    "summed(a.read, 1, 3) + a.read(zero)",
    "summed(a.read, 0, 1) + summed(a.read, 1, 3)",
    "summed(lambda i: Array(x, clears).read(i), 0, 3)",
    "summed(lambda _: summed(Array(x, clears).read, 0, 3), 0, 2)",
]
READ_TWICE = [
    "a.read(0) + a.read(0)",
    "a.read(one) + a.read(1)",
    "a.read(zero) + a.read(one - 1)",
    "a.read(2) + a.stack()",
    "a.stack() + a.read(one)",
    "a.stack() + a.stack()",
    "summed(a.read, 0, 3) + a.read(2)",
    "summed(a.read, 0, 3) + a.stack()",
    "summed(a.read, 0, 2) + summed(a.read, 1, 3)",
    "summed(lambda i: a.read(i) + a.read(i), 0, 3)",
    "summed(lambda i: a.read(0), 0, 2)",
    "summed(lambda i: a.stack(), 0, 2)",
    "summed(lambda i: summed(a.read, 0, 3), 0, 2)",
    "summed(lambda i: summed(lambda _: a.read(i), 0, 2), 0, 3)",
    "a.read(0) + ops.cond(one > 0, lambda: a.read(0), lambda: x[0])",
]


def build(expression, clears):
    def evaluate(x, zero, one):
        names = {"a": Array(x, clears), "x": x, "zero": zero, "one": one, "clears": clears}
        return [eval(expression, {**globals(), **names})]

    return built(evaluate, ("f4", [None, 2]), ("i4", []), ("i4", []))


@pytest.mark.parametrize(
    ("expression", "clears"),
    [*((case, True) for case in READ_ONCE), *((case, False) for case in READ_TWICE)],
)
def test_allowed_reads_are_compiled(expression, clears):
    fetches, feeds = build(expression, clears)
    expected = plain_session(feeds[0].graph).make_callable(fetches, feeds)(ITEMS, 0, 1)
    run = Compiled(fetches, feeds)
    assert_same(run(ITEMS, 0, 1), expected)
    assert run.ran


@pytest.mark.parametrize("backend", ["auto", "tensorflow"])
@pytest.mark.parametrize("expression", READ_TWICE)
def test_a_cleared_item_cannot_be_read(expression, backend):
    fetches, feeds = build(expression, True)
    with invalid("twice because it was cleared"):
        tfcy.Session(feeds[0].graph, backend=backend).make_callable(fetches, feeds)(ITEMS, 0, 1)


def test_a_cleared_item_cannot_be_read_in_a_later_region():
    def read_again(x):
        array = Array(x, True)
        first = summed(array.read, 0, 3)
        index = ops.strings.length(ops.strings.as_string(first)) * 0
        return [summed(lambda i: x[i], 0, 3) * first + array.read(index) @ ops.ones([2, 2])]

    fetches, [x] = built(lambda x: read_again(x[:, None]), ("f4", [3, 2]))
    with invalid("twice because it was cleared"):
        tfcy.Session(x.graph).make_callable(fetches, [x])(ITEMS)


def test_an_item_cannot_be_set_twice():
    def fill_twice(x):
        array = Array(x, False)
        first = array.stack()
        array.flow = array.fill(first * 2)
        return [array.stack()]

    fetches, [x] = built(fill_twice, ("f4", [3, 2]))
    with invalid("Could not write to TensorArray index 0"):
        tfcy.Session(x.graph).make_callable(fetches, [x])(ITEMS)


@pytest.mark.parametrize("backend", ["auto", "tensorflow"])
def test_items_must_have_the_declared_shape(backend):
    def fill_and_stack(x):
        length = ops.shape(x)[0]
        handle, empty = raw.TensorArrayV3(length, "float32", element_shape=[2])
        flow = raw.TensorArrayScatterV3(handle, ops.range(length), x, empty)
        return [raw.TensorArrayGatherV3(handle, ops.range(length), flow, "float32") + 1]

    fetches, feeds = built(fill_and_stack, ("f4", [None, None]))
    run = tfcy.Session(feeds[0].graph, backend=backend).make_callable(fetches, feeds)
    assert run.backend == ("compiled" if backend == "auto" else backend)
    assert_same(run(ITEMS), [ITEMS + 1])
    with invalid("shape"):
        run(ITEMS.T)
