"""Connects to DuckDB, which reads JSON and detects the separator of a CSV file."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tfcy import _tables

_CONFIG = {
    "threads": 1,
    "autoinstall_known_extensions": False,  # tfcy never downloads anything.
    "autoload_known_extensions": False,
    "temp_directory": "",
}


def connect() -> Any:
    _tables.require("duckdb")
    import duckdb

    connection = duckdb.connect(config=dict(_CONFIG))  # type: ignore[arg-type]
    return connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")


def literal(text: str) -> str:
    """Quote text for a query. DuckDB would not stream the result of a query with parameters."""
    quoted = text.replace("'", "''")
    return f"'{quoted}'"


def sniff_separator(rows: Sequence[str]) -> str | None:
    """Return the separator of a header and some rows, if DuckDB finds one."""
    with connect() as connection, tempfile.NamedTemporaryFile(prefix="tfcy-") as sample:
        sample.writelines(row.rstrip("\r\n").encode() + b"\n" for row in rows)
        sample.flush()
        query = f"""
            SELECT Delimiter FROM sniff_csv({literal(sample.name)},
                skip=0, quote='"', comment='', all_varchar=true, ignore_errors=true)
        """
        with suppress(sys.modules["duckdb"].InvalidInputException):
            return str(connection.sql(query).fetchall()[0][0])
    return None
