"""Parses the part of RE2's syntax that the matcher takes. All else is `Unsupported`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.table import expect
from tfcy._compiler.rules.text.characters import (
    END,
    Characters,
    complement,
    has_all_beyond_ascii,
    in_any_case,
    table,
    union,
)

_MAX_DEPTH = 50
_MAX_COUNT = 1000  # RE2's limit, also for the product of nested counts
_POSIX_CLASSES = {  # the first and the last character of each range
    **{"alnum": "09AZaz", "alpha": "AZaz", "ascii": "\0\x7f", "blank": "\t\t  "},
    **{"cntrl": "\0\x1f\x7f\x7f", "digit": "09", "graph": "!~", "lower": "az", "print": " ~"},
    **{"punct": "!/:@[`{~", "space": "\t\r  ", "upper": "AZ", "word": "09AZ__az"},
    "xdigit": "09AFaf",
}
_PERL_CLASSES = {"d": "09", "s": "\t\n\f\r  ", "w": _POSIX_CLASSES["word"]}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_COUNTS = r"\{(0|[1-9][0-9]{0,7})(?:(,)(0|[1-9][0-9]{0,7})?)?\}"
PLACES = ("A", "z", "^", "$", "b", "B")
"""The ends of the text, those of a line, a word's boundary, and any other place."""


@dataclass(frozen=True)
class OneOf:
    characters: Characters


@dataclass(frozen=True)
class Place:
    kind: str


@dataclass(frozen=True)
class Series:
    parts: tuple[Pattern, ...]


@dataclass(frozen=True)
class Choice:
    branches: tuple[Series, ...]


@dataclass(frozen=True)
class Group:
    inner: Pattern
    number: int


@dataclass(frozen=True)
class Repeat:
    inner: Pattern
    least: int
    most: int | None
    is_greedy: bool


Pattern = OneOf | Place | Series | Choice | Group | Repeat


def parse(source: bytes) -> tuple[Pattern, int]:
    """Return a pattern, and the number of its groups."""
    try:
        parser = _Parser(source.decode())
    except UnicodeDecodeError:
        raise Unsupported("its pattern is not UTF-8") from None
    pattern = parser.alternatives(0)
    parser.check(parser.is_done)
    return pattern, parser.group_count


def _children(pattern: Pattern) -> tuple[Pattern, ...]:
    if isinstance(pattern, Group | Repeat):
        return (pattern.inner,)
    if isinstance(pattern, Choice):
        return pattern.branches
    return pattern.parts if isinstance(pattern, Series) else ()


def _may_be_empty(pattern: Pattern) -> bool:
    if isinstance(pattern, Repeat) and not pattern.least:
        return True
    inner = map(_may_be_empty, _children(pattern))
    return any(inner) if isinstance(pattern, Choice) else all(inner) and type(pattern) is not OneOf


def _nested_count(pattern: Pattern) -> int:
    own = max(pattern.most or pattern.least, 1) if isinstance(pattern, Repeat) else 1
    return own * max(map(_nested_count, _children(pattern)), default=1)


def _endings(pattern: Pattern) -> Iterator[tuple[tuple[Pattern, ...], Characters]]:
    """Yield each set of characters that ends a branch, after the parts that come before it."""
    if isinstance(pattern, OneOf):
        yield (), pattern.characters
    elif isinstance(pattern, Choice):
        for branch in pattern.branches:
            yield from _endings(branch)
    elif isinstance(pattern, Series) and pattern.parts:
        for before, characters in _endings(pattern.parts[-1]):
            yield pattern.parts[:-1] + before, characters


def _check_merging(choice: Choice) -> None:
    """Refuse branches that match more once RE2 has merged them into one set of characters.

    It then adds the Kelvin sign to `[Kk]` and the long s to `[Ss]`, and lets a set that has become
    complete take some malformed sequences.
    """
    merged: dict[tuple[Pattern, ...], list[Characters]] = {}
    for before, characters in _endings(choice):
        merged.setdefault(before, []).append(characters)
    for sets in merged.values():
        may_grow = has_all_beyond_ascii(union(*(x for x in sets if not has_all_beyond_ascii(x))))
        may_grow |= len(sets) > 1 and any(_listed(pair) in sets for pair in ("KKkk", "SSss"))
        expect(not may_grow, "RE2 widens some alternatives of its pattern")


def _listed(ends: str) -> Characters:
    return tuple(ord(end) + i % 2 for i, end in enumerate(ends))


class _Parser:
    def __init__(self, source: str) -> None:
        self._source, self._at = source, 0
        self._flags: frozenset[str] = frozenset()
        self._names: set[str] = set()
        self.group_count = 0

    @property
    def is_done(self) -> bool:
        return self._at == len(self._source)

    def check(self, condition: object) -> None:
        expect(condition, f"its pattern is wrong or not covered, near character {self._at}")

    def _sees(self, regex: str) -> re.Match[str] | None:
        return re.compile(regex, re.DOTALL).match(self._source, self._at)

    def _take(self, regex: str) -> re.Match[str] | None:
        if found := self._sees(regex):
            self._at = found.end()
        return found

    def alternatives(self, depth: int) -> Pattern:
        self.check(depth < _MAX_DEPTH)
        branches = [self._series(depth)]
        while self._take(r"\|"):
            branches.append(self._series(depth))
        if len(branches) == 1:
            return branches[0]
        _check_merging(choice := Choice(tuple(branches)))
        return choice

    def _series(self, depth: int) -> Series:
        parts: list[Pattern] = []
        while not self._sees(r"[|)]|\Z"):
            if quoted := self._take(r"\\Q(.+?)(?:\\E|\Z)"):
                self.check(not quoted[1].startswith(r"\E"))
                *others, atom = (self._literal(ord(letter)) for letter in quoted[1])
                parts += others
            elif flags := self._take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                self._set_flags(flags)
                continue
            else:
                atom = self._atom(depth)
            atom = self._repeated(atom)
            parts += atom.parts if isinstance(atom, Series) else [atom]
        return Series(tuple(parts))

    def _set_flags(self, found: re.Match[str]) -> None:
        self._flags = (self._flags | {*found[1]}) - {*(found[2] or "")}

    def _repeated(self, atom: Pattern) -> Pattern:
        most: int | None
        if mark := self._take("[*+?]"):
            least, most = int(mark[0] == "+"), 1 if mark[0] == "?" else None
        elif counts := self._take(_COUNTS):
            least = int(counts[1])
            most = int(counts[3]) if counts[3] else None if counts[2] else least
        else:
            return atom
        repeat = Repeat(atom, least, most, bool(self._take(r"\?")) == ("U" in self._flags))
        self.check((most is None or least <= most) and _nested_count(repeat) <= _MAX_COUNT)
        # Which match RE2 then prefers depends on how it has simplified the pattern.
        expect(most is not None or not _may_be_empty(atom), "its pattern repeats an empty match")
        return atom if least == most == 1 else repeat

    def _atom(self, depth: int) -> Pattern:
        self.check(not self._sees(r"[*+?]|\{[0-9]"))
        if self._take(r"\("):
            return self._group(depth)
        if self._take(r"\["):
            return OneOf(self._bracketed())
        if self._take(r"\."):
            return OneOf(complement(() if "s" in self._flags else _listed("\n\n")))
        if end := self._take("[$^]"):
            return Place(end[0] if "m" in self._flags else {"^": "A", "$": "z"}[end[0]])
        if place := self._take(r"\\([AzbB])"):
            return Place(place[1])
        named = self._named_class()
        return self._literal(self._character()) if named is None else OneOf(named)

    def _group(self, depth: int) -> Pattern:
        outer, number = self._flags, 0
        if flags := self._take(r"\?([imsU]*)(?:-([imsU]+))?:"):
            self._set_flags(flags)
        else:
            if name := self._take(r"\?P?<([0-9A-Za-z_]+)>"):
                self.check(name[1] not in self._names)
                self._names.add(name[1])
            number = self.group_count = self.group_count + 1
        inner = self.alternatives(depth + 1)
        self.check(self._take(r"\)"))
        self._flags = outer
        return Group(inner, number) if number else inner

    def _literal(self, character: int) -> Pattern:
        return OneOf(self._folded((character, character + 1)))

    def _folded(self, characters: Characters) -> Characters:
        return in_any_case(characters) if "i" in self._flags else characters

    def _bracketed(self) -> Characters:
        is_negated = self._take(r"\^")
        sets: list[Characters] = []
        while not (sets and self._take("]")):
            if posix := self._take(r"\[:(\^?)(.*?):]"):
                self.check(posix[2] in _POSIX_CLASSES)
                named = self._signed(_listed(_POSIX_CLASSES[posix[2]]), bool(posix[1]))
                sets.append(named)
            elif (escaped := self._named_class()) is not None:
                sets.append(escaped)
            else:
                first = self._character()
                last = self._character() if self._take("-(?!])") else first
                self.check(first <= last)
                sets.append(self._folded((first, last + 1)))
        return complement(union(*sets)) if is_negated else union(*sets)

    def _signed(self, characters: Characters, is_negated: bool) -> Characters:
        return complement(self._folded(characters)) if is_negated else self._folded(characters)

    def _named_class(self) -> Characters | None:
        if perl := self._take(r"\\([dswDSW])"):
            return self._signed(_listed(_PERL_CLASSES[perl[1].lower()]), perl[1].isupper())
        if not (found := self._take(r"\\([pP])(?:([A-Z])|\{(\^?)(\w+)\})")):
            return None
        classes, name = {"Any": (0, END), **table("classes")}, found[2] or found[4]
        expect(name in classes, f"the class {name} in its pattern is not covered")
        return self._signed(tuple(classes[name]), (found[1] == "P") != bool(found[3]))

    def _character(self) -> int:
        if octal := self._take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return int(octal[1], 8)
        if digits := self._take(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]{1,8})\})"):
            code = int(digits[1] or digits[2], 16)
            self.check(code < END)
            return code
        if control := self._take(r"\\([afnrtv])"):
            return ord(_CONTROLS[control[1]])
        plain = self._take(r"[^\\]|\\[\0-/:-@\[-`{-\x7f]")
        self.check(plain)
        return ord(self._source[self._at - 1])
