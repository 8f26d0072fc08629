"""Rules for strings."""

from tfcy._compiler.rules.text import (  # noqa: F401 (their rules)
    hashing,
    numerals,
    splitting,
    strings,
    unicode,
)
