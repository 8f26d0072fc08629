"""Convolutions of images and volumes, in both orders of the channels.

TensorFlow is given plain kernels, with zeros for the dilations and the groups, since its own
kernels for the CPU differ in which of those they take.
"""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.vision.pixels import beside, in_either_order, in_float64, on_images, whole
from tests.support import op

CLOSE = {"rtol": 1e-5, "atol": 2e-3}  # Winograd's algorithm rounds


def plain(kernel, dilations, groups):
    """Return the kernel that does the same without dilations and groups."""
    *taps, depth, filters = kernel.shape
    spans = [(count - 1) * gap + 1 for count, gap in zip(taps, dilations, strict=True)]
    result = np.zeros((*spans, depth * groups, filters), kernel.dtype)
    used, share = [slice(None, None, gap) for gap in dilations], filters // groups
    for i in range(groups):
        own = slice(i * share, (i + 1) * share)
        result[(*used, slice(i * depth, (i + 1) * depth), own)] = kernel[..., own]
    return result


def draw(numbers, rank, most_taps=3):
    """Return the sides of images, the taps of a kernel, its dilations, and other attributes."""
    taps, dilations = numbers.integers(1, most_taps + 1, rank), numbers.choice([1, 1, 2, 3], rank)
    sides = (taps - 1) * dilations + numbers.integers(1, 9, rank)
    strides = numbers.choice([1, 1, 2, 3], rank)
    if rank == 3:  # TensorFlow's kernels differ in where larger strides begin
        strides = np.minimum(strides, taps + 1)
    padding = numbers.choice(["SAME", "VALID", "EXPLICIT"][: 5 - rank])
    attrs = {"strides": [1, *strides.tolist(), 1], "padding": str(padding)}
    if padding == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *numbers.integers(0, 3, 4).tolist(), 0, 0]
    return sides.tolist(), taps.tolist(), dilations.tolist(), attrs


@pytest.mark.parametrize("seed", range(36))
def test_convolutions(seed):
    numbers, rank = np.random.default_rng(seed), 2 + (seed % 3 > 0)
    sides, taps, dilations, attrs = draw(numbers, rank)
    groups, depth, share = (int(numbers.choice(x)) for x in ([1, 1, 2, 9], [1, 2, 5], [1, 2, 17]))
    dtype, name = "f8" if seed % 7 == 0 else "f4", f"Conv{rank}D"
    kernel = whole(numbers, *taps, depth, groups * share, dtype=dtype)
    graph = in_either_order(
        numbers,
        lambda x, attrs: op(name, x, beside(x, kernel, dtype), **attrs),
        attrs | {"dilations": [1, *dilations, 1]},
        whole(numbers, 2, *sides, groups * depth, dtype=dtype),
        lambda x: op(name, x, beside(x, plain(kernel, dilations, groups), dtype), **attrs),
        **CLOSE,
    )
    assert "invoke" not in graph.kernels


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_convolutions(seed, isa):
    numbers = np.random.default_rng(seed)
    sides, taps, dilations, attrs = draw(numbers, 2, 5 if seed else 40)
    sides[1] += 20 * (seed % 2)
    channels, copies = int(numbers.choice([1, 3, 16, 35])), int(numbers.choice([1, 1, 2]))
    kernel = whole(numbers, *taps, channels, copies)
    dense = plain(kernel.reshape(*taps, 1, -1), dilations, channels)
    in_either_order(
        numbers,
        lambda x, attrs: op("DepthwiseConv2dNative", x, beside(x, kernel, "f4"), **attrs),
        attrs | {"dilations": [1, *dilations, 1]},
        whole(numbers, 2, *sides, channels),
        lambda x: op("Conv2D", x, beside(x, dense, "f4"), **attrs),
        atol=0,
    )


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolutions(seed):
    numbers, rank = np.random.default_rng(seed), 2 + (seed % 3 == 0)
    sides, taps, dilations, attrs = draw(numbers, rank, 4)
    name = usual = "Conv2DBackpropInput" if rank == 2 else "Conv3DBackpropInputV2"
    channels, filters = int(numbers.choice([1, 3, 17])), int(numbers.choice([1, 2, 5]))
    kernel = whole(numbers, *taps, channels, filters)
    dense = plain(kernel, dilations, 1)
    if seed % 3 == 1:
        name = "DepthwiseConv2dNativeBackpropInput"
        dense = plain(kernel.reshape(*taps, 1, -1), dilations, channels)
    shape = [2, *sides, channels]

    def layer(x, attrs, name=name, kernel=kernel):
        sizes = [2, channels, *sides] if "data_format" in attrs else shape
        return op(name, beside(x, sizes), beside(x, kernel, "f4"), x, **attrs)

    forward = Agreement(
        lambda x: op(f"Conv{rank}D", x, beside(x, dense, "f4"), **attrs), ("f4", shape), **CLOSE
    )
    in_either_order(
        numbers,
        layer,
        attrs | {"dilations": [1, *dilations, 1]},
        whole(numbers, *forward.on(np.zeros(shape), steps=False)[0].shape),
        lambda x: layer(x, attrs, usual, dense),
        **CLOSE,
    )


@pytest.mark.parametrize("count", [2, 4])
def test_the_sizes_of_a_transposed_convolution_may_be_fed(count):
    numbers = np.random.default_rng(0)
    kernel, x = whole(numbers, 3, 3, 2, 4), whole(numbers, 1, 3, 4, 4)
    attrs = {"strides": [1, 2, 2, 1], "padding": "SAME"}

    def layer(x, sizes):
        return op("Conv2DBackpropInput", sizes, beside(x, kernel, x.dtype), x, **attrs)

    specs = ("f4", [None, None, None, 4]), ("i4", [count])
    graph = Agreement(layer, *specs, oracle=in_float64(layer), atol=0)
    for sides in ([5, 7], [6, 8]):
        graph.on(x, [1, *sides, 2] if count == 4 else sides)
    graph.refuses(x, [1, 9, 8, 2] if count == 4 else [9, 8])


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("batch", [(2,), (2, 3)])
def test_the_general_op_takes_several_axes_of_batches(rank, batch):
    numbers = np.random.default_rng(rank)
    kernel = whole(numbers, *[2] * rank, 3, 4)
    attrs = {"strides": [1, 2, *[1] * rank], "padding": "SAME", "batch_dims": len(batch)}
    x = whole(numbers, *batch, *[5] * rank, 3)
    on_images(lambda x: op("Conv", x, beside(x, kernel, "f4"), **attrs), x, atol=0)


def test_a_volume_is_convolved_with_winograds_algorithm_and_an_epilogue():
    numbers = np.random.default_rng(0)
    kernel, bias = whole(numbers, 3, 3, 3, 16, 32), whole(numbers, 32)

    def layer(x):
        y = op("Conv3D", x, beside(x, kernel, "f4"), strides=[1] * 5, padding="SAME")
        return op("Relu", op("BiasAdd", y, beside(x, bias, "f4")))

    graph = on_images(layer, whole(numbers, 2, 3, 24, 24, 16), **CLOSE)
    assert set(graph.kernels) == {"copy", "winograd"}


def test_volumes_may_be_missing_or_too_small():
    kernel = np.ones((3, 2, 2, 2, 4), "f4")

    def layer(x):
        return op("Conv3D", x, beside(x, kernel, x.dtype), strides=[1] * 5, padding="VALID")

    graph = Agreement(layer, ("f4", [None] * 5), oracle=in_float64(layer))
    assert graph.on(np.ones((0, 4, 4, 4, 2)), in_kernels=False)[0].shape == (0, 2, 3, 3, 4)
    graph.refuses(np.ones((1, 1, 4, 4, 2)))
    graph.refuses(np.ones((1, 4, 4, 4, 3)))
