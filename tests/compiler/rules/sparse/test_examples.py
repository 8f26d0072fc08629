"""The parser for `tf.Example` and `tf.SequenceExample`."""

import os
import time

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.sparse.sparse_values import elements
from tests.compiler.rules.sparse.wire_messages import (
    UNKNOWN_FIELDS,
    damaged,
    entries,
    feature,
    field,
    random_feature,
    varint,
)
from tests.support import floats
from tfcy import errors, ops
from tfcy import raw_ops as raw

SECONDS = float(os.environ.get("TFCY_FUZZ_SECONDS", 0))
DTYPES = [np.float32, np.int64, object]
NONE = np.array([], object)
# The keys of each kind, in the order of `DTYPES`.
FIXED, PADDED, SPARSE, RAGGED = (
    [f"{kind}{suffix}".encode() for suffix in ("", "_in_a_long_key", "é")] for kind in "fpsr"
)
FIXED_SHAPES, PADDED_SHAPES = [[2], [], [1, 2]], [[-1], [-1, 2], [-1]]


def flat(results):
    return [x for group in results for x in group]


def dense_options(padded=True):
    rng = np.random.default_rng(0)
    defaults = [elements(rng, *spec) for spec in [(np.float32, 2), (np.int64, 0), (object, 1, 2)]]
    pads = [np.float32(-1), np.int64([7]), np.array(b"pad", object)]
    return {
        "dense_keys": FIXED + PADDED * padded,
        "dense_defaults": defaults + pads * padded,
        "dense_shapes": FIXED_SHAPES + PADDED_SHAPES * padded,
        "sparse_keys": SPARSE,
        "sparse_types": DTYPES,
    }


def ragged_options():
    splits = [np.int64, np.int32, np.int64]
    return {"ragged_keys": RAGGED, "ragged_value_types": DTYPES, "ragged_split_types": splits}


def parse_v1(x):
    return flat(raw.ParseExample(serialized=x, names=NONE, **dense_options()))


def parse_v2(x):
    options = dense_options() | ragged_options()
    return flat(raw.ParseExampleV2(serialized=x, names=NONE, num_sparse=3, **options))


def parse_single(x):
    return flat(raw.ParseSingleExample(serialized=x, num_sparse=3, **dense_options()))


def parse_sequences(x, version="V2"):
    options = {f"context_{name}": value for name, value in dense_options(padded=False).items()}
    options |= {"feature_list_dense_keys": FIXED, "feature_list_dense_shapes": FIXED_SHAPES}
    options |= {"feature_list_dense_types": DTYPES, "feature_list_sparse_types": DTYPES}
    options |= {"feature_list_sparse_keys": SPARSE, "Ncontext_sparse": 3}
    options |= {"Nfeature_list_sparse": 3, "Nfeature_list_dense": 3}
    if version:
        for prefix in ("context", "feature_list"):
            options |= {f"{prefix}_{name}": value for name, value in ragged_options().items()}
        options["feature_list_dense_missing_assumed_empty"] = [True, False, True]
    else:
        options |= {"Ncontext_dense": 3, "feature_list_dense_missing_assumed_empty": FIXED[::2]}
    op = getattr(raw, f"ParseSequenceExample{version}")
    groups = list(op(serialized=x, debug_name=NONE, **options))
    if version and not x.shape:
        del groups[12], groups[5]  # TensorFlow leaves the splits of the examples unset
    return flat(groups)


def random_pairs(rng, as_rows=False):
    """Return the features of a valid example, with some twice and some that nothing asks for."""
    pairs = []
    for keys, counts in [
        (FIXED, [2, 1, 2]),
        (PADDED, [0, 0, 0]),
        (SPARSE, [0] * 3),
        (RAGGED, [0] * 3),
    ]:
        for key, dtype, count in zip(keys, DTYPES, counts, strict=True):
            for _ in range(1 if key == FIXED[1] else rng.choice([0, 0, 1, 1, 1, 2])):
                rows = [
                    random_feature(rng, dtype, count or 2 * rng.integers(3))
                    if count or rng.random() < 0.8
                    else b""
                    for _ in range(rng.integers(3) if as_rows else 1)
                ]
                pairs.append((key, b"".join(field(1, x) for x in rows) if as_rows else rows[0]))
    pairs.append((b"other", rng.bytes(3)))
    return [pairs[i] for i in rng.permutation(len(pairs))]


def random_example(rng, is_sequence):
    pairs, cut = random_pairs(rng), int(rng.integers(12))
    parts = [entries(1, pairs[:cut]), entries(1, pairs[cut:]), UNKNOWN_FIELDS[cut % 5] * (cut > 6)]
    parts += [entries(2, random_pairs(rng, as_rows=True))] * is_sequence
    return b"".join(parts[i] for i in rng.permutation(len(parts)))


PARSERS = {
    "batch": (parse_v2, [None], False),
    "scalar": (parse_v2, [], False),
    "first version": (parse_v1, [None], False),
    "single": (parse_single, [], False),
    "sequences": (parse_sequences, [None], True),
    "one sequence": (parse_sequences, [], True),
    "first version of sequences": (lambda x: parse_sequences(x, ""), [None], True),
}


@pytest.mark.parametrize("name", PARSERS)
def test_valid_examples_are_parsed(name):
    parse, shape, is_sequence = PARSERS[name]
    graph, rng = Agreement(parse, (object, shape)), np.random.default_rng(0)
    for count in (1, 2, 30, 1):
        batch = [random_example(rng, is_sequence) for _ in range(count if shape else 1)]
        results = graph.on(batch if shape else batch[0])
        assert not isinstance(results, errors.OpError), results
    if shape:
        graph.on([], in_kernels=False)


@pytest.mark.parametrize("name", ["batch", "scalar", "sequences"])
def test_damaged_examples_are_judged_as_tensorflow_does(name):
    parse, shape, is_sequence = PARSERS[name]
    graph, rng = Agreement(parse, (object, shape)), np.random.default_rng(1)
    deadline, verdicts = time.monotonic() + SECONDS / 3, []
    while len(verdicts) < 100 or time.monotonic() < deadline:
        example = random_example(rng, is_sequence)
        if len(verdicts) % 2:  # the damage is within one feature, so that it is reached
            as_rows = is_sequence and rng.random() < 0.7
            key, message = random_pairs(rng, as_rows)[0]
            example += entries(1 + as_rows, [(key, damaged(rng, message))])
        else:
            example = damaged(rng, example)
        try:
            outcome = graph.on([example] if shape else example, steps=False)
        except AssertionError as error:
            raise AssertionError(f"{example!r}: {error}") from None
        verdicts.append(isinstance(outcome, errors.OpError))
    assert 0.1 < np.mean(verdicts) < 0.9


@pytest.mark.parametrize("name", ["batch", "scalar", "sequences"])
def test_unusual_encodings_are_judged_as_tensorflow_does(name):
    parse, shape, _ = PARSERS[name]
    graph, one = Agreement(parse, (object, shape)), feature(np.int64([1]))
    good = entries(1, [(FIXED[1], one)]) + entries(2, [(FIXED[1], field(1, one))])
    key, value = field(1, SPARSE[1]), field(2, one)
    pairs = [value + key, key + key, value + value, key, key + value + value, b""]
    pairs += [b"\x8a\x00" + key[1:] + value, key + b"\x92\x80\x80\x80\x10" + value[1:]]
    lists = [b"", one + one, b"\x1a", b"\x1a\x05", b"\x22\x00", field(3, field(1, b"\1") * 2)]
    lists += [field(3, b"\x08" + b"\xff" * n + b"\x7f") for n in (8, 9, 10)]
    lists += [b"\x1a" + varint(n) + one[2:] for n in (2**31 - 1, 2**31, 2**32 + 3, -1)]
    tails = [field(1, field(1, x)) for x in pairs] + [entries(1, [(SPARSE[1], x)]) for x in lists]
    tails += [entries(1, [(key, one), (key, x)]) for key in (FIXED[1], SPARSE[1]) for x in lists]
    tails += [entries(1, [(SPARSE[1], x), (SPARSE[1], one)]) for x in lists]
    tails += [entries(2, [(SPARSE[1], field(1, x) + field(1, one))]) for x in lists]
    tails += [b"\x2a" + varint(n) + good for n in (2**31 - 1, 2**31, 2**32, -1)]
    for tail in [*tails, b"\x00\x00", b"\x0b\x0c", b"\x08" + b"\x80" * 10 + b"\0"]:
        graph.on([good + tail] if shape else good + tail, steps=False)


def test_errors_name_the_feature_and_the_example():
    graph = Agreement(parse_v2, (object, [None]))
    good = entries(1, [(FIXED[1], feature(np.int64([1])))])
    for key, values, words in [
        (FIXED[0], np.float32([1, 2, 3]), "Key: f, Index: 1.  Number of values != expected"),
        (SPARSE[0], np.int64([1]), "Key: s, Index: 1.  Data types don't match"),
        (PADDED[1], np.int64([1, 2, 3]), "a multiple of 2"),
    ]:
        assert words in graph.refuses([good, good + entries(1, [(key, feature(values))])])
    assert "f_in_a_long_key is required" in graph.refuses([good, b""])
    assert "Could not parse example input" in graph.refuses([b"\xff"])


def test_there_may_be_hundreds_of_features_and_long_lists():
    keys = [f"feature_{i}".encode() for i in range(300)]

    def model(x, names):
        options = {"dense_shapes": [[]] * 280, "dense_defaults": list(np.arange(280))}
        options |= {"dense_keys": keys[:280], "sparse_keys": keys[280:]}
        return flat(
            raw.ParseExample(serialized=x, names=names, sparse_types=["i8"] * 20, **options)
        )

    rng = np.random.default_rng(2)
    counts = [1] * 280 + [*range(0, 2000, 100)]
    pairs = [(k, random_feature(rng, np.int64, n)) for k, n in zip(keys, counts, strict=True)]
    graph = Agreement(model, *[(object, [None])] * 2)
    graph.on([entries(1, pairs[::2]), b"", entries(1, pairs[::-1])], [b"a", b"b", b"c"])
    graph.refuses([b""], [b"a", b"b"])


def test_threads_share_a_large_batch_of_dense_features():
    weights = floats(2, 512)

    def model(x):
        options = {"dense_keys": [b"x"], "dense_shapes": [[2]], "dense_defaults": [floats(2)]}
        parsed = raw.ParseExample(
            serialized=x, names=NONE, sparse_keys=[], sparse_types=[], **options
        )
        return ops.tanh(parsed.dense_values[0] @ weights) @ weights.T

    batch = [entries(1, [(b"x", feature(row))]) for row in floats(3000, 2)] + [b""]
    graph = Agreement(model, (object, [None]), atol=1e-3)
    graph.on(batch)
    assert "Index: 3001" in graph.refuses([*batch, b"\xff"])
