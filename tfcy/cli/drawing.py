"""Draws a GraphDef in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tfcy._ir import graph_def as _graph_def
from tfcy._ir.names import producer_name
from tfcy.cli.output import printable

_LONGEST_LINE = 200
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def to_dot(graph_def: Any) -> str:
    """Each function that the graph can call is a box, with a dotted edge from its callers."""
    functions = _graph_def.reachable_functions(
        graph_def.node, _graph_def.functions_by_name(graph_def)
    )
    # Identifiers are numbers, so that the model's names appear only in quoted labels.
    scopes = {name: f"f{i}" for i, name in enumerate(functions)}
    lines = ["digraph model {", "node [shape=box];", *_body("n", [], graph_def.node)]
    for name, function in functions.items():
        arguments = [arg.name for arg in function.signature.input_arg]
        lines += [
            f"subgraph cluster_{scopes[name]} {{",
            f"{scopes[name]} [shape=plain, label={_label(name)}];",
            *_body(scopes[name], arguments, function.node_def),
            "}",
        ]
    for scope, nodes in [
        ("n", graph_def.node),
        *((scopes[n], f.node_def) for n, f in functions.items()),
    ]:
        for i, node in enumerate(nodes):
            called = _graph_def.callees(node, functions)
            lines += [f"{scope}_{i} -> {scopes[name]} [style=dotted];" for name in called]
    return "\n".join([*lines, "}"])


def _body(scope: str, arguments: list[str], nodes: Iterable[Any]) -> Iterator[str]:
    items = [(node.name, node.op, node.input) for node in nodes]
    items += [(name, "argument", ()) for name in arguments]
    ids = {name: f"{scope}_{i}" for i, (name, _, _) in enumerate(items)}
    for name, op_type, inputs in items:
        yield f"{ids[name]} [label={_label(name, op_type)}];"
        for reference in inputs:
            if producer_name(reference) in ids:
                style = " [style=dashed]" if reference.startswith("^") else ""
                yield f"{ids[producer_name(reference)]} -> {ids[name]}{style};"


def _label(*lines: str) -> str:
    escaped = (printable(line[:_LONGEST_LINE]).translate(_ESCAPES) for line in lines)
    return '"' + "\\n".join(escaped) + '"'
