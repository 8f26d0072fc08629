"""Decides, from the graph alone, whether requests may share a run, and rows may run apart."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence

from tfcy import specs
from tfcy._compiler.rows.operands import InferShapes, Operand, dense_input
from tfcy._compiler.rows.state import find_op_with
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.op_effects import CHANGES, Effect
from tfcy._ir.verdict import RowStatus, Verdict
from tfcy._messages import format_shape
from tfcy.errors import OpError

# A server's clients choose the ranks of their inputs, and each new set of ranks takes a proof.
_MAX_VERDICTS = 64
_PROVEN = (RowStatus.INDEPENDENT, RowStatus.PADDED, RowStatus.NEEDS_TWO_ROWS)


class MergeCheck:
    """Decides whether the rows of a plan are independent, and caches the verdict.

    The proof is made on first use, and once for each set of ranks where the graph leaves those
    open. A trial run could not replace it: results that agree in one batch, as for texts of equal
    length, need not agree in the next.
    """

    def __init__(
        self,
        read_excerpt: Callable[[], Excerpt],
        effects: Effect,
        shapes: Sequence[specs.Shape],
        outputs: Sequence[tuple[str, specs.Shape]],
        cannot_merge_reason: str,
        infer_shapes: InferShapes | None = None,
    ) -> None:
        self._read_excerpt = read_excerpt
        self._effects = effects
        self._shapes = shapes
        self._outputs = outputs
        self._cannot_merge_reason = cannot_merge_reason
        self._infer_shapes = infer_shapes
        self._verdicts: dict[tuple[int, ...], Verdict] = {}
        self.open_ranks = [i for i, shape in enumerate(shapes) if shape is None]
        """The positions of the feeds whose rank only a request shows."""

    def cannot_merge_reason(self) -> str:
        """Return why the declared inputs and outputs rule out merging, or '' if they do not."""
        if self._cannot_merge_reason:
            return self._cannot_merge_reason
        for label, shape in self._outputs:
            if shape is not None and shape[:1] != (None,):
                evidence = f"{label} has shape {format_shape(shape)}"
                return f"{evidence}, so it does not follow the batch dimension"
        if not any(shape is None or shape[:1] == (None,) for shape in self._shapes):
            return "no input has a first dimension of any size"
        return ""

    def verdict(self, ranks: tuple[int, ...] = ()) -> Verdict:
        """Return the verdict for requests whose feeds in `open_ranks` have these ranks."""
        if ranks not in self._verdicts:
            if len(self._verdicts) >= _MAX_VERDICTS:
                return Verdict(RowStatus.UNPROVEN, "its inputs have come in too many ranks")
            self._verdicts[ranks] = self._decide(ranks)
        return self._verdicts[ranks]

    def allows(self, ranks: tuple[int, ...], assume_independent: bool) -> bool:
        """Tell whether requests with these ranks may share a run."""
        status = self.verdict(ranks).status
        return status is RowStatus.INDEPENDENT or (
            assume_independent and status is RowStatus.UNPROVEN
        )

    def explain(self) -> str:
        if reason := self.cannot_merge_reason():
            return f"Requests cannot be merged: {reason}."
        if self.open_ranks and not self._effects & CHANGES:
            return "Whether requests can be merged depends on the ranks of their inputs."
        status, reason = self.verdict()
        if status is RowStatus.INDEPENDENT:
            return "Its rows are independent, so requests can be merged."
        if status is RowStatus.UNPROVEN:
            return f"Requests are not merged, unless assume_independent is set: {reason}."
        return f"Requests are not merged: {reason}."

    def _decide(self, ranks: tuple[int, ...]) -> Verdict:
        remaining = iter(ranks)
        # A run that changes the state is judged before any request has shown its ranks.
        shapes = [(None,) * next(remaining, 0) if each is None else each for each in self._shapes]
        return judge_rows(
            self._read_excerpt,
            self._effects,
            list(map(dense_input, shapes)),
            [Operand(label) for label, _ in self._outputs],
            infer_shapes=self._infer_shapes,
        )


def judge_rows(
    read_excerpt: Callable[[], Excerpt],
    effects: Effect,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    for_table: bool = False,
    infer_shapes: InferShapes | None = None,
) -> Verdict:
    """Decide whether the rows are independent in the run that `read_excerpt` describes."""
    # A model whose programs come from the cache needs none of the compiler until now.
    from tfcy._compiler.pipeline import simplify
    from tfcy._compiler.rows.proof import prove

    try:
        excerpt = read_excerpt()
        if Effect.WRITES in effects:
            culprit = find_op_with(Effect.WRITES, excerpt)
            return Verdict(RowStatus.DEPENDENT, f"each run changes its state, in {culprit}")
        if Effect.DRAWS in effects:
            culprit = find_op_with(Effect.DRAWS, excerpt)
            return Verdict(RowStatus.DEPENDENT, f"each run draws from a seed, in {culprit}")
        simplify(excerpt.graph)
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
