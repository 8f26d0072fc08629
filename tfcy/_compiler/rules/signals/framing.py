"""Rules for frames and windows of signals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.primitives.frames import Frames
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.row_kernel import RowKernel
from tfcy._compiler.primitives.views import Broadcast, Reshape, base_of
from tfcy._compiler.rules.signals.parts import by_own_rule, on_elements
from tfcy._compiler.rules.table import axis_in, expect, rule, size, special_rule
from tfcy._compiler.values import FLOAT, INT32, INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import is_at_least, minimum

_MAX_DEPTH = 12  # of the arithmetic that is followed back


class _Grid(NamedTuple):
    """Integers that grow evenly along each axis. The step along an axis of size 1 is 0."""

    first: int
    steps: tuple[int, ...]


def _may_cut_frames(node: Node, inputs: Sequence[Value]) -> bool:
    source = inputs[1].producer
    is_made = operation_of(source) == "add" or isinstance(source.primitive, ConstantValue)
    is_plain = inputs[0].known is None and not node.attr("batch_dims").i
    return is_made and is_plain and len(inputs[1].shape) == 2


@special_rule("GatherV2", when=_may_cut_frames)
def _frame(b: Builder, node: Node, x: Value, indices: Value, along: Value) -> Value:
    """Make a view of the gather in `tf.signal.frame`.

    A view moves nothing. Nor can it fail, so a mel matrix, whose edges are frames, is a weight.
    """
    axis, (count, length) = axis_in(size(along), len(x.shape)), indices.shape
    grid = _as_grid(b, indices, _MAX_DEPTH)
    if grid and not grid.first and 0 <= grid.steps[0] < 2**31 and grid.steps[1] == (length != 1):
        end = ((count - 1) * grid.steps[0] + length) * minimum(count, 1)
        most = minimum(x.shape[axis], 2**31)  # Below this, no index has wrapped around.
        if not is_at_least(end, most + 1):
            b.assume(most, end, "a frame is out of range")
            shape = (*x.shape[:axis], count, length, *x.shape[axis + 1 :])
            return b.add(Frames(axis, grid.steps[0]), [x], x.dtype, shape)
    return by_own_rule(b, node, x, indices, along)


def _as_grid(b: Builder, x: Value, depth: int) -> _Grid | None:
    """Describe integers that follow from constants and ranges, if they form a grid."""
    node, name = x.producer, operation_of(x.producer)
    if x.dtype not in (INT32, INT64) or 0 in x.shape or not depth:
        return None
    if isinstance(node.primitive, ConstantValue):
        return _constant_grid(node.primitive.constant.read().astype(INT64))
    may_count = len(x.shape) == 1 and isinstance(base_of(x).producer.primitive, RowKernel)
    if may_count and x is b.count_to(x.shape[0]):
        return _Grid(0, (1,))
    is_view = isinstance(node.primitive, Reshape | Broadcast)
    if not is_view and name not in ("add", "multiply", "to_i32"):
        return None
    grids = []
    for source in node.inputs:
        if (grid := _as_grid(b, source, depth - 1)) is None:
            return None
        grids.append(grid)
    if is_view:
        return _viewed(grids[0], node)
    if name == "add":
        steps = map(int.__add__, grids[0].steps, grids[1].steps)
        return _Grid(grids[0].first + grids[1].first, tuple(steps))
    if name == "multiply":
        factor, other = sorted(grids, key=lambda grid: any(grid.steps))
        scaled = tuple(factor.first * step for step in other.steps)
        return None if any(factor.steps) else _Grid(factor.first * other.first, scaled)
    return grids[0]


def _constant_grid(array: np.typing.NDArray[np.int64]) -> _Grid | None:
    differences = [np.diff(array, axis=axis) for axis in range(array.ndim)]
    steps = tuple(int(each.flat[0]) if each.size else 0 for each in differences)
    is_even = all((each == step).all() for each, step in zip(differences, steps, strict=True))
    is_small = array.min() > -(2**31) and array.max() < 2**31
    return _Grid(int(array.flat[0]), steps) if is_even and is_small else None


def _viewed(grid: _Grid, view: Node) -> _Grid | None:
    """Follow a broadcast, or a reshape that only turns a vector along another axis."""
    old, new = view.inputs[0].shape, view.output().shape
    added = len(new) - len(old)
    if isinstance(view.primitive, Broadcast):  # A size that is not fixed may stand for 1.
        is_sure = all(dim in (1, wide) for dim, wide in zip(old, new[added:], strict=True))
        return _Grid(grid.first, (0,) * added + grid.steps) if is_sure else None
    if any(len(shape) - shape.count(1) > 1 for shape in (old, new)):
        return None
    return _Grid(grid.first, tuple(0 if dim == 1 else sum(grid.steps) for dim in new))


@rule("BesselI0e")
def _bessel(b: Builder, node: Node, x: Value) -> Value:
    expect(x.dtype == FLOAT, "it is not in float32")
    return on_elements(b, "scaled_bessel", [x], FLOAT)
