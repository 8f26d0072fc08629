"""Comparing, cutting, joining and splitting strings."""

import itertools
import random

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
from tfcy import errors, ops
from tfcy import raw_ops as raw

UNITS = ("BYTE", "UTF8_CHAR")


@pytest.mark.parametrize(
    "shapes", [[(), ()], [(5,), ()], [(4, 1), (3,)], [(1, 1), (2, 3)], [(0, 2), (2,)]]
)
def test_strings_are_broadcast(shapes):
    def model(x, y):
        return raw.Equal(x=x, y=y), raw.NotEqual(x=x, y=y), raw.Add(x=x, y=y)

    specs = [(object, [1 if size == 1 else None for size in shape]) for shape in shapes]
    graph = Agreement(model, *specs)
    for rng in rounds(3):
        inputs = [texts(rng, *shape, pieces=[b"a" * 12, b"\0"], most=2) for shape in shapes]
        graph.on(*inputs, in_kernels=0 not in shapes[0])


def test_shapes_that_do_not_fit_may_compare_as_unequal():
    inputs = [b"a", b"b"], [b"a"] * 3
    Agreement(lambda x, y: raw.Equal(x=x, y=y), VECTOR, VECTOR).refuses(*inputs)
    graph = Agreement(
        lambda x, y: raw.NotEqual(x=x, y=y, incompatible_shape_error=False), VECTOR, VECTOR
    )
    graph.on(*inputs, in_kernels=False)


def test_each_string_is_measured_and_stripped():
    def model(x):
        return raw.StringStrip(input=x), *(raw.StringLength(input=x, unit=unit) for unit in UNITS)

    graph = Agreement(model, MATRIX)
    for rng in rounds(2):
        graph.on(texts(rng, 50, 3, pieces=[*PIECES, *BROKEN, b"\v", b"\f\r", b"\x1c"], most=4))
    graph.on(texts(rng, 0, 2), in_kernels=False)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_substrings_count_from_either_end(unit, dtype):
    def model(x, position, length):
        return raw.Substr(input=x, pos=position, len=length, unit=unit)

    graph = Agreement(model, VECTOR, (dtype, []), (dtype, []))
    for rng in rounds(150):
        x = texts(rng, 1, pieces=[b"a", "é".encode(), "中".encode(), b"\x80", b"\xff"])
        graph.on(x, rng.randint(-5, 5), rng.choice([*range(-3, 6), 2**31 - 1]), steps=False)
    graph = Agreement(model, MATRIX, (dtype, [None]), (dtype, [None]))
    graph.on([[b"abc", b"de"], [b"fgh", b"ij"]], [1, -2], [5, 1])
    graph.refuses([[b"abc", b"de"]], [1, 1], [1])
    graph.on(np.empty((2, 0), object), [], [], in_kernels=False)
    assert "pos 3" in graph.refuses([[b"abc", b"de"]], [3, 3], [1, 1])
    graph = Agreement(model, (object, [None] * 3), (dtype, [None] * 3), (dtype, [None] * 3))
    graph.on([[[b"ab", b"c"]]], [[[1, 0]]], [[[1, 1]]])
    graph.refuses([[[b"ab", b"c"]]], [[[1]]], [[[1]]], kind=errors.UnimplementedError)


def test_inputs_are_joined():
    graph = Agreement(
        lambda x, y, z: raw.StringJoin(inputs=[y, x, "-", z], separator="ab"),
        MATRIX,
        (object, []),
        MATRIX,
    )
    rng = random.Random(0)
    graph.on(texts(rng, 3, 2), texts(rng), texts(rng, 3, 2))
    graph.refuses(texts(rng, 3, 2), texts(rng), texts(rng, 1, 2))


@pytest.mark.parametrize("axes", [[], 0, [-1], [0, 2], [2, 0], [1, 2, 0]])
def test_axes_are_joined_in_the_given_order(axes):
    def model(x):
        attrs = {"inputs": x, "reduction_indices": np.int32(axes)}
        return raw.ReduceJoin(**attrs), raw.ReduceJoin(**attrs, keep_dims=True, separator=", ")

    graph = Agreement(model, (object, [None] * 3))
    graph.on(texts(random.Random(0), 2, 3, 4))
    graph.on(texts(random.Random(0), 2, 3, 0), in_kernels=False)


@pytest.mark.parametrize("rank", [1, 2])
def test_segments_are_joined(rank):
    def model(x, ids, count):
        return raw.UnsortedSegmentJoin(
            inputs=x, segment_ids=ids, num_segments=count, separator="--"
        )

    graph = Agreement(model, MATRIX, ("i8", [None] * rank), ("i4", []))
    for rng in rounds(5):
        ids = np.reshape(rng.choices(range(4), k=6 * rank), (6, 2)[:rank])
        graph.on(texts(rng, 6, 2, most=2), ids, 5)
    for bad, count in [(ids - 4, 5), (ids + 5, 5), (ids, -1), (ids[1:], 5)]:
        graph.refuses(texts(rng, 6, 2), bad, count)


def test_strings_are_split():
    def model(x, separator):
        results = [
            raw.StringSplit(input=x, delimiter=separator, skip_empty=s) for s in (True, False)
        ]
        results += [
            raw.StringSplitV2(input=x, sep=separator, maxsplit=n) for n in (-2, -1, 0, 1, 3)
        ]
        return [*itertools.chain(*results)]

    graph = Agreement(model, VECTOR, (object, []))
    pieces = [b"a", b",", b" ", b"\n", b"\v", b"\0", b"\xa0"]
    for rng in rounds(2):
        for separator in (b"", b",", b", ", b"aa", b"\0", b"\xa0"):
            graph.on(texts(rng, 30, pieces=pieces), separator)
    graph.on([b"", b""], b"")
    graph.on([b"a " * 3000], b"", steps=False)
    graph.on([], b"", in_kernels=False)


@pytest.mark.parametrize("widths", [[1], [2], [3, 1, 2], [6]])
def test_words_make_ngrams(widths):
    dtype = "i4" if len(widths) > 1 else "i8"

    def model(x, splits):
        attrs = {"separator": "|", "ngram_widths": widths, "left_pad": "<<", "right_pad": ">"}
        results = (
            raw.StringNGrams(
                data=x, data_splits=splits, pad_width=pad, preserve_short_sequences=keeps, **attrs
            )
            for pad, keeps in itertools.product([-1, 0, 1, 4], [False, True])
        )
        return [*itertools.chain(*results)]

    graph = Agreement(model, VECTOR, (dtype, [None]))
    for rng in rounds(8):
        splits = row_splits(rng, rng.randint(0, 5), most=rng.choice([1, 7]))
        graph.on(texts(rng, splits[-1], most=60), splits, in_kernels=splits[-1])
    graph.on([], [0, 0, 0], in_kernels=False)
    for splits in ([1, 2], [0, 3, 2], [0, 1], [0, -1, 2], [0]):
        graph.refuses([b"a", b"b"], splits)


def test_strings_may_follow_from_constants_alone():
    def model(x):
        numerals = raw.AsString(input=np.arange(300))
        names = raw.StaticRegexReplace(input=numerals, pattern="^", rewrite="a rather long prefix ")
        words = raw.StringSplitV2(input=[b"a b", b"c"], sep=b"")[1]
        return ops.gather(names, x), words, raw.StringFormat(inputs=[], template="none")

    graph = Agreement(model, ("i4", [None]))
    for x in ([0, 299], [5] * 5000):
        graph.on(x)


def test_a_loop_may_carry_strings():
    def model(x, count):
        def body(i, x):
            return i + 1, raw.StringUpper(input=raw.Add(x=x, y=raw.AsString(input=i)))

        return ops.while_loop(lambda i, x: i < count, body, [0, x])[1]

    graph = Agreement(model, VECTOR, ("i4", []))
    for count in (0, 1, 30):
        graph.on([b"a", b""], count)
