"""Rules for strings."""

from tfcy._compiler.rules.text import (  # noqa: F401 (their rules)
    decoding,
    hashing,
    numerals,
    regexes,
    splitting,
    strings,
    unicode,
)
