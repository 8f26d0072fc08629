"""Rules for more arithmetic, and the less usual dtypes."""

from tfcy._compiler.rules.numbers import casting, formulas  # noqa: F401 (their rules)
