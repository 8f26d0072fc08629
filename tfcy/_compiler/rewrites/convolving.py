"""Finds the convolutions among products, and chooses Winograd's algorithm where that pays."""

from __future__ import annotations

from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.products.product import Product
from tfcy._compiler.primitives.products.winograd import POINTS, SQUARE, Winograd
from tfcy._compiler.primitives.views import Patches, Reshape, is_row_for_each_patch
from tfcy._compiler.rewrites.algebra import number_of
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.steps import ceil_div
from tfcy._compiler.values import FLOAT, may_be_zero
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, is_at_least

_MIN_CHANNELS = 16
# What the rest costs, in multiplications of a vector: the transform of a vector of weights, of a
# square's pixels and of its sums, and the starts of the products for 64 channels by 64 filters.
_WEIGHT_COST, _PIXEL_COST, _SUM_COST, _START_COST = 150, 350, 600, 3600
_NONE = (0, 0)
_Widths = tuple[tuple[Dim, Dim], ...]


def patches_of(node: Node) -> Value | None:
    """Return the `Patches` that a product multiplies, if it is a convolution without groups."""
    rows = node.inputs[0]
    if not isinstance(rows.producer.primitive, Reshape):
        return None
    [patches] = rows.producer.inputs
    return patches if is_row_for_each_patch(patches, rows) else None


def without_zeros(images: Value) -> tuple[Value, _Widths]:
    """Return images without the zeros that they were padded with, and the widths of those."""
    pad = images.producer.primitive
    if isinstance(pad, Pad) and pad.widths[::3] == (_NONE, _NONE):
        inner, filler = images.producer.inputs
        if number_of(filler) == 0:
            return inner, pad.widths
    return images, (_NONE,) * 4


def choose_winograd(draft: Draft) -> None:
    """Make a `Winograd` of each 3x3 convolution of stride 1 that has enough channels and pixels.

    Needs products that are not yet packed. Their patches may be left unused.
    """
    for node in draft.builder.scope:
        if not isinstance(node.primitive, Product) or not (patches := patches_of(node)):
            continue
        count, height, width, *taps, channels = patches.shape
        rows, filters = node.output().shape
        if patches.producer.primitive != Patches((1, 1), (1, 1)) or taps != [3, 3]:
            continue
        if patches.dtype != FLOAT or may_be_zero(count):  # a detector may find no boxes
            continue
        if _pays(height, width, channels, filters, draft.kernels.lanes):
            b = draft.beside(node)
            images, widths = without_zeros(patches.producer.inputs[0])
            primitive, shape = (
                Winograd((widths[1][0], widths[2][0])),
                (count, height, width, filters),
            )
            result = b.add(primitive, [images, node.inputs[1]], FLOAT, shape)
            node.output().replace_with(b.reshape(result, (rows, filters)))


def _pays(height: Dim, width: Dim, channels: Dim, filters: Dim, lanes: int) -> bool:
    """Compare the work for one image, since the batch must not decide. A free side is large."""
    if not (isinstance(channels, int) and isinstance(filters, int)) or channels < _MIN_CHANNELS:
        return False
    height, width = (side if isinstance(side, int) else 64 for side in (height, width))
    squares, vectors = ceil_div(height, SQUARE) * ceil_div(width, SQUARE), ceil_div(filters, lanes)
    groups = ceil_div(filters, 64)
    square = (POINTS * channels + _SUM_COST) * vectors + _PIXEL_COST * ceil_div(
        channels, lanes
    ) * groups
    fixed = _WEIGHT_COST * channels * vectors + _START_COST * ceil_div(channels, 64) * groups
    return is_at_least(height * width * 9 * channels * vectors * 5, (squares * square + fixed) * 6)
