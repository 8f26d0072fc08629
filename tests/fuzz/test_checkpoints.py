"""Whatever a checkpoint's files hold, the reader gives a sound array or one of tfcy's errors.

Most damage would stop at a checksum, so these indexes get right checksums after they are changed.
"""

import functools
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from tests.formats import bundles
from tests.fuzz.test_parsers import fuzzed, mutants, pytestmark  # noqa: F401 (pytest reads it)
from tfcy import dtypes, errors
from tfcy._formats.checkpoints import Prefix

DATA = ".data-00000-of-00001"
GRID = np.arange(12, dtype=np.int16).reshape(3, 4)
WORDS = np.array([b"", b"abc", b"x" * 130], object)
NUMBERS = st.integers(-2, 35) | st.sampled_from([2**31 - 1, 2**40, 2**63 - 1, -(2**63)])


@functools.cache
def seed():
    """Return the messages of a checkpoint's index, and its data."""
    tensors = [("flags", np.array([True, False]), ""), ("words", WORDS, "")]
    tensors += [("grid", GRID[:, :1], "3 4 -:0,1"), ("grid", GRID[:, 1:], "3 4 -:1,3")]
    with tempfile.TemporaryDirectory() as folder:
        prefix = bundles.save(Path(folder, "c"), tensors)
        return bundles.messages(prefix), prefix.file(DATA).read_bytes()


def read_all(file, index, data):
    prefix = Prefix.of(file)
    prefix.file(".index").write_bytes(index)
    prefix.file(DATA).write_bytes(data)
    arrays = {}
    with suppress(errors.DataLossError), bundles.opened(prefix) as stored:
        for name in stored.names():
            with suppress(errors.OpError):
                stored.read(name, "3 4 1,2:0,2")
            with suppress(errors.OpError):
                array = arrays[name] = stored.read(name)
                assert stored.describe(name) == (dtypes._to_code(array.dtype), array.shape)
                assert array.size <= len(data)
                assert array.dtype != bool or set(array.tobytes()) <= {0, 1}
    return arrays


def as_snappy(data):
    """Return literal bytes in Snappy's form, with a copy for the mutations to work on."""
    head, tail = data[:-6], b"\x02\x01\0\x10" + data[-5:]
    return bundles.varint(len(data)) + b"\xf4" + (len(head) - 1).to_bytes(2, "little") + head + tail


BLOCKS = st.builds(lambda: bundles.block_of(seed()[0]))


@fuzzed(block=mutants(BLOCKS, b"\0", b"\x7f", b"\xff\xff\xff\xff\7"))
def test_blocks(file, block):
    read_all(file, bundles.table(block), seed()[1])


@fuzzed(block=mutants(BLOCKS.map(as_snappy), b"\xfe\1\0", b"\xfd\xff", b"\xff\0\0\0\0", b"\xfc"))
def test_compressed_blocks(file, block):
    arrays = read_all(file, bundles.table(block, compression=1), seed()[1])
    assert len(arrays) == 3 or block != as_snappy(bundles.block_of(seed()[0]))


def number_fields(message):
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if isinstance(value, int):
            yield message, field.name
        elif field.message_type:
            for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from number_fields(inner)


@fuzzed(changes=st.lists(st.tuples(st.integers(0, 999), NUMBERS), max_size=4))
def test_fields(file, changes):
    messages = {key: type(m).FromString(m.SerializeToString()) for key, m in seed()[0].items()}
    fields = [field for message in messages.values() for field in number_fields(message)]
    for place, number in changes:
        with suppress(ValueError, TypeError):  # The field cannot hold this number.
            setattr(*fields[place % len(fields)], number)
    arrays = read_all(file, bundles.table(bundles.block_of(messages)), seed()[1])
    assert changes or len(arrays) == 3


@fuzzed(data=mutants(st.builds(lambda: seed()[1]), b"\x80", b"\0"))
def test_data(file, data):
    expected = {"flags": [True, False], "grid": GRID.tolist(), "words": WORDS.tolist()}
    for name, array in read_all(file, bundles.table(bundles.block_of(seed()[0])), data).items():
        assert array.tolist() == expected[name]
