"""`Window`: a window that slides over images and treats each channel alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, flushed, inputs_of
from tfcy._compiler.primitives.columns import neutral_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.views import Patches, copy
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.steps import TiledStep, ceil_div, exceeds_caches
from tfcy._compiler.values import FLOAT, may_be_zero
from tfcy._cpu.program import LIMITS, SLIDING_KINDS
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape

_BLOCK_PIXELS = 120
_MAX_PARTS = 128  # into which a window is cut that is too large for one step
_NONE = (0, 0)


class WindowAxis(NamedTuple):
    """How a sliding window moves along one axis of an image. `taps` is the window's size."""

    taps: int
    stride: int
    dilation: int
    padding: Dim  # before the image

    @property
    def span(self) -> int:
        """The pixels from the first tap to the last."""
        return (self.taps - 1) * self.dilation + 1


STILL = WindowAxis(1, 1, 1, 0)
"""It leaves an axis as it is."""


class Window(Primitive):
    """Its inputs are images, a filler for each channel, and weights if it has any.

    A maximum's weights are added to the pixels.
    """

    kind: str  # one of `SLIDING_KINDS`
    down: WindowAxis
    across: WindowAxis

    has_epilogue = True
    takes_empty = True  # if only the images are missing

    def sizes(self) -> Sequence[Dim]:
        return self.down.padding, self.across.padding

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {} if position else {0: 0}

    def evaluate(self, call: Call, node: Node) -> Array:
        images, fillers, *weights = map(flushed, inputs_of(call, node))
        kind, down, across = self.kind, self.down, self.across
        shape = count, height, width, channels = call.shape(node)
        top, left = call.size(down.padding), call.size(across.padding)
        bottom = max((height - 1) * down.stride + down.span, top + images.shape[1])
        right = max((width - 1) * across.stride + across.span, left + images.shape[2])
        padded = np.full((count, bottom, right, channels), fillers)
        padded[:, top : top + images.shape[1], left : left + images.shape[2]] = images
        # As in TensorFlow, a maximum skips NaN, and is never below the least finite float.
        result = np.full(shape, np.finfo(np.float32).min if kind == "maximum" else 0, np.float32)
        offsets = (range(0, axis.span, axis.dilation) for axis in (down, across))
        for tap, (y, x) in enumerate(itertools.product(*offsets)):
            call.check_deadline()
            pixels = padded[:, y :: down.stride, x :: across.stride][:, :height, :width]
            if kind == "maximum":
                np.fmax(result, pixels + weights[0][tap] if weights else pixels, out=result)
            else:
                result += pixels * weights[0][tap] if weights else pixels
        return flushed(result)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        """Emit a step of the `slide` kernel, with the `SlidingParameters` of `sliding.h`."""
        images, fillers, *weights = (emitter.dense_from(len(x.shape) - 1, x) for x in node.inputs)
        result, axes = emitter.new(node.output()), (self.down, self.across)
        count, height, width, channels = result.shape
        taps, blocks = self.down.taps * self.across.taps, ceil_div(width, _BLOCK_PIXELS)
        is_large = exceeds_caches(images, emitter.threads, emitter.kernels.cache_bytes)
        parameters = [SLIDING_KINDS[self.kind], _BLOCK_PIXELS, blocks, len(weights), is_large]
        for size, stride, axis in zip(images.shape[1:], images.strides[1:], axes, strict=False):
            parameters += (
                size,
                stride * images.buffer.dtype.itemsize,
                axis.taps,
                axis.stride,
                axis.dilation,
                axis.padding,
            )
        tap_stride = weights[0].strides[0] if weights else 0
        operands = [result] + [
            Layout(layout.buffer, layout.offset, result.shape, strides)
            for layout, strides in (
                (images, images.strides[:1]),
                (fillers, (0,)),
                (weights[0] if weights else fillers, (0, 0, tap_stride)),
            )
        ]
        cycles = count * height * width * ceil_div(channels, emitter.kernels.lanes) * (taps + 4)
        inner = height, width, channels
        step = TiledStep("slide", operands, 1, cycles, parameters, 1, inner, height * blocks)
        return emitter.compute(step)


def slide(
    b: Building,
    kind: str,
    x: Value,
    axes: Sequence[WindowAxis],
    widths: Sequence[tuple[Dim, Dim]],
    counts: Sequence[Dim],
    weights: Value | None = None,
) -> Value:
    """Slide a window over images that are padded by `widths`, to `counts` places on each axis.

    `weights` are [taps down, taps across, channels].
    """
    shape = (x.shape[0], *counts, x.shape[3])
    if 0 in shape:
        return b.fill(0, x.dtype, shape)
    taps = [axis.taps for axis in axes]
    if (math.prod(taps) if weights else sum(taps)) > _MAX_PARTS * _most_taps(x):
        raise Unsupported("its window is too large")
    padded = b.pad(x, [_NONE, *widths, _NONE], b.scalar(_filler(kind, x), x.dtype))
    return _in_parts(b, kind, padded, axes, counts, weights)


def _most_taps(x: Value) -> int:
    """Return the size of the largest window that one step takes. The kernel has only float32."""
    return LIMITS["taps"] if x.dtype == FLOAT else 1


def _filler(kind: str, x: Value) -> float:
    return neutral_of(kind, x.dtype) if kind == "maximum" else 0


def _in_parts(
    b: Building,
    kind: str,
    x: Value,
    axes: Sequence[WindowAxis],
    counts: Sequence[Dim],
    weights: Value | None,
) -> Value:
    """Slide a window within padded images, as several smaller ones if it is too large."""
    down, across = axes
    if down.taps * across.taps <= _most_taps(x):
        return (_window if x.dtype == FLOAT else _one_tap)(b, kind, x, axes, counts, weights)
    if weights is None and min(down.taps, across.taps) > 1:
        lines = _in_parts(b, kind, x, (STILL, across), (x.shape[1], counts[1]), None)
        return _in_parts(b, kind, lines, (down, STILL), counts, None)
    i = int(across.taps > down.taps)
    half, parts = axes[i].taps // 2, []
    for first, taps in ((0, half), (half, axes[i].taps - half)):
        skipped = first * axes[i].dilation
        rest = b.slice_axis(x, i + 1, skipped, x.shape[i + 1] - skipped)
        smaller = [axis._replace(taps=taps) if j == i else axis for j, axis in enumerate(axes)]
        own = weights and b.slice_axis(weights, i, first, taps)
        parts.append(_in_parts(b, kind, rest, smaller, counts, own))
    return b.map("maximum" if kind == "maximum" else "add", *parts)


def _window(
    b: Building,
    kind: str,
    x: Value,
    axes: Sequence[WindowAxis],
    counts: Sequence[Dim],
    weights: Value | None,
) -> Value:
    """Add a `Window`. It needs no padded copy, so it absorbs a `Pad` before it."""
    filler = b.scalar(_filler(kind, x), FLOAT)
    before: Sequence[Dim] = 0, 0
    if isinstance(pad := x.producer.primitive, Pad) and pad.widths[::3] == (_NONE, _NONE):
        before = [pair[0] for pair in pad.widths[1:3]]
        x, filler = x.producer.inputs
    for dim in filter(may_be_zero, (*x.shape[1:], *counts)):
        b.assume(dim, 1, "its images are empty")
    down, across = (axis._replace(padding=n) for axis, n in zip(axes, before, strict=True))
    inputs = [x, copy(b, b.broadcast(filler, x.shape[3:]))]
    if weights:
        inputs.append(b.reshape(weights, (down.taps * across.taps, x.shape[3])))
    return b.add(Window(kind, down, across), inputs, FLOAT, (x.shape[0], *counts, x.shape[3]))


def _one_tap(
    b: Building,
    kind: str,
    x: Value,
    axes: Sequence[WindowAxis],
    counts: Sequence[Dim],
    weights: Value | None,
) -> Value:
    """Give what a `Window` of one tap would, for any dtype."""
    steps = (1, *(axis.stride for axis in axes), 1)
    x = b.slice(x, (0,) * 4, steps, (x.shape[0], *counts, x.shape[3]))
    if weights:
        x = b.map("multiply" if kind == "weigh" else "add", x, weights)
    if kind != "maximum" or x.dtype.kind != "f":
        return x
    least = float(np.finfo(x.dtype).min)
    return b.map("select", b.map("less", least, x), x, least)


def patches(
    b: Building,
    padded: Value,
    taps: Sequence[Dim],
    axes: Sequence[WindowAxis],
    counts: Sequence[Dim],
) -> Value:
    """View what a kernel of the size `taps` covers at each place. `axes` only say how it moves."""
    view = Patches(tuple(axis.stride for axis in axes), tuple(axis.dilation for axis in axes))
    return b.add(view, [padded], padded.dtype, (padded.shape[0], *counts, *taps, padded.shape[-1]))
