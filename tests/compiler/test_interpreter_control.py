"""Loops, branches, lists and tensor arrays in the interpreter, with TensorFlow as the oracle."""

import itertools

import numpy as np
import pytest

from tests.backends.test_control_flow import built
from tests.backends.test_tensor_arrays import ITEMS, READ_ONCE, READ_TWICE, build
from tests.compiler.support import Pair
from tfcy import ops
from tfcy import raw_ops as raw


def repeated(count, step, first):
    return ops.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, step(i, y)), [0, first])[1]


def scanned(x, length, count, item_shape=(-1,), place=lambda i: i):
    """Build a recurrent layer: it reads one list, and fills another of `length` items."""
    shape = ops.constant(item_shape, "int32")
    source = raw.TensorListFromTensor(x, shape)

    def step(i, target):
        item = raw.TensorListGetItem(source, i, shape, "float32")
        return raw.TensorListSetItem(target, place(i), item * 2)

    filled = repeated(count, step, raw.TensorListReserve(shape, length, "float32"))
    return raw.TensorListStack(filled, shape, "float32")


def rows(x):
    return ops.shape(x)[0]


def width(x):
    return ops.shape(x)[1]


# Each takes a matrix and an integer.
PROGRAMS = {
    "carry": lambda x, n: repeated(n, lambda i, y: y * 2 + x, x),
    "growing carry": lambda x, n: repeated(n, lambda i, y: ops.concat([y, x], 0), x),
    "index": lambda x, n: repeated(n, lambda i, y: y + ops.gather(x, i), x),
    "slice": lambda x, n: repeated(n, lambda i, y: y + ops.reduce_sum(x[i]), 0.0),
    "invariant index": lambda x, n: repeated(n, lambda i, y: y + ops.gather(x, 2), x),
    "invariant product": lambda x, n: repeated(n, lambda i, y: y + x @ x, x),
    "invariant division": lambda x, n: repeated(n, lambda i, y: y + 6 // (n * n - n), 0),
    "nested": lambda x, n: repeated(n, lambda i, y: repeated(i, lambda j, z: z + x[j], y), x),
    "over rows": lambda x, n: repeated(rows(x), lambda i, y: y + ops.reduce_sum(x[i]), 0.0),
    "branch": lambda x, n: ops.cond(n > 1, lambda: x @ x, lambda: x),
    "branch by shape": lambda x, n: ops.cond(rows(x) > 2, lambda: x + x[2], lambda: x),
    "branch with index": lambda x, n: ops.cond(n > 0, lambda: x + ops.gather(x, n), lambda: x),
    "branch with search": lambda x, n: ops.cond(
        n > 0, lambda: ops.reduce_sum(ops.argmax(x, 1)), lambda: ops.constant(0, "int64")
    ),
    "list": lambda x, n: scanned(x, rows(x), rows(x)),
    "list of known items": lambda x, n: scanned(x, rows(x), rows(x), [2]),
    "list with gaps": lambda x, n: scanned(x, rows(x), n),
    "list of known items with gaps": lambda x, n: scanned(x, rows(x), n, [2]),
    "short list": lambda x, n: scanned(x, width(x), rows(x)),
    "list of the last item": lambda x, n: scanned(x, 1, n, [2], lambda i: 0),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_what_runs_can_fail(name):
    pair = Pair(*built(lambda x, n: [PROGRAMS[name](x, n)], ("f4", [None, None]), ("i4", [])))
    for height, width, count in itertools.product([0, 1, 2, 3], [0, 2, 3], [0, 1, 2, 4]):
        x = np.arange(height * width, dtype=np.float32).reshape(height, width)
        pair.compare(x, np.int32(count), steps=count == 2)


@pytest.mark.parametrize("expression", READ_ONCE + READ_TWICE)
def test_tensor_arrays(expression):
    for clears in (False, True):
        pair = Pair(*build(expression, clears))
        result = pair.compare(ITEMS, np.int32(0), np.int32(1))
        assert ("twice because it was cleared" in str(result)) == (
            clears and expression in READ_TWICE
        )
        for items, index in ((ITEMS[:0], 1), (ITEMS[:2], 1), (ITEMS, 3)):
            pair.compare(items, np.int32(0), np.int32(index), steps=False)
