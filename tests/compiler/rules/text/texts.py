"""Random strings for the tests of the rules for text. They are seeded.

With TFCY_FUZZ_SECONDS, each test that uses `rounds` goes on with new ones for that long.
"""

import itertools
import os
import random
import time

import numpy as np

SECONDS = float(os.environ.get("TFCY_FUZZ_SECONDS", 0))
VECTOR, MATRIX = (object, [None]), (object, [None, None])
PIECES = [
    *map(str.encode, "abcABZ09_ ,.\t\n\0éÉß\u017f\u212aΣ中😀\ufffd\ufeff\U0010ffff"),
    b"  ",
    b"ab",
]
BROKEN = [
    *(
        bytes([byte])
        for byte in b"\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xff"
    ),
    *(b"\xe2\x82", b"\xf0\x9f\x98", b"\xed\xa0\x80", b"\xe0\x80\x80", b"\xf4\x90\x80\x80"),
]


def rounds(count):
    """Yield at least `count` generators of random numbers."""
    end = time.monotonic() + SECONDS
    for seed in itertools.count():
        if seed >= count and time.monotonic() >= end:
            return
        yield random.Random(seed)


def text(rng, pieces=PIECES, most=8):
    return b"".join(rng.choices(pieces, k=rng.randint(0, most)))


def texts(rng, *shape, pieces=PIECES, most=8):
    items = [text(rng, pieces, most) for _ in range(int(np.prod(shape)))]
    return np.array(items, object).reshape(shape)


def row_splits(rng, rows, most=3):
    return np.cumsum([0, *(rng.randint(0, most) for _ in range(rows))])


def mutated(rng, data, pieces):
    for _ in range(rng.choice([0, 1, 1, 2])):
        start = rng.randint(0, len(data))
        data = data[:start] + text(rng, pieces, 1) + data[start + rng.randint(0, 1) :]
    return data
