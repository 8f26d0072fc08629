"""Greedy decoding of labels, and histograms."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tfcy import errors
from tfcy import raw_ops as raw


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("attrs", [{}, {"merge_repeated": True, "blank_index": 1}])
def test_labels_are_decoded_greedily(dtype, attrs):
    graph = Agreement(
        lambda x, lengths: list(raw.CTCGreedyDecoder(inputs=x, sequence_length=lengths, **attrs)),
        (dtype, [None] * 3),
        ("i4", [None]),
        rtol=1e-6,
    )
    rng = np.random.default_rng(0)
    scores = rng.integers(0, 3, (9, 4, 3))
    for lengths in ([9, 3, 0, 7], [0, 0, -1, 0]):
        graph.on(scores, lengths)
    graph.on(rng.choice([0, 1, 2, np.nan, -np.inf], (9, 4, 3)), [9] * 4)
    for lengths in ([9, 10, 0, 7], [1]):
        graph.refuses(scores, lengths, kind=errors.FailedPreconditionError)
    graph.refuses(scores[:0], [0] * 4)
    graph.on(scores[:, :0], [], in_kernels=False)
    graph.on(scores[..., :1], [1] * 4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_histograms(dtype):
    graph = Agreement(
        lambda x, ends, bins: raw.HistogramFixedWidth(values=x, value_range=ends, nbins=bins),
        (dtype, [None, None]),
        (dtype, [2]),
        ("i4", []),
    )
    x = np.arange(-300, 300).reshape(20, 30) / 100
    for ends, bins in [([-1, 2], 30), ([-0.7, 0.7], 14), ([0, 1], 1), ([1, 1], 3), ([0, 1], 0)]:
        graph.on(x, ends, bins)
    graph.on([[np.inf, -np.inf]], [0, 1], 3)
    graph.on(np.zeros((0, 2)), [0, 1], 3, in_kernels=False)
    graph.refuses([[np.nan]], [0, 1], 3)
    graph.on([[np.nan]], [0, 1], 1)


def test_a_histogram_of_integers_does_not_overflow():
    graph = Agreement(
        lambda x: raw.HistogramFixedWidth(values=x, value_range=[-(2**31), 2**31 - 1], nbins=5),
        ("i4", [None]),
    )
    graph.on(np.random.default_rng(0).integers(-(2**31), 2**31, 100))
