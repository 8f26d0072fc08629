"""Asks the compiler's proof whether the rows of a table may run apart."""

from __future__ import annotations

from functools import partial

import numpy as np

from tfcy._compiler.rows.operands import Kind, Operand
from tfcy._ir.verdict import RowStatus, Verdict
from tfcy._run.judging import judge_rows
from tfcy._values.composite import RaggedSpec, SparseSpec
from tfcy.models.outline import Binding, Run, names_in
from tfcy.models.signature import Signature

_KINDS = {SparseSpec: Kind.SPARSE, RaggedSpec: Kind.RAGGED}
Ranks = tuple[tuple[str, int], ...]


def judge(signature: Signature, per_row: Ranks, shared: Ranks, is_row_by_row: bool) -> Verdict:
    """Return the verdict for inputs in these ranks, which have rows or go whole to every run."""

    def by_input(ranks: Ranks) -> dict[str, int]:
        return {signature._aliases.get(key, key): rank for key, rank in ranks}

    with_rows = by_input(per_row)
    ranks = {key: np.ndim(value) for key, value in signature._defaults.items()}
    ranks |= by_input(shared) | with_rows
    fed = {key: item for key, item in signature._fed_inputs().items() if key in ranks}
    inputs = [
        _operand(f"input {key!r}", item, ranks[key], key in with_rows) for key, item in fed.items()
    ]
    if whole := [x.label for x in inputs if x.kind is not Kind.DENSE and not x.has_rows]:
        return Verdict(RowStatus.UNPROVEN, f"{whole[0]} is sparse or ragged, and is given whole")
    first_sizes = {None, *(x.shape[0] for x in inputs if x.has_rows and x.shape)}
    for key, spec in signature.outputs.items():
        if spec.shape is not None and not first_sizes.intersection(spec.shape[:1]):
            return Verdict(RowStatus.SHAPE_MISMATCH, f"output {key!r} has no batch dimension")
    outputs = [_operand(f"output {key!r}", item) for key, item in signature._outputs.items()]
    verdict = judge_rows(
        partial(signature._context.excerpt, Run(names_in(fed), names_in(signature._outputs))),
        signature._effects,
        inputs,
        outputs,
        for_table=True,
        infer_shapes=signature._plan.merge_check.infer_shapes,
    )
    if is_row_by_row and verdict.status is RowStatus.NEEDS_TWO_ROWS:
        return verdict._replace(status=RowStatus.UNPROVEN)
    return verdict


def _operand(label: str, item: Binding, rank: int = 0, has_rows: bool = True) -> Operand:
    kind = _KINDS.get(type(item.spec), Kind.DENSE)
    if kind is not Kind.DENSE:  # A column of scalars feeds it lists of one value.
        rank = max(rank, 2)
    shape = (None,) * rank if item.spec.shape is None else item.spec.shape
    return Operand(label, shape, has_rows, kind, len(item.tensors))
