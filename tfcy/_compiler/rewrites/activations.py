"""Makes one operation of each activation that a graph spells out in several ops."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfcy._compiler.primitives.ends import RoundedNumber
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.rewrites.algebra import (
    as_polynomial,
    as_term,
    is_about,
    number_of,
    sole_user,
    sole_users,
)
from tfcy._compiler.rewrites.draft import Draft
from tfcy._compiler.values import FLOAT
from tfcy._ir.node import Node, Value, in_order


class _Form(NamedTuple):
    """The activation `name` is `coefficient * x * (offset + function(polynomial in x))`."""

    name: str
    coefficient: float
    offset: float
    polynomial: tuple[float, ...]


_ROOT_HALF, _TANH_SCALE = math.sqrt(0.5), math.sqrt(2 / math.pi)
_FORMS = {
    "sigmoid": _Form("swish", 1, 0, (0, 1)),
    "erf": _Form("gelu", 0.5, 1, (0, _ROOT_HALF)),
    "erfc": _Form("gelu", 0.5, 0, (0, -_ROOT_HALF)),
    "tanh": _Form("tanh_gelu", 0.5, 1, (0, _TANH_SCALE, 0, 0.044715 * _TANH_SCALE)),
    "minimum": _Form("hard_swish", 1 / 6, 0, (3, 1)),  # which ends a ReLU6
}


def recognize_activations(draft: Draft) -> None:
    """Replace swish, hard swish and both forms of GELU by one Map each.

    Needs every user of a value to run. The Maps that they were made of may be left unused.
    """
    for node in draft.builder.scope:
        form = _FORMS.get(operation_of(node))
        if form is None or node.output().dtype != FLOAT:
            continue
        argument, gate = _argument(node), _with_offset(node.output(), form.offset)
        if argument is None or gate is None:
            continue
        for user in sole_users(gate, 3):
            if x := _gated_value(user, gate, argument, form):
                user.output().replace_with(draft.beside(user).map(form.name, x))
                break


def _argument(function: Node) -> Value | None:
    if operation_of(function) != "minimum":
        return function.inputs[0]
    rectified, limit = function.inputs
    is_relu6 = operation_of(rectified.producer) == "relu" and number_of(limit) == 6
    return rectified.producer.inputs[0] if is_relu6 else None


def _with_offset(value: Value, offset: float) -> Value | None:
    if not offset:
        return value
    user = sole_user(value)
    if user is None or operation_of(user) != "add":
        return None
    return user.output() if offset in map(number_of, user.inputs) else None


def _gated_value(node: Node, gate: Value, argument: Value, form: _Form) -> Value | None:
    """Return `x`, if `node` computes the activation of `x`."""
    coefficient, factors, divisors = as_term(
        node.output(), lambda part: part is node or sole_user(part.output()) is not None
    )
    others = [factor for factor in factors if factor is not gate]
    if divisors or (len(factors), len(others)) != (2, 1):
        return None
    [x] = others
    polynomial = as_polynomial(argument, x) or ()
    if x.shape != node.output().shape or len(polynomial) != len(form.polynomial):
        return None
    parts = (part.primitive for part in in_order([node], {x.producer}))
    error = sum(part.error for part in parts if isinstance(part, RoundedNumber))
    pairs = zip((coefficient, *polynomial), (form.coefficient, *form.polynomial), strict=True)
    return x if all(_may_stand_for(*pair, error) for pair in pairs) else None


def _may_stand_for(number: float, meant: float, error: float) -> bool:
    """`error` is that of a formula's numbers in half precision, which holds simple ones exactly."""
    is_simple = float(2 * meant).is_integer()
    return is_about(number, meant) or (not is_simple and math.isclose(number, meant, rel_tol=error))
