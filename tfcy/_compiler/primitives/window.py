"""`Window`: a window that slides over images and treats each channel alone."""

from __future__ import annotations

import itertools

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, flushed, inputs_of
from tfcy._ir.constant import Array
from tfcy._ir.node import Node


class Window(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        images, fillers, *weights = map(flushed, inputs_of(call, node))
        kind, down, across = node.params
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
