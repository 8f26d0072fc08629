"""`Formulas`: the table from which the runner works out a program's numbers. See `runner.h`."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from tfcy._compiler.refusals import Unsupported
from tfcy._cpu.program import FORMULA_RULES
from tfcy._ir.symbols import Atom, Dim, Shape, terms_of

_LEAVES = {FORMULA_RULES[name] for name in ("dimension", "constant", "measured")}
_UPDATE_FIELDS = 4


class Formulas:
    """The formulas, in an order in which they can be evaluated. Each method returns a position.

    `measured` has the symbols that steps measure, in the order of those steps.
    """

    def __init__(self, inputs: Sequence[Shape], measured: Sequence[Dim] = ()) -> None:
        self._formulas: dict[tuple[int, int, int], int] = {}
        self._positions: dict[Dim, int] = {}
        self._symbols: dict[Atom, int] = {}
        self._update_count = len(measured)
        given: dict[Dim, int] = {
            dim: self.apply("dimension", position, axis)
            for position, shape in enumerate(inputs)
            for axis, dim in enumerate(shape)
            if not isinstance(dim, int)
        }
        self.of(0)  # the runner takes a constant for the end of the dimensions
        given |= {dim: self.apply("measured", number) for number, dim in enumerate(measured)}
        for dim, position in given.items():
            [[atom]] = terms_of(dim)
            self._symbols[atom] = position
            if atom.lower_bound is not None:
                self.require(dim - atom.lower_bound)

    def apply(self, rule: str, a: int, b: int = 0) -> int:
        return self._formulas.setdefault((FORMULA_RULES[rule], a, b), len(self._formulas))

    def combine(self, rule: str, positions: Iterable[int]) -> int:
        return reduce(lambda a, b: self.apply(rule, a, b), positions)

    def require(self, condition: Dim) -> int:
        position = self.of(condition)
        return self.apply("require", position, position)

    def of(self, dim: Dim) -> int:
        """Return the position of the formula that computes `dim`."""
        if (position := self._positions.get(dim)) is not None:
            return position
        if isinstance(dim, int):
            if not -(2**63) <= dim < 2**63:
                raise Unsupported("a size overflows int64")
            self._positions[dim] = self.apply("constant", dim)
        else:
            terms = [
                self.combine("multiply", [self.of(factor), *map(self._atom, atoms)])
                for atoms, factor in terms_of(dim).items()
            ]
            self._positions[dim] = self.combine("add", terms)
        return self._positions[dim]

    def _atom(self, atom: Atom) -> int:
        if atom.operation == "symbol":
            return self._symbols[atom]
        return self.apply(atom.operation, *map(self.of, atom.operands))

    def encode(self, words: list[int]) -> tuple[bytes, bytes, bytes]:
        """Return the formulas, the words, and the updates, for which both are put in order."""
        formulas, words, updates = self._by_update(words)
        return (
            np.array(formulas, np.int64).tobytes(),
            np.array(words, np.int32).tobytes(),
            np.array(updates, np.int32).tobytes(),
        )

    def _by_update(
        self, words: list[int]
    ) -> tuple[list[tuple[int, int, int]], list[int], list[int]]:
        """Give each formula to the last of the measurements that it needs, or to -1 for none."""
        formulas = list(self._formulas)
        if not self._update_count:
            return formulas, words, []
        levels: list[int] = []
        for rule, a, b in formulas:
            if rule in _LEAVES:
                levels.append(a if rule == FORMULA_RULES["measured"] else -1)
            else:
                levels.append(max(levels[a], levels[b]))
        order = sorted(range(len(formulas)), key=levels.__getitem__)
        moved = {old: new for new, old in enumerate(order)}
        changing = sorted((levels[word], at) for at, word in enumerate(words) if levels[word] >= 0)
        sorted_levels = sorted(levels)
        updates: list[int] = []
        for level in range(self._update_count):
            updates += (bisect_left(sorted_levels, x) for x in (level, level + 1))
            start = _UPDATE_FIELDS * self._update_count
            updates += (start + bisect_left(changing, (x, 0)) for x in (level, level + 1))
        return (
            [
                (rule, a, b) if rule in _LEAVES else (rule, moved[a], moved[b])
                for rule, a, b in map(formulas.__getitem__, order)
            ],
            [moved[word] for word in words],
            updates + [at for _, at in changing],
        )
