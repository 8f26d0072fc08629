r"""Rules for regular expressions.

Limits: The pattern and the rewrite must be valid constants. Left to TensorFlow are `\C`, the
classes of rare scripts, very large patterns, and `*` or `+` on a part that may be empty. Time is
linear in the text.
"""

from __future__ import annotations

import re
from functools import lru_cache

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.table import expect, rule
from tfcy._compiler.rules.text.operands import constant_text, for_each
from tfcy._compiler.rules.text.regex_programs import Tables, tables_for
from tfcy._compiler.rules.text.regex_syntax import Place, Series, parse
from tfcy._compiler.values import BOOL, STRING
from tfcy._ir.node import Node, Value


@lru_cache(64)  # The interpreter applies a rule anew for each shape.
def _tables(source: bytes, groups: frozenset[int], is_whole: bool) -> Tables:
    pattern, group_count = parse(source)
    expect(max(groups, default=0) <= group_count, "its rewrite names a group that is missing")
    return tables_for(Series((pattern, Place("z"))) if is_whole else pattern, groups)


def _settings(node: Node, inputs: tuple[Value, ...], *names: str) -> list[bytes]:
    if node.op.startswith("Static"):
        return [node.attr(name).s for name in names]
    return list(map(constant_text, inputs, names))


@rule("RegexFullMatch StaticRegexFullMatch")
def _full_match(b: Builder, node: Node, x: Value, *inputs: Value) -> Value:
    [pattern] = _settings(node, inputs, "pattern")
    tables = map(b.constant, _tables(pattern, frozenset(), True))
    return for_each(b, "match_whole_strings", [x, *tables], BOOL)


@rule("RegexReplace StaticRegexReplace")
def _replace(b: Builder, node: Node, x: Value, *inputs: Value) -> Value:
    pattern, rewrite = _settings(node, inputs, "pattern", "rewrite")
    texts, groups = [b""], []
    for piece in re.findall(rb"\\[0-9\\]?|[^\\]+", rewrite):
        expect(piece != b"\\", "its rewrite has a stray backslash")
        if piece.startswith(b"\\") and piece[1:].isdigit():
            groups.append(int(piece[1:]))
            texts.append(b"")
        else:
            texts[-1] += piece.removeprefix(b"\\")
    tables = map(b.constant, _tables(pattern, frozenset(groups), False))
    operands = [x, *tables, b.strings(texts)]
    parameters = [node.attr("replace_global").b, *groups]
    return for_each(b, "replace_matches", operands, STRING, parameters)
