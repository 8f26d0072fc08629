"""Layers that resize, crop and augment images.

Keras 3 gives these layers integers as floats in `predict` and in an export, but not in an eager
call. Here they always get floats.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfcy._formats.keras import ops
from tfcy._formats.keras.graph import Tensor
from tfcy._formats.keras.layer import Layer, layer_type
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy._formats.keras.layers.operations import images, operands

_AUGMENTATIONS = """
    AugMix CutMix Equalization MaxNumBoundingBoxes MixUp Mosaic RandAugment RandomBrightness
    RandomColorDegeneration RandomColorJitter RandomContrast RandomElasticTransform RandomErasing
    RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert
    RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness
    RandomShear RandomTranslation RandomWidth RandomZoom Solarization
"""
_ONLY_FOR_TRAINING = (
    *("all_ops", "alpha", "bins", "bounding_box_format", "chain_depth", "data_format", "factor"),
    *("fill_mode", "fill_value", "interpolation", "kernel_size", "max_number", "mode"),
    *("num_chains", "num_ops", "offset", "scale", "sigma", "value_range"),
)


def _images(layer: Layer, data: Any) -> Tensor:
    layer.ignore("bounding_box_format")
    if not isinstance(data, Tensor):
        layer.refuse("it gets a dict, and tfcy takes only images")
    return data if layer.version < (2, 8) else ops.cast(data, layer.dtype)


def transform(layer: Layer, data: Any, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function that takes a batch with its channels last."""
    x, data_format = _images(layer, data), layer.get("data_format")
    result = operands.run(layer, images.in_batch, function, x, data_format)
    return _images(layer, result)


def _size(layer: Layer) -> list[int]:
    return [arguments.size(layer, key) for key in ("height", "width")]


def _crop_and_resize(layer: Layer, x: Tensor) -> Tensor:
    resized = images.resize(images.crop_to_ratio(x, _size(layer)), _size(layer), "bilinear")
    return ops.cast(resized, x.dtype)


def _covering(x: Tensor, size: list[int]) -> list[ops.Size]:
    """Return the least size that covers another, and has the ratio of `x`."""
    height, width = ops.sizes(x)[1:3]
    return [
        ops.compute("Maximum", own, ops.compute("FloorDiv", ops.compute("Mul", other, a), b))
        for own, other, a, b in ((*size, height, width), (*size[::-1], width, height))
    ]


def _prepare_for_inference(layer: Layer) -> None:
    """Check that a random layer is not to act, and skip the state of its random numbers."""
    layer.origin.arrays(layer)
    layer.ignore("rng_type", "force_generator")
    # Keras 3 used to record these layers' default, training=True, and to overrule it in each call.
    if layer.is_training and not (3,) <= layer.version < (3, 16):
        layer.refuse("the model calls it with training=True")


@layer_type("Resizing")
def _resizing(layer: Layer, data: Any) -> Tensor:
    keys = ("interpolation", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
    options = {key: layer[key] for key in (*keys, "fill_mode", "fill_value") if key in layer.config}
    return transform(layer, data, lambda x: images.keras_resize(x, _size(layer), **options))


@layer_type("CenterCrop")
def _center_crop(layer: Layer, data: Any) -> Tensor:
    def crop(x: Tensor) -> Tensor:
        size, sides = _size(layer), ops.sizes(x)[1:3]
        spare = [ops.compute("Sub", *pair) for pair in zip(sides, size, strict=True)]
        if any(isinstance(n, int) and n < 0 for n in spare):
            return _crop_and_resize(layer, x)
        if not any(isinstance(n, Tensor) for n in spare) or not (2, 7) <= layer.version < (3,):
            return images.crop_center(x, *size)
        # Each call decides whether to resize. Resizing to the same size changes nothing.
        fits = ops.apply("GreaterEqual", operands.tensor(ops.compute("Minimum", *spare)), 0)
        cropped = (
            ops.where(fits, *map(operands.tensor, pair))
            for pair in zip(size, images.cropped_sides(x, size), strict=True)
        )
        return ops.cast(images.resize(images.crop_center(x, *cropped), size, "bilinear"), x.dtype)

    return transform(layer, data, crop)


@layer_type("RandomCrop")
def _random_crop(layer: Layer, data: Any) -> Tensor:
    _prepare_for_inference(layer)
    size = _size(layer)

    def crop(x: Tensor) -> Tensor:
        if layer.version < (2, 7):
            return images.crop_center(images.resize(x, _covering(x, size), "bilinear"), *size)
        if layer.version < (3, 6):
            return _crop_and_resize(layer, x)
        if layer.version >= (3, 8):
            return x
        top, left = (
            (ops.fixed_size(x, axis) - operands.whole(side)) // 2
            for axis, side in enumerate(images.cropped_sides(x, size), 1)
        )
        part = ops.sliced(x, slice(None), slice(top, top + size[0]), slice(left, left + size[1]))
        return images.resize(part, size, "bilinear")

    return transform(layer, data, crop)


@layer_type(_AUGMENTATIONS)
def _augmentation(layer: Layer, data: Any) -> Tensor:
    _prepare_for_inference(layer)
    layer.ignore(*_ONLY_FOR_TRAINING, *(key for key in layer.config if key.endswith("_factor")))
    return _images(layer, data)
