"""`Gather`: the entries of a table at some indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, inputs_of
from tfcy._compiler.refusals import Unsupported
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value


class Gather(Primitive):
    def checked_inputs(self, node: Node) -> Sequence[Value]:
        return node.inputs[1:]

    def check(self, call: Call, node: Node) -> None:
        table, indices = node.inputs
        length, chosen = call.size(table.shape[2]), call.arrays[indices]
        if int(chosen.min()) < (-length if node.params else 0) or int(chosen.max()) >= length:
            raise Unsupported("an index is out of range")

    def evaluate(self, call: Call, node: Node) -> Array:
        table, indices = inputs_of(call, node)
        found: Array = table[np.arange(len(table))[:, None], :, indices]
        return found.transpose(0, 2, 1, 3)
