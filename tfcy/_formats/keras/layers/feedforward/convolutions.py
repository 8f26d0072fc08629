"""Convolutional layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments, windows
from tfcy._formats.keras.layers.feedforward.activations import activation
from tfcy._formats.keras.layers.feedforward.dense import kernel_of, with_bias


class Geometry(NamedTuple):
    window: list[int]
    strides: list[int]
    padding: str
    dilations: list[int]


def geometry_of(layer: Layer) -> Geometry:
    """Read how a layer's kernel moves over its input."""
    rank = arguments.spatial_rank(layer)
    layer.choice("rank", rank)
    found = Geometry(
        arguments.sizes(layer, "kernel_size", rank),
        arguments.sizes(layer, "strides", rank, 1),
        layer.choice("padding", "valid", "same", *["causal"] * (rank == 1)),
        arguments.sizes(layer, "dilation_rate", rank, 1),
    )
    is_centered = max(found.strides) == 1 and all(size % 2 for size in found.window)
    backend = arguments.foreign_backend(layer)
    if backend and found.padding == "same" and not is_centered:
        layer.refuse(f"its back end, {backend:.50}, pads such a window in its own way")
    return found


def as_correlation(layer: Layer, kernel: Tensor) -> Tensor:
    """Return a kernel as TensorFlow applies it. Theano applies its own in reverse."""
    backend = arguments.foreign_backend(layer)
    if backend not in (None, "theano", "cntk", "plaidml.keras.backend"):
        layer.refuse(f"tfcy does not know the kernels of its back end, {backend:.50}")
    return windows.flipped(kernel) if backend == "theano" else kernel


def _convolution(layer: Layer, x: Tensor, convolve: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a convolution for channels-last signals, and then the layer's bias and activation."""
    x = ops.cast(x, layer.dtype)
    # Since TensorFlow 2.3, a batch may have several axes.
    batch_axes = x.rank - arguments.spatial_rank(layer) - 1
    y = ops.reshape(x, [-1, *ops.sizes(x)[batch_axes:]]) if batch_axes > 1 else x
    # TensorFlow would fuse a BiasAdd into a kernel that takes no groups.
    op = "AddV2" if layer.get("groups", 1) != 1 or "Depthwise" in layer.kind else "BiasAdd"
    y = arguments.with_channels_last(layer, y, lambda part: with_bias(layer, convolve(part), op))
    if batch_axes > 1:
        y = ops.reshape(y, [*ops.sizes(x)[:batch_axes], *ops.sizes(y)[1:]])
    return activation(layer, layer.get("activation"), y)


def _require_tensorflows_kernels(layer: Layer) -> None:
    if backend := arguments.foreign_backend(layer):
        layer.refuse(f"tfcy does not know the kernels of its back end, {backend:.50}")


@layer_type("Conv1D Conv2D Conv3D Convolution1D Convolution2D Convolution3D")
def _plain(layer: Layer, inputs: Tensor) -> Tensor:
    window, strides, padding, rates = geometry_of(layer)
    filters, groups = arguments.size(layer, "filters"), arguments.size(layer, "groups", 1)

    def convolve(x: Tensor) -> Tensor:
        channels = ops.fixed_size(x, -1)
        if channels % groups or filters % groups:
            raise ops.ShapeError(
                f"{channels} channels and {filters} filters form no {groups} groups"
            )
        kernel = kernel_of(layer, "kernel", [*window, channels // groups, filters])
        return windows.convolve(x, as_correlation(layer, kernel), strides, padding, rates, groups)

    return _convolution(layer, inputs, convolve)


@layer_type(
    "Conv1DTranspose Conv2DTranspose Conv3DTranspose Convolution1DTranspose"
    " Convolution2DTranspose Convolution3DTranspose Deconvolution2D Deconvolution3D"
)
def _transposed(layer: Layer, inputs: Tensor) -> Tensor:
    _require_tensorflows_kernels(layer)
    layer.choice("groups", 1)
    layer.choice("padding", "valid", "same")
    window, strides, padding, rates = geometry_of(layer)
    extra = None
    if layer.get("output_padding") is not None:
        extra = arguments.sizes(layer, "output_padding", len(window), least=0)

    def convolve(x: Tensor) -> Tensor:
        shape = [*window, arguments.size(layer, "filters"), ops.fixed_size(x, -1)]
        kernel = layer.weight("kernel", shape)
        return windows.convolve_transposed(x, kernel, strides, padding, extra, rates)

    return _convolution(layer, inputs, convolve)


@layer_type("DepthwiseConv1D DepthwiseConv2D")
def _depthwise(layer: Layer, inputs: Tensor) -> Tensor:
    layer.ignore("filters")
    return _convolution(layer, inputs, lambda x: _each_channel(layer, x))


@layer_type("SeparableConv1D SeparableConv2D SeparableConvolution1D SeparableConvolution2D")
def _separable(layer: Layer, inputs: Tensor) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        x, ones = _each_channel(layer, x), [1] * (x.rank - 2)
        shape = [*ones, ops.fixed_size(x, -1), arguments.size(layer, "filters")]
        return windows.convolve(x, layer.weight("pointwise_kernel", shape), ones, "valid", ones)

    return _convolution(layer, inputs, convolve)


def _each_channel(layer: Layer, x: Tensor) -> Tensor:
    _require_tensorflows_kernels(layer)
    window, strides, padding, rates = geometry_of(layer)
    shape = [*window, ops.fixed_size(x, -1), arguments.size(layer, "depth_multiplier", 1)]
    kernel = layer.weight("depthwise_kernel", shape)
    return windows.convolve_depthwise(x, kernel, strides, padding, rates)
