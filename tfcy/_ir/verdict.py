"""What the proof that rows are independent can find."""

from __future__ import annotations

import enum
from typing import NamedTuple


class RowStatus(enum.Enum):
    """What the analysis has found out about the rows of a run."""

    INDEPENDENT = enum.auto()
    UNPROVEN = enum.auto()
    DEPENDENT = enum.auto()
    SHAPE_MISMATCH = enum.auto()
    """An output does not have one row for each row of the inputs."""
    PADDED = enum.auto()
    """A table's rows affect each other only by how far an output is padded."""
    NEEDS_TWO_ROWS = enum.auto()
    """A table's rows are independent, provided that no run has just one."""


class Verdict(NamedTuple):
    """A status, with the reason if the rows are not independent."""

    status: RowStatus
    reason: str = ""
