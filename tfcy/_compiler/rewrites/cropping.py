"""Leaves out the pixels that nothing reads.

A 1x1 convolution of stride 2 reads a quarter of its input, and a pool may drop a last line. The
convolutions, windows and Maps before those then need to compute only that part.
"""

from __future__ import annotations

from typing import NamedTuple

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.map import Map
from tfcy._compiler.primitives.products.product import Product
from tfcy._compiler.primitives.views import Patches, Reshape
from tfcy._compiler.primitives.window import Window, WindowAxis, patches
from tfcy._compiler.rewrites.convolving import patches_of
from tfcy._compiler.rewrites.draft import Draft, drop_unused
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.symbols import Dim, is_at_least, product


class _Span(NamedTuple):
    """Every `step`th pixel along one axis, from the first on."""

    step: int
    length: Dim


_Part = tuple[_Span, ...]  # down and across


class _Sliding(NamedTuple):
    """A convolution or a `Window`. `reader` is the node that takes the images."""

    reader: Node
    axes: tuple[WindowAxis, ...]


def skip_unread_pixels(draft: Draft) -> None:
    """Compute only a part of some images, where all of their users read just that part.

    Needs products that are not yet packed. Those that it replaces are left unused.
    """
    if not any(isinstance(x.primitive, Patches | Window) for x in draft.builder.scope):
        return
    drop_unused(draft)
    ordered, checks = in_order(draft.roots), set(draft.builder.checks)
    asked: dict[Value, list[_Part]] = {}
    parts: dict[Value, _Part] = {}
    for node in reversed(ordered):
        value, sliding = node.output(), _as_sliding(node)
        uses = asked.get(value, [])
        is_agreed = len(set(uses)) == 1 and len(uses) == _use_count(value)
        if is_agreed and (sliding or (isinstance(node.primitive, Map) and node not in checks)):
            parts[value] = uses[0]
        if sliding:
            images = sliding.reader.inputs[0]
            if read := _part_read(sliding, parts.get(value) or _whole(value)):
                asked.setdefault(images, []).append(read)
        elif value in parts:
            for x in node.inputs:
                asked.setdefault(x, []).append(parts[value])

    cropped: dict[Value, Value] = {}
    for node in ordered:
        value, sliding, b = node.output(), _as_sliding(node), draft.beside(node)
        if sliding and (value in parts or sliding.reader.inputs[0] in cropped):
            result = _slide_over(draft, node, sliding, parts.get(value) or _whole(value), cropped)
        elif value in parts:
            inputs = [cropped.get(x) or _sliced(b, x, parts[value]) for x in node.inputs]
            result = b.add(node.primitive, inputs, value.dtype, inputs[0].shape)  # type: ignore[arg-type]
        else:
            continue
        if value in parts:
            cropped[value] = result
        else:
            value.replace_with(result)


def _use_count(images: Value) -> int:
    """Count the uses of images. Several convolutions may share one matrix of their patches."""
    return sum(
        sum(len(rows.output().users) for rows, _ in user.output().users)
        if isinstance(user.primitive, Patches)
        else 1
        for user, _ in images.users
    )


def _as_sliding(node: Node) -> _Sliding | None:
    """Recognize a `Window`, or the `Reshape` that makes images of a convolution's product."""
    if isinstance(node.primitive, Window):
        return _Sliding(node, (node.primitive.down, node.primitive.across))
    if not isinstance(node.primitive, Reshape):
        return None
    [matrix], shape = node.inputs, node.output().shape
    covered = (
        patches_of(matrix.producer) if isinstance(matrix.producer.primitive, Product) else None
    )
    if covered is None or shape != (*covered.shape[:3], matrix.shape[1]):
        return None
    view = covered.producer.primitive
    taps = [size for size in covered.shape[3:5] if isinstance(size, int)]
    if len(matrix.users) != 1 or len(taps) != 2:
        return None
    assert isinstance(view, Patches)
    return _Sliding(
        covered.producer, tuple(map(WindowAxis, taps, view.strides, view.dilations, (0, 0)))
    )


def _whole(images: Value) -> _Part:
    return tuple(_Span(1, size) for size in images.shape[1:3])


def _part_read(sliding: _Sliding, result: _Part) -> _Part | None:
    """Return the part of the images that gives a part of the result, unless that is all of them."""
    images, spans = sliding.reader.inputs[0], []
    is_patches = isinstance(sliding.reader.primitive, Patches)  # which never overhang the images
    for axis, (step, length), size in zip(sliding.axes, result, images.shape[1:], strict=False):
        last = (length - 1) * step * axis.stride + (axis.taps - 1) * axis.dilation - axis.padding
        if axis.taps == 1 and is_patches:
            spans.append(_Span(step * axis.stride, length))
        else:
            is_short = is_at_least(size - 2, last) and is_at_least(last, 0)
            spans.append(_Span(1, last + 1 if is_short else size))
    return None if tuple(spans) == _whole(images) else tuple(spans)


def _sliced(b: Builder, x: Value, part: _Part) -> Value:
    (down, height), (across, width) = part
    return b.slice(x, (0,) * 4, (1, down, across, 1), (x.shape[0], height, width, x.shape[3]))


def _slide_over(
    draft: Draft, node: Node, sliding: _Sliding, part: _Part, cropped: dict[Value, Value]
) -> Value:
    """Compute a part of a result again, from the images as they now are."""
    images, value = sliding.reader.inputs[0], node.output()
    read = _part_read(sliding, part) if images in cropped else None
    axes = [
        axis._replace(stride=axis.stride * span.step // skipped.step)
        for axis, span, skipped in zip(sliding.axes, part, read or _whole(images), strict=True)
    ]
    images, counts = cropped.get(images, images), [span.length for span in part]
    shape = (value.shape[0], *counts, value.shape[3])
    if isinstance(node.primitive, Window):
        window = Window(node.primitive.kind, *axes)
        return draft.beside(node).add(window, [images, *node.inputs[1:]], value.dtype, shape)
    multiplying = node.inputs[0].producer
    b, matrix = draft.beside(multiplying), multiplying.inputs[1]
    covered = patches(b, images, [axis.taps for axis in axes], axes, counts)
    rows = b.reshape(covered, (product(shape[:3]), matrix.shape[0]))
    return b.reshape(b.matmul(rows, matrix), shape)
