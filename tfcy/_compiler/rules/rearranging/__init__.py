"""Rules for diagonals, scatters, sorting and other rearrangements."""

from tfcy._compiler.rules.rearranging import (  # noqa: F401 (their rules)
    cells,
    decoding,
    diagonals,
    frozen,
    linear_algebra,
    ordering,
    scattering,
    sequences,
)
