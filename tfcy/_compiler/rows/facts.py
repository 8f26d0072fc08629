"""What may be known about a value that shifts with the batch, and so does not follow the rows.

Such a value has a `Dependence` as its role, so that only a rule that knows the fact can use it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim


class Positions(NamedTuple):
    """Each element is an index into its own row's part of an axis of the size `into`."""

    into: Dim
    shadow: Value
    """A value of the same shape that follows the rows, and so shows whose each element is."""
    is_range: bool = False
    """It is a vector that counts from 0 to `into`."""
    covers: bool = False
    """Each index occurs."""
    slack: int = 0
    """So much may be added to an element."""
    is_pooled: bool = False
    """Rows share the items that it points to, as after `Unique`, so it may only read them."""


class Splits(NamedTuple):
    """It is the row splits of lists that have these lengths."""

    lengths: Value


class Offsets(NamedTuple):
    """Each element is where a list of these lengths starts, plus a number of its own row's."""

    lengths: Value
    is_from_start: bool = True
    is_up_to_end: bool = True
    edge: str = ""
    """'start' or 'end', if it is just that."""


class Mirror(NamedTuple):
    """It is `original`, reversed along its padded axis."""

    original: Value


@dataclass
class Cursor:
    """It is the counter of a loop over the rows, or over a padded axis."""

    length: Dim
    is_in_padding: bool = False
    directions: set[bool] = field(default_factory=set)
    """For each list that the loop reads, whether it is reversed."""


Fact = Positions | Splits | Offsets | Mirror | Cursor
