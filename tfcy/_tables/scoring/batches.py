"""Decides which rows run together."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from tfcy._ir.verdict import RowStatus
from tfcy._tables.columns import nested
from tfcy._tables.columns.nested import Array, Dense
from tfcy._tables.matching.column_values import fitted_shape, misfit
from tfcy._tables.scoring.inputs import Input, Inputs
from tfcy._tables.scoring.splitting import Splitter
from tfcy.errors import InvalidArgumentError
from tfcy.models.signature import Signature
from tfcy.specs import TensorSpec

FEWEST_ROWS, MAX_ROWS = 16, 4096
# The size of the inputs is our estimate of the work and the memory that a run takes.
_BYTES_IN_A_RUN = 1 << 19
# These ops take the bytes of one file, as a scalar.
_DECODERS = {f"Decode{kind}" for kind in ("Wav", "Image", "Jpeg", "Png", "Gif", "Bmp", "WebP")}


def fixed_size(specs: Iterable[TensorSpec]) -> int | None:
    """Return the one number of rows that the inputs take, if the model was exported for one."""
    sizes = {(spec.shape or (None,))[0] for spec in specs}
    return sizes.pop() if len(sizes) == 1 else None


def usual_size(rows: int, nbytes: int) -> int:
    """Choose the batch size for a table, from the size of its rows."""
    return min(max(_BYTES_IN_A_RUN * rows // (nbytes or 1), FEWEST_ROWS), MAX_ROWS)


def whole_values(signature: Signature, inputs: Inputs, splitter: Splitter) -> list[str]:
    """Name the inputs that have no batch dimension, so that each row needs a run of its own.

    A signal and the bytes of a file are such values.
    """
    keys = []
    for key, item in inputs.columns.items():
        shape = item.spec.shape
        if shape is None and item.spec.dtype.hasobject and _is_decoded(signature, key):
            shape = ()
        if type(item.spec) is not TensorSpec or shape is None:
            continue
        if len(shape) != len(item.column.row_shape):
            continue
        if shape != (None,) or _holds_signals(item, inputs, splitter):
            keys.append(key)
    return keys


def _holds_signals(item: Input, inputs: Inputs, splitter: Splitter) -> bool:
    """Tell whether lists for an input of shape (None,) are whole values, and no batch of scalars.

    Lists of one value are scalars, as a TFRecord file stores them, and a few others among them are
    bad rows.
    """
    lengths = nested.as_lists(item.column).lengths
    if np.count_nonzero(lengths > 1) <= np.count_nonzero(lengths == 1):
        return False
    return splitter.verdict(inputs.layout()).status is not RowStatus.INDEPENDENT


def _is_decoded(signature: Signature, key: str) -> bool:
    """Tell whether an input feeds a decoder, and so is a scalar. Old graphs do not record it."""
    run = signature._outline.run()
    excerpt = signature._context.excerpt(run)
    feed = excerpt.feeds[run.feeds.index(signature._inputs[key].names[0])]
    return any(user.op in _DECODERS for user, _ in feed.users)


def group_by_shape(inputs: Inputs, padded: Collection[str]) -> list[Array]:
    """Return the good rows in groups, so that each dense input has one shape in a group."""
    shapes = []
    for key, item in inputs.columns.items():
        if type(item.spec) is TensorSpec and len(inputs.bad.reasons) < inputs.rows:
            found = _checked_shapes(item, inputs, key in padded)
            if found is not None and key not in padded:
                shapes.append(found)
    rows = inputs.bad.good_rows(inputs.rows)
    if not shapes or not len(rows):
        return [rows] if len(rows) else []
    return [rows[members] for _, members in _distinct(np.hstack(shapes)[rows])]


def _checked_shapes(item: Input, inputs: Inputs, is_padded: bool) -> Array | None:
    """Return each row's shape, or None if all have one, and report the rows that do not fit."""
    wanted = item.spec.shape[1:] if item.spec.shape else None

    def fits(shape: tuple[int, ...]) -> bool:
        return fitted_shape(pad_to(shape, wanted) if is_padded else shape, wanted) is not None

    def report(rows: Array, problem: str) -> None:
        inputs.bad.report(item.subject, rows, problem)

    if isinstance(item.column, Dense):
        if not fits(shape := item.column.values.shape[1:]):
            raise InvalidArgumentError(f"{item.subject}: each row {misfit(shape, item.spec)}")
        return None
    shapes = nested.row_shapes(item.column, (lambda *_: None) if is_padded else report)
    for shape, members in sorted(_distinct(shapes), key=lambda group: group[1][0]):
        if not fits(shape):
            report(members, misfit(shape, item.spec))
    return shapes


def pad_to(shape: Iterable[int], wanted: tuple[int | None, ...] | None) -> tuple[int, ...]:
    """Grow each size to the one that the input fixes, if it does."""
    fixed = iter(wanted or ())
    return tuple(max(size, next(fixed, None) or 0) for size in shape)


def _distinct(shapes: Array) -> list[tuple[tuple[int, ...], Array]]:
    """Return each shape with the rows that have it, in their order."""
    order = np.lexsort(shapes.T)
    starts = np.flatnonzero((shapes[order[1:]] != shapes[order[:-1]]).any(1)) + 1
    return [(tuple(shapes[rows[0]].tolist()), rows) for rows in np.split(order, starts)]
