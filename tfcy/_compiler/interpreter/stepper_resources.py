"""`ResourceStepper`: a `Stepper` that also reads lookup tables, and asks about variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfcy._compiler.interpreter.stepper import Stepper
from tfcy._compiler.rules.tables.lookups import open_table
from tfcy._ir.node import Node
from tfcy._ir.resources import TABLE

_TAKE_HANDLES = ("LookupTable", "VarIsInitializedOp", "IsVariableInitialized")


class ResourceStepper(Stepper):
    """The rules for these take handles, but unlike those for lists they suit single ops too."""

    def _outputs(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if TABLE.fullmatch(node.op):
            return [open_table(node)]
        if node.op.startswith(_TAKE_HANDLES):
            return self._evaluate(node, inputs)
        return super()._outputs(node, inputs)
