"""Pieces of error messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

_MOST_NAMES_LISTED = 20


def list_names(names: Iterable[object]) -> str:
    """Quote the first few names, so that a huge graph cannot make a huge message."""
    names = list(names)
    shown = ", ".join(map(repr, names[:_MOST_NAMES_LISTED])) or "none"
    hidden = len(names) - _MOST_NAMES_LISTED
    return f"{shown} and {hidden} more" if hidden > 0 else shown


def format_shape(shape: Sequence[int | None] | None) -> str:
    return "unknown" if shape is None else str(tuple(shape))
