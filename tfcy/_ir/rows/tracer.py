"""`Tracer`: a builder that records where the rows of the batch are in each value."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tfcy._ir import symbols
from tfcy._ir.node import Value
from tfcy._ir.primitives import FLOAT, TYPE_NAMES, Builder, sizes_in
from tfcy._ir.symbols import Dim, Shape, divide_exactly, product

ROWS = symbols.symbol("rows")
AxisMap = Mapping[int, int]
"""The axis of the result that each axis of an input becomes. Along any other, elements mix."""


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
    """'and', 'maximum' or 'minimum', if the value is just that reduction over the rows."""


Role = Rows | Dependence | None
"""How a value relates to the rows. None: all rows share it, and none affects it."""

_ORDER_KEEPING_CASTS = ("to_i64", "to_f32")


def has_rows(dim: Dim) -> bool:
    return ROWS in symbols.symbols_in(dim)


def strongest(roles: Sequence[Role]) -> Dependence | None:
    """Return the first certain dependence among `roles`, or else the first of any kind."""
    dependences = [role for role in roles if isinstance(role, Dependence)]
    return max(dependences, key=lambda dependence: dependence.is_certain, default=None)


class Tracer(Builder):
    """A builder that gives each value a `Role`. It takes any dtype, since nothing is run."""

    def __init__(self) -> None:
        super().__init__()
        self.roles: dict[Value, Role] = {}
        self._numbers = itertools.count()

    def new_size(self) -> Dim:
        """Return a symbol for a size that is not known, but does not depend on the rows."""
        return symbols.symbol(f"size {next(self._numbers)}")

    def new_shape(self, shape: Sequence[int | None]) -> Shape:
        """Return `shape` with a new symbol for each size that is None."""
        return tuple(self.new_size() if size is None else size for size in shape)

    def given(self, dtype: Any, shape: Shape) -> Value:
        """Add a value without inputs. If its shape has the rows, each has its own elements."""
        value = self.opaque([], [], dtype, shape)
        if axes := _row_axes(shape):
            self.roles[value] = Rows(axes[0], 1) if _is_multiple(shape, axes) else self.lost()
        return value

    def opaque(
        self, inputs: Sequence[Value], axes: Sequence[AxisMap], dtype: Any, shape: Shape
    ) -> Value:
        """Add a value of which nothing is known but the axes along which it follows its inputs."""
        maps = tuple(tuple(own.items()) for own in axes)
        return self._add("Opaque", inputs, dtype, shape, (next(self._numbers), maps))

    def cast(self, x: Value, dtype: Any) -> Value:
        if dtype in TYPE_NAMES and x.dtype in TYPE_NAMES:
            return super().cast(x, dtype)
        return self.add("Map", [x], dtype, x.shape, "cast")

    def matmul(self, a: Value, b: Value) -> Value:
        return self.cast(super().matmul(self.cast(a, FLOAT), self.cast(b, FLOAT)), a.dtype)

    def _check_dtype(self, dtype: Any) -> None:
        pass

    def _add(
        self, op: str, inputs: Sequence[Value], dtype: Any, shape: Shape, params: Hashable
    ) -> Value:
        value = super()._add(op, inputs, dtype, shape, params)
        if value not in self.roles:
            self.roles[value] = self._role(op, inputs, shape, params)
        return value

    def lost(self) -> Dependence:
        """Return the role of a value whose rows cannot be followed through the current op."""
        return Dependence(f"the rows cannot be followed through {self.source}")

    def _role(self, op: str, inputs: Sequence[Value], shape: Shape, params: Any) -> Role:
        roles = [self.roles[x] for x in inputs]
        if dependence := strongest(roles):
            return dependence._replace(reduction=_reduction_after(op, params, inputs[0], roles))
        role = self._follow(op, inputs, shape, params)
        is_certain = isinstance(role, Dependence) and role.is_certain
        if not is_certain and any(map(has_rows, sizes_in(op, params))):
            return Dependence(f"{self.source} uses the number of rows")
        return role

    def _follow(self, op: str, inputs: Sequence[Value], shape: Shape, params: Any) -> Role:
        """Return the role of a primitive's value, if no input depends on other rows."""
        roles = [self.roles[x] for x in inputs]
        axes = _row_axes(shape)
        traced = [(i, role) for i, role in enumerate(roles) if isinstance(role, Rows)]
        if op == "Broadcast" and axes and not traced:
            return Rows(axes[0], None) if _is_multiple(shape, axes) else self.lost()
        if not traced:
            return self.lost() if axes else None
        if op == "Reshape":
            return self._reshaped(inputs[0].shape, traced[0][1], shape, axes)

        targets = {_axis_map(op, params, inputs, i, shape).get(role.axis) for i, role in traced}
        outers = {role.outer for _, role in traced} - {None}
        if None in targets or len(targets) > 1 or len(outers) > 1 or len(axes) > 1:
            # To count the rows, or to stack two batches, need not mix them.
            if not outers or op == "Concat":
                return self.lost()
            return Dependence(
                f"{self.source} combines rows", True, _reduction_of(op, params, inputs[0])
            )
        if set(axes) != targets or not _is_multiple(shape, axes):
            return self.lost()
        return Rows(axes[0], next(iter(outers), None))

    def _reshaped(self, old: Shape, role: Rows, shape: Shape, axes: list[int]) -> Role:
        """Return where the rows are after a reshape. `axes` are the new axes that have rows."""
        before = product(old[: role.axis]) * (role.outer or 1)
        outer = divide_exactly(before, product(shape[: axes[0]])) if axes else None
        if outer is None or not _is_multiple(shape, axes):
            return self.lost()
        if divide_exactly(shape[axes[0]], outer * ROWS) is None:
            return self.lost()
        is_uniform = role.outer is None and old[role.axis] == shape[axes[0]] and outer == 1
        return Rows(axes[0], None if is_uniform else outer)


def _row_axes(shape: Shape) -> list[int]:
    return [axis for axis, dim in enumerate(shape) if has_rows(dim)]


def _is_multiple(shape: Shape, axes: list[int]) -> bool:
    """Tell whether one axis has the rows, and has the same number of elements for each."""
    each = divide_exactly(shape[axes[0]], ROWS)
    return len(axes) == 1 and each is not None and not has_rows(each)


def _axis_map(op: str, params: Any, inputs: Sequence[Value], i: int, shape: Shape) -> AxisMap:
    """Return the `AxisMap` of a primitive's input `i`."""
    own = inputs[i].shape
    aligned = {axis: axis + len(shape) - len(own) for axis in range(len(own))}
    match op:
        case "Map" | "Broadcast":
            return aligned
        case "Transpose":
            return {source: axis for axis, source in enumerate(params)}
        case "Slice":
            return {a: a for a in aligned if params[1][a] == 1 and own[a] == shape[a]}
        case "Concat":
            return {axis: axis for axis in aligned if axis != params}
        case "Pad":
            return {axis: axis for axis in aligned if params[axis] == (0, 0)}
        case "Bucketize":
            return {} if i else aligned
        case "Patches" | "Window":
            return {} if i else {0: 0}
        case "Rows":
            return {0: 0}
        case "Columns":
            return {0: 0, 2: 1}
        case "Product":
            return {axis: to for axis, to in aligned.items() if axis != len(own) - 1 - i}
        case "Gather":
            return {0: 0, 1: 2} if i else {0: 0, 1: 1, 3: 3}
    return dict(params[1][i])


def _reduction_of(op: str, params: Any, x: Value) -> str:
    """Return the name of a primitive's reduction if a check may look through it, or else ''.

    Floats do not count, since one row's NaN could hide the greatest value of the others.
    """
    if op == "Rows":
        name = params[0]
    elif op == "Columns":
        name = params
    else:
        return ""
    return name if name in ("and", "maximum", "minimum") and x.dtype.kind in "bi" else ""


def _reduction_after(op: str, params: Any, x: Value, roles: Sequence[Role]) -> str:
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
    if op in ("Reshape", "Broadcast") or _reduction_of(op, params, x) == reductions[0]:
        return reductions[0] or ""
    if op != "Map":
        return ""
    if params in _ORDER_KEEPING_CASTS and x.dtype.kind == "i":
        return reductions[0] or ""
    if params in ("less", "less_equal") and reductions in (["maximum", None], [None, "minimum"]):
        return "and"
    return "and" if params in ("and", "check") and set(reductions) <= {"and", None} else ""
