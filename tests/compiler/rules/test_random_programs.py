"""Random programs of masks, loops and branches, in which the number of rows keeps changing.

Their numbers are small integers, so all arithmetic is exact. With TFCY_FUZZ_SECONDS, the test goes
on for that long with new seeds.
"""

import os
import random
import time
from collections import Counter

import numpy as np

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.test_growing_loops import item_at, loop, reserved, stacked
from tfcy import ops
from tfcy import raw_ops as raw

WIDTH = 3


class Program:
    """Each method makes a matrix of `WIDTH` columns from some that are in scope."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def block(self, matrices, counts, depth):
        """Return the matrices with some new ones. `counts` are scalars from 0 to 4."""
        matrices, counts = list(matrices), list(counts)
        makers = [name for name in dir(self) if name.startswith("make_")]
        makers += ["repeat", "repeat", "choose", "choose", "collect"] * (depth < 2)
        for _ in range(self.random.randint(1, 3)):
            x, y = (self.random.choice([*matrices, matrices[-1]]) for _ in range(2))
            if self.random.random() < 0.3:
                counts.append(self.count_of(y))
            name, count = self.random.choice(makers), self.random.choice(counts)
            scope = () if name.startswith("make_") else (matrices, counts, depth + 1)
            made = getattr(self, name)(x, y, count, *scope)
            matrices.append(raw.PlaceholderWithDefault(input=made, shape=[None, WIDTH]))
        return matrices

    def count_of(self, x):
        if self.random.random() < 0.5:
            return ops.shape(x)[0] % 5
        return ops.cast(ops.reduce_sum(x), "i4") % 5

    def make_masked(self, x, _y, count):
        return ops.gather(x, raw.Where(input=x[:, 0] > ops.cast(count, "f4"))[:, 0])

    def make_joined(self, x, y, _count):
        return ops.concat([x[-9:], y[:9] + 1], 0)

    def make_appended(self, x, y, _count):
        return ops.concat([x[:12], self.random.choice([y[:2], x[-1:] + 1])], 0)

    def make_cut(self, x, _y, count):
        return self.random.choice([x[count:], x[:count], x[: -count - 1], x[count::-2]])

    def make_filled(self, _x, y, count):
        return raw.Fill(dims=ops.stack([count, WIDTH]), value=ops.reduce_sum(y) % 5)

    def make_tiled(self, x, _y, count):
        return raw.Tile(input=x[:5], multiples=ops.stack([count, 1]))

    def make_distinct(self, x, _y, _count):
        return ops.stack([raw.Unique(x=x[:, 1])[0]] * WIDTH, 1)

    def make_product(self, x, _y, _count):
        weights = np.float32([[1, 0, 2], [0, 3, 1], [1, 1, 0]])
        return raw.Relu(features=x @ weights - 4) % 7

    def make_shifted(self, x, y, _count):
        return (x + ops.reduce_sum(y, 0, keepdims=True) + ops.cast(ops.shape(y)[0], "f4")) % 7

    def make_paired(self, x, y, _count):
        rows = ops.minimum(ops.shape(x)[0], ops.shape(y)[0])
        return (x[:rows] * y[:rows]) % 7

    def make_numbered(self, x, _y, _count):
        return x + ops.cast(raw.Range(start=0, limit=ops.shape(x)[0], delta=1), "f4")[:, None] % 3

    def repeat(self, x, y, count, matrices, counts, depth):
        watches_rows, seed = self.random.random() < 0.5, self.random.random()

        def goes_on(i, a, _b):
            return ops.logical_and(i < count, ops.shape(a)[0] != 2) if watches_rows else i < count

        def body(i, a, b):
            inner = Program(seed)
            made = inner.block([*matrices, b, a], [*counts, i], depth)
            return i + 1, made[-1], inner.random.choice(made)

        return self.random.choice(loop(goes_on, body, [0, x, y])[1:])

    def choose(self, x, y, count, matrices, counts, depth):
        seeds = self.random.random(), self.random.random()

        def branch(seed, *own):
            return Program(seed).block([*matrices, *own], counts, depth)[-1]

        if self.random.random() < 0.5:
            return ops.cond(count > 1, lambda: branch(seeds[0], x), lambda: branch(seeds[1], y))
        return ops.cond(
            ops.shape(x)[0] > 1,
            lambda: branch(seeds[0], x[ops.shape(x)[0] - 2][None]),
            lambda: branch(seeds[1], x),
        )

    def collect(self, x, _y, count, matrices, counts, depth):
        reads, seed = self.random.random() < 0.5, self.random.random()

        def body(i, items):
            row = ops.reduce_sum(Program(seed).block(matrices, [*counts, i], depth)[-1], 0) % 7
            row += item_at(items, 0) if reads else 0
            return i + 1, raw.TensorListSetItem(input_handle=items, index=i, item=row)

        items = reserved(count + 1)
        if reads:
            items = raw.TensorListSetItem(
                input_handle=items, index=0, item=ops.reduce_sum(x, 0) % 7
            )
        return stacked(loop(lambda i, _: i < count + 1, body, [0, items])[1])


def compare(seed, counts):
    def function(x, y, count):
        return Program(seed).block([x, y], [count], 0)[2:]

    graph = Agreement(function, ("f4", [None, WIDTH]), ("f4", [2, WIDTH]), ("i4", []), atol=0)
    numbers = np.random.default_rng(seed)
    for rows, count in ((1, 0), (2, 3), (7, 1), (20, 4)):
        x, y = (numbers.integers(0, 7, (n, WIDTH)) for n in (rows, 2))
        graph.on(x, y, count, in_kernels=False, steps=False, interprets=rows == 2)
        counts[graph.ran] += 1


def test_random_programs():
    counts = Counter()
    for seed in range(60):
        compare(seed, counts)
    end = time.monotonic() + float(os.environ.get("TFCY_FUZZ_SECONDS", 0))
    while time.monotonic() < end:
        print(seed := random.getrandbits(32))
        compare(seed, counts)
    assert counts[True] > 20 * counts[False], counts
