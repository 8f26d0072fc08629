"""The primitives that show the same elements in another arrangement, and a plain copy."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfcy._compiler.layouts import Layout, Matrices, as_matrices
from tfcy._compiler.primitives.base import AxisMap, Primitive, aligned_axes, inputs_of, primitive_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.steps import copy_step
from tfcy._compiler.values import MAX_KNOWN, inverse_permutation, is_static
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, is_at_least, product


class View(Primitive):
    """It has one input, whose memory it shows with other strides if it can."""

    may_outgrow_inputs = True
    takes_empty = True
    only_moves = True


class Rearrangement(View):
    """A view that shows each element of its input exactly once."""

    def undo(self, node: Node, layout: Layout) -> Layout | None:
        """Return a layout of its result as one of its input, or None if strides cannot do that."""
        raise NotImplementedError


def views_behind(value: Value) -> Iterator[Node]:
    """Yield the views from `value` back to its base."""
    while isinstance(value.producer.primitive, View):
        yield value.producer
        value = value.producer.inputs[0]


def base_of(value: Value) -> Value:
    """Return the value whose memory a view shows."""
    while isinstance(value.producer.primitive, View):
        value = value.producer.inputs[0]
    return value


class Reshape(Rearrangement):
    """It has no row map: the proof works out from the two shapes where the rows go."""

    def is_read_in_parts(self, node: Node) -> bool:
        """Patches as a matrix would be a large copy, so products reshape them image by image."""
        [x], matrix = node.inputs, node.output()
        return is_row_for_each_patch(x, matrix) and _may_stay(matrix)

    def evaluate(self, call: Call, node: Node) -> Array:
        [x] = inputs_of(call, node)
        return x if self.is_read_in_parts(node) else x.reshape(call.shape(node))

    def lower(self, emitter: Emitter, node: Node) -> Layout | None:
        [x], value = node.inputs, node.output()
        layout = emitter.layouts[x]
        if viewed := layout.reshaped(value.shape):
            return viewed
        dense = emitter.new(x)
        if not emitter.redirect(x, dense):
            if value.users and _may_stay(value) and as_matrices(layout, value.shape):
                return None  # its users find it through `matrices_of`
            emitter.compute(copy_step(dense, layout))
        return dense.reshaped(value.shape)

    def undo(self, node: Node, layout: Layout) -> Layout | None:
        return layout.reshaped(node.inputs[0].shape)


def _may_stay(reshaped: Value) -> bool:
    """Tell whether all users of a `Reshape` can read its input where that is."""
    return all(primitive_of(user).patches_input == at for user, at in reshaped.users)


def matrices_of(emitter: Emitter, x: Value) -> Matrices:
    """Return where a primitive's `patches_input` is."""
    layout = emitter.layouts.get(x) or emitter.layouts[x.producer.inputs[0]]
    matrices = as_matrices(layout, x.shape)
    assert matrices is not None
    return matrices


_RESHAPE = Reshape()


def reshape(b: Building, x: Value, shape: Sequence[Dim]) -> Value:
    """Reshape `x`. The caller must have checked that the number of elements stays."""
    shape = tuple(shape)
    if x.known is not None and is_static(shape):
        return b.from_known(x.known.reshape(shape), x.dtype)
    if isinstance(x.producer.primitive, Reshape):
        x = x.producer.inputs[0]
    return x if x.shape == shape else b.add(_RESHAPE, [x], x.dtype, shape)


class Broadcast(View):
    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return aligned_axes(inputs[position], shape)

    def evaluate(self, call: Call, node: Node) -> Array:
        return np.broadcast_to(inputs_of(call, node)[0], call.shape(node))

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        return emitter.layouts[node.inputs[0]].broadcast(node.output().shape)


_BROADCAST = Broadcast()


def broadcast(b: Building, x: Value, shape: Shape) -> Value:
    """Broadcast `x`. The caller must have checked that each size is 1 or that of `shape`."""
    if x.shape == shape:
        return x
    if x.known is not None and is_static(shape) and is_at_least(MAX_KNOWN, product(shape)):
        return b.from_known(np.broadcast_to(x.known, shape), x.dtype)  # type: ignore[arg-type]
    return b.add(_BROADCAST, [x], x.dtype, shape)


class Transpose(Rearrangement):
    order: tuple[int, ...]

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {source: axis for axis, source in enumerate(self.order)}

    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[0].transpose(self.order)

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        return emitter.layouts[node.inputs[0]].transposed(self.order)

    def undo(self, node: Node, layout: Layout) -> Layout:
        return layout.transposed(inverse_permutation(self.order))


def transpose(b: Building, x: Value, order: Sequence[int]) -> Value:
    shape = tuple(x.shape[axis] for axis in order)
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return b.reshape(x, shape)
    if x.known is not None:
        return b.from_known(x.known.transpose(order), x.dtype)
    return b.add(Transpose(tuple(order)), [x], x.dtype, shape)


class Slice(View):
    """It has a start and a step for each axis. Its shape says where each ends."""

    starts: Shape
    steps: tuple[int, ...]

    def sizes(self) -> Sequence[Dim]:
        return self.starts

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        own = inputs[0].shape
        return {a: a for a, step in enumerate(self.steps) if step == 1 and own[a] == shape[a]}

    def evaluate(self, call: Call, node: Node) -> Array:
        onward = map(slice, map(call.size, self.starts), itertools.repeat(None), self.steps)
        return inputs_of(call, node)[0][tuple(onward)][tuple(map(slice, call.shape(node)))]

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        return emitter.layouts[node.inputs[0]].sliced(self.starts, self.steps, node.output().shape)


def strided_slice(
    b: Building, x: Value, starts: Shape, steps: tuple[int, ...], shape: Shape
) -> Value:
    """Take a strided slice. The caller must have checked that it lies within `x`."""
    if shape == x.shape and all(step == 1 for step in steps):
        return x
    if x.known is not None and is_static(starts + shape) and 0 not in shape:
        known = x.known
        for axis, numbers in enumerate(zip(starts, steps, shape, strict=True)):
            start, step, size = map(operator.index, numbers)  # type: ignore[arg-type]
            known = known.take(start + step * np.arange(size), axis)
        return b.from_known(known, x.dtype)
    return b.add(Slice(starts, steps), [x], x.dtype, shape)


def slice_axis(b: Building, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
    before, after = axis, len(x.shape) - axis - 1
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
    return b.slice(
        x,
        (0,) * before + (start,) + (0,) * after,
        (1,) * before + (step,) + (1,) * after,
        shape,
    )


class Patches(View):
    """Images, seen as [N, H, W, taps down, taps across, C], or volumes with one more of each.

    Each parameter has a number for each axis of space.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return {0: 0}

    def is_read_in_parts(self, node: Node) -> bool:
        return True

    def evaluate(self, call: Call, node: Node) -> Array:
        [images] = inputs_of(call, node)
        shape, rank = call.shape(node), len(self.strides)
        spans = [
            (n - 1) * gap + 1 for n, gap in zip(shape[rank + 1 :], self.dilations, strict=False)
        ]
        windows = np.lib.stride_tricks.sliding_window_view(images, spans, (*range(1, rank + 1),))
        steps = (slice(None, None, step) for step in (1, *self.strides, *self.dilations))
        return np.moveaxis(windows, rank + 1, -1)[tuple(steps)][tuple(map(slice, shape))]

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        images = emitter.layouts[node.inputs[0]]
        if not images.has_dense_rows:  # a product reads each pixel many times
            images = emitter.copied(images)
        first, *spatial, last = images.strides
        between_patches = map(operator.mul, spatial, self.strides)
        between_taps = map(operator.mul, spatial, self.dilations)
        strides = (first, *between_patches, *between_taps, last)
        return replace(images, shape=node.output().shape, strides=strides)


def is_row_for_each_patch(x: Value, matrix: Value) -> bool:
    """Tell whether `x` is the patches of images, and its reshaped `matrix` has them as rows."""
    is_patches = isinstance(x.producer.primitive, Patches) and len(x.shape) == 6
    return is_patches and matrix.shape[1:] == (product(x.shape[3:]),)


class Copy(Primitive):
    """Its input, in contiguous memory of its own."""

    takes_empty = True
    only_moves = True

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        return aligned_axes(inputs[position], shape)

    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[0].copy()

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        return emitter.copied(emitter.layouts[node.inputs[0]])


def copy(b: Building, x: Value) -> Value:
    return b.add(Copy(), [x], x.dtype, x.shape)
