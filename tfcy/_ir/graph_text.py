"""A graph as text and as a table for notebooks."""

from __future__ import annotations

import html

from tfcy import dtypes
from tfcy._libtf.graph import Node

_MOST_OPS = 1000
_MOST_ITEMS = 10
_HEADINGS = ("Name", "Op", "Inputs", "Outputs", "Device")


def _joined(items: list[str]) -> str:
    hidden = len(items) - _MOST_ITEMS
    return ", ".join(items[:_MOST_ITEMS] + [f"and {hidden} more"] * (hidden > 0))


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
    return [f"and {len(nodes) - _MOST_OPS} more ops"] * (len(nodes) > _MOST_OPS)


def as_text(nodes: list[Node]) -> str:
    lines = [
        f"{name} = {op_type}({inputs}){outputs and ' -> ' + outputs}{device and ' on ' + device}"
        for name, op_type, inputs, outputs, device in map(_cells, nodes[:_MOST_OPS])
    ]
    return "\n".join(lines + _rest(nodes)) or "an empty graph"


def as_html(nodes: list[Node]) -> str:
    rows = ["".join(f"<th>{heading}</th>" for heading in _HEADINGS)]
    for cells in [*map(_cells, nodes[:_MOST_OPS]), *([text] for text in _rest(nodes))]:
        rows.append("".join(f"<td>{html.escape(cell)}</td>" for cell in cells))
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
