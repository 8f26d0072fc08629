"""`Pack` and `NarrowPack`: matrices in the panels that the kernels of products read.

The interpreter never meets them, since they are added only on the way to the kernels.
"""

from __future__ import annotations

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.interfaces import Building, Emitter
from tfcy._compiler.primitives.products.words import WordFormat
from tfcy._compiler.steps import Step, ceil_div, moving_cycles, round_up
from tfcy._compiler.values import INT32
from tfcy._ir.node import Node, Value


def _pack_step(emitter: Emitter, node: Node, kernel: str) -> Step:
    [x], result = node.inputs, emitter.new(node.output())
    source = emitter.layouts[x]
    step = Step(kernel, [result, source], len(x.shape) - 2, moving_cycles(source))
    step.min_loops, step.inner = 0, x.shape[-2:]
    step.units_per_iteration = ceil_div(x.shape[-1], emitter.kernels.panel_columns)
    return emitter.emit(step)


class Pack(Primitive):
    may_outgrow_inputs = True

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        return _pack_step(emitter, node, "pack").operands[0]


class NarrowPack(Primitive):
    """It packs one matrix in lower precision. Its depth is `taps` rows of `words`."""

    words: WordFormat
    taps: int

    may_outgrow_inputs = True

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        step = _pack_step(emitter, node, "pack_narrow")
        step.parameters = [*self.words.parameters(), self.words.panel_rows(self.taps)]
        step.scratch_bytes = node.inputs[0].shape[0] * emitter.kernels.panel_columns * 4
        return step.operands[0]


def pack(b: Building, matrices: Value, lanes: int) -> Value:
    """Pack each matrix into one vector, with its columns filled up to a multiple of `lanes`."""
    *batch, depth, columns = matrices.shape
    return b.add(Pack(), [matrices], matrices.dtype, (*batch, depth * round_up(columns, lanes)))


def pack_narrow(b: Building, matrix: Value, lanes: int, words: WordFormat, taps: int) -> Value:
    size = words.panel_rows(taps) * round_up(matrix.shape[1], lanes)
    return b.add(NarrowPack(words, taps), [matrix], INT32, (size,))
