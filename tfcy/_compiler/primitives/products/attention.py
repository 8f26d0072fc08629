"""`Attention`: two products with a softmax between them, whose scores never reach memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tfcy._compiler.epilogues import Epilogue
from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.interfaces import Emitter
from tfcy._compiler.primitives.map import instruction
from tfcy._compiler.steps import Step, ceil_div, round_up
from tfcy._cpu.program import LIMITS, Kernels
from tfcy._ir.node import Node
from tfcy._ir.symbols import Dim, floordiv, maximum, minimum, product

_MAX_BLOCK_TILES = 8


class Link(NamedTuple):
    """An elementwise operation on the way to or from the softmax."""

    operation: str  # with the dtype of its last input, as `kernels/operations.h` names it
    sources: tuple[int | None, ...]
    """None for the scores, the position of an earlier link, or the negative of an input's."""


class Attention(Primitive):
    """Its inputs are queries [..., T, D], keys [..., D, S], values [..., S, V], and the other
    inputs of its links, each [..., T, S].

    Only a rewrite adds it, so it is never evaluated.
    """

    keys: Dim  # S
    before: tuple[Link, ...]
    after: tuple[Link, ...]
    sources: tuple[str, ...]  # the names of the ops that it stands for

    packed_inputs = (1, 2)

    def sizes(self) -> Sequence[Dim]:
        return (self.keys,)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        """Emit a step with the `AttentionParameters` of `attention.h`."""
        kernels, result = emitter.kernels, emitter.new(node.output())
        *batch, queries, width = result.shape
        operands = [result, emitter.dense_from(len(batch) + 1, node.inputs[0])]
        for packed in (emitter.layouts[x] for x in node.inputs[1:3]):
            operands.append(replace(packed, strides=packed.strides[:-1]))
        operands += (emitter.layouts[x] for x in node.inputs[3:])
        before, after = (_epilogue(kernels, x, operands).words() for x in (self.before, self.after))
        # The extra cache line keeps the rows of a tile from competing for the same sets.
        stride, tile_rows = round_up(self.keys * 4, 64) + 64, LIMITS["tile_rows"]
        fitting = floordiv(kernels.cache_bytes // 2 // tile_rows, stride)
        most = minimum(maximum(fitting, 2), _MAX_BLOCK_TILES) * tile_rows
        rows = round_up(ceil_div(queries, ceil_div(queries, most)), tile_rows)
        blocks, depth = ceil_div(queries, rows), node.inputs[0].shape[-1]
        vectors = product(batch) * (queries + 2) * ceil_div(self.keys, kernels.lanes)
        cycles = floordiv(vectors * (depth + width + 48), 2)
        parameters = [rows, blocks, stride, len(before), *before, *after]
        inner = queries, self.keys, depth, width
        step = Step("attention", operands, len(batch), cycles, parameters, 0, inner, blocks)
        step.scratch_bytes, step.sources = rows * stride, list(self.sources)
        return emitter.compute(step)


def _epilogue(kernels: Kernels, links: Sequence[Link], operands: list[Layout]) -> Epilogue:
    """Make adjustments of the first links, as far as that goes, and a chain of the others."""
    epilogue, done = Epilogue(), 0
    for operation, sources in links:
        scores, name = done - 1 if done else None, operation.removesuffix("_f32")
        other = next((source for source in sources if source != scores), None)
        if len(sources) != 2 or scores not in sources or other is None or other >= 0:
            break
        if not (name in ("add", "multiply") or (name == "subtract" and sources[0] == scores)):
            break
        if not epilogue.combine(name, operands[1 - other], 1 - other):
            break
        done += 1

    def place(source: int | None) -> int:
        if source is None or 0 <= source < done:
            return LIMITS["registers"]
        return source - 1 if source < 0 else source  # the result comes before the inputs

    words = [len(links) - done]
    for number, (operation, sources) in enumerate(links[done:], done):
        words += instruction(kernels.operations[operation], number, list(map(place, sources)))
    epilogue.chain = words
    return epilogue
