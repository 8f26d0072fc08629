"""Rules for Unicode and the case of letters.

Limits: Input must be in UTF-8. Cases and scripts are those of Unicode 16, in no particular locale.
"""

from __future__ import annotations

import re

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.rules.table import dtype_attr, expect, rule, verify
from tfcy._compiler.rules.text import characters
from tfcy._compiler.rules.text.operands import choice, for_each
from tfcy._compiler.values import INT32, INT64, STRING
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product


def _policy(node: Node) -> list[int]:
    """Return the `Policy` of routines/text/unicode.c."""
    replacement, unit = node.attr("replacement_char").i, 1
    is_character = 0 <= replacement < 0xD800 or 0xE000 <= replacement < characters.END
    expect(is_character, "its replacement_char is no character")
    if node.op != "UnicodeEncode":
        is_utf8 = re.fullmatch(rb"(?i)utf[-_]?8", node.attr("input_encoding").s)
        expect(is_utf8, "its input_encoding is not UTF-8")
    if not node.op.startswith("UnicodeDecode"):
        unit = 2 ** choice(node, "output_encoding", b"UTF-8", b"UTF-16-BE", b"UTF-32-BE")
    errors = choice(node, "errors", b"strict", b"replace", b"ignore")
    return [errors, replacement, node.attr("replace_control_characters").b, unit]


@rule("UnicodeDecode UnicodeDecodeWithOffsets")
def _decode(b: Builder, node: Node, x: Value) -> list[Value]:
    splits = dtype_attr(node, "Tsplits")
    outputs: list[Output] = [(splits, (product(x.shape) + 1,)), (INT32, (Found(),))]
    if node.op.endswith("Offsets"):
        expect(splits == INT64, "it gives offsets with splits of int32")
        outputs.append((INT64, (Found(),)))
    return b.invoke("decode_characters", [x], outputs, _policy(node))


@rule("UnicodeEncode")
def _encode(b: Builder, node: Node, x: Value, splits: Value) -> Value:
    verify(len(x.shape) == len(splits.shape) == 1, "both of its inputs should be of rank 1")
    b.require(splits.shape[0], 1, "input_splits should contain elements")
    outputs = [(STRING, (splits.shape[0] - 1,))]
    return b.invoke("encode_characters", [x, splits], outputs, _policy(node))[0]


@rule("UnicodeTranscode")
def _transcode(b: Builder, node: Node, x: Value) -> Value:
    is_strict = node.attr("errors").s == b"strict"
    return for_each(b, "transcode_strings", [x], STRING, _policy(node), is_strict)


@rule("UnicodeScript")
def _script(b: Builder, node: Node, x: Value) -> Value:
    starts, scripts = (b.constant(np.array(row, INT32)) for row in characters.table("scripts"))
    return for_each(b, "classify_characters", [x, starts, scripts], INT32)


@rule("StringLower StringUpper")
def _change_case(b: Builder, node: Node, x: Value) -> Value:
    name, first = ("lower", "A") if node.op == "StringLower" else ("upper", "a")
    if not choice(node, "encoding", b"", b"utf-8"):
        return for_each(b, "change_ascii_case", [x], STRING, [ord(first)])
    rows = (*characters.table(name), characters.table("cased"), characters.table("uncounted"))
    tables = [b.constant(np.array(row, INT32)) for row in rows]
    return for_each(b, "change_unicode_case", [x, *tables], STRING, [ord(first)])
