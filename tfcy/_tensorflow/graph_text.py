"""Formats a graph as text, and as an HTML table for notebooks."""

from __future__ import annotations

import html

from tfcy import dtypes
from tfcy._tensorflow.graph import Node

_MAX_OPS = 1000
_MAX_ITEMS = 10
_HEADINGS = ("Name", "Op", "Inputs", "Outputs", "Device")


def _joined(items: list[str]) -> str:
    if len(items) > _MAX_ITEMS:
        items = [*items[:_MAX_ITEMS], f"and {len(items) - _MAX_ITEMS} more"]
    return ", ".join(items)


def _output(node: Node, index: int) -> str:
    shape = node.output_shape(index)
    dims = ["..."] if shape is None else ["?" if size is None else str(size) for size in shape]
    return f"{dtypes._NAMES.get(node.output_type(index) % 100, '?')}[{','.join(dims)}]"


def _cells(node: Node) -> list[str]:
    inputs = [f"{source.name}:{i}" if i else source.name for source, i in node.inputs()]
    inputs += sorted(f"^{source.name}" for source in node.control_inputs())
    outputs = [_output(node, i) for i in range(node.output_count)]
    cells = node.name, node.type, _joined(inputs), _joined(outputs), node.device
    return [cell if cell.isprintable() else ascii(cell) for cell in cells]


def _rest(nodes: list[Node]) -> list[str]:
    """Return the line that counts the ops which are not shown, if there are any."""
    if len(nodes) <= _MAX_OPS:
        return []
    return [f"and {len(nodes) - _MAX_OPS} more ops"]


def as_text(nodes: list[Node]) -> str:
    lines = []
    for name, op_type, inputs, outputs, device in map(_cells, nodes[:_MAX_OPS]):
        line = f"{name} = {op_type}({inputs})"
        if outputs:
            line += f" -> {outputs}"
        if device:
            line += f" on {device}"
        lines.append(line)
    return "\n".join(lines + _rest(nodes)) or "an empty graph"


def as_html(nodes: list[Node]) -> str:
    rows = ["".join(f"<th>{heading}</th>" for heading in _HEADINGS)]
    for cells in [*map(_cells, nodes[:_MAX_OPS]), *([text] for text in _rest(nodes))]:
        rows.append("".join(f"<td>{html.escape(cell)}</td>" for cell in cells))
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
