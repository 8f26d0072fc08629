"""Turns a pattern into the tables that the matcher in routines/text/matching.c runs."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from tfcy._compiler.rules.table import expect
from tfcy._compiler.rules.text.characters import Characters, has_all_beyond_ascii, ranges_of
from tfcy._compiler.rules.text.regex_syntax import (
    PLACES,
    Choice,
    Group,
    OneOf,
    Pattern,
    Place,
    Repeat,
    Series,
)
from tfcy._compiler.values import BOOL, INT32
from tfcy._ir.constant import Array

_TAKE, _FORK, _JUMP, _CHECK, _MARK, _ACCEPT = range(6)
_MAX_COST = 50_000  # which is well below the size at which RE2 refuses a pattern
_MAX_FORKS = 2048  # The matcher needs a bit for each, at each byte that a match looks at.


class Tables(NamedTuple):
    instructions: Array
    sets: Array
    """Each has a bit for each ASCII character, the number of its bounds, and those."""
    first_bytes: Array
    """Whether a match may begin at each byte."""


def tables_for(pattern: Pattern, groups: Container[int]) -> Tables:
    """Return the tables for a matcher that records where `groups` are."""
    assembler = _Assembler(groups)
    assembler.emit(pattern)
    assembler.add(_ACCEPT)
    sets = np.array(assembler.sets or [0], np.uint32).view(INT32)
    return Tables(np.array(assembler.instructions, INT32), sets, assembler.first_bytes())


class _Assembler:
    def __init__(self, groups: Container[int]) -> None:
        self.instructions: list[list[int]] = []
        self.sets: list[int] = []
        self._groups = groups
        self._offsets: dict[Characters, int] = {}
        self._cost = self._fork_count = 0

    def add(self, kind: int, operand: int = 0) -> list[int]:
        """Add an instruction: its kind, the next one, an operand, and a fork's other branch."""
        self.instructions.append([kind, len(self.instructions) + 1, operand, 0])
        return self.instructions[-1]

    def _fork(self) -> list[int]:
        self._fork_count += 1
        expect(self._fork_count <= _MAX_FORKS, "its pattern is too large")
        return self.add(_FORK, self._fork_count - 1)

    def _branch_off(self, fork: list[int], target: int, is_preferred: bool) -> None:
        fork[1], fork[3] = (target, fork[1]) if is_preferred else (fork[1], target)

    def emit(self, pattern: Pattern) -> None:
        self._cost += 1 + (len(pattern.characters) if isinstance(pattern, OneOf) else 0)
        expect(self._cost <= _MAX_COST, "its pattern is too large")
        match pattern:
            case OneOf(characters):
                self.add(_TAKE, self._offset(characters))
            case Place(kind):
                self.add(_CHECK, PLACES.index(kind))
            case Series(parts):
                for part in parts:
                    self.emit(part)
            case Group(inner, number) if number in self._groups:
                self.add(_MARK, 2 * number)
                self.emit(inner)
                self.add(_MARK, 2 * number + 1)
            case Group(inner):
                self.emit(inner)
            case Choice():
                self._emit_choice(pattern)
            case Repeat():
                self._emit_repeat(pattern)

    def _emit_choice(self, choice: Choice) -> None:
        jumps = []
        for branch in choice.branches[:-1]:
            fork = self._fork()
            self.emit(branch)
            jumps.append(self.add(_JUMP))
            self._branch_off(fork, len(self.instructions), False)
        self.emit(choice.branches[-1])
        for jump in jumps:
            jump[1] = len(self.instructions)

    def _emit_repeat(self, repeat: Repeat) -> None:
        skips = []
        for count in range(max(repeat.least, 1) if repeat.most is None else repeat.most):
            if count >= repeat.least:
                skips.append(self._fork())
            start = len(self.instructions)
            self.emit(repeat.inner)
        if repeat.most is None:
            self._branch_off(self._fork(), start, repeat.is_greedy)
        for skip in skips:
            self._branch_off(skip, len(self.instructions), not repeat.is_greedy)

    def _offset(self, characters: Characters) -> int:
        if characters not in self._offsets:
            self._offsets[characters] = len(self.sets)
            ranges = ((min(start, 128), min(end, 128)) for start, end in ranges_of(characters))
            bits = sum(2**end - 2**start for start, end in ranges)
            # In RE2 such a set also takes forms that are too long or too large, which count as END.
            bounds = characters[:-1] if has_all_beyond_ascii(characters) else characters
            self.sets += [*(bits >> 32 * i & 0xFFFFFFFF for i in range(4)), len(bounds), *bounds]
        return self._offsets[characters]

    def first_bytes(self) -> Array:
        flags, sets = np.zeros(256, BOOL), {at: x for x, at in self._offsets.items()}
        pending, seen = [0], set()
        while pending:
            if (position := pending.pop()) in seen:
                continue
            seen.add(position)
            kind, following, operand, other = self.instructions[position]
            if kind == _ACCEPT:
                return np.ones(256, BOOL)
            if kind == _TAKE:
                for start, end in ranges_of(sets.pop(operand, ())):
                    flags[start : min(end, 128)] = True
                    flags[0xC2:] |= end > 128
            else:
                pending += [following, other] if kind == _FORK else [following]
        return flags
