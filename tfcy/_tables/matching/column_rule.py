"""`ColumnRule`, which chooses the columns of a table that feed each input of a signature.

Signatures, `Predictor` and `tfcy run` all use it. `column_values` turns the columns that it chooses
into values.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfcy._messages import format_shape, list_names
from tfcy._tables.columns import containers
from tfcy._tables.columns.containers import Table
from tfcy._tables.matching import column_values
from tfcy._tables.matching.column_values import Source
from tfcy._values import composite
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.specs import TensorSpec

_MAX_REMEMBERED = 16


class Holds(enum.Enum):
    """What is in the rows of a column."""

    NUMBERS = enum.auto()
    STRINGS = enum.auto()
    LISTS = enum.auto()
    OTHER = enum.auto()


class Match(NamedTuple):
    """The columns that feed each input, and those that are kept."""

    sources: list[Source]
    kept: list[int]
    """The positions of the columns that pass through to the result."""


def fold(name: object) -> object:
    """Normalize a name, so that letter case and surrounding spaces do not matter."""
    return name.strip().casefold() if isinstance(name, str) else name


def holds(column: Any) -> Holds:
    """Say what the rows of a column hold."""
    try:
        read = containers.read(column, lambda *_: None)
    except (InvalidArgumentError, TypeError):
        return Holds.OTHER
    values = read.leaves.values
    if read.row_shape:
        return Holds.LISTS
    if values.dtype.kind not in "OSUT":
        return Holds.OTHER if values.dtype.kind in "mM" else Holds.NUMBERS
    first = column_values.as_objects(values[:1]).tolist()
    if not first or isinstance(first[0], str | bytes):
        return Holds.STRINGS
    return Holds.NUMBERS if hasattr(first[0], "__float__") else Holds.OTHER


class _Names:
    """Looks up names among those of a table's columns or a signature's inputs."""

    def __init__(self, names: Sequence[Any]) -> None:
        self.names = names
        self._exact, self._folded = defaultdict(list), defaultdict(list)
        for position, name in enumerate(names):
            self._exact[name].append(position)
            self._folded[fold(name)].append(position)

    def find(self, name: object, reserved: Collection[object] = ()) -> int | None:
        """Return the position of a name, or None.

        Without an exact match, another letter case will do, unless that spelling is `reserved`.
        """
        found = self._exact.get(name) or [
            position
            for position in self._folded.get(fold(name), ())
            if self.names[position] not in reserved
        ]
        if len(found) > 1:
            raise InvalidArgumentError(
                f"{name!r} could be any of the columns {list_names(self.names[i] for i in found)}; "
                "rename or drop all but one"
            )
        return found[0] if found else None

    def require(self, wanted: Iterable[object]) -> list[int]:
        found = {name: self.find(name) for name in wanted}
        if missing := [name for name, position in found.items() if position is None]:
            raise self.missing_error(missing)
        return [position for name in wanted if (position := found[name]) is not None]

    def missing_error(self, missing: Iterable[object], more: str = "") -> InvalidArgumentError:
        return InvalidArgumentError(
            f"the table has no column {list_names(missing)}; it has {list_names(self.names)}{more}"
        )


class ColumnRule:
    """Matches the columns of tables with the inputs of one signature.

    `optional` names the inputs that have defaults, `aliases` maps further names of inputs to their
    first, and `ignored` names the inputs that the chosen outputs do not need. The other arguments
    are those of `Predictor`.
    """

    def __init__(
        self,
        specs: Mapping[str, TensorSpec],
        optional: Iterable[str],
        aliases: Mapping[str, str],
        ignored: Collection[str],
        columns: Mapping[str, Any] | None = None,
        fill: Mapping[str, Any] | None = None,
        keep: Sequence[Any] | None = None,
    ) -> None:
        self._specs, self._aliases, self._keep = dict(specs), aliases, keep
        self._ignored = ignored
        self._optional = set(optional)
        self._columns = self.by_input("columns", columns)
        self.fill = self.by_input("fill", fill)
        self._matches: dict[tuple[Any, ...], Match] = {}
        firsts = [key for key in specs if key not in aliases]
        self._required = [key for key in firsts if key not in self._optional]
        self._main_inputs = self._required or firsts

    def by_input(self, what: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """Check an option that names inputs, and spell them as the signature does."""
        inputs = _Names([*self._specs, *self._ignored])
        checked = {}
        for name, value in (given or {}).items():
            if (position := inputs.find(name)) is None:
                raise InvalidArgumentError(
                    f"{what} names {name!r}, but the inputs are {list_names(self._specs)}"
                )
            if inputs.names[position] in self._specs:
                checked[inputs.names[position]] = value
        return checked

    def spec_of(self, key: str) -> TensorSpec:
        """Describe an input, as a whole if the signature lists it in parts."""
        return composite.guess_composite_spec(key, self._specs) or self._specs[key]

    def column_names(self) -> dict[Any, TensorSpec]:
        """Return the names that the columns are expected to have, with what each would feed."""
        return {
            name: self.spec_of(key)
            for key in self._specs
            for name in _listed(self._columns.get(key, key))
        }

    def chosen_columns(self) -> list[tuple[str, Any]]:
        """Return the option `columns` in one spelling."""
        pairs = self._columns.items()
        return sorted((key, list(v) if isinstance(v, tuple) else v) for key, v in pairs)

    def match_table(self, table: Table, is_named: bool | None = None) -> Match:
        """Match a table in memory, and cache the match if it follows from the names alone.

        With `is_named`, which is the default for a dict, even a lone column must have its input's
        name.
        """
        is_mapping = table.kind == "mapping" if is_named is None else is_named
        key = (is_mapping, table.names)
        match = self._matches.get(key)
        if match is None:
            inspected = []

            def holds_at(position: int) -> Holds:
                inspected.append(position)
                return holds(table[position])

            match = self.match(table.names, holds_at, is_mapping=is_mapping)
            if not inspected and len(self._matches) < _MAX_REMEMBERED:
                self._matches[key] = match
        return match

    def match(
        self,
        names: Sequence[Any],
        holds_at: Callable[[int], Holds],
        *,
        by_name_only: Collection[int] = (),
        is_mapping: bool = False,
    ) -> Match:
        """Choose the columns for each input, and those to keep.

        `holds_at` says what the column at a position holds, and is called only where the names do
        not decide. The columns at the positions `by_name_only`, such as an index, feed an input
        only if they have its name.
        """
        table = _Names(names)
        kept = None if self._keep is None else table.require(self._keep)
        sources = self._by_name(table, holds_at)
        if len(self._main_inputs) == 1 and not self._columns.keys() >= {*self._main_inputs}:
            [key] = self._main_inputs
            taken = {p for item in sources.values() if item.key != key for p in item.positions}
            free = [p for p in range(len(names)) if p not in taken and p not in by_name_only]
            named = sources.get(key)
            if named is None or self._is_one_feature(named, names, holds_at, free):
                unnamed = self._from_other_columns(key, free, kept or (), holds_at, is_mapping)
                if unnamed is not None:
                    sources[key] = unnamed
        if missing := self._missing_inputs(sources):
            raise table.missing_error(missing, self._advice(missing[0]))
        if kept is None:
            used = {position for source in sources.values() for position in source.positions}
            kept = [position for position in range(len(names)) if position not in used]
        return Match(list(sources.values()), list(dict.fromkeys(kept)))

    def request(self, source: Any) -> dict[str, Any]:
        """Return the inputs of one call, from a table."""
        table = Table(source)
        request = {}
        for item in self.match_table(table).sources:
            value = column_values.read_plain(table, item)
            if value is None:
                try:
                    value = column_values.as_input(column_values.read(table, item), item.spec)
                except InvalidArgumentError as error:
                    raise _in_context(error, f"input {item.key!r}") from None
            request[item.key] = value
        return request

    def _missing_inputs(self, sources: Mapping[str, Source]) -> list[str]:
        """Name the required inputs that neither a column nor a constant from `fill` feeds."""
        fed = {self._aliases.get(key, key) for key in sources}
        for source in sources.values():
            if source.spec is not self._specs[source.key]:  # One column feeds all the parts.
                fed.update(f"{source.key}_{i}" for i in range(1, _part_count(source.spec)))
        fed.update(key for key in self.fill if self._specs[key].shape == ())
        return [key for key in self._required if key not in fed]

    def _by_name(self, table: _Names, holds_at: Callable[[int], Holds]) -> dict[str, Source]:
        """Find the columns that `columns` names, or that have the name of an input."""
        sources = {}
        inputs = _Names(list(self._specs))
        for key, spec in self._specs.items():
            if key in self._columns:
                wanted = self._columns[key]
                positions = table.require(_listed(wanted))
                is_matrix = isinstance(wanted, list | tuple)
                sources[key] = Source(key, spec, tuple(positions), is_matrix)
            elif (position := table.find(key, self._specs)) is not None:
                if table.names[position] != key:
                    inputs.find(table.names[position])  # This raises if it fits two inputs.
                sources[key] = Source(key, spec, (position,))
        for key, source in sources.items():
            whole = composite.guess_composite_spec(key, self._specs)
            if whole is not None and f"{key}_1" not in sources:
                is_list = source.is_matrix or holds_at(source.positions[0]) is not Holds.NUMBERS
                if is_list or isinstance(whole, composite.SparseSpec):
                    sources[key] = Source(key, whole, source.positions, source.is_matrix)
        return sources

    def _is_one_feature(
        self, named: Source, names: Sequence[Any], holds_at: Callable[[int], Holds], free: list[int]
    ) -> bool:
        """Tell whether the column of an input's name is only one feature of that input.

        An example is the 'x' among the columns x, y and z, for a matrix that is also called 'x'.
        """
        shape = named.spec.shape
        [position] = named.positions
        if type(named.spec) is not TensorSpec or len(free) < 2:
            return False
        if shape is None or shape[1:] == (None,):
            could_be = names[position] != named.key
        else:
            could_be = len(shape) == 2 and shape[1] != 1
        return could_be and holds_at(position) in (Holds.NUMBERS, Holds.STRINGS)

    def _from_other_columns(
        self,
        key: str,
        free: list[int],
        kept: Collection[int],
        holds_at: Callable[[int], Holds],
        is_mapping: bool,
    ) -> Source | None:
        """Feed the only input from columns that do not have its name."""
        spec = self._specs[key]
        shape = spec.shape
        rest = [position for position in free if position not in kept]
        if len(rest) == 1 and not is_mapping:
            if type(spec) is not TensorSpec or (shape is not None and len(shape) < 2):
                return Source(key, spec, (*rest,))
            if holds_at(rest[0]) is Holds.LISTS and (shape is None or shape[1] != 1):
                return Source(key, spec, (*rest,), is_matrix=shape is None)
        if type(spec) is not TensorSpec or (shape is not None and len(shape) < 2):
            return None
        width = None if shape is None else shape[1]
        if width is None:
            return Source(key, spec, (*rest,), True) if rest and not is_mapping else None
        if width == 1 and is_mapping:
            return None
        wanted = Holds.STRINGS if spec.dtype.hasobject else Holds.NUMBERS
        for positions in (rest, free):
            if len(positions) > width > 1:
                positions = [position for position in positions if holds_at(position) is wanted]
            if len(positions) == width:
                return Source(key, spec, (*positions,), True)
        return None

    def _advice(self, key: str) -> str:
        shape = self._specs[key].shape
        if len(self._main_inputs) > 1 or shape is None or len(shape) != 2 or shape[1] in (None, 1):
            return ""
        return (
            f". They do not form its matrix of shape {format_shape(shape)} either: name its "
            "columns, or those to keep"
        )


def _listed(names: Any) -> Sequence[Any]:
    return names if isinstance(names, list | tuple) else [names]


def _part_count(spec: TensorSpec) -> int:
    """Return the number of dense tensors of which a ragged or a sparse value consists."""
    return spec.ragged_rank + 1 if isinstance(spec, composite.RaggedSpec) else 3
