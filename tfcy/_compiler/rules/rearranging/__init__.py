"""Rules for diagonals, scatters, sorting and other rearrangements."""

from tfcy._compiler.rules.rearranging import scattering  # noqa: F401 (their rules)
