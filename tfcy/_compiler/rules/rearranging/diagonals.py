"""Rules for diagonals.

Limits: whether `k` names one diagonal or a band must not depend on the inputs' values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.arrays import is_negative
from tfcy._compiler.rules.picking import is_within
from tfcy._compiler.rules.table import expect, measured_size, measured_sizes, rule, verify
from tfcy._compiler.values import INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, is_at_least, maximum, minimum, product


class _Band(NamedTuple):
    """The diagonals from `upper` down to `lower`, each of which is stored as a row."""

    lower: Dim = 0
    upper: Dim = 0
    alignment: bytes = b"LEFT_LEFT"  # of the shorter ones above and below the main diagonal

    @property
    def height(self) -> Dim:
        return self.upper - self.lower + 1

    def stored_shape(self, rows: Dim, columns: Dim) -> Shape:
        longest = minimum(rows + minimum(self.upper, 0), columns - maximum(self.lower, 0))
        return (longest,) if self.height == 1 else (self.height, longest)

    def require_within(self, b: Builder, rows: Dim, columns: Dim) -> None:
        b.require(maximum(rows, 1), 1 - self.lower, "lower_diag_index is out of bound")
        b.require(maximum(columns, 1), 1 + self.upper, "upper_diag_index is out of bound")

    def gaps(self, b: Builder, numbers: Value, rows: Dim, columns: Dim) -> Value:
        """Return how much padding comes before each of these diagonals."""
        above, below = (side == b"RIGHT" for side in self.alignment.split(b"_"))
        if self.height == 1 or not (above or below):
            return b.scalar(0, INT64)
        heights = b.map("add", b.scalar(rows, INT64), b.map("minimum", numbers, 0))
        widths = b.map("subtract", b.scalar(columns, INT64), b.map("maximum", numbers, 0))
        longest = b.scalar(self.stored_shape(rows, columns)[-1], INT64)
        spare = b.map("subtract", longest, b.map("minimum", heights, widths))
        if above and below:
            return spare
        is_right = b.map("less", 0, numbers) if above else b.map("less", numbers, 0)
        return b.map("select", is_right, spare, 0)


def _band_of(b: Builder, node: Node, settings: Sequence[Value]) -> _Band:
    if not settings:
        return _Band()
    verify(settings[0].shape in ((), (1,), (2,)), "k must have one or two elements")
    numbers = measured_sizes(b, settings[0], 0, 1)
    lower, upper = numbers[0], numbers[-1]
    b.require(upper, lower, "lower_diag_index must not be larger than upper_diag_index")
    expect(lower == upper or is_at_least(upper, lower + 1), "its rank depends on the call")
    return _Band(lower, upper, node.attr("align").s if node.op.endswith("V3") else b"LEFT_LEFT")


def _filler(b: Builder, x: Value, given: Sequence[Value]) -> Value:
    verify(not given or not given[0].shape, "padding_value must be a scalar")
    return given[0] if given else b.scalar(0, x.dtype)


def _column(b: Builder, length: Dim) -> Value:
    return b.reshape(b.count_to(length), (length, 1))


def _pick(b: Builder, x: Value, axes: int, places: Value, is_inside: Value, others: Value) -> Value:
    """Take elements from the last `axes` of `x` by their flat places, and else from `others`."""
    flat = b.reshape(x, (*x.shape[:-axes], product(x.shape[-axes:])))
    found = b.gather(flat, b.map("select", is_inside, places, 0), len(flat.shape) - 1)
    return b.map("select", is_inside, found, others)


def _read(b: Builder, x: Value, band: _Band, filler: Value) -> Value:
    *batch, rows, columns = x.shape
    shape = (*batch, *band.stored_shape(rows, columns))
    if 0 in shape:
        return b.broadcast(filler, shape)
    if band.height == 1 and isinstance(columns, int):
        start = maximum(-band.lower, 0) * columns + maximum(band.lower, 0)
        flat = b.reshape(x, (*batch, rows * columns))
        return b.slice_axis(flat, len(batch), start, shape[-1], columns + 1)
    numbers = b.map("subtract", b.scalar(band.upper, INT64), _column(b, band.height))
    along = b.map("subtract", b.count_to(shape[-1]), band.gaps(b, numbers, rows, columns))
    down = b.map("subtract", along, b.map("minimum", numbers, 0))
    across = b.map("add", down, numbers)
    places = b.map("add", b.map("multiply", down, b.scalar(columns, INT64)), across)
    is_inside = b.map("and", is_within(b, down, rows), is_within(b, across, columns))
    return b.reshape(_pick(b, x, 2, places, is_inside, filler), shape)


def _write(b: Builder, x: Value, band: _Band, stored: Value) -> Value:
    if 0 in x.shape or 0 in stored.shape:
        return x
    *batch, rows, columns = x.shape
    down, across = _column(b, rows), b.count_to(columns)
    numbers = b.map("subtract", across, down)
    row = b.map("subtract", b.scalar(band.upper, INT64), numbers)
    is_inside = is_within(b, row, band.height)
    if band.height == 1 and stored.shape[-1] == columns:
        return b.map("select", is_inside, b.reshape(stored, (*batch, 1, columns)), x)
    along = b.map("add", b.map("minimum", down, across), band.gaps(b, numbers, rows, columns))
    places = b.map("add", b.map("multiply", row, b.scalar(stored.shape[-1], INT64)), along)
    return _pick(b, stored, len(stored.shape) - len(batch), places, is_inside, x)


@rule("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _matrix_diag_part(b: Builder, node: Node, x: Value, *settings: Value) -> Value:
    verify(len(x.shape) >= 2, "input must be at least 2-dim")
    band = _band_of(b, node, settings)
    band.require_within(b, *x.shape[-2:])
    return _read(b, x, band, _filler(b, x, settings[1:]))


@rule("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _matrix_set_diag(b: Builder, node: Node, x: Value, stored: Value, *settings: Value) -> Value:
    verify(len(x.shape) >= 2, "input must be at least 2-dim")
    band = _band_of(b, node, settings)
    band.require_within(b, *x.shape[-2:])
    wanted = (*x.shape[:-2], *band.stored_shape(*x.shape[-2:]))
    verify(len(wanted) == len(stored.shape), "the diagonals must have the shape {}", wanted)
    for dims in zip(wanted, stored.shape, strict=True):
        b.unify(*dims)
    return _write(b, x, band, b.reshape(stored, wanted))


@rule("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _matrix_diag(b: Builder, node: Node, stored: Value, *settings: Value) -> Value:
    band = _band_of(b, node, settings)
    axes = 1 if band.height == 1 else 2
    verify(len(stored.shape) >= axes, "diagonal must be at least {}-dim", axes)
    verify(not any(x.shape for x in settings[1:3]), "num_rows and num_cols must be scalars")
    if axes == 2:
        b.unify(stored.shape[-2], band.height)
    least = stored.shape[-1] - minimum(band.upper, 0), stored.shape[-1] + maximum(band.lower, 0)
    given = [measured_size(b, x) for x in settings[1:3]] or [-1, -1]
    b.require(minimum(*given), -1, "The number of rows or columns is too small")
    is_square = product(map(is_negative, given))
    rows, columns = (
        dim + is_negative(dim) * (own + 1) + is_square * (maximum(*least) - own)
        for dim, own in zip(given, least, strict=True)
    )
    b.require(rows, least[0], "The number of rows is too small")
    b.require(columns, least[1], "The number of columns is too small")
    b.require(0, minimum(rows - least[0], columns - least[1]), "the diagonals are too short")
    blank = b.broadcast(_filler(b, stored, settings[3:]), (*stored.shape[:-axes], rows, columns))
    return _write(b, blank, band, stored)


@rule("Diag")
def _diag(b: Builder, node: Node, x: Value) -> Value:
    verify(x.shape, "Input must be at least rank 1, got 0")
    return b.reshape(_matrix_diag(b, node, b.reshape(x, (product(x.shape),))), x.shape * 2)


@rule("DiagPart")
def _diag_part(b: Builder, node: Node, x: Value) -> Value:
    half, odd = divmod(len(x.shape), 2)
    verify(half and not odd, "The rank of the tensor should be even and positive")
    shape = tuple(map(b.unify, x.shape[:half], x.shape[half:]))
    return b.reshape(_matrix_diag_part(b, node, b.reshape(x, (product(shape),) * 2)), shape)
