"""Random sparse and ragged values."""

import numpy as np

WORDS = np.array([b"", b"a", b"\0b", b"c" * 23, b"d" * 100], object)


def elements(rng, dtype, *shape):
    """Return strings, or small numbers whose sums are exact."""
    if dtype is object:
        return WORDS[rng.integers(len(WORDS), size=shape or (1,))].reshape(shape)
    return rng.integers(-4, 5, shape).astype(dtype)


def nested_splits(rng, depth, rows=None):
    """Return row splits for each level. Some rows are empty, and at times all are."""
    splits, rows = [], rng.integers(1, 6) if rows is None else rows
    for _ in range(depth):
        lengths = rng.integers(0, rng.choice([1, 3, 5, 5]), rows)
        splits.append(np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64))
        rows = splits[-1][-1]
    return splits


def row_ids(splits):
    return np.repeat(np.arange(len(splits) - 1), np.diff(splits))


def sparse(rng, dtype, *shape, shuffled=False):
    """Return indices, values and a shape. At times there are no items."""
    indices = np.argwhere(rng.random(shape) < rng.choice([0, 0.2, 0.5, 1]))
    if shuffled:
        rng.shuffle(indices)
    return indices, elements(rng, dtype, len(indices)), np.int64(shape)


def sparse_specs(dtype, rank):
    return ("i8", [None, rank]), (dtype, [None]), ("i8", [rank])
