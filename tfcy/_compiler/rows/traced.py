"""What the proof may know about an op's output: a value, a list, or only its dependence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfcy._compiler.rows.lists import TracedList
from tfcy._compiler.rows.ops import either
from tfcy._compiler.rows.roles import Dependence, Role, strongest
from tfcy._compiler.rows.sizes import varies
from tfcy._compiler.rows.tracer import Tracer
from tfcy._compiler.rules.table import expect
from tfcy._ir.node import Value


class Shapeless(NamedTuple):
    """A value that no rule describes. If `dependence` is None, the rows do not affect it."""

    dependence: Dependence | None


Traced = Value | TracedList | Shapeless


def role_of(b: Tracer, value: Traced) -> Role:
    """Return a role that is None only if nothing about the value depends on the batch."""
    if isinstance(value, Shapeless):
        return value.dependence
    if isinstance(value, TracedList):
        role = None if value.items is None else role_of(b, value.items)
        return b.lost() if role is None and varies(value.length) else role
    return b.lost() if b.roles[value] is None and varies(*value.shape) else b.roles[value]


def outline(b: Tracer, value: Traced) -> object:
    """Return what is known of a value, without the names of its unknown sizes."""
    tensor = value.items if isinstance(value, TracedList) else value
    sizes = None
    if isinstance(tensor, Value):
        sizes = [dim if isinstance(dim, int) or varies(dim) else None for dim in tensor.shape]
    role = role_of(b, value)
    if isinstance(role, Dependence):
        return type(value), sizes, (role.is_certain, role.reduction)
    return type(value), sizes, role


def any_of(b: Tracer, options: Sequence[Traced]) -> Traced:
    """Return a value that describes all of `options`, of which all rows take the same."""
    first, *others = options
    for other in others:
        if other is first:
            continue
        roles = [role_of(b, first), role_of(b, other)]
        if isinstance(first, Value) and isinstance(other, Value):
            is_comparable = any(roles) or len(first.shape) == len(other.shape)
            first = either(b, first, other) if is_comparable else Shapeless(None)
        elif isinstance(first, TracedList) and isinstance(other, TracedList):
            length = first.length if first.length == other.length else b.new_size()
            expect(length == first.length or not varies(first.length, other.length), "")
            expect(not first.is_mapped and not other.is_mapped, "its items are not known")
            filled = [x for x in (first.items, other.items) if x is not None]
            first = TracedList(length, either(b, filled[0], filled[-1]) if filled else None)
        else:
            first = Shapeless(strongest(roles) or (b.lost() if any(roles) else None))
    return first
