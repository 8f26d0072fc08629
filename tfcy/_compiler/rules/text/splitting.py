"""Rules for words and n-grams."""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found, Output
from tfcy._compiler.rules.sparse.operands import vector_of
from tfcy._compiler.rules.table import expect, rule, verify
from tfcy._compiler.values import INT64, STRING
from tfcy._ir.node import Node, Value

_MAX_WIDTH = 10_000


@rule("StringSplit StringSplitV2")
def _split(b: Builder, node: Node, x: Value, separator: Value) -> list[Value]:
    verify(len(x.shape) == 1, "input must be a vector, got shape: {}", x.shape)
    verify(not separator.shape, "its separator must be a scalar, got shape: {}", separator.shape)
    if node.op == "StringSplit":
        name, setting = "split_at_delimiters", node.attr("skip_empty").b
    else:
        name, setting = "split_as_python_does", node.attr("maxsplit").i
    outputs: list[Output] = [(STRING, (Found(),)), (INT64, (Found(), 2)), (INT64, ())]
    words, indices, longest = b.invoke(name, [x, separator], outputs, [setting], False)
    return [indices, words, vector_of(b, [x.shape[0], b.measure(longest, 0)])]


@rule("StringNGrams")
def _ngrams(b: Builder, node: Node, words: Value, splits: Value) -> list[Value]:
    widths, padding = list(node.attr("ngram_widths").list.i), node.attr("pad_width").i
    keeps_short = node.attr("preserve_short_sequences").b
    expect(len(words.shape) == len(splits.shape) == 1, "its inputs are no vectors")
    verify(min(widths, default=1) > 0, "ngram_widths must contain positive values")
    expect(widths and max(*widths, padding) <= _MAX_WIDTH, "it has no widths, or too large ones")
    expect(padding >= -1, "its pad_width is negative")
    b.assume(splits.shape[0], 1, "it has no splits")
    texts = b.strings([node.attr(name).s for name in ("separator", "left_pad", "right_pad")])
    outputs: list[Output] = [(STRING, (Found(),)), (splits.dtype, splits.shape)]
    return b.invoke("join_ngrams", [texts, words, splits], outputs, [padding, keeps_short, *widths])
