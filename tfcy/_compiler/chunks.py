"""Decides whether a large batch runs in chunks of rows, each through all steps on one thread."""

from __future__ import annotations

from tfcy._compiler.loop_nest import LoopNest
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows.operands import Kind, Operand, dense_input
from tfcy._compiler.rows.proof import prove
from tfcy._compiler.rules.driver import Decomposition
from tfcy._compiler.steps import InvokeStep, Step
from tfcy._compiler.values import STRING, is_static, static_shape
from tfcy._cpu.program import LIMITS
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.symbols import (
    Dim,
    TooComplex,
    divide_exactly,
    floordiv,
    is_at_least,
    maximum,
    product,
    symbols_in,
)
from tfcy._ir.verdict import RowStatus


def choose_chunk_rows(
    excerpt: Excerpt, decomposition: Decomposition, steps: list[Step], cache_bytes: int
) -> Dim:
    """Return the number of rows that a chunk should have, or 0 if a batch must stay whole.

    The runner cuts each input whose first size is free, if all those sizes are equal, and cuts the
    memory of each result evenly. It checks the program's conditions for the batch and its chunks.
    The checks across rows that the proof tolerates hold for a batch exactly if they hold for each
    chunk. The proof takes time, so it is made only for a program that could gain from chunks.
    """
    inputs = decomposition.inputs
    counts = [shape[0] for shape in inputs if not is_static(shape[:1])]
    sizes = (product(result.output().shape) for result in decomposition.results)
    if not (counts and steps) or any(
        size and symbols_in(size).isdisjoint(counts) for size in sizes
    ):
        return 0
    has_strings = any(result.output().dtype == STRING for result in decomposition.results)
    if decomposition.builder.measures or has_strings:
        return 0
    has_loops = any(step.partner for step in steps)
    # Each chunk would repeat a step that all rows share, such as the packing of a fed matrix. And
    # where the rows are an inner loop or axis, as in time-major values, chunks are slower.
    if not has_loops and not all(_loops_over_rows(step, counts) for step in steps):
        return 0
    is_proven = _is_proven(excerpt, decomposition)
    return _best_rows(steps, counts, has_loops, cache_bytes) if is_proven else 0


def _is_proven(excerpt: Excerpt, decomposition: Decomposition) -> bool:
    inputs = [dense_input(static_shape(shape)) for shape in decomposition.inputs]
    outputs = [Operand(fetch.name, kind=Kind.FLAT) for fetch in excerpt.fetches]
    is_general = decomposition.builder.dynamic_broadcast
    try:
        verdict = prove(excerpt, inputs, outputs, dynamic_broadcast=is_general)
    except (Unsupported, TooComplex):  # the program itself is still good
        return False
    return verdict.status is RowStatus.INDEPENDENT


def _loops_over_rows(step: Step, counts: list[Dim]) -> bool:
    if isinstance(step, InvokeStep):
        size = product(step.operands[0].shape)
        return any(divide_exactly(size, n) is not None for n in counts)
    nest = LoopNest(step)
    length = nest.loops[nest.row_loop][0]
    return nest.spans(0) and any(divide_exactly(length, n) is not None for n in counts)


def _best_rows(steps: list[Step], counts: list[Dim], has_loops: bool, cache_bytes: int) -> Dim:
    """Return how many rows of a batch make good use of the weights. One image may be enough."""
    held: Dim = 0  # the bytes of all matrices
    read: Dim = 0  # the bytes of them that one row of the batch reads
    for step in steps:
        if (use := step.matrix_use()) and use[0].kind == "weight":
            matrix, rows = use
            uses = filter(None, (divide_exactly(rows, n) for n in counts))
            held += matrix.nbytes
            read += matrix.nbytes * next(uses, 1)
    wanted = LIMITS["tile_rows"] * (6 if is_at_least(cache_bytes * 3 // 4, held) else 32)
    if has_loops:  # a loop's steps are too small to share, so even a small chunk is a gain
        return wanted // 2
    return maximum(floordiv(wanted * held, read), 1) if read else wanted
