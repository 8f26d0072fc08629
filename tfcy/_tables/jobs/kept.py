"""Gives each kept column one type that holds all its values, and casts its batches to that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfcy._tables.formats import json_cells
from tfcy._tables.formats.paths import TableFile
from tfcy.errors import InvalidArgumentError

_WITHOUT_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_PATTERNS = {
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?((0|[1-9]\d{0,14})(\.0|\.\d*[1-9])?|[1-9](\.0|\.\d*[1-9])?[eE][-+]\d{1,2})$",
    pa.bool_(): r"^(?i)(true|false)$",
}
_DIGITS_OF_A_FLOAT = 15  # Any number of this many digits comes back from a float64.


class TextType:
    """Finds the type that all the cells of a column plainly have, so that nothing is lost.

    '007', '+49', '1.10' and a number of 30 digits stay text. So do '1' and '1.0' together.

    `stored` is the column's type in the files that have types, if there are such. Cells are then
    read as its floats, decimals, dates or times, if all of them can be.
    """

    def __init__(self, stored: Any = None) -> None:
        self._stored = None if stored == pa.null() else stored
        self._has_only_nulls = stored == pa.null()
        self._parsed = _parsed_type(self._stored)
        self._possible = list(_PATTERNS)
        self._has_values = self._has_integers = self._has_point_zero = False

    def add(self, cells: Any) -> None:
        if self.is_settled or not len(cells := _empty_as_null(cells).drop_null()):
            return
        self._has_values = True
        if self._parsed is not None:
            try:
                cells.cast(self._parsed)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                self._parsed = None
        if pa.int64() in self._possible and _all_match(cells, _PATTERNS[pa.int64()]):
            fits_floats = pc.max(pc.binary_length(cells)).as_py() <= _DIGITS_OF_A_FLOAT
            wider = [pa.float64()] if fits_floats and pa.float64() in self._possible else []
            self._possible, self._has_integers = [pa.int64(), *wider], True
        elif pa.float64() in self._possible and self._are_floats(cells):
            self._possible = [pa.float64()]
        elif pa.bool_() in self._possible and _all_match(cells, _PATTERNS[pa.bool_()]):
            self._possible = [pa.bool_()]
        else:
            self._possible = []

    def _are_floats(self, cells: Any) -> bool:
        if not _all_match(cells, _PATTERNS[pa.float64()]):
            return False
        self._has_point_zero |= pc.any(pc.ends_with(cells, ".0")).as_py()
        self._has_integers |= pc.any(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))).as_py()
        if self._has_point_zero and self._has_integers:
            return False
        long = cells.filter(pc.greater(pc.binary_length(cells), _DIGITS_OF_A_FLOAT + 1))
        printed = long.cast(pa.float64()).cast(pa.string())
        differs = pc.not_equal(long, printed)  # Mostly, only the notation does.
        return bool(_digits(long.filter(differs)).equals(_digits(printed.filter(differs))))

    @property
    def is_settled(self) -> bool:
        """Whether the column is known to be text, so that more cells would change nothing."""
        return not self._possible and self._parsed is None

    @property
    def type(self) -> Any:
        """The type that holds the cells and the stored values."""
        if not self._has_values:
            return pa.null() if self._has_only_nulls else self._stored or pa.string()
        own = self._possible[0] if self._possible else pa.string()
        if self._stored is None:
            return own
        stored = _decoded(self._stored)
        if _takes_text(stored):
            return stored
        return self._parsed or _unified([stored, own]) or pa.string()

    def type_beside(self, other: Any) -> Any:
        """Return the column's type in earlier results if that holds the values, or else its own."""
        own = self.type
        if other is None or other == own:
            return own
        if self._stored is None:
            fits = not self._has_values or _takes_text(other) or other in self._possible
        else:
            fits = not self._has_values and _unified([own, other]) == other
        return other if fits else own


def _parsed_type(stored: Any) -> Any:
    """Return the type in which cells beside a stored type are parsed, or None for their own."""
    if stored is None:
        return None
    if pa.types.is_floating(stored := _decoded(stored)):
        return pa.float64()
    return stored if pa.types.is_temporal(stored) or pa.types.is_decimal(stored) else None


def _takes_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _unified(kinds: Iterable[Any]) -> Any:
    """Return the type that holds the values of all these types, or None."""
    try:
        schemas = [pa.schema([("column", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _all_match(cells: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def _digits(numbers: Any) -> Any:
    """Return the significant digits of numbers that are written as text."""
    return pc.ascii_trim(pc.replace_substring_regex(numbers, r"[eE].*|[-.]", ""), "0")


def _empty_as_null(cells: Any) -> Any:
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def from_text(cells: Any, kind: Any) -> Any:
    """Cast cells to the type that a `TextType` has found for them."""
    if _takes_text(kind):
        return cells.cast(kind)
    cells = _empty_as_null(cells)
    return pa.nulls(len(cells), kind) if cells.null_count == len(cells) else cells.cast(kind)


def writable(kind: Any, has_more_files: bool) -> Any:
    """Return a type that the writers take. A categorical one has room for all files' values.

    Only a whole column stays categorical, since Arrow's files cannot extend a nested dictionary.
    """
    if pa.types.is_run_end_encoded(kind):
        return writable(kind.value_type, has_more_files)
    if not pa.types.is_dictionary(kind):
        return _with_dictionaries(kind, _decoded)
    is_narrow = has_more_files and kind.index_type.bit_width < 32
    return pa.dictionary(pa.int32() if is_narrow else kind.index_type, _decoded(kind), kind.ordered)


def _with_dictionaries(kind: Any, replace: Callable[[Any], Any]) -> Any:
    """Return a type in which each dictionary type is replaced, at any depth."""
    if pa.types.is_dictionary(kind):
        return replace(kind)
    own = map(kind.field, range(kind.num_fields))
    fields = [field.with_type(_with_dictionaries(field.type, replace)) for field in own]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_large_list(kind):
        return pa.large_list(*fields)
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(*fields, getattr(kind, "list_size", -1))
    return kind


def _decoded(kind: Any) -> Any:
    """Return the plain type of the values of a dictionary or a view type."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return _WITHOUT_VIEWS.get(str(kind), kind)


def common_type(name: str, found: Mapping[Any, TableFile]) -> Any:
    """Return the type for a column. `found` has each of its types, with a file of that type."""
    sources = {file.format for file in found.values()}
    if "tfrecord" in sources and any(map(pa.types.is_list, found)):
        found = {k if pa.types.is_list(k) else pa.list_(k): v for k, v in found.items()}
    if len(found.keys() - {pa.null()}) > 1:
        found = {_decoded(kind): file for kind, file in found.items()}
    if any(map(pa.types.is_decimal, found)):  # Arrow would leave no room for an integer's digits.
        found = {pa.decimal128(20) if pa.types.is_integer(k) else k: v for k, v in found.items()}
    common = _unified(found)
    if "jsonl" in sources:
        return pa.string() if common in (None, pa.null()) else common
    if common is None:
        kinds = " and ".join(f"{kind} in {file.path}" for kind, file in found.items())
        raise InvalidArgumentError(f"the column {name!r} has the type {kinds}")
    return common


def cast(column: Any, field: Any, source: str) -> Any:
    """Cast a batch to the type that its column has in the output, or raise if a value changes.

    `source` is the format of its file.
    """
    if column.type == field.type:
        return column
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_nested(column.type) and not pa.types.is_nested(field.type):
        if source != "tfrecord":
            return json_cells.Encoder(is_strict=False).encode(column).cast(field.type)
        column = only_values(column)
    # Arrow cannot decode a dictionary of views in one step.
    without_views = _with_dictionaries(
        column.type, lambda kind: pa.dictionary(kind.index_type, _decoded(kind), kind.ordered)
    )
    try:
        column = column.cast(without_views)
        result = column.cast(field.type)
        # Arrow's checks cover every cast but that of a decimal to a float.
        if "decimal" not in str(column.type) or result.cast(column.type).equals(column):
            return result
        cause = "a float would round one of its decimals"
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        cause = str(error)
    raise InvalidArgumentError(
        f"the column {field.name!r} is {column.type} here, and does not fit the type "
        f"{field.type} that it has with the other files: {cause}"
    )


def only_values(lists: Any) -> Any:
    """Return the one value in each list, or a null."""
    is_empty = pc.equal(lists.value_lengths(), 0).fill_null(True)
    return lists.values.take(pc.if_else(is_empty, None, lists.offsets[:-1]))
