"""`TableStepper`: a `Stepper` that also reads lookup tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfcy._compiler.interpreter.stepper import Stepper
from tfcy._compiler.rules.tables.lookups import open_table
from tfcy._ir.node import Node
from tfcy._ir.resources import TABLE


class TableStepper(Stepper):
    """The rules for tables take handles, but unlike those for lists they suit single ops too."""

    def _outputs(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if TABLE.fullmatch(node.op):
            return [open_table(node)]
        if node.op.startswith("LookupTable"):
            return self._evaluate(node, inputs)
        return super()._outputs(node, inputs)
