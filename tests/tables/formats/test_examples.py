"""tfcy's own reader of TFRecord files and parser of Examples, beside TensorFlow's."""

import gzip
import zlib
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfcy
from tests.tables.formats.writing import example, write_records
from tfcy._formats import records
from tfcy._tables.formats.example_parser import parse_examples

KINDS = {"i": "int64_list", "é": "float_list", "": "bytes_list"}
DTYPES = {"i": "int64", "é": "float32", "": "string"}
VALUES = {"i": st.integers(-(2**63), 2**63 - 1), "é": st.floats(width=32, allow_nan=False)}
VALUES |= {"": st.binary(), "other": st.binary()}
EXAMPLES = st.fixed_dictionaries({}, optional={k: st.lists(v) for k, v in VALUES.items()}).map(
    example
)


def ours(serialized):
    columns, problems = parse_examples(serialized, KINDS)
    rows = {}
    for name, (splits, data, offsets) in columns.items():
        if offsets is None:
            values = data.view(DTYPES[name]).tolist()
        else:
            values = [data[a:b].tobytes() for a, b in pairwise(offsets)]
        rows[name] = splits.tolist(), values
    return rows, problems


def theirs(serialized):
    parsed = tfcy.raw_ops.ParseExampleV2(
        np.array(serialized, object),
        names=[],
        sparse_keys=[],
        dense_keys=[],
        ragged_keys=list(DTYPES),
        dense_defaults=[],
        num_sparse=0,
        sparse_types=[],
        ragged_value_types=list(DTYPES.values()),
        ragged_split_types=["int32"] * len(DTYPES),
        dense_shapes=[],
    )
    columns = zip(DTYPES, parsed.ragged_row_splits, parsed.ragged_values, strict=True)
    return {name: (a.numpy().tolist(), b.numpy().tolist()) for name, a, b in columns}


@given(st.lists(st.lists(EXAMPLES, max_size=2).map(b"".join), min_size=1, max_size=4))
def test_examples_are_parsed_as_by_tensorflow(serialized):
    assert ours(serialized) == (theirs(serialized), {})


def test_numbers_that_are_not_packed():
    def nested(*tags, content):
        for tag in reversed(tags):
            content = bytes([tag << 3 | 2, len(content)]) + content
        return content

    lists = {"i": (3, b"\x08\x05\x08\x81\x01"), "é": (2, b"\x0d\x00\x00\x80\x3f" * 2)}
    record = b"".join(
        nested(1, 1, content=nested(1, content=name.encode()) + nested(2, kind, content=values))
        for name, (kind, values) in lists.items()
    )
    assert ours([record]) == (theirs([record]), {})
    assert ours([record])[0]["i"] == ([0, 2], [5, 129])


def test_a_damaged_example_leaves_the_others_alone():
    good = example({"i": [1, -2], "é": [0.5], "": ["ab", ""]})
    changed = [good[:i] + bytes([b]) + good[i + 1 :] for i in range(len(good)) for b in range(256)]
    for bad in [*changed, *(good[:i] for i in range(len(good)))]:
        rows, problems = ours([good, bad, good])
        assert problems.keys() <= {1}
        for splits, values in rows.values():
            assert values[: splits[1]] == values[splits[2] :] != []
            assert not problems or splits[1] == splits[2]
    assert ours([good[:-1], example({"i": 1.0})])[1] == {
        0: "it cannot be parsed",
        1: "its feature 'i' is no int64_list",
    }


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_a_damaged_file_never_gives_other_records(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(records, "_CHUNK_BYTES", 7)
    path, written = tmp_path / "file", [b"one", b"", b"three" * 9]
    write_records(path, written)
    whole = pack(path.read_bytes())

    def read(data):
        path.write_bytes(data)
        try:
            return list(records.read_records(path))
        except tfcy.errors.DataLossError:
            return None

    assert (read(whole), read(whole * 2)) == (written, written * 2)
    cuts = [read(whole[:i]) for i in range(1, len(whole))]
    assert list(filter(None, cuts)) == ([written[:1], written[:2]] if pack is bytes else [])
    assert [] not in cuts
    for i in range(len(whole)):  # A GZIP header has bytes that do not matter.
        changed = read(whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :])
        assert changed is None or (pack is gzip.compress and changed == written)
