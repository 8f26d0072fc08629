"""Has DuckDB find the keys of a file of JSON objects, and their types."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from tfcy._messages import list_names
from tfcy._tables.formats import duckdb_queries
from tfcy.errors import InvalidArgumentError

SKIP_DAMAGE = "ignore_errors=true"
_NO_KEYS = [("json", "JSON")]
_ROWS_AT_ONCE = 64


class Keys(NamedTuple):
    """What is in a file's objects."""

    types: list[tuple[str, str]]
    """Each key, with its SQL type."""
    has_clashing_keys: bool
    """Whether nested keys differ only in letter case. A struct would hold only one of them."""


def describe(connection: Any, arguments: str, on_empty_key: Callable[[], None]) -> Keys:
    """Find the keys in the file that `arguments` name. All lines are read, so none is missed."""
    keys = Keys(_NO_KEYS, False)
    may_be_damaged = [sys.modules["duckdb"].InvalidInputException] * (SKIP_DAMAGE in arguments)
    with suppress(*may_be_damaged):
        keys = _guess(connection, arguments.removesuffix(f", {SKIP_DAMAGE}"))
    # DuckDB 1 names an empty key after its position, and DuckDB 2 then finds no keys.
    is_invented = (re.fullmatch(rf"C{at}(_\d+)*", name) for at, (name, _) in enumerate(keys.types))
    if keys.types == _NO_KEYS or any(is_invented):
        keys = _guess_from_objects(connection, arguments, on_empty_key)
    return keys._replace(types=_with_true_names(connection, arguments, keys.types))


def _with_true_names(
    connection: Any, arguments: str, found: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Take off the number that DuckDB adds to a key that differs from another only in case."""
    names = {name.lower() for name, _ in found}
    stems = {name: re.sub(r"(_\d+)+$", "", name) for name, _ in found}
    stems = {name: stem for name, stem in stems.items() if stem != name and stem.lower() in names}
    if stems or found == _NO_KEYS:
        query = f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({arguments})"
        keys = {key for (key,) in connection.sql(query).fetchall()}
        found = [(name if name in keys else stems.get(name, name), kind) for name, kind in found]
        if lost := keys - {"", *(name for name, _ in found)}:
            raise InvalidArgumentError(f"the key {list_names(sorted(lost))} cannot be a column")
        found = [(name, kind) for name, kind in found if name in keys]
    return found


def _guess(connection: Any, arguments: str) -> Keys:
    def types(*options: str) -> list[tuple[str, str]]:
        query = f"""
            DESCRIBE FROM read_json({", ".join([arguments, *options])}, sample_size=-1,
                dateformat='none', timestampformat='none', map_inference_threshold=-1,
                field_appearance_threshold=0)
        """
        return [(name, kind) for name, kind, *_ in connection.sql(query).fetchall()]

    try:
        return Keys(types(), has_clashing_keys=False)
    except sys.modules["duckdb"].NotImplementedException:
        return Keys(types(SKIP_DAMAGE), has_clashing_keys=True)


def _guess_from_objects(connection: Any, arguments: str, on_empty_key: Callable[[], None]) -> Keys:
    """Guess the types from a copy without the empty keys and the lines that are no objects.

    With either of those, DuckDB finds no keys at all.
    """
    has_empty_key = False
    with tempfile.NamedTemporaryFile(prefix="tfcy-") as copy:
        objects = f"""
            SELECT list_contains(json_keys(json), '') AS has_empty_key,
                CASE WHEN has_empty_key THEN json_merge_patch(json, '{{"": null}}') ELSE json END
            FROM read_json_objects({arguments}) WHERE json_type(json) = 'OBJECT'
        """
        for batch in connection.sql(objects).to_arrow_reader(_ROWS_AT_ONCE):
            has_empty_key |= bool(batch.column(0).true_count)
            copy.writelines(f"{line}\n".encode() for line in batch.column(1).to_pylist())
        if not copy.tell():
            raise InvalidArgumentError("none of its lines is a JSON object")
        if has_empty_key:
            on_empty_key()
        copy.flush()
        return _guess(connection, duckdb_queries.literal(copy.name))
