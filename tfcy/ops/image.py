"""Images of shape (height, width, channels), or batches of them."""

from __future__ import annotations

import numpy as np

from tfcy import dtypes
from tfcy import raw_ops as raw
from tfcy.building.values import Like, Value, convert_to_tensor, is_kind
from tfcy.errors import InvalidArgumentError
from tfcy.ops import _array, io, math
from tfcy.ops._makers import unary

__all__ = [
    "convert_image_dtype",
    "crop_to_bounding_box",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "encode_jpeg",
    "encode_png",
    "flip_left_right",
    "flip_up_down",
    "hsv_to_rgb",
    "non_max_suppression",
    "resize",
    "rgb_to_grayscale",
    "rgb_to_hsv",
]

decode_image, decode_jpeg, decode_png = io.decode_image, io.decode_jpeg, io.decode_png
encode_jpeg, encode_png = io.encode_jpeg, io.encode_png
rgb_to_hsv = unary(
    "rgb_to_hsv", "RGBToHSV", "Convert floats from 0 to 1 to hue, saturation, value."
)
hsv_to_rgb = unary("hsv_to_rgb", "HSVToRGB", "Undo `rgb_to_hsv`.")

_RESIZES = {
    "bilinear": "ResizeBilinear",
    "nearest": "ResizeNearestNeighbor",
    "bicubic": "ResizeBicubic",
}
_LUMINANCE = [0.2989, 0.5870, 0.1140]


def _images(value: Like, function: str) -> Value:
    images = convert_to_tensor(value)
    if len(images.shape or ()) not in (3, 4):
        raise InvalidArgumentError(f"{function}: expected 3 or 4 dimensions, got {images.shape}")
    return images


def resize(images: Like, size: Like, method: str = "bilinear", *, name: str | None = None) -> Value:
    """Resize to (height, width). 'bicubic' and 'area' give float32 too, but 'nearest' not."""
    given = _images(images, "image.resize")
    if method not in (*_RESIZES, "area"):
        raise InvalidArgumentError(f"image.resize: {method!r} is not one of {[*_RESIZES, 'area']}")
    is_one = len(given.shape or ()) == 3
    batch = _array.expand_dims(given, 0) if is_one else given
    if method == "area":
        resized = raw.ResizeArea(batch, size)
    else:
        resized = getattr(raw, _RESIZES[method])(batch, size, half_pixel_centers=True)
    return _array.squeeze(resized, 0, name) if is_one else _array.identity(resized, name)


def flip_left_right(image: Like) -> Value:
    """Mirror the width."""
    return _array.reverse(_images(image, "image.flip_left_right"), -2)


def flip_up_down(image: Like) -> Value:
    """Mirror the height."""
    return _array.reverse(_images(image, "image.flip_up_down"), -3)


def crop_to_bounding_box(
    image: Like, offset_height: Like, offset_width: Like, target_height: Like, target_width: Like
) -> Value:
    """Cut out a rectangle, which must lie within the image."""
    images = _images(image, "image.crop_to_bounding_box")
    batch = len(images.shape or ()) - 3
    begin = [0] * batch + [offset_height, offset_width, 0]
    return _array.slice(images, begin, [-1] * batch + [target_height, target_width, -1])


def convert_image_dtype(
    image: Like, dtype: object, saturate: bool = False, name: str | None = None
) -> Value:
    """Convert between floats from 0 to 1 and the whole range of an integer dtype."""
    value, target = convert_to_tensor(image), dtypes.as_dtype(dtype)
    if value.dtype == target or (is_kind(value, "f") and target.kind not in "iu"):
        return _array.cast(value, target, name)
    if not is_kind(value, "if"):
        raise InvalidArgumentError("image.convert_image_dtype: expected integers or floats")
    if target.kind not in "iu":
        return math.multiply(_array.cast(value, target), 1 / np.iinfo(value.dtype).max, name)
    highest = np.iinfo(target).max
    if is_kind(value, "f"):
        scaled = value * (highest + 0.5)
        if saturate:
            top = value.dtype.type(highest)
            if int(top) > highest:  # it was rounded up, to what the cast cannot hold
                top = np.nextafter(top, value.dtype.type(0))
            scaled = math.clip_by_value(scaled, np.iinfo(target).min, top)
        return _array.cast(scaled, target, name)
    own = np.iinfo(value.dtype).max
    if own > highest:
        return _array.cast(value // ((own + 1) // (highest + 1)), target, name)
    return math.multiply(_array.cast(value, target), (highest + 1) // (own + 1), name)


def rgb_to_grayscale(images: Like, name: str | None = None) -> Value:
    """Return the luminance as one channel, in the same dtype."""
    given = convert_to_tensor(images)
    colours = convert_image_dtype(given, "float32")
    if colours.shape is not None:
        colours = _array.ensure_shape(colours, (*colours.shape[:-1], 3))
    return convert_image_dtype(
        math.reduce_sum(colours * _LUMINANCE, -1, True), given.dtype, name=name
    )


def non_max_suppression(
    boxes: Like,
    scores: Like,
    max_output_size: Like,
    iou_threshold: Like = 0.5,
    score_threshold: Like = float("-inf"),
    name: str | None = None,
) -> Value:
    """Return the indices of the best boxes (y1, x1, y2, x2) that do not overlap a better one."""
    return raw.NonMaxSuppressionV3(
        boxes, scores, max_output_size, iou_threshold, score_threshold, name=name
    )
