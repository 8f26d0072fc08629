"""`Narrow` and `Widen`: rows of floats to words in lower precision, and back.

`kernels/narrow.h` describes the words. Only a rewrite adds these, so they are never evaluated.
"""

from __future__ import annotations

from typing import NamedTuple

from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.interfaces import Building, Emitter
from tfcy._compiler.steps import Step
from tfcy._compiler.values import FLOAT, INT32
from tfcy._cpu.program import WORD_KINDS, Kernels
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product

_GROUP_LENGTH = 128  # the most int8 that share a scale. A smaller group is slower, and more exact.
_GROUP_HEADER = 2


class WordFormat(NamedTuple):
    """How words hold a row of `length` floats."""

    kind: str  # one of `WORD_KINDS`
    length: int
    groups: int
    group_words: int

    @classmethod
    def of(cls, kernels: Kernels, length: int) -> WordFormat:
        if kernels.precision == "bfloat16":
            return cls("bfloat16", length, 1, -(-length // 2))
        groups = -(-length // _GROUP_LENGTH)
        return cls(
            "int8" if kernels.has_vnni else "int7", length, groups, -(-length // groups // 4)
        )

    @property
    def precision(self) -> str:
        return "bfloat16" if self.kind == "bfloat16" else "int8"

    @property
    def row_words(self) -> int:
        return self.groups * (self.group_words + _GROUP_HEADER * (self.precision == "int8"))

    def panel_rows(self, taps: int) -> int:
        """Return the words in a column of packed weights, for sums over `taps` such rows."""
        return taps * self.groups * self.group_words + (self.precision == "int8")

    def parameters(self) -> list[int]:
        return [WORD_KINDS[self.kind], self.length, self.groups, self.group_words]


def _convert(emitter: Emitter, node: Node, kernel: str, words: WordFormat) -> Step:
    [x], value = node.inputs, node.output()
    rank = len(x.shape) - 1
    operands = [emitter.new(value), emitter.dense_from(rank, x)]
    cycles = product(x.shape[:-1]) * (words.groups * 30 + words.length // 4)
    return Step(kernel, operands, rank, cycles, words.parameters())


class Narrow(Primitive):
    words: WordFormat

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        return emitter.compute(_convert(emitter, node, "narrow", self.words))


class Widen(Primitive):
    words: WordFormat

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        step = _convert(emitter, node, "widen", self.words)
        step.precision = self.words.precision
        return emitter.compute(step)


def narrow(b: Building, x: Value, words: WordFormat) -> Value:
    return b.add(Narrow(words), [x], INT32, (*x.shape[:-1], words.row_words))


def widen(b: Building, x: Value, words: WordFormat) -> Value:
    return b.add(Widen(words), [x], FLOAT, (*x.shape[:-1], words.length))
