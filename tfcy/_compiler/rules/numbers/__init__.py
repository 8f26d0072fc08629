"""Rules for more arithmetic, and the less usual dtypes."""

from tfcy._compiler.rules.numbers import casting, counting, einsum, formulas, quantizing  # noqa: F401 (their rules)
