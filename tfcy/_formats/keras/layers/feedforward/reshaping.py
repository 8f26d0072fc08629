"""Layers that move, repeat, cut and pad elements."""

from __future__ import annotations

import math

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor, constant, emit
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments

_RESIZING_OPS = {"bilinear": "ResizeBilinear", "bicubic": "ResizeBicubic", "area": "ResizeArea"}
_RESIZING_KERNELS = ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")


@layer_type("Reshape")
def _reshape(layer: Layer, inputs: Tensor) -> Tensor:
    shape = [arguments.checked_size(layer, "target_shape", n, -1) for n in layer["target_shape"]]
    return _reshape_rows(inputs, shape)


@layer_type("Flatten")
def _flatten(layer: Layer, inputs: Tensor) -> Tensor:
    if arguments.has_channels_first(layer) and inputs.rank > 1:
        inputs = ops.move_axis(inputs, 1, -1)
    return _reshape_rows(inputs, [-1])


def _reshape_rows(x: Tensor, shape: list[int]) -> Tensor:
    """Reshape each item of a batch. A size of -1 is worked out now, for later weights."""
    known = math.prod(n for n in shape if n != -1)
    if None not in x.shape[1:]:
        total = math.prod(ops.fixed_size(x, axis) for axis in range(1, x.rank))
        shape = [total // max(known, 1) if n == -1 else n for n in shape]
        if math.prod(shape) != total:
            raise ops.ShapeError(f"rows of the shape {x.shape[1:]} cannot become {tuple(shape)}")
    if shape.count(-1) > 1:
        raise ops.ShapeError("only one size may be -1")
    return ops.reshape(x, [ops.size(x, 0), *shape])


@layer_type("Permute")
def _permute(layer: Layer, inputs: Tensor) -> Tensor:
    return ops.transpose(inputs, [0, *layer["dims"]]).with_mask(None)


@layer_type("RepeatVector")
def _repeat_vector(layer: Layer, inputs: Tensor) -> Tensor:
    return ops.repeat(ops.expand_dims(inputs, 1), 1, arguments.size(layer, "n"))


@layer_type("ZeroPadding1D ZeroPadding2D ZeroPadding3D")
def _zero_padding(layer: Layer, inputs: Tensor) -> Tensor:
    widths = [(0, 0), *_margins(layer, "padding"), (0, 0)]
    return arguments.with_channels_last(layer, inputs, lambda x: ops.pad(x, widths))


@layer_type("Cropping1D Cropping2D Cropping3D")
def _cropping(layer: Layer, inputs: Tensor) -> Tensor:
    kept = [slice(before, -after or None) for before, after in _margins(layer, "cropping")]
    return arguments.with_channels_last(layer, inputs, lambda x: ops.sliced(x, slice(None), *kept))


def _margins(layer: Layer, key: str) -> list[list[int]]:
    """Return a width for each end of each spatial axis."""
    rank = arguments.spatial_rank(layer)
    pairs = [layer[key]] if rank == 1 else arguments.for_each_axis(layer, key, layer[key], rank)
    return [
        [
            arguments.checked_size(layer, key, n, 0)
            for n in arguments.for_each_axis(layer, key, pair, 2)
        ]
        for pair in pairs
    ]


@layer_type("UpSampling1D UpSampling2D UpSampling3D")
def _up_sampling(layer: Layer, inputs: Tensor) -> Tensor:
    rank = arguments.spatial_rank(layer)
    factors = arguments.sizes(layer, "size", rank, 2)
    smooth = (*_RESIZING_OPS, *_RESIZING_KERNELS) if rank == 2 else ()
    method = layer.choice("interpolation", "nearest", *smooth)

    def enlarge(x: Tensor) -> Tensor:
        old = ops.sizes(x)
        new = [ops.compute("Mul", *pair) for pair in zip(old, [1, *factors, 1], strict=True)]
        if method != "nearest":
            return _interpolated(layer, x, method, factors, new)
        for axis in range(rank, 0, -1):
            if factors[axis - 1] > 1:
                bounds = ops.as_sizes(0, new[axis], 1)
                places = emit("Range", *bounds, shape=ops.static([new[axis]]))
                x = ops.gather(x, ops.apply("FloorDiv", places, factors[axis - 1]), axis)
        return x.with_mask(None)

    return arguments.with_channels_last(layer, inputs, enlarge)


def _interpolated(
    layer: Layer, x: Tensor, method: str, factors: list[int], shape: list[ops.Size]
) -> Tensor:
    if backend := arguments.foreign_backend(layer):
        layer.refuse(f"its back end, {backend:.50}, interpolates in its own way")
    size, known = ops.vector(shape[1:3]), ops.static(shape)
    if method in _RESIZING_KERNELS:
        scale, shift = constant(factors, "float32"), constant([0, 0], "float32")
        attrs = {"kernel_type": method, "antialias": False}
        return emit("ScaleAndTranslate", x, size, scale, shift, shape=known, **attrs)
    attrs = {} if method == "area" else {"half_pixel_centers": _has_half_pixel_centers(layer)}
    return emit(_RESIZING_OPS[method], x, size, shape=known, **attrs)


def _has_half_pixel_centers(layer: Layer) -> bool:
    """Keras's own back end aligned corners at the top left, and so did tf.keras until 1.15."""
    if not layer.origin.is_tensorflows or layer.version > (2, 2, 4):
        return layer.origin.is_tensorflows
    # TensorFlow 1.13 to 2.1 write the same version, so other details must tell them apart.
    model = layer
    while model.parent:
        model = model.parent
    configs = [entry["config"] for entry in model.config["layers"]]
    if any("ragged" in config for config in configs):
        return True
    initializers = [
        config["bias_initializer"] for config in configs if "bias_initializer" in config
    ]
    zeros = [item["config"] for item in initializers if item["class_name"] == "Zeros"]
    if any("dtype" not in config for config in zeros):
        return True
    if not zeros or not any("sparse" in config for config in configs):
        layer.refuse("it may be from TensorFlow 1.14 or from 1.15, which interpolate differently")
    return False
