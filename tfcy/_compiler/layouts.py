"""Where a value's elements are: a buffer, an offset, and a stride for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tfcy._compiler.values import measured_in
from tfcy._ir.symbols import Dim, Shape, cached, minimum, product

NO_LIMIT = 2**63 - 1


@dataclass(eq=False)
class Buffer:
    """A block of memory that steps read or write. Encoding decides where it is."""

    kind: str
    """'input', 'weight', 'result', 'temporary', 'alias' for a place in another, or 'grown' for one
    without a shape, whose size the steps that write it choose."""
    dtype: np.dtype[Any]
    shape: Shape
    source: Any = None  # the position of an input or a result, a weight's node, an alias's buffer
    limit: Dim = NO_LIMIT  # the most bytes that it may have, if those are measured

    @property
    def has_slot(self) -> bool:
        """Whether it is outside the arena, because only the run finds out its size."""
        return self.kind == "grown" or any(map(measured_in, self.shape))

    @property
    def owner(self) -> Buffer:
        return self.source.owner if self.kind == "alias" else self

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Layout:
    """A strided view of a buffer. The offset and the strides count elements."""

    buffer: Buffer
    offset: Dim
    shape: Shape
    strides: Shape

    @classmethod
    def of(cls, buffer: Buffer) -> Layout:
        """Return the contiguous layout of a whole buffer."""
        return cls.dense(buffer, buffer.shape)

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape) -> Layout:
        return cls(buffer, 0, shape, _dense_strides(shape, 1))

    @property
    def nbytes(self) -> Dim:
        return product(self.shape) * self.buffer.dtype.itemsize

    def is_dense_from(self, axis: int) -> bool:
        """Tell whether the elements along this axis and the later ones are contiguous."""
        runs = merge_loops(self.shape[axis:], [self.strides[axis:]])
        return all(strides == [1] for _, strides in runs) and len(runs) <= 1

    @property
    def has_dense_rows(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def is_whole_buffer(self) -> bool:
        return self.is_dense_from(0) and product(self.shape) == product(self.buffer.shape)

    def transposed(self, order: Sequence[int]) -> Layout:
        shape, strides = (
            tuple(items[axis] for axis in order) for items in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def sliced(self, starts: Shape, steps: Sequence[int], shape: Shape) -> Layout:
        offset = sum((a * b for a, b in zip(starts, self.strides, strict=True)), self.offset)
        strides = tuple(a * b for a, b in zip(steps, self.strides, strict=True))
        return Layout(self.buffer, offset, shape, strides)

    def narrowed(self, axis: int, start: Dim, size: Dim) -> Layout:
        """Return the slice of `size` elements from `start` along one axis."""
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return replace(self, offset=self.offset + start * self.strides[axis], shape=shape)

    def broadcast(self, shape: Shape) -> Layout:
        added = len(shape) - len(self.shape)
        strides = [
            stride if dim == size else stride * minimum(dim - 1, 1)  # 0 for a size of 1
            for dim, stride, size in zip(self.shape, self.strides, shape[added:], strict=True)
        ]
        return replace(self, shape=shape, strides=(*[0] * added, *strides))

    def reshaped(self, shape: Shape) -> Layout | None:
        """Return a view of this shape, or None if the elements would have to move."""
        runs = merge_loops(self.shape, [self.strides])
        if len(runs) <= 1:
            innermost = runs[0][1][0] if runs else 1
            return replace(self, shape=shape, strides=_dense_strides(shape, innermost))
        strides: list[Dim] = []
        covered: Dim = 1  # how much of the last run the new axes have taken
        for dim in reversed(shape):
            strides.append(runs[-1][1][0] * covered if runs else 0)
            covered *= dim
            if runs and covered == runs[-1][0]:
                runs.pop()
                covered = 1
        return None if runs else replace(self, shape=shape, strides=tuple(reversed(strides)))


@cached
def _dense_strides(shape: Shape, innermost: Dim) -> Shape:
    strides = [innermost]
    for dim in reversed(shape):
        strides.append(strides[-1] * dim)
    return tuple(reversed(strides[:-1]))


def merge_loops(shape: Shape, strides: Sequence[Shape]) -> list[tuple[Dim, list[Dim]]]:
    """Return the fewest loops that visit the same elements of several arrays in the same order.

    Each is a length, and a stride for each array.
    """
    loops: list[tuple[Dim, list[Dim]]] = []
    for axis, dim in enumerate(shape):
        steps = [own[axis] for own in strides]
        if dim == 1:
            continue
        if loops and all(
            outer == step * dim for outer, step in zip(loops[-1][1], steps, strict=True)
        ):
            loops[-1] = loops[-1][0] * dim, steps
        else:
            loops.append((dim, steps))
    return loops


_Loops = list[tuple[Dim, Dim]]  # the length and the stride of each


class Matrices(NamedTuple):
    """Matrices whose rows and columns each take up to three loops, as patches of images do."""

    layout: Layout  # which has only the batch's strides
    rows: _Loops
    columns: _Loops


def as_matrices(layout: Layout, shape: Shape) -> Matrices | None:
    """View `layout` as matrices of this shape, or return None if its elements must move."""
    groups: list[_Loops] = []
    start = 0
    for dim in shape:
        stop = start
        while product(layout.shape[start:stop]) != dim:
            stop += 1
            if stop > len(layout.shape):
                return None
        loops = merge_loops(layout.shape[start:stop], [layout.strides[start:stop]])
        groups.append([(length, stride) for length, [stride] in loops] or [(1, 0)])
        start = stop
    *batch, rows, columns = groups
    if any(len(loops) > 1 for loops in batch) or max(len(rows), len(columns)) > 3:
        return None
    strides = tuple(stride for [(_, stride)] in batch)
    return Matrices(Layout(layout.buffer, layout.offset, shape, strides), rows, columns)
