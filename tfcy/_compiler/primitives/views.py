"""The primitives that show the same elements in another arrangement, and a plain copy."""

from __future__ import annotations

import itertools

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, inputs_of
from tfcy._ir.constant import Array
from tfcy._ir.node import Node
from tfcy._ir.symbols import product


class Reshape(Primitive):
    def is_read_in_parts(self, node: Node) -> bool:
        """Patches as a matrix would be a large copy, so products reshape them image by image."""
        [patches], matrix = node.inputs, node.output()
        if patches.producer.op != "Patches" or matrix.shape[1:] != (product(patches.shape[3:]),):
            return False
        return all((user.op, position) == ("Product", 0) for user, position in matrix.users)

    def evaluate(self, call: Call, node: Node) -> Array:
        [x] = inputs_of(call, node)
        return x if self.is_read_in_parts(node) else x.reshape(call.shape(node))


class Broadcast(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        return np.broadcast_to(inputs_of(call, node)[0], call.shape(node))


class Transpose(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[0].transpose(node.params)


class Slice(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        starts, steps = node.params
        onward = map(slice, map(call.size, starts), itertools.repeat(None), steps)
        return inputs_of(call, node)[0][tuple(onward)][tuple(map(slice, call.shape(node)))]


class Patches(Primitive):
    def is_read_in_parts(self, node: Node) -> bool:
        return True

    def evaluate(self, call: Call, node: Node) -> Array:
        [images] = inputs_of(call, node)
        _, height, width, taps_down, taps_across, _ = call.shape(node)
        (down, gap_down), (across, gap_across) = node.params
        spans = (taps_down - 1) * gap_down + 1, (taps_across - 1) * gap_across + 1
        windows = np.lib.stride_tricks.sliding_window_view(images, spans, (1, 2))
        patches: Array = windows[:, ::down, ::across, :, ::gap_down, ::gap_across]
        return patches[:, :height, :width].transpose(0, 1, 2, 4, 5, 3)


class Copy(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[0].copy()
