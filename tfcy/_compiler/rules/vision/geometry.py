"""What the rules for images share: the order of the axes, and where windows lie.

Every rule works with the channels last. For an op that has them first it transposes on the way in
and out, and `rewrites.transposing` cancels those transposes between layers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.views import Transpose
from tfcy._compiler.primitives.window import WindowAxis
from tfcy._compiler.rules.table import expect, static_int, verify
from tfcy._compiler.values import may_be_zero
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, floordiv

_Item = TypeVar("_Item")
NO_PADDING = (0, 0)
_WINDOW_TOO_LARGE = (
    "Computed output size would be negative: its window of {1} is larger than its images, with {0}"
)


class Placement(NamedTuple):
    """For each axis of space: the window, the padding, and the size of the result."""

    axes: Sequence[WindowAxis]
    widths: Sequence[tuple[Dim, Dim]]
    counts: Sequence[Dim]


def _has_channels_first(node: Node) -> bool:
    order = node.attr("data_format").s
    expect(b"VECT" not in order, "its channels are in vectors")
    return order in (b"NCHW", b"NCDHW", b"CHANNELS_FIRST")


def with_channels_last(node: Node, items: Sequence[_Item]) -> list[_Item]:
    """Reorder one item for each axis of an op's images."""
    return [*items[:1], *items[2:], *items[1:2]] if _has_channels_first(node) else [*items]


def check_rank(b: Builder, x: Value, rank: int) -> None:
    verify(len(x.shape) == rank, "its input must be {}-dimensional", rank)
    expect(not b.for_kernels or 0 not in x.shape, "its input is empty")


def images_in(b: Builder, node: Node, x: Value, rank: int = 4) -> Value:
    """Check an op's images or volumes, and return them with the channels last."""
    check_rank(b, x, rank)
    x = b.transpose(x, with_channels_last(node, range(rank)))
    assume_filled(b, x.shape[1:])
    return _padded_last(b, x)


def _padded_last(b: Builder, x: Value) -> Value:
    """Move a `Pad` after a `Transpose`, so that it joins the padding of the op that follows."""
    view = x.producer.primitive
    if not isinstance(view, Transpose):
        return x
    before = x.producer.inputs[0].producer
    if not isinstance(before.primitive, Pad):
        return x
    inner, filler = before.inputs
    widths = [before.primitive.widths[axis] for axis in view.order]
    return b.pad(b.transpose(inner, view.order), widths, filler)


def images_out(b: Builder, node: Node, x: Value) -> Value:
    """Put the channels of a result where the op has them."""
    last = len(x.shape) - 1
    return b.transpose(x, (0, last, *range(1, last))) if _has_channels_first(node) else x


def assume_filled(b: Builder, dims: Sequence[Dim]) -> None:
    """Leave a call to the interpreter if one of these sizes, which may be measured, is 0."""
    for dim in filter(may_be_zero, dims):
        b.assume(dim, 1, "its images are empty")


def spatial(node: Node, numbers: Sequence[Dim], rank: int = 4) -> list[int]:
    """Return those for space, from one positive number for each axis of an op's images."""
    given = with_channels_last(node, list(map(static_int, numbers)))
    is_spatial = len(given) == rank and given[0] == given[-1] == 1
    expect(is_spatial and 0 < min(given) <= max(given) < 2**31, "it is not spatial")
    return given[1:-1]


def explicit_widths(node: Node, rank: int) -> list[tuple[Dim, Dim]]:
    """Return the padding that an op lists for each axis of space, or else zeros."""
    listed = list(node.attr("explicit_paddings").list.i)
    if node.attr("padding").s != b"EXPLICIT":
        expect(not listed, "it has paddings that it does not use")
        return [NO_PADDING] * (rank - 2)
    expect(rank == 4 and len(listed) == 8 and min(listed) == 0, "its paddings are not spatial")
    images, *widths, channels = with_channels_last(
        node, [*zip(listed[::2], listed[1::2], strict=True)]
    )
    expect(images == channels == NO_PADDING, "its paddings are not spatial")
    return widths


def place_windows(
    b: Builder,
    node: Node,
    image: Sequence[Dim],
    taps: Sequence[Dim],
    strides: Sequence[int] | None = None,
) -> Placement:
    """Place windows in an image of these sizes. By default, the op's attribute has the strides."""
    rank = len(image) + 2
    strides = strides or spatial(node, node.attr("strides").list.i, rank)
    gaps = node.attr("dilations").list.i or node.attr("rates").list.i or [1] * rank
    dilations = spatial(node, gaps, rank)
    axes, widths, counts = [], [], []
    for i, (size, pair) in enumerate(zip(image, explicit_widths(node, rank), strict=True)):
        axis = WindowAxis(static_int(taps[i]), strides[i], dilations[i], 0)
        span, stride = axis.span, axis.stride
        if node.attr("padding").s == b"SAME":
            count = floordiv(size + stride - 1, stride)
            missing = (count - 1) * stride + span - size
            if rank == 5 and stride > span + 1 and node.op != "ExtractVolumePatches":
                b.assume(missing, -1, "TensorFlow's kernels differ in which pixels it skips")
            total = symbols.maximum(missing, 0)
            pair = floordiv(total, 2), total - floordiv(total, 2)
        elif not b.for_kernels and 0 < span - static_int(size + sum(pair)) < 2 * stride:
            count = 0  # TensorFlow's division rounds towards zero
        else:
            b.require(size + sum(pair), span, _WINDOW_TOO_LARGE)
            count = floordiv(size + sum(pair) - span, stride) + 1
        axes.append(axis._replace(padding=pair[0]))
        widths.append(pair)
        counts.append(count)
    return Placement(axes, widths, counts)


def zero_padded(b: Builder, x: Value, widths: Sequence[tuple[Dim, Dim]]) -> Value:
    """Put zeros around the first axes after the batch."""
    rest = [NO_PADDING] * (len(x.shape) - len(widths) - 1)
    return b.pad(x, [NO_PADDING, *widths, *rest], b.scalar(0, x.dtype))
