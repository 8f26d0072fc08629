"""Lookups by op type: TensorFlow's definition of each op, and tfcy's tables of rules.

The definitions come from `op_defs.bin`, which `tools/extract_descriptors.py` writes, so they need
no TensorFlow. Once its library is loaded they come from there, because an older library has fewer
ops and attributes, and op libraries add ops.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tfcy import protos

_Function = TypeVar("_Function", bound=Callable[..., Any])
Lookup = Callable[[str], bytes | None]
"""A function that returns the serialized OpDef of an op type, or None if there is none."""


@cache
def _shipped_file() -> tuple[bytes, int]:
    """Return the file's bytes, and where the serialized OpDefs begin.

    Before them come a title, a line 'NAME OFFSET SIZE' for each op, and an empty line.
    """
    data = Path(__file__).with_name("op_defs.bin").read_bytes()
    return data, data.index(b"\n\n") + 2


def shipped_op_def(op_type: str) -> bytes | None:
    """Return the serialized OpDef that comes with tfcy, or None."""
    data, body = _shipped_file()
    line = data.find(f"\n{op_type} ".encode(), 0, body) + 1 if op_type.isidentifier() else 0
    if not line:
        return None
    offset, size = map(int, data[line : data.index(b"\n", line)].split()[1:])
    return data[body + offset : body + offset + size]


# A lookup and its parsed answers are replaced together, so that no thread can mix two sources.
_source: tuple[Lookup, dict[str, Any]] = shipped_op_def, {}


def answer_from(lookup: Lookup) -> None:
    """Take all definitions from `lookup` from now on. TensorFlow's library does so as it loads."""
    global _source
    _source = lookup, {}


def registered_op(op_type: str) -> Any:
    """Return the OpDef of a registered op, or None. This never loads TensorFlow."""
    lookup, op_defs = _source
    if op_type not in op_defs:
        if (data := lookup(op_type)) is None:
            return None  # not remembered, since a library may still bring it
        op_defs[op_type] = protos.OpDef.FromString(data)
    return op_defs[op_type]


def registrar(table: dict[str, Any]) -> Callable[[str], Callable[[_Function], _Function]]:
    """Return a decorator, used as `@rule("Add AddV2")`, that enters a function in `table`."""

    def for_op_types(op_types: str) -> Callable[[_Function], _Function]:
        def register(function: _Function) -> _Function:
            table.update(dict.fromkeys(op_types.split(), function))
            return function

        return register

    return for_op_types
