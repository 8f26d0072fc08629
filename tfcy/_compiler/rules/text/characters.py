"""Unicode's tables as TensorFlow has them, and sets of characters."""

from __future__ import annotations

import json
import zlib
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

TABLES = Path(__file__).with_name("characters.bin")
"""This is written by tools/make_character_tables.py. Python's own tables vary with its version."""
END = 0x110000

Characters = tuple[int, ...]
"""A set, as the first character of each range and the first one after it, in ascending order."""


@cache
def _tables() -> Any:
    return json.loads(zlib.decompress(TABLES.read_bytes()))


def table(name: str) -> Any:
    return _tables()[name]


def ranges_of(characters: Characters) -> Iterable[tuple[int, int]]:
    return zip(characters[::2], characters[1::2], strict=True)


def union(*sets: Characters) -> Characters:
    bounds: list[int] = []
    for start, end in sorted(pair for characters in sets for pair in ranges_of(characters)):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], end)
        else:
            bounds += start, end
    return tuple(bounds)


def complement(characters: Characters) -> Characters:
    return tuple(sorted({0, END} ^ {*characters}))


def in_any_case(characters: Characters) -> Characters:
    """Add the characters that a regular expression takes for the same if it ignores case."""
    keys, groups = table("folding")
    others = (
        (other, other + 1)
        for start, end in ranges_of(characters)
        for group in groups[bisect_left(keys, start) : bisect_left(keys, end)]
        for other in group
    )
    return union(characters, *others)


def has_all_beyond_ascii(characters: Characters) -> bool:
    return bool(characters) and characters[-1] == END and characters[-2] <= 0x80
