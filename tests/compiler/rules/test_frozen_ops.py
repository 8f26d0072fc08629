"""The ops that TensorFlow 1's tools leave in frozen graphs."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.support import floats
from tfcy import dtypes
from tfcy import raw_ops as raw


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
@pytest.mark.parametrize(("padding", "stride"), [("VALID", 1), ("SAME", 2)])
def test_fused_convolutions(mode, padding, stride):
    def model(x):
        shared = {"paddings": [[0, 0], [2, 1], [1, 2], [0, 0]], "filter": floats(3, 2, 3, 4)}
        shared |= {"input": x, "mode": mode, "strides": [1, stride, stride, 1], "padding": padding}
        resized = (
            raw.FusedResizeAndPadConv2D(size=[7, 9], resize_align_corners=flag, **shared)
            for flag in (False, True)
        )
        return raw.FusedPadConv2D(**shared), *resized

    graph = Agreement(model, ("f4", [None, None, None, 3]), rtol=1e-5)
    graph.on(floats(1, 5, 4, 3))
    graph.on(floats(1, 12, 11, 3))
    graph.refuses(floats(1, 1, 4, 3))


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("name", ["quint8", "qint8", "quint16", "qint16"])
def test_weights_are_dequantized(mode, name):
    dtype = getattr(dtypes, name)
    levels = np.random.default_rng(0).integers(0, 256, (80, 80), np.uint8).view(dtype)

    def model(x):
        settings = {"input": levels, "mode": mode}
        return [
            x * raw.Dequantize(**settings, min_range=low, max_range=high, narrow_range=low < -2)
            for low, high in [(-0.7, 1.3), (-3.0, 1.0), (0.0, 6.0), (0.5, 2.0), (1.0, 1.0)]
        ]

    Agreement(model, ("f4", []), rtol=1e-6, atol=1e-6).on(1)


def test_rows_are_stacked_in_parallel():
    graph = Agreement(lambda x: raw.ParallelConcat(values=[x, -x], shape=[2, 3]), ("f4", [1, 3]))
    graph.on(floats(1, 3))


def test_the_truth_of_a_tensor():
    graph = Agreement(
        lambda x, y: [raw.ToBool(input=x), raw.ToBool(input=y)], ("f4", []), ("i4", [None])
    )
    for x in (0, -0.0, 2, np.nan):
        graph.on(x, [0])
    graph.on(1, [], in_kernels=False)
