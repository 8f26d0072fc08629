"""The sizes that depend on which rows are in a batch.

Besides `ROWS` there are counts of items, which add up over the rows, and widths, which are those of
the longest row. Unlike other symbols, both may be 0.
"""

from __future__ import annotations

from tfcy._ir import symbols
from tfcy._ir.symbols import Dim

ROWS = symbols.symbol("rows")
_COUNTS, _WIDTHS = ("rows", "items"), ("width",)


def item_count(number: int) -> Dim:
    return symbols.symbol(f"items {number}", 0)


def width(number: int, least: int) -> Dim:
    return symbols.symbol(f"width {number} from {least}", least)


def unknown_integer(number: int) -> Dim:
    """Return a symbol for an integer of any sign that is the same for every batch."""
    return symbols.symbol(f"integer {number}", None)


def counts_in(dim: Dim) -> list[Dim]:
    """Return the counts of rows or of items that a size depends on."""
    return _named(dim, _COUNTS)


def widths_in(dim: Dim) -> list[Dim]:
    return _named(dim, _WIDTHS)


@symbols.cached
def _named(dim: Dim, prefixes: tuple[str, ...]) -> list[Dim]:
    return [each for each in symbols.symbols_in(dim) if str(each).startswith(prefixes)]


def is_count(dim: Dim) -> bool:
    """Tell whether a size is just the number of rows, or just one of items."""
    return counts_in(dim) == [dim]


def is_width(dim: Dim) -> bool:
    return widths_in(dim) == [dim]


def varies(*dims: Dim) -> bool:
    """Tell whether any of these sizes depends on the batch."""
    return any(_named(dim, _COUNTS + _WIDTHS) for dim in dims if not isinstance(dim, int))
