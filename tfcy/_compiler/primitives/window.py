"""`Window`: a window that slides over images and treats each channel alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import AxisMap, Primitive, flushed, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.views import Patches, copy
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.steps import TiledStep, ceil_div, exceeds_caches
from tfcy._compiler.values import FLOAT
from tfcy._cpu.program import LIMITS, SLIDING_KINDS
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape

_BLOCK_PIXELS = 120
_NONE = (0, 0)


class WindowAxis(NamedTuple):
    """How a sliding window moves along one axis of an image. `taps` is the window's size."""

    taps: int
    stride: int
    dilation: int
    padding: Dim  # before the image


class Window(Primitive):
    """Its inputs are images, a filler for each channel, and weights if it has any."""

    kind: str  # one of `SLIDING_KINDS`
    down: WindowAxis
    across: WindowAxis

    has_epilogue = True

    def sizes(self) -> Sequence[Dim]:
        return self.down.padding, self.across.padding

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {} if position else {0: 0}

    def evaluate(self, call: Call, node: Node) -> Array:
        images, fillers, *weights = map(flushed, inputs_of(call, node))
        kind, down, across = self.kind, self.down, self.across
        shape = count, height, width, channels = call.shape(node)
        top, left = call.size(down.padding), call.size(across.padding)
        bottom = max((height - 1) * down.stride + down.taps, top + images.shape[1])
        right = max((width - 1) * across.stride + across.taps, left + images.shape[2])
        padded = np.full((count, bottom, right, channels), fillers)
        padded[:, top : top + images.shape[1], left : left + images.shape[2]] = images
        # As in TensorFlow, a maximum skips NaN, and is never below the least finite float.
        result = np.full(shape, np.finfo(np.float32).min if kind == "maximum" else 0, np.float32)
        for tap, (y, x) in enumerate(itertools.product(range(down.taps), range(across.taps))):
            call.check_deadline()
            pixels = padded[:, y :: down.stride, x :: across.stride][:, :height, :width]
            if kind == "maximum":
                np.fmax(result, pixels, out=result)
            else:
                result += pixels * weights[0][tap] if weights else pixels
        return flushed(result)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        """Emit a step of the `slide` kernel, with the `SlidingParameters` of `sliding.h`."""
        images, fillers, *weights = (emitter.dense_from(len(x.shape) - 1, x) for x in node.inputs)
        result, axes = emitter.new(node.output()), (self.down, self.across)
        count, height, width, channels = result.shape
        if (taps := self.down.taps * self.across.taps) > LIMITS["taps"]:
            raise Unsupported(f"its window has more than {LIMITS['taps']} elements")
        blocks = ceil_div(width, _BLOCK_PIXELS)
        is_large = exceeds_caches(images, emitter.threads, emitter.kernels.cache_bytes)
        parameters = [SLIDING_KINDS[self.kind], _BLOCK_PIXELS, blocks, is_large]
        for size, stride, axis in zip(images.shape[1:], images.strides[1:], axes, strict=False):
            parameters += (
                size,
                stride * images.buffer.dtype.itemsize,
                axis.taps,
                axis.stride,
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


def can_slide(axes: Sequence[WindowAxis]) -> bool:
    """Tell whether the kernel takes such a window."""
    taps = math.prod(axis.taps for axis in axes)
    return taps <= LIMITS["taps"] and all(axis.dilation == 1 for axis in axes)


def slide(
    b: Building,
    kind: str,
    x: Value,
    axes: Sequence[WindowAxis],
    widths: Sequence[tuple[Dim, Dim]],
    counts: Sequence[Dim],
    weights: Value | None,
) -> Value:
    """Slide a window over images that are padded by `widths`, to `counts` places on each axis.

    A `Window` needs no padded copy, so it absorbs a `Pad` before it too.
    """
    shape = (x.shape[0], *counts, x.shape[3])
    if 0 in shape:
        return b.fill(0, FLOAT, shape)
    filler = b.scalar(-math.inf if kind == "maximum" else 0, FLOAT)
    x = b.pad(x, [_NONE, *widths, _NONE], filler)
    before: Sequence[Dim] = 0, 0
    if isinstance(pad := x.producer.primitive, Pad) and pad.widths[::3] == (_NONE, _NONE):
        before = [pair[0] for pair in pad.widths[1:3]]
        x, filler = x.producer.inputs
    down, across = (axis._replace(padding=n) for axis, n in zip(axes, before, strict=True))
    fillers = copy(b, b.broadcast(filler, x.shape[3:]))
    inputs = [x, fillers] if weights is None else [x, fillers, weights]
    return b.add(Window(kind, down, across), inputs, FLOAT, shape)


def patches(
    b: Building,
    padded: Value,
    taps: Sequence[Dim],
    axes: Sequence[WindowAxis],
    counts: Sequence[Dim],
) -> Value:
    """View what a kernel of the size `taps` covers at each place. `axes` only say how it moves."""
    images, _, _, channels = padded.shape
    view = Patches(tuple(axis.stride for axis in axes), tuple(axis.dilation for axis in axes))
    return b.add(view, [padded], padded.dtype, (images, *counts, *taps, channels))
