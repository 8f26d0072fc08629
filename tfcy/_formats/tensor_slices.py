"""The geometry of the slices in which a checkpoint stores a partitioned tensor."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfcy.errors import InvalidArgumentError

Box = tuple[tuple[int, int], ...]
"""A part of a tensor, as its start and its end along each axis."""


def whole(shape: tuple[int, ...]) -> Box:
    return tuple([(0, size) for size in shape])


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple([end - start for start, end in box])


def count(box: Box) -> int:
    return math.prod(shape_of(box))


def common(first: Box, second: Box) -> Box:
    """Return the part that two boxes share, which may be empty."""
    pairs = zip(first, second, strict=True)
    return tuple([(max(a, c), max(a, c, min(b, d))) for (a, b), (c, d) in pairs])


def within(inner: Box, outer: Box) -> tuple[Any, ...]:
    """Return the index that gives a view of `inner` in an array that holds `outer`."""
    pairs = zip(inner, outer, strict=True)
    return (*[slice(start - origin, end - origin) for (start, end), (origin, _) in pairs], ...)


def parse(part: str, shape: tuple[int, ...]) -> Box:
    """Read RestoreV2's shape and slice, such as '4 6 0,2:-' for two rows of a 4×6 tensor."""
    if not part:
        return whole(shape)
    number = "[0-9]{1,19}"
    extent = f"(-|{number},{number})"
    if not re.fullmatch(f"({number} )+{extent}(:{extent})*", part):
        raise InvalidArgumentError(f"{part!r} is not a shape and a slice, such as '4 6 0,2:-'")
    *sizes, extents = part.split(" ")
    if tuple(map(int, sizes)) != shape or extents.count(":") + 1 != len(shape):
        raise InvalidArgumentError(f"the slice {part!r} does not match its shape, {shape}")
    box = []
    for text, size in zip(extents.split(":"), shape, strict=True):
        start, length = (0, size) if text == "-" else map(int, text.split(","))
        if start + length > size:
            raise InvalidArgumentError(f"the slice {part!r} ends outside it")
        box.append((start, start + length))
    return tuple(box)


def is_tiled(box: Box, parts: list[Box]) -> bool:
    """Tell whether `parts`, which lie in `box`, cover each of its elements exactly once."""
    if sum(map(count, parts)) != count(box):
        return False
    if len(parts) < 2:
        return True
    # The parts' edges divide the box into cells, of which there are no more than elements.
    edges = [
        {edge: i for i, edge in enumerate(sorted({edge for span in spans for edge in span}))}
        for spans in zip(box, *parts, strict=True)
    ]
    covered = np.zeros([len(numbers) - 1 for numbers in edges], bool)
    for part in parts:
        covered[tuple(slice(n[a], n[b]) for n, (a, b) in zip(edges, part, strict=True))] = True
    return bool(covered.all())


def runs(box: Box, limit: int) -> Iterator[Box]:
    """Split a box into boxes of at most `limit` elements that follow each other in C order."""
    if count(box) <= limit:
        yield box
        return
    (start, end), rest = box[0], box[1:]
    step = max(limit // count(rest), 1)
    for first in range(start, end, step):
        for inner in runs(rest, limit):
            yield ((first, min(first + step, end)), *inner)
