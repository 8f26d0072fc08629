"""Integers that are known only in a call, such as the batch size, and arithmetic on them.

An `Expression` is a polynomial with integer coefficients, in a normal form, so that equal ones
compare equal. Its variables are `Atom`s: symbols, and the operations that are not polynomial. A
symbol is at least 1 by default. Whatever can be decided comes out as a plain `int`.

A model's layers repeat the same few calculations, so recent results are cached. That relies on a
symbol's name telling its lower bound, and on the name not looking like a formula.
"""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar, cast


@dataclass(frozen=True, order=True)
class Atom:
    """A variable of a polynomial: a symbol, or one of `OPERATIONS` applied to two sizes."""

    text: str
    operation: str = field(compare=False)  # 'symbol', or a key of OPERATIONS
    operands: tuple[Dim, ...] = field(compare=False, default=())
    lower_bound: int | None = field(compare=False, default=None)  # a lower bound, if there is one
    depth: int = field(compare=False, default=0)
    symbols: frozenset[Dim] = field(compare=False, default=frozenset())  # those in its operands


Monomial = tuple[Atom, ...]
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}
_MAX_TEXT = 200  # nested operations can double a text, again and again, so a long one is hashed
_MAX_DEPTH = 64
_MAX_TERMS = 256
_Function = TypeVar("_Function", bound=Callable[..., object])


def cached(function: _Function) -> _Function:
    """Keep the recent results of a pure function of sizes. Nobody may change a result."""
    return cast("_Function", lru_cache(maxsize=1024, typed=True)(function))


class TooComplex(Exception):
    """An expression is larger than any that a real model's shapes need."""


class Expression:
    """A polynomial that is not constant. `terms` maps each product of atoms to its factor."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        parts = []
        for atoms, factor in sorted(self.terms.items(), reverse=True):
            texts = [atom.text for atom in atoms]
            if factor != 1 or not atoms:
                texts.insert(0, str(factor))
            parts.append("*".join(texts))
        return " + ".join(parts).replace("+ -", "- ")


Dim = int | Expression
Shape = tuple[Dim, ...]


def terms_of(dim: Dim) -> dict[Monomial, int]:
    if isinstance(dim, Expression):
        return dim.terms
    return {(): dim} if dim else {}


@cached
def _add(a: Expression, b: Dim) -> Dim:
    return _sum([*a.terms.items(), *terms_of(b).items()])


@cached
def _multiply(a: Expression, b: Dim) -> Dim:
    return _sum(
        (tuple(sorted(left + right)), x * y)
        for left, x in a.terms.items()
        for right, y in terms_of(b).items()
    )


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """Add up terms. The result is an `int` if no atom is left."""
    total: dict[Monomial, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    if len(total) > _MAX_TERMS or any(len(atoms) > _MAX_TERMS for atoms in total):
        raise TooComplex
    is_constant = total.keys() <= {()}
    return total.get((), 0) if is_constant else _expression(tuple(sorted(total.items())))


@cached
def _expression(terms: tuple[tuple[Monomial, int], ...]) -> Expression:
    """Return the same object for the same terms if possible, since that is quick to compare."""
    return Expression(dict(terms))


def _of_atom(atom: Atom) -> Expression:
    return _expression((((atom,), 1),))


def symbol(name: str, least: int | None = 1) -> Expression:
    """Return the symbol of this name, which must always be given the same `least`."""
    return _of_atom(Atom(name, "symbol", (), least))


def is_symbol(dim: Dim) -> bool:
    if isinstance(dim, int) or len(dim.terms) != 1:
        return False
    [(atoms, factor)] = dim.terms.items()
    return factor == len(atoms) == 1 and atoms[0].operation == "symbol"


@cached
def symbols_in(dim: Dim) -> frozenset[Dim]:
    found: set[Dim] = set()
    for atom in (atom for atoms in terms_of(dim) for atom in atoms):
        if atom.operation == "symbol":
            found.add(_of_atom(atom))
        found |= atom.symbols
    return frozenset(found)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def lower_bound(dim: Dim) -> int | None:
    """Return a lower bound, or None if none is evident."""
    bound = 0
    for atoms, factor in terms_of(dim).items():
        if atoms and factor < 0:
            return None
        for atom in atoms:
            if atom.lower_bound is None or atom.lower_bound < 0:
                return None
            factor *= atom.lower_bound
        bound += factor
    return bound


@cached
def is_at_least(dim: Dim, other: Dim) -> bool:
    """Tell whether `dim >= other` is certain."""
    bound = lower_bound(dim - other)
    return bound is not None and bound >= 0


@cached
def divide_exactly(dim: Dim, divisor: Dim) -> Dim | None:
    """Return the quotient if the division evidently leaves no remainder."""
    if dim == divisor and divisor != 0:
        return 1
    if len(terms_of(divisor)) != 1:
        return None
    [(divisor_atoms, divisor_factor)] = terms_of(divisor).items()
    terms = []
    for atoms, factor in terms_of(dim).items():
        rest = list(atoms)
        for atom in divisor_atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor_factor:
            return None
        terms.append((tuple(rest), factor // divisor_factor))
    return _sum(terms)


def _apply(operation: str, a: Dim, b: Dim, bound: int | None) -> Dim:
    """Compute an operation on integers, or else make it an atom that is at least `bound`."""
    if isinstance(a, int) and isinstance(b, int):
        return OPERATIONS[operation](a, b)
    atoms = (atom for dim in (a, b) for term in terms_of(dim) for atom in term)
    if (depth := 1 + max(atom.depth for atom in atoms)) > _MAX_DEPTH:
        raise TooComplex
    if len(text := f"{operation}({a}, {b})") > _MAX_TEXT:
        text = f"{operation}(#{hashlib.sha256(text.encode()).hexdigest()[:32]})"
    inside = symbols_in(a) | symbols_in(b)
    return _of_atom(Atom(text, operation, (a, b), bound, depth, inside))


@cached
def floordiv(a: Dim, b: Dim) -> Dim:
    """Divide as Python does. `b` must not be 0."""
    if (quotient := divide_exactly(a, b)) is not None:
        return quotient
    bound = lower_bound(a)
    is_positive = is_at_least(b, 1)
    if bound is None or bound < 0 or not is_positive:
        return _apply("floordiv", a, b, None)
    return _apply("floordiv", a, b, bound // b if isinstance(b, int) else 0)


@cached
def mod(a: Dim, b: Dim) -> Dim:
    if divide_exactly(a, b) is not None:
        return 0
    return _apply("mod", a, b, 0 if is_at_least(b, 1) else None)


@cached
def minimum(a: Dim, b: Dim) -> Dim:
    if is_at_least(a, b):
        return b
    if is_at_least(b, a):
        return a
    first, second = lower_bound(a), lower_bound(b)
    return _apply("min", a, b, None if first is None or second is None else min(first, second))


@cached
def maximum(a: Dim, b: Dim) -> Dim:
    if is_at_least(a, b):
        return a
    if is_at_least(b, a):
        return b
    bounds = [bound for bound in (lower_bound(a), lower_bound(b)) if bound is not None]
    return _apply("max", a, b, max(bounds, default=None))
