"""Writes `tf.Example` and `tf.SequenceExample` in usual and unusual ways, and damages them."""

import numpy as np

from tests.compiler.rules.sparse.sparse_values import elements

UNKNOWN_FIELDS = [b"\x18\x85\x01", b"\x21" + bytes(8), b"\x2a\x02ab", b"\x35abcd", b"\x8a\x00\x00"]


def varint(number):
    number, digits = int(number) % 2**64, []
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def feature(values, packed=True):
    if values.dtype == object:
        return field(1, b"".join(field(1, x) for x in values))
    if values.dtype == np.float32:
        number, tag, items = 2, b"\x0d", [x.tobytes() for x in values]
    else:
        number, tag, items = 3, b"\x08", list(map(varint, values))
    return field(number, field(1, b"".join(items)) if packed else b"".join(tag + x for x in items))


def random_feature(rng, dtype, count):
    values = elements(rng, dtype, count)
    if dtype == np.int64:
        values <<= rng.integers(0, 62, count)
    return feature(values, packed=rng.random() < 0.7)


def entries(number, pairs):
    """Return a field that holds a map, from pairs of a key and a message."""
    return field(number, b"".join(field(1, field(1, key) + field(2, x)) for key, x in pairs))


def damaged(rng, message):
    """Change, insert or drop a few bytes."""
    data = bytearray(message)
    for _ in range(rng.integers(1, 3)):
        at, choice = rng.integers(len(data) + 1), rng.integers(7)
        if choice == 0:
            del data[at:]
        elif choice == 1:
            del data[at : at + rng.integers(1, 4)]
        elif choice == 2:
            data[at:at] = rng.bytes(rng.integers(1, 3))
        elif choice == 3:
            data[at : at + 1] = [rng.choice([0, 1, 2, 8, 10, 13, 18, 26, 127, 128, 255])]
        elif choice == 4:
            data += UNKNOWN_FIELDS[rng.integers(len(UNKNOWN_FIELDS))][: rng.integers(1, 10)]
        elif at < len(data):
            data[at] = (data[at] + rng.choice([-5, -4, -2, -1, 1, 2, 4, 5])) % 256
    return bytes(data)
