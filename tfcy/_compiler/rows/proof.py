"""Says whether the rows of a run are independent, from its inputs through to its outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeVar

from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows.facts import Positions
from tfcy._compiler.rows.idioms import IdiomTracer
from tfcy._compiler.rows.operands import InferShapes, Kind, Operand
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.ragged import read_ragged
from tfcy._compiler.rows.roles import Dependence, strongest
from tfcy._compiler.rows.sizes import ROWS, counts_in, is_count, is_width, varies, widths_in
from tfcy._compiler.rows.sparse import new_sparse, read_sparse
from tfcy._compiler.rows.traced import Traced, role_of
from tfcy._compiler.rows.walk import Walk
from tfcy._compiler.rules.driver import needed_ops
from tfcy._compiler.rules.table import expect
from tfcy._ir import symbols
from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.node import Node, Value, in_order
from tfcy._ir.symbols import Dim
from tfcy._ir.verdict import RowStatus, Verdict

_Item = TypeVar("_Item")
_MIN_SIZE_LIMIT = 2**24


@full_collections_postponed()
def prove(
    excerpt: Excerpt,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    for_table: bool = False,
    infer_shapes: InferShapes | None = None,
    dynamic_broadcast: bool = False,
) -> Verdict:
    """Decide whether the rows are independent. `excerpt` must have been through `simplify`.

    `for_table` is as for `Tracer`, and `dynamic_broadcast` as for `Builder`. Without
    `infer_shapes`, the rows cannot be followed through some ops that the compiler does not cover.
    """
    b = IdiomTracer(for_table, infer_shapes)
    b.dynamic_broadcast = dynamic_broadcast
    values: dict[Value, Traced] = {}
    for operand, feeds in _with_tensors(inputs, excerpt.feeds):
        b.source = operand.label
        values.update(zip(feeds, _describe_input(b, operand, feeds), strict=True))
    first_sizes = {operand.shape[0] for operand in inputs if operand.has_rows and operand.shape}
    walk = Walk(excerpt.graph, b, first_sizes.pop() if len(first_sizes) == 1 else None)
    walk.run(needed_ops(excerpt), values)

    dependences: list[Dependence] = []
    misfits: list[Verdict] = []
    for operand, fetches in _with_tensors(outputs, excerpt.fetches):
        results = [values[fetch] for fetch in fetches]
        b.source = f"{fetches[0].producer.op} ({fetches[0].producer.name!r})"
        if operand.kind in (Kind.DENSE, Kind.FLAT) and isinstance(results[0], Value):
            if operand.kind is Kind.FLAT:
                results[0] = _as_matrix(b, results[0])
            misfits += _misfits(b, results[0], operand.label)
        elif _has_own_rows(b, operand, results):
            continue
        else:
            reason = f"the rows cannot be followed into {operand.label}, from {b.source}"
            misfits.append(Verdict(RowStatus.UNPROVEN, reason))
        roles = [role_of(b, result) for result in results]
        dependences += (role for role in roles if isinstance(role, Dependence))
    dependences += walk.dependences
    checked = (b.roles[check.output()] for check in b.checks if not _validates_lists(b, check))
    dependences += (
        role for role in checked if isinstance(role, Dependence) and role.reduction != "and"
    )
    return _verdict(b, misfits, strongest(dependences))


def _as_matrix(b: PositionTracer, x: Value) -> Value:
    """Return `x` with one row for each row of the batch, if its size allows that."""
    each = symbols.divide_exactly(symbols.product(x.shape), ROWS)
    if each == 0:
        return b.given(x.dtype, (ROWS, 0))
    return x if each is None else b.reshape(x, (ROWS, each))


def _validates_lists(b: PositionTracer, check: Node) -> bool:
    """Tell whether a table may ignore a check, since it is about the row numbers of items."""
    if not b.for_table or operation_of(check) != "check":
        return False
    role = b.roles[check.output()]
    if not isinstance(role, Dependence) or role.reduction == "and":
        return False
    facts = (b.facts.get(node.output()) for node in in_order([check]))
    return any(
        isinstance(fact, Positions) and not fact.is_range and not fact.is_pooled for fact in facts
    )


def _verdict(b: PositionTracer, misfits: list[Verdict], dependence: Dependence | None) -> Verdict:
    """Return the finding that says the most."""
    uneven = [condition for condition in b.conditions if not _holds_for_any_rows(b, condition)]
    for misfit in misfits:
        if misfit.status is RowStatus.SHAPE_MISMATCH and not uneven:
            return misfit
    if dependence:
        status = RowStatus.DEPENDENT if dependence.is_certain else RowStatus.UNPROVEN
        return Verdict(status, dependence.reason)
    if uneven:
        return Verdict(RowStatus.UNPROVEN, f"{b.sources[uneven[0]]} fits only some batches")
    if b.needs_two_rows:
        reason = f"{b.needs_two_rows} takes the batch dimension from a single row"
        status = RowStatus.UNPROVEN if misfits else RowStatus.NEEDS_TWO_ROWS
        misfits.append(Verdict(status, reason))
    misfits.sort(key=lambda misfit: misfit.status is RowStatus.PADDED)
    return misfits[0] if misfits else Verdict(RowStatus.INDEPENDENT)


def _with_tensors(
    operands: Sequence[Operand], tensors: Sequence[_Item]
) -> Iterator[tuple[Operand, list[_Item]]]:
    remaining = iter(tensors)
    for operand in operands:
        yield operand, [next(remaining) for _ in range(operand.tensors)]


def _describe_input(b: PositionTracer, operand: Operand, feeds: list[Value]) -> list[Value]:
    shape = b.new_shape(operand.shape)
    if operand.kind is Kind.DENSE:
        return [b.given(feeds[0].dtype, (ROWS, *shape[1:]) if operand.has_rows else shape)]
    if operand.kind is Kind.SPARSE:
        inner = tuple(b.new_width() if dim is None else dim for dim in operand.shape[1:])
        return new_sparse(b, b.new_lengths(ROWS), feeds[1].dtype, inner)
    count: Dim = ROWS
    splits = []
    for feed in feeds[1:]:
        splits.append(b.splits(lengths := b.new_lengths(count), feed.dtype))
        count = b.total(lengths)
    return [b.given(feeds[0].dtype, (count, *shape[len(feeds) :])), *splits]


def _has_own_rows(b: PositionTracer, operand: Operand, results: list[Traced]) -> bool:
    """Tell whether a sparse or a ragged output has a list for each row, which is that row's own."""
    parts = [result for result in results if isinstance(result, Value)]
    try:
        expect(len(parts) == len(results) > 1, "a part is not known")
        if operand.kind is Kind.SPARSE:
            return read_sparse(b, *parts).shape[0] == ROWS
        return read_ragged(b, parts[1:], parts[0])[0].shape == (ROWS,)
    except Unsupported:
        return False


def _holds_for_any_rows(b: PositionTracer, condition: Dim) -> bool:
    """Tell whether a condition holds for every batch, or at least fails where it does not.

    A limit on the size of a tensor does not count, since TensorFlow fails where one is passed.
    """
    if not varies(condition) or symbols.terms_of(condition).get((), 0) >= _MIN_SIZE_LIMIT:
        return True
    least = -symbols.terms_of(condition).get((), 0)
    widths = widths_in(condition)
    if widths and condition == -least - symbols.minimum(-least, widths[0]):
        return True  # It is what a padded axis lacks after it has been cut to a size.
    if b.for_table and (is_count(condition + 1) or is_width(condition + least)):
        return True  # An op fails on a batch of only empty or short rows.
    # The condition may only say that some size per row is at least 0, or at least 1.
    sizes = (symbols.divide_exactly(condition + bound, ROWS) for bound in (0, 1))
    return any(each is not None and not varies(each) for each in sizes)


def _misfits(b: PositionTracer, result: Value, label: str) -> Iterator[Verdict]:
    """Yield a verdict unless the rows are the first axis of `result`, and no other size varies."""
    first = [b.trimmed.get(dim, dim) for dim in result.shape[:1]]
    others = result.shape[1:]
    if first == [ROWS] and not any(map(counts_in, others)):
        if widths := [width for dim in others for width in widths_in(dim)]:
            status = RowStatus.PADDED if b.for_table else RowStatus.UNPROVEN
            yield Verdict(
                status, f"{label} is as wide as the longest row from {b.sources[widths[0]]}"
            )
        return
    # A size with any other symbol might be right for the shapes that are really given.
    atoms = {atom.text for dim in first for term in symbols.terms_of(dim) for atom in term}
    shape = ", ".join(str(d) if symbols.symbols_in(d) <= {ROWS} else "None" for d in result.shape)
    reason = f"{label} has shape ({shape}), so it does not follow the batch dimension"
    if atoms <= {str(ROWS)}:
        yield Verdict(RowStatus.SHAPE_MISMATCH, reason)
    else:
        origin = b.sources.get(first[0], b.source)
        yield Verdict(RowStatus.UNPROVEN, f"the number of rows in {label} comes from {origin}")
