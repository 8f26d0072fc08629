"""Rules for resizing and warping images.

Limits: `ImageProjectiveTransform` takes float32 and uint8.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.row_routine import invoke_on_rows
from tfcy._compiler.rules.table import expect, measured_sizes, rule, verify
from tfcy._compiler.rules.vision.geometry import images_in
from tfcy._compiler.values import FLOAT, INT64
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, is_at_least

# These are in the order of the enums in routines/vision/.
_FILTERS = b"lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic".split()
_FILL_MODES = b"CONSTANT NEAREST REFLECT WRAP".split()


def new_sides(b: Builder, size: Value) -> list[Dim]:
    """Return the height and the width that an op is asked for."""
    verify(size.shape == (2,), "its size must be a vector of two elements")
    sides = measured_sizes(b, size)
    for side in sides:
        b.require(side, 1, "output dimensions must be positive, but one is {}")
    return sides


def _resized_shape(b: Builder, node: Node, x: Value, size: Value) -> Shape:
    """Make the checks that all resizes share, and return the shape of the result."""
    images, *_, channels = images_in(b, node, x).shape
    is_both = node.attr("align_corners").b and node.attr("half_pixel_centers").b
    verify(not is_both, "If half_pixel_centers is True, align_corners must be False")
    verify(0 not in x.shape[1:], "input image must be of non-zero size, and have a channel")
    sides = new_sides(b, size)
    for side in (*x.shape[1:3], *sides) if b.for_kernels else ():
        b.assume(2**24 - 1, side, "its size is too large")
    return (images, *sides, channels)


def _inset(node: Node, old: Dim, new: Dim) -> Dim:
    """Return 1 if a resize aligns the corners of an axis, and else 0. One pixel has no two."""
    if not node.attr("align_corners").b:
        return 0
    return symbols.minimum(symbols.minimum(old, new) - 1, 1)


def _places(b: Builder, node: Node, old: Dim, new: Dim) -> Value:
    """Say where the new pixels lie. TensorFlow's float arithmetic picks the same ones."""
    scale = b.map("divide", *(b.scalar(dim - _inset(node, old, new), FLOAT) for dim in (old, new)))
    shift = 0.5 if node.attr("half_pixel_centers").b else 0.0
    return b.map("multiply", b.map("add", b.cast(b.count_to(new), FLOAT), shift), scale)


def _pick(b: Builder, x: Value, places: Value, axis: int) -> Value:
    """Gather along an axis at float positions, which are clamped to that axis."""
    indices = b.map("maximum", b.cast(places, INT64), 0)
    return b.gather(x, b.map("minimum", indices, b.scalar(x.shape[axis] - 1, INT64)), axis)


@rule("ResizeNearestNeighbor")
def _nearest(b: Builder, node: Node, x: Value, size: Value) -> Value:
    shape = _resized_shape(b, node, x, size)
    # Whole lines are cheap to pick, so single pixels are picked where there are fewer lines.
    for axis in (2, 1) if is_at_least(shape[1], x.shape[1]) else (1, 2):
        places = _places(b, node, x.shape[axis], shape[axis])
        below = b.map("floor", places)
        if node.attr("align_corners").b:  # halves round up
            rounds_up = b.map("less_equal", 0.5, b.map("subtract", places, below))
            below = b.map("add", below, b.cast(rounds_up, FLOAT))
        x = _pick(b, x, below, axis)
    return x


@rule("ResizeBilinear")
def _bilinear(b: Builder, node: Node, x: Value, size: Value) -> Value:
    shape = _resized_shape(b, node, x, size)
    if shape == x.shape:
        return b.cast(x, FLOAT)
    images = x if x.dtype == "uint8" else b.cast(x, FLOAT)
    parameters = [node.attr("align_corners").b, node.attr("half_pixel_centers").b]
    return invoke_on_rows(b, "resize_bilinear", [images], (FLOAT, shape), parameters)


@rule("ResizeBicubic ResizeArea")
def _weighted(b: Builder, node: Node, x: Value, size: Value) -> Value:
    shape = _resized_shape(b, node, x, size)
    name = "resize_area" if node.op == "ResizeArea" else "resize_bicubic"
    parameters = [node.attr("align_corners").b, node.attr("half_pixel_centers").b]
    return invoke_on_rows(b, name, [b.cast(x, FLOAT)], (FLOAT, shape), parameters)


@rule("ScaleAndTranslate")
def _scale(b: Builder, node: Node, x: Value, size: Value, scale: Value, shift: Value) -> Value:
    shape, kind = _resized_shape(b, node, x, size), node.attr("kernel_type").s.lower()
    verify(kind in _FILTERS, "Unrecognized kernel type: {}", kind.decode(errors="replace"))
    verify(len(scale.shape) == len(shift.shape) == 1, "its scale and translation must be vectors")
    for vector in (scale, shift):
        b.unify(vector.shape[0], 2)
    inputs = [b.cast(x, FLOAT), scale, shift]
    parameters = [_FILTERS.index(kind), node.attr("antialias").b]
    return invoke_on_rows(
        b, "scale_and_translate", inputs, (FLOAT, shape), parameters, True, batched=1
    )


@rule("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def _project(b: Builder, node: Node, x: Value, maps: Value, size: Value, *given: Value) -> Value:
    images, *_, channels = images_in(b, node, x).shape
    method, mode = node.attr("interpolation").s, node.attr("fill_mode").s
    expect(method in (b"NEAREST", b"BILINEAR") and mode in _FILL_MODES, "its options are unknown")
    expect(x.dtype in (FLOAT, "uint8"), "its images are neither float32 nor uint8")
    verify(len(maps.shape) == 2, "Input transform should be num_images x 8 or 1 x 8")
    b.unify(maps.shape[1], 8)
    b.require_broadcastable(maps.shape[0], images)
    filler = given[0] if given else b.scalar(0, FLOAT)
    verify(not filler.shape, "fill_value must be a scalar")
    filler = b.cast(b.cast(filler, x.dtype), FLOAT)
    inputs = [b.cast(x, FLOAT), b.broadcast(maps, (images, 8)), filler]
    output = FLOAT, (images, *new_sides(b, size), channels)
    parameters = [method == b"BILINEAR", _FILL_MODES.index(mode)]
    return b.cast(invoke_on_rows(b, "project", inputs, output, parameters, batched=2), x.dtype)
