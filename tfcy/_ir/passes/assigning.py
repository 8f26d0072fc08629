"""Adds the ops that give variables and tables their values."""

from __future__ import annotations

from tfcy._ir.graph import Graph
from tfcy._ir.node import Node, Value


def add_assign(graph: Graph, variable: Node, value: Value, name: str = "restore/Assign") -> Node:
    inputs = [variable.output(), value]
    code = variable.attr("dtype").type
    if variable.op == "VarHandleOp":
        return graph.add(name, "AssignVariableOp", inputs, dtype=code)
    node = graph.add(name, "Assign", inputs, T=code)
    node.set_attr("validate_shape", b=False)
    return node


def add_import(graph: Graph, table: Node, keys_and_values: list[Value]) -> Node:
    types = table.attr("key_dtype").type, table.attr("value_dtype").type
    # The op's shape check wants vectors, which a dense table's keys and values are not.
    inputs = [table.output()]
    for source, code in zip(keys_and_values, types, strict=True):
        node = graph.add(f"{table.name}/contents", "PlaceholderWithDefault", [source], dtype=code)
        node.set_attr("shape", shape={"unknown_rank": True})
        inputs.append(node.output())
    op_type = "LookupTableImportV2" if table.op.endswith("V2") else "LookupTableImport"
    return graph.add(f"{table.name}/import", op_type, inputs, Tin=types[0], Tout=types[1])
