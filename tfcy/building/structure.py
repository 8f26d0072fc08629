"""Nests of lists, tuples and dicts, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfcy.errors import InvalidArgumentError

_MAX_DEPTH = 100

Layout = Any
"""Hashable. None for a leaf, and else a container's type, sorted keys, items' layouts and keys."""


def flatten(nest: Any, sequences: tuple[type, ...] = (list, tuple)) -> tuple[list[Any], Layout]:
    """A dict's items come in the order of their sorted keys, so that equal dicts agree."""
    leaves: list[Any] = []
    return leaves, _flatten(nest, sequences, leaves, 0)


def _flatten(nest: Any, sequences: Any, leaves: list[Any], depth: int) -> Layout:
    if depth > _MAX_DEPTH:
        raise InvalidArgumentError(f"the value is nested deeper than {_MAX_DEPTH}")
    if isinstance(nest, sequences):
        parts = [_flatten(item, sequences, leaves, depth + 1) for item in nest]
        return type(nest), None, tuple(parts), None
    if isinstance(nest, Mapping):
        keys = tuple(sorted(nest, key=lambda key: key if type(key) is str else repr(key)))
        parts = [_flatten(nest[key], sequences, leaves, depth + 1) for key in keys]
        return dict, keys, tuple(parts), tuple(nest)
    leaves.append(nest)
    return None


def pack(layout: Layout, leaves: Iterable[Any]) -> Any:
    return _pack(layout, iter(leaves))


def _pack(layout: Layout, leaves: Iterator[Any]) -> Any:
    if layout is None:
        return next(leaves)
    kind, keys, parts, order = layout
    items = [_pack(part, leaves) for part in parts]
    if keys is not None:
        by_key = dict(zip(keys, items, strict=True))
        return {key: by_key[key] for key in order}
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def paths(layout: Layout, prefix: str = "") -> list[str]:
    """Name each leaf by the keys and positions that lead to it."""
    if layout is None:
        return [prefix]
    kind, keys, parts, _ = layout
    steps = keys or getattr(kind, "_fields", None) or range(len(parts))
    return [
        path
        for step, part in zip(steps, parts, strict=True)
        for path in paths(part, f"{prefix}_{step}" if prefix else str(step))
    ]


def outline(layout: Layout) -> Layout:
    """Return what two layouts share if they differ only in lists against tuples, or keys' order."""
    return layout and (layout[1], tuple(map(outline, layout[2])))
