"""Raw bytes, Base64 and CSV."""

import base64

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.text.texts import MATRIX, VECTOR, mutated, rounds
from tfcy import raw_ops as raw


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "i4", "i8", "f4", "f8", "c8"])
@pytest.mark.parametrize("little_endian", [True, False])
def test_bytes_are_taken_as_numbers(dtype, little_endian):
    attrs = {"out_type": dtype, "little_endian": little_endian}
    graph = Agreement(lambda x: raw.DecodeRaw(bytes=x, **attrs), MATRIX)
    graph.on([[b"0123456789abcdef"], [b"ABCDEFGHIJKLMNOP"]])
    graph.on([[b"", b""]])
    graph.on([[b"abc"]])
    graph.on(np.empty((0, 2), object), in_kernels=False)
    graph.refuses([[b"01234567", b""]])
    if dtype not in ("f2", "c8"):
        graph = Agreement(
            lambda x, n: raw.DecodePaddedRaw(input_bytes=x, fixed_length=n, **attrs),
            VECTOR,
            ("i4", []),
        )
        for length in (-8, 0, 3, 8, 24):
            graph.on([b"", b"abc", b"0123456789abcdef"], length)


def test_base64_is_encoded_and_decoded():
    encoding = Agreement(
        lambda x: [raw.EncodeBase64(input=x, pad=p) for p in (True, False)], VECTOR
    )
    decoding = Agreement(lambda x: raw.DecodeBase64(input=x), VECTOR)
    for rng in rounds(300):
        data = rng.randbytes(rng.randint(0, 9))
        encoding.on([data], steps=False)
        encoded = base64.urlsafe_b64encode(data).rstrip(rng.choice([b"", b"="]))
        decoding.on([mutated(rng, encoded, [b"=", b"A", b"+", b" ", b"\xc1", b"\0"])], steps=False)


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"use_quote_delim": False, "na_value": "NA"},
        {"select_cols": [0, 2, 3, 5], "field_delim": ";", "na_value": "1"},
    ],
)
def test_records_are_read_or_refused(attrs):
    defaults = [np.int32([]), np.float32([2.5]), np.array(b"none", object), np.int64([-1])]
    graph = Agreement(lambda x: raw.DecodeCSV(records=x, record_defaults=defaults, **attrs), MATRIX)
    numbers, words = (
        [b"7", b"-12", b" 3 ", b'"4"', b"", b"1"],
        [b"a b", b'"x,;""y"""', b'""', b"NA"],
    )
    columns = [numbers, [*numbers, b"1e-3"], [*words, b'"%s"' % (b"z" * 300)], numbers]
    if "select_cols" in attrs:
        columns = [numbers, words, *columns[1:3], words, numbers, words]
    delimiter = attrs.get("field_delim", ",").encode()
    for rng in rounds(400):
        record = delimiter.join(map(rng.choice, columns))
        damaged = mutated(rng, record, [b'"', b'"', delimiter, b"\n", b"\r", b"\0", b"9" * 10])
        graph.on([[damaged] * 2], steps=False)
    graph.refuses([[b""]])
    graph.on(np.empty((0, 1), object), in_kernels=False)
