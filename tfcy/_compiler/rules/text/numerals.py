"""Rules for numbers as text.

Limits: Complex numbers are not printed. `AsString` does not take the fill `0` with `scientific` or
`shortest`, nor `#` with `shortest`.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.table import dtype_attr, expect, rule
from tfcy._compiler.rules.text.operands import choice, for_each
from tfcy._compiler.values import BOOL, COMPLEX, FLOAT, INT32, INT64, STRING
from tfcy._ir.node import Node, Value

_MAX_WIDTH = 10_000


@rule("StringToNumber")
def _to_number(b: Builder, node: Node, x: Value) -> Value:
    return for_each(b, "strings_to_numbers", [x], dtype_attr(node, "out_type"), can_fail=True)


@rule("AsString")
def _as_string(b: Builder, node: Node, x: Value) -> Value:
    choice(node, "fill", b"", b" ", b"+", b"-", b"0", b"#")
    flag, width = node.attr("fill").s, max(node.attr("width").i, 0)
    precision = max(node.attr("precision").i, -1)
    is_scientific, is_shortest = node.attr("scientific").b, node.attr("shortest").b
    expect(not (is_scientific and is_shortest), "it selects two notations")
    expect(not (is_shortest and flag == b"#"), "C libraries differ on the format '%#g'")
    is_filled = width and flag == b"0"
    expect(not (is_filled and (is_scientific or is_shortest)), "TensorFlow fills only some numbers")
    expect(max(width, precision) <= _MAX_WIDTH, "its width or precision is too large")
    if x.dtype == STRING:
        parameters = [width, precision, flag == b"-"]
        return for_each(b, "pad_strings", [x], STRING, parameters) if width else x
    if x.dtype.kind not in "biu":
        conversion = "g" if is_shortest else "e" if is_scientific else "f"
    else:
        expect(not is_scientific and not is_shortest and precision < 0, "it formats no floats")
        if x.dtype == BOOL:
            return b.gather(b.strings([b"false", b"true"]), b.cast(x, INT32), 0)
        conversion = "u" if x.dtype.kind == "u" else "d"
    parameters = [ord(flag or b"\0"), width, precision, ord(conversion)]
    return for_each(b, "numbers_to_strings", [_printable(b, x)], STRING, parameters)


@rule("StringFormat")
def _format(b: Builder, node: Node, *inputs: Value) -> Value:
    expect(placeholder := node.attr("placeholder").s, "its placeholder is empty")
    expect(node.attr("summarize").i, "it shows no element")
    texts = node.attr("template").s.split(placeholder)
    expect(len(texts) == len(inputs) + 1, "its template does not fit its inputs")
    operands = [b.strings(texts), *(_printable(b, x) for x in inputs)]
    parameters = [node.attr("summarize").i]
    return b.invoke("format_tensors", operands, [(STRING, ())], parameters, can_fail=False)[0]


def _printable(b: Builder, x: Value) -> Value:
    """Return a tensor in a dtype that the routines print."""
    expect(x.dtype != COMPLEX, "it works on complex numbers")
    return x if x.dtype in (INT32, FLOAT) or x.dtype.itemsize == 8 else b.cast(x, INT64)
