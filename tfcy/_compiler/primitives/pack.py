"""`Pack`: matrices in the panels that the `product` kernel reads."""

from __future__ import annotations

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.interfaces import Building, Emitter
from tfcy._compiler.steps import Step, ceil_div, moving_cycles, round_up
from tfcy._ir.node import Node, Value


class Pack(Primitive):
    """The interpreter never meets it, since it is added only on the way to the kernels."""

    may_outgrow_inputs = True

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        [x], result = node.inputs, emitter.new(node.output())
        step = Step("pack", [result, emitter.layouts[x]], len(x.shape) - 2, moving_cycles(result))
        step.min_loops, step.inner = 0, x.shape[-2:]
        step.units_per_iteration = ceil_div(x.shape[-1], emitter.kernels.panel_columns)
        emitter.emit(step)
        return result


def pack(b: Building, matrices: Value, lanes: int) -> Value:
    """Pack each matrix into one vector, with its columns filled up to a multiple of `lanes`."""
    *batch, depth, columns = matrices.shape
    return b.add(Pack(), [matrices], matrices.dtype, (*batch, depth * round_up(columns, lanes)))
