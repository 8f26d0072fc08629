"""The roles that a value can have, and how a primitive passes them on along one axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.map import Map
from tfcy._compiler.primitives.views import Broadcast, Reshape
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim, Shape, cached, divide_exactly, product

Finder = Callable[[Dim], list[Dim]]
"""Returns the symbols in a size that mark the axis to follow."""


class Rows(NamedTuple):
    """The role of a value in which each row has its own part, which no other row affects."""

    axis: int
    outer: Dim | None
    """The axis holds the batch this many times. None: the value is the same all along it."""


class Dependence(NamedTuple):
    """The role of a value that may depend on other rows, and does if `is_certain`."""

    reason: str
    is_certain: bool = False
    reduction: str = ""
    """'and', 'or', 'maximum' or 'minimum', if the value is just that reduction over the rows."""
    may_be_size: bool = False
    """It may only size or partition a buffer, as the longest row does, and so prove nothing."""


Role = Rows | Dependence | None
"""How a value relates to the rows. None: all rows share it, and none affects it."""

LOST, MIXED = Dependence("lost"), Dependence("mixed", is_certain=True)
_ORDER_KEEPING_CASTS = ("to_i64", "to_f32")


def strongest(roles: Sequence[Role]) -> Dependence | None:
    """Return the first certain dependence among `roles`, or else the first of any kind."""
    dependences = [role for role in roles if isinstance(role, Dependence)]
    if not dependences:
        return None
    return max(dependences, key=lambda x: (x.is_certain, not x.may_be_size))


def same_axes(count: int, shift: int = 0) -> dict[int, int]:
    """Return the `AxisMap` that keeps the first `count` axes, moved by `shift`."""
    return {axis: axis + shift for axis in range(count)}


@cached
def by_shape(shape: Shape, find: Finder, outer: Dim | None = 1) -> Role:
    """Return the role of a value that follows whichever axis its shape has the symbol in."""
    axes = [axis for axis, dim in enumerate(shape) if find(dim)]
    if not axes:
        return None
    each = divide_exactly(shape[axes[0]], find(shape[axes[0]])[0])
    return Rows(axes[0], outer) if len(axes) == 1 and each is not None and not find(each) else LOST


def follow(
    primitive: Primitive, inputs: Sequence[Value], roles: Sequence[Role], shape: Shape, find: Finder
) -> Role:
    """Return the role of a primitive's value, if no input has a dependence."""
    place = by_shape(shape, find, None)
    traced = [(i, role) for i, role in enumerate(roles) if isinstance(role, Rows)]
    if not traced:
        return place if place is None or isinstance(primitive, Broadcast) else LOST
    if isinstance(primitive, Reshape):
        if not isinstance(place, Rows):
            return LOST
        return _reshaped(inputs[0].shape, traced[0][1], shape, place.axis, find)

    targets = {primitive.row_map(inputs, i, shape).get(role.axis) for i, role in traced}
    outers = {role.outer for _, role in traced} - {None}
    axes = [dim for dim in shape if find(dim)]
    if None in targets or len(targets) > 1 or len(outers) > 1 or len(axes) > 1:
        # To count the rows, or to stack two batches, need not mix them.
        return LOST if not outers or isinstance(primitive, Concat) else MIXED
    if not isinstance(place, Rows) or {place.axis} != targets:
        return LOST
    return Rows(place.axis, next(iter(outers), None))


@cached
def _reshaped(old: Shape, role: Rows, shape: Shape, axis: int, find: Finder) -> Role:
    """Return where the rows are after a reshape that puts their symbol into `axis`."""
    before = product(old[: role.axis]) * (role.outer or 1)
    outer = divide_exactly(before, product(shape[:axis]))
    if outer is None or divide_exactly(shape[axis], outer * find(shape[axis])[0]) is None:
        return LOST
    is_uniform = role.outer is None and old[role.axis] == shape[axis] and outer == 1
    return Rows(axis, None if is_uniform else outer)


def reduction_of(primitive: Primitive, x: Value, kinds: str) -> str:
    """Return the name of a primitive's reduction if a check may look through it, or else ''.

    Only the dtypes of these `kinds` count.
    """
    name = primitive.reduction()
    return name if name in ("and", "or", "maximum", "minimum") and x.dtype.kind in kinds else ""


def reduction_after(primitive: Primitive, x: Value, roles: Sequence[Role], kinds: str) -> str:
    """Follow a reduction over the batch through a primitive, as far as the condition of a check.

    A check such as `max(ids) < size` holds for a batch only if it holds for each row, so it is no
    reason to keep requests apart.
    """
    reductions: list[str | None] = []
    for role in roles:
        if isinstance(role, Dependence):
            reductions.append(role.reduction)
        else:
            reductions.append(None if role is None else "rows")
    is_plain_view = isinstance(primitive, Reshape | Broadcast)
    if is_plain_view or reduction_of(primitive, x, kinds) == reductions[0]:
        return reductions[0] or ""
    if not isinstance(primitive, Map):
        return ""
    name = primitive.operation
    if name in _ORDER_KEEPING_CASTS and x.dtype.kind == "i":
        return reductions[0] or ""
    if name in ("less", "less_equal") and reductions in (["maximum", None], [None, "minimum"]):
        return "and"
    return "and" if name in ("and", "check") and set(reductions) <= {"and", None} else ""
