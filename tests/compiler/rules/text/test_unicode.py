"""UTF-8, also where it is damaged, and the case of letters."""

import itertools

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.text.texts import (
    BROKEN,
    MATRIX,
    PIECES,
    VECTOR,
    rounds,
    row_splits,
    texts,
)
from tfcy import raw_ops as raw

ENCODINGS = ["UTF-8", "UTF-16-BE", "UTF-32-BE"]
POLICIES = [
    {"errors": errors, "replace_control_characters": controls, "replacement_char": replacement}
    for errors in ("strict", "replace", "ignore")
    for controls, replacement in [(False, 0xFFFD), (True, 0x1F600)]
]


@pytest.mark.parametrize("policy", POLICIES)
def test_damaged_text_is_decoded_as_icu_does(policy):
    attrs = {"input_encoding": "UTF-8", **policy}

    def decode(x):
        narrow = raw.UnicodeDecode(input=x, Tsplits=np.int32, **attrs)
        return [*narrow, *raw.UnicodeDecodeWithOffsets(input=x, **attrs)]

    def transcode(x):
        return [raw.UnicodeTranscode(input=x, output_encoding=name, **attrs) for name in ENCODINGS]

    for model in (decode, transcode):
        graph = Agreement(model, MATRIX)
        shape = (1, 1) if policy["errors"] == "strict" else (20, 5)
        for rng in rounds(20):
            graph.on(texts(rng, *shape, pieces=PIECES + BROKEN * rng.randint(0, 3), most=5))
        graph.on([[b""]])
        graph.on([["é".encode() * 1000]])
        graph.on(texts(rng, 0, 2), in_kernels=False)


@pytest.mark.parametrize("errors", ["strict", "replace", "ignore"])
def test_characters_are_encoded(errors):
    def model(x, splits):
        attrs = {"input_values": x, "input_splits": splits, "errors": errors}
        return [raw.UnicodeEncode(output_encoding=name, **attrs) for name in ENCODINGS]

    graph = Agreement(model, ("i4", [None]), ("i4" if errors == "ignore" else "i8", [None]))
    codes = [0, 65, 0x7F, 0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFDD0, 0xFFFF, 0x10000, 0x10FFFF] * 2
    for rng in rounds(20):
        splits = row_splits(rng, rng.randint(0, 4))
        x = rng.choices([*codes, -1, 0xD800, 0xDFFF, 0x110000], k=splits[-1])
        graph.on(x, splits, in_kernels=splits[-1])
    for splits in ([], [1, 2], [0, 3, 2], [0, 1], [0, 2, 1, 2]):
        graph.refuses([65, 66], splits)


def test_characters_have_scripts():
    graph = Agreement(lambda x: raw.UnicodeScript(input=x), ("i4", [None]))
    graph.on([-(2**31), -1, *range(0, 0x110010, 7), 2**31 - 1], steps=False)


def test_the_case_changes_as_in_icu():
    def model(x):
        pairs = itertools.product([raw.StringLower, raw.StringUpper], ["", "utf-8"])
        return [change(input=x, encoding=encoding) for change, encoding in pairs]

    graph = Agreement(model, VECTOR)
    planes = "".join(map(chr, range(1, 0x20000))).encode(errors="surrogatepass")
    graph.on([planes], steps=False)
    around_sigma = [*map(str.encode, "ΣΣΣΩa'.\u0301\u0345ʰ İ𐐀"), b"\x80", b"\xce"]
    for rng in rounds(3):
        graph.on(texts(rng, 200, pieces=PIECES + BROKEN))
        graph.on(texts(rng, 500, pieces=around_sigma, most=5))
