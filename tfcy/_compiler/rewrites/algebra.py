"""Reads Maps as formulas, so that a rewrite finds one however a library has spelled it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.views import Broadcast, Reshape, base_of
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product

_MAX_DEPTH = 6  # Looking no further back keeps each rewrite linear in the size of the graph.
_ARITHMETIC: dict[str, Callable[..., float]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "divide")},
    **{name: getattr(np, name) for name in ("negative", "sqrt", "power")},
    "to_f32": float,
}


def unbroadcast(value: Value) -> Value:
    while isinstance(value.producer.primitive, Broadcast):
        value = value.producer.inputs[0]
    return value


def unreshaped(value: Value) -> Value:
    return value.producer.inputs[0] if isinstance(value.producer.primitive, Reshape) else value


def sole_user(value: Value) -> Node | None:
    users = {user for user, _ in value.users} if len(value.users) <= 3 else ()
    return next(iter(users)) if len(users) == 1 else None


def sole_users(value: Value, count: int) -> Iterator[Node]:
    """Yield the sole user of `value`, then that of its result, and so on, up to `count`."""
    while count and (user := sole_user(value)):
        yield user
        value, count = user.output(), count - 1


def number_of(value: Value, depth: int = _MAX_DEPTH) -> float | None:
    """Return the number that all elements of `value` are, if that follows from constants."""
    node = base_of(value).producer
    if product(node.output().shape) != 1:
        return None
    if isinstance(node.primitive, ConstantValue):
        return float(node.primitive.constant.read().item())
    name = operation_of(node)
    if not depth or name not in _ARITHMETIC or node.output().dtype.kind != "f":
        return None
    numbers = [number_of(x, depth - 1) for x in node.inputs]
    if None in numbers:
        return None
    with np.errstate(all="ignore"):
        return float(np.float32(_ARITHMETIC[name](*numbers)))


def is_about(number: float | None, expected: float) -> bool:
    """Tell whether two numbers differ by no more than a few roundings in float32."""
    return number is not None and math.isclose(number, expected, rel_tol=3e-7)


class Term(NamedTuple):
    """`coefficient` times the product of `factors`, over that of `divisors`, with broadcasting."""

    coefficient: float
    factors: tuple[Value, ...] = ()
    divisors: tuple[Value, ...] = ()


def as_term(value: Value, may_open: Callable[[Node], bool], depth: int = _MAX_DEPTH) -> Term:
    """Take `value` apart, through those products and quotients that `may_open` accepts."""
    value = unbroadcast(value)
    if (number := number_of(value)) is not None and math.isfinite(number) and number:
        return Term(number)
    node, name = value.producer, operation_of(value.producer)
    if name not in ("multiply", "divide", "negative") or not depth or not may_open(node):
        return Term(1, (value,))
    parts = [as_term(x, may_open, depth - 1) for x in node.inputs]
    a, b = parts if len(parts) == 2 else (*parts, Term(-1))
    if name == "divide":
        return Term(a.coefficient / b.coefficient, a.factors + b.divisors, a.divisors + b.factors)
    return Term(a.coefficient * b.coefficient, a.factors + b.factors, a.divisors + b.divisors)


def as_polynomial(value: Value, x: Value, depth: int = _MAX_DEPTH) -> list[float] | None:
    """Return the coefficients of `value` as a polynomial in `x`, from the constant on."""
    if value is x:
        return [0, 1]
    if (number := number_of(value)) is not None:
        return [number]
    name = operation_of(value.producer)
    if name not in ("add", "multiply", "divide", "negative") or not depth:
        return None
    parts = [as_polynomial(operand, x, depth - 1) for operand in value.producer.inputs]
    a, b = parts if len(parts) == 2 else (*parts, [-1.0])
    if a is None or b is None:
        return None
    if name == "divide":
        return [c / b[0] for c in a] if len(b) == 1 and b[0] else None
    result = [0.0] * (max(len(a), len(b)) if name == "add" else len(a) + len(b) - 1)
    if name == "add":
        for power, c in (*enumerate(a), *enumerate(b)):
            result[power] += c
        return result
    for i, c in enumerate(a):
        for j, d in enumerate(b):
            result[i + j] += c * d
    return result
