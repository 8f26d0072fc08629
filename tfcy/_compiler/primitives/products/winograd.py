"""`Winograd`: a 3x3 convolution of stride 1, in fewer multiplications."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.interfaces import Emitter
from tfcy._compiler.steps import TiledStep, ceil_div, round_up
from tfcy._cpu.program import LIMITS
from tfcy._ir.node import Node
from tfcy._ir.symbols import Dim, floordiv, maximum, minimum, product

SQUARE, POINTS = 4, 36  # the side of what one transform gives, and the products that it takes
_DEPTH, _COLUMNS = LIMITS["winograd_depth"], LIMITS["winograd_columns"]


class Winograd(Primitive):
    """Its inputs are images and the kernel as a matrix. Around the images there are zeros.

    Only a rewrite adds it, so it is never evaluated.
    """

    padding: tuple[Dim, Dim]  # above and to the left

    has_epilogue = True
    packed_inputs = (1,)

    def sizes(self) -> Sequence[Dim]:
        return self.padding

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        """Emit a step with the `WinogradParameters` of `winograd.h`."""
        images, result = emitter.dense_from(3, node.inputs[0]), emitter.new(node.output())
        count, *sides, filters = result.shape
        channels, lanes = images.shape[3], emitter.kernels.lanes
        along = [ceil_div(side, SQUARE) for side in sides]
        squares, groups = count * product(along), ceil_div(filters, _COLUMNS)
        blocks = ceil_div(squares, _most_squares(emitter.kernels.cache_bytes))
        # Each block transforms the weights again, so there are only as many more as threads need.
        for_threads = ceil_div(round_up(blocks * groups, emitter.threads), groups)
        block_squares = ceil_div(
            squares, maximum(blocks, minimum(for_threads, ceil_div(squares, 4)))
        )
        parameters = [block_squares, groups, channels]
        for axis in (0, 1):
            stride = images.strides[axis + 1] * 4
            parameters += images.shape[axis + 1], stride, self.padding[axis], along[axis]
        packed = replace(emitter.layouts[node.inputs[1]], strides=())
        cycles = floordiv((squares + 4) * POINTS * (channels + 16) * ceil_div(filters, lanes), 2)
        step = _WinogradStep("winograd", [result, images, packed], 0, cycles, parameters, 0)
        step.inner, step.units_per_iteration = (
            result.shape,
            ceil_div(squares, block_squares) * groups,
        )
        matrices = (POINTS, block_squares * _DEPTH), (POINTS, block_squares * _COLUMNS)
        weights = POINTS // 3, _DEPTH * emitter.kernels.panel_columns
        step.scratch_bytes = sum(count * (size * 4 + 64) for count, size in (*matrices, weights))
        return emitter.compute(step)


def _most_squares(cache_bytes: int) -> int:
    """Return how many squares a block may have, so that its sums and its pixels stay cached."""
    fitting = cache_bytes // 2 // (POINTS * (_DEPTH + _COLUMNS) * 4)
    return min(max(fitting, 25), 60)


class _WinogradStep(TiledStep):
    def matrix_use(self) -> tuple[Buffer, Dim]:
        return self.operands[2].buffer, product(self.inner[:3])
