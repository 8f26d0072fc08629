"""Numbers as text, and text as numbers."""

import itertools
import struct

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.text.texts import VECTOR, mutated, rounds, text, texts
from tfcy import ops
from tfcy import raw_ops as raw

FILLS = ["", " ", "+", "-", "#", "0"]
NUMERALS = b"""
    0 -0 +7 007 2147483647 -2147483648 4294967295 9223372036854775807 -9223372036854775808
    18446744073709551615 1.5 .5 5. -0.0 1e5 1E-5 16777217 0.1234567 3.4028236e38 1e-45 7e-46 1e-310
    2.4703282292062328e-324 1e999 -1e-999 1e99999999999 0x1A -0x1.8p-1 0x.8 0x1p-149 inf -Infinity
    nan NAN(a_1) 9007199254740993 1.00000005960464477539062500000000000000001""".split()
MARKS = [*(bytes([byte]) for byte in b"0123456789+-.eExXpPfn(),_ \t\n\v\0\xa0"), b"0" * 40]


def reals(rng, dtype):
    bits = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(10)]
    scaled = [rng.uniform(-1, 1) * 10 ** rng.randint(-n, n) for n in [3, 12, 38] * 10]
    edges = [0, -0.0, 0.5, 2.5, 0.125, 1e-40, -1e-310, 1e-5, 1e6, 999999.5, 99.96, np.inf, -np.inf]
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array([*bits, *scaled, *edges, np.nan, -np.nan]).astype(dtype)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("notation", [{}, {"scientific": True}, {"shortest": True}])
def test_floats_are_printed(dtype, notation):
    def model(x):
        fills = FILLS[: len(FILLS) - len(notation) - ("shortest" in notation)]
        formats = itertools.product(fills, [(-1, -1), (12, 0), (0, 2), (50, 4), (300, 20)])
        return [
            raw.AsString(input=x, fill=fill, width=width, precision=precision, **notation)
            for fill, (width, precision) in formats
        ]

    graph = Agreement(model, (dtype, [None]))
    for rng in rounds(1):
        graph.on(reals(rng, dtype), steps=False)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8", "?", object])
def test_other_dtypes_are_printed(dtype):
    def model(x):
        attrs = {"precision": 3} if dtype is object else {}
        formats = itertools.product(FILLS, [-1, 6])
        return [raw.AsString(input=x, fill=fill, width=width, **attrs) for fill, width in formats]

    numbers = np.int64([0, 1, -1, 127, -128, -(2**31), 2**63 - 1, -(2**63)])
    x = texts(next(rounds(1)), 20) if dtype is object else numbers.astype(dtype)
    Agreement(model, (dtype, [None])).on(x)


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8", "f4", "f8"])
def test_numerals_are_read_or_refused(dtype):
    graph = Agreement(lambda x: raw.StringToNumber(string_tensor=x, out_type=dtype), VECTOR)
    for numeral in NUMERALS:
        graph.on([numeral])
    for rng in rounds(600):
        graph.on([mutated(rng, rng.choice(NUMERALS), MARKS)], steps=False)
    if dtype.startswith("f"):
        for rng in rounds(3):
            digits = (
                text(rng, MARKS[:10], 9) + b"." + text(rng, MARKS[:10], 11) for _ in range(999)
            )
            graph.on([rng.choice([b"0", b"-0", b"1"]) + x for x in digits], steps=False)
    assert "'x1'" in graph.refuses([b"1", b"x1"])


@pytest.mark.parametrize("summarize", [-1, 1, 3])
def test_tensors_are_put_into_a_template(summarize):
    def model(*inputs):
        template = "{} is {}, {}{} {} {} {}"
        return raw.StringFormat(
            inputs=inputs, template=template, placeholder="{}", summarize=summarize
        )

    specs = [
        ("i8", [None] * 3),
        ("f4", [None]),
        ("f8", [None]),
        VECTOR,
        ("?", []),
        ("u1", []),
        ("u8", []),
    ]
    graph = Agreement(model, *specs)
    for rng in rounds(12):
        shape = [rng.randint(0, 8) for _ in range(3)]
        cube = np.arange(np.prod(shape)).reshape(shape) - 5
        words = texts(rng, 3, pieces=[bytes([byte]) for byte in range(256)], most=99)
        inputs = cube, reals(rng, "f4"), reals(rng, "f8"), words, True, 200, 2**64 - 1
        graph.on(*inputs, in_kernels=cube.size)


def test_an_assertion_shows_a_formatted_message():
    def model(x):
        message = raw.StringFormat(inputs=[x], template="%s is too large")
        with ops.control_dependencies([raw.Assert(condition=x < 5, data=[message])]):
            return x + 1

    graph = Agreement(model, ("i4", []))
    graph.on(1)
    assert "7 is too large" in graph.refuses(7)
