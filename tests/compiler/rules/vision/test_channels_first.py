"""Models with their channels first run as those with them last do, between two transposes."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.vision.pixels import (
    beside,
    first,
    for_channels_first,
    in_float64,
    on_images,
    to_first,
    to_last,
    whole,
)
from tests.support import op

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


class Layers:
    """Builds layers in one order of the channels. Their weights follow from a seed."""

    def __init__(self, seed, is_first):
        self.numbers, self.is_first = np.random.default_rng(seed), is_first
        self.channels, self.space = (1, [2, 3]) if is_first else (3, [1, 2])

    def op(self, name, *inputs, **attrs):
        return op(name, *inputs, **for_channels_first(attrs, 4) if self.is_first else attrs)

    def ordered(self, x, items):
        return beside(x, np.asarray(items)[first(4)] if self.is_first else items)

    def weights(self, x, *shape):
        return beside(x, self.numbers.uniform(0.1, 1, shape), "f4")

    def convolution(self, x, filters=8):
        taps, depth = int(self.numbers.choice([1, 3])), x.shape[self.channels]
        kernel = beside(x, self.numbers.normal(0, 0.2, (taps, taps, depth, filters)), "f4")
        y = self.op("Conv2D", x, kernel, strides=[1] * 4, padding="SAME")
        return op("Relu", self.op("BiasAdd", y, self.weights(x, filters)))

    def depthwise(self, x):
        kernel = self.weights(x, 3, 3, x.shape[self.channels], 1)
        return self.op("DepthwiseConv2dNative", x, kernel, strides=[1] * 4, padding="SAME")

    def normalization(self, x):
        vectors = [self.weights(x, x.shape[self.channels]) for _ in range(4)]
        return self.op("FusedBatchNormV3", x, *vectors, is_training=False)[0]

    def residual(self, x):
        return op("Relu6", x + self.normalization(self.convolution(x, x.shape[self.channels])))

    def pool(self, x):
        return self.op("MaxPool", x, ksize=[1, 3, 2, 1], strides=[1, 2, 1, 1], padding="SAME")

    def padding(self, x):
        return op("Pad", x, self.ordered(x, [[0, 0], [1, 2], [0, 1], [0, 0]]))

    def crop(self, x):
        return op("Slice", x, self.ordered(x, [0, 0, 1, 0]), beside(x, [-1] * 4))

    def join(self, x):
        return op("ConcatV2", [x, self.convolution(x, 5)], beside(x, self.channels))

    def gate(self, x):
        mean = op("Mean", x, beside(x, self.space), keep_dims=True)
        return x * op("Sigmoid", self.convolution(mean, x.shape[self.channels]))

    def mask(self, x):
        return x * op("Tanh", op("Max", x, beside(x, self.channels), keep_dims=True))

    def slopes(self, x):
        shape = x.shape[2:] + x.shape[1:2] if self.is_first else x.shape[1:]
        slopes = self.numbers.random(shape)
        return op("Maximum", x, x * beside(x, np.moveaxis(slopes, 2, self.channels - 1), "f4"))

    def repeat(self, x):
        axis, shape = self.space[1], [-1, *x.shape[1:]]
        shape[axis] *= 2
        twice = beside(x, [1 + (i == axis + 1) for i in range(5)])
        return op(
            "Reshape", op("Tile", op("ExpandDims", x, beside(x, axis + 1)), twice), beside(x, shape)
        )

    def model(self, x):
        names = "convolution depthwise normalization residual pool padding crop join gate mask"
        x = self.convolution(x)
        for name in self.numbers.choice([*names.split(), "slopes", "repeat"], 6):
            x = getattr(self, name)(x)
        return op("Mean", x, beside(x, self.space))


@pytest.mark.parametrize("seed", range(16))
def test_transposes_between_layers_cancel(seed):
    x = whole(np.random.default_rng(seed), 2, 9, 10, 3)
    last = on_images(lambda x: Layers(seed, False).model(x), x, **CLOSE)
    graph = on_images(
        lambda x: Layers(seed, True).model(to_first(x)),
        x,
        oracle=lambda x: Layers(seed, False).model(x),
        **CLOSE,
    )
    for kernel in {*graph.kernels, *last.kernels} - {"reduce_columns"}:
        assert graph.kernels.count(kernel) == last.kernels.count(kernel), kernel


@pytest.mark.parametrize(
    "shape", [[-1], [-1, 8, 30], [-1, 48, 5], [-1, 2, 4, 30], [-1, 8, 5, 6], [-1, 1, 8, 3, 2, 5, 1]]
)
def test_images_may_be_reshaped_and_reduced_in_any_way(shape):
    def head(y):
        y = op("Abs", op("Reshape", y, beside(y, shape)))
        return [y, *(op("Sum", y, beside(y, axis)) for axis in range(len(shape)))]

    on_images(
        lambda x: head(Layers(0, True).convolution(x)),
        whole(np.random.default_rng(0), 2, 3, 6, 5),
        oracle=lambda x: head(to_first(Layers(0, False).convolution(to_last(x)))),
        **CLOSE,
    )


def test_a_batch_may_be_empty_and_a_shape_may_be_bad():
    kernel = np.ones((3, 3, 2, 4))

    def layer(x, **attrs):
        return op(
            "Conv2D", x, beside(x, kernel, x.dtype), strides=[1] * 4, padding="VALID", **attrs
        )

    graph = Agreement(
        lambda x: layer(x, data_format="NCHW"),
        ("f4", [None] * 4),
        oracle=lambda x: to_first(in_float64(layer)(to_last(x))),
    )
    assert graph.on(np.ones((0, 2, 5, 6)), in_kernels=False)[0].shape == (0, 4, 3, 4)
    graph.refuses(np.ones((1, 3, 5, 6)))
    graph.refuses(np.ones((1, 2, 1, 6)))
