"""Adds nodes to a `GraphDef` message."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._ir import attrs

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")


def make_constant(node: Any, value: np.ndarray[Any, Any]) -> None:
    """Turn `node` into a constant, under the same name."""
    node.op = "Const"
    for name in ("input", "attr", "experimental_type"):
        node.ClearField(name)
    attrs.fill_tensor_proto(node.attr["value"].tensor, value)
    node.attr["dtype"].type = node.attr["value"].tensor.dtype


class Editor:
    """Each new node gets a name that is free."""

    def __init__(self, graph_def: Any) -> None:
        self._nodes = graph_def.node
        self._taken = {node.name for node in self._nodes}
        self._counts: dict[str, int] = {}

    def reserve(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = count = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name

    def add(self, name: str, op: str, inputs: Iterable[str] = (), **types: int) -> Any:
        node = self._nodes.add(name=self.reserve(name), op=op, input=inputs)
        for attr, code in types.items():
            node.attr[attr].type = code
        return node

    def add_constant(self, name: str, value: np.ndarray[Any, Any]) -> str:
        node = self.add(name, "Const")
        make_constant(node, value)
        return str(node.name)

    def add_placeholder(self, name: str, dtype: np.dtype[Any]) -> str:
        return f"{self.add(name, 'Placeholder', dtype=dtypes._to_code(dtype)).name}:0"

    def add_assign(self, variable: Any, value: str) -> str:
        name, inputs, code = "restore/Assign", [variable.name, value], variable.attr["dtype"].type
        if variable.op == "VarHandleOp":
            return str(self.add(name, "AssignVariableOp", inputs, dtype=code).name)
        node = self.add(name, "Assign", inputs, T=code)
        node.attr["validate_shape"].b = False
        return str(node.name)
