"""Applies the proof that rows are independent to a run, together with the run's effects."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence

from tfcy._compiler.rows.operands import InferShapes, Operand
from tfcy._compiler.rows.proof import prove
from tfcy._compiler.rows.state import find_op_with
from tfcy._compiler.simplifying import NOT_FOR_ROWS, simplify
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.op_effects import CHANGES, Effect
from tfcy._ir.verdict import RowStatus, Verdict
from tfcy.errors import OpError

_PROVEN = (RowStatus.INDEPENDENT, RowStatus.PADDED, RowStatus.NEEDS_TWO_ROWS)


def judge_rows(
    read_excerpt: Callable[[], Excerpt],
    effects: Effect,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    for_table: bool = False,
    infer_shapes: InferShapes | None = None,
) -> Verdict:
    """Decide whether the rows are independent in the run that `read_excerpt` describes."""
    try:
        excerpt = read_excerpt()
        if Effect.WRITES in effects:
            culprit = find_op_with(Effect.WRITES, excerpt)
            return Verdict(RowStatus.DEPENDENT, f"each run changes its state, in {culprit}")
        if Effect.DRAWS in effects:
            culprit = find_op_with(Effect.DRAWS, excerpt)
            return Verdict(RowStatus.DEPENDENT, f"each run draws from a seed, in {culprit}")
        simplify(excerpt.graph, without=NOT_FOR_ROWS)
        verdict = prove(excerpt, inputs, outputs, for_table, infer_shapes)
        is_proven = verdict.status in _PROVEN
        if is_proven and Effect.UNKNOWN in effects:
            culprit = find_op_with(Effect.UNKNOWN, excerpt)
            return Verdict(RowStatus.UNPROVEN, f"{culprit} has a state that tfcy does not know")
        return verdict
    except OpError as error:
        reason = str(error)
    except Exception as error:
        reason = f"the proof of independent rows failed, which is a fault of tfcy's: {error!r}"
        warnings.warn(f"{reason}; requests run alone", RuntimeWarning, stacklevel=2)
    return Verdict(RowStatus.DEPENDENT if effects & CHANGES else RowStatus.UNPROVEN, reason)
