"""Rules for scatters, and updates of slices and rows."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.arrays import as_shape
from tfcy._compiler.rules.picking import Cut, cuts_of, ignores_bad_indices
from tfcy._compiler.rules.table import dtype_attr, expect, measured_sizes, rule, static_int, verify
from tfcy._compiler.values import BOOL, COMPLEX, INT32, INT64, STRING
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product

_COMBINATIONS = ("Update", "Add", "Sub", "Min", "Max", "Mul", "Div")  # as scattering.c numbers them
_ONLY_COMBINED_BY = {STRING: ("Update",), BOOL: ("Update", "Add"), COMPLEX: _COMBINATIONS[:3]}


def scatter(
    b: Builder, how: str, x: Value, indices: Value, updates: Value, skips_bad: bool = False
) -> Value:
    """Return `x` with `updates` at the coordinates on the last axis of `indices`, taken in order.

    `how` is one of `_COMBINATIONS`.
    """
    expect(how in _ONLY_COMBINED_BY.get(x.dtype, _COMBINATIONS), "it is not covered on this dtype")
    expect(how != "Div" or x.dtype.kind == "f", "it divides integers")
    if indices.dtype != INT32:
        indices = b.cast(indices, INT64)
    depth = static_int(indices.shape[-1])
    wanted = (*indices.shape[:-1], *x.shape[depth:])
    reason = "the updates must have the shape {}, not {}"
    verify(
        depth <= len(x.shape) and len(wanted) == len(updates.shape), reason, wanted, updates.shape
    )
    for dims in zip(wanted, updates.shape, strict=True):
        b.unify(*dims)
    count, width = product(indices.shape[:-1]), product(x.shape[depth:])
    b.require(product(x.shape), symbols.minimum(count * depth, 1), "it has indices, but is empty")
    if 0 in x.shape:
        return x
    verify(1 <= depth <= 7, "an index has {} coordinates, which is not in [1, 7]", depth)
    rows = b.reshape(x, (*x.shape[:depth], width))
    inputs = [rows, b.reshape(indices, (count, depth)), b.reshape(updates, (count, width))]
    parameters = [_COMBINATIONS.index(how), skips_bad]
    [result] = b.invoke("scatter", inputs, [(x.dtype, rows.shape)], parameters, not skips_bad)
    return b.reshape(result, x.shape)


@rule("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
def _tensor_scatter(b: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    verify(x.shape and indices.shape and updates.shape, "its inputs must be at least vectors")
    verify(len(indices.shape) > 1 or indices.shape == (0,), "its indices must be at least a matrix")
    how = node.op.removeprefix("TensorScatter") if node.op != "ScatterNd" else "Add"
    return scatter(b, how, x, indices, updates, ignores_bad_indices(node))


@rule("ScatterNd")
def _scatter_nd(b: Builder, node: Node, indices: Value, updates: Value, shape: Value) -> Value:
    verify(len(shape.shape) == 1, "its shape is no vector")
    zeros = b.fill(0, updates.dtype, as_shape(b, measured_sizes(b, shape)))
    return _tensor_scatter(b, node, zeros, indices, updates)


def assign_slice(b: Builder, node: Node, x: Value, bounds: Sequence[Value], new: Value) -> Value:
    """Return `x` with `new` in the strided slice that `bounds` and the masks of `node` describe."""
    cuts, shape = cuts_of(b, node, x.shape, bounds, measures_indices=True)
    if 0 in shape:
        return x
    extra = max(len(new.shape) - len(shape), 0)
    for own, wanted in zip(new.shape[::-1], (*shape[::-1], *[1] * extra), strict=False):
        b.require_broadcastable(own, wanted)
    new = b.broadcast(b.reshape(new, new.shape[extra:]), shape)
    while cuts and cuts[-1] == Cut(0, 1, x.shape[len(cuts) - 1]):
        cuts.pop()
    width = product(x.shape[len(cuts) :])
    rows = b.reshape(x, (*x.shape[: len(cuts)], width))
    inputs = [rows, b.reshape(new, (*(cut.length for cut in cuts), width))]
    parameters = [number for cut in cuts for number in (cut.start, cut.step)]
    [result] = b.invoke("assign_slice", inputs, [(x.dtype, rows.shape)], parameters, can_fail=False)
    return b.reshape(result, x.shape)


@rule("TensorStridedSliceUpdate")
def _update_slice(b: Builder, node: Node, x: Value, *others: Value) -> Value:
    return assign_slice(b, node, x, others[:3], others[3])


@rule("InplaceUpdate InplaceAdd InplaceSub")
def _update_rows(b: Builder, node: Node, x: Value, rows: Value, updates: Value) -> Value:
    """Update a copy. TensorFlow overwrites `x`, so no other op may read that."""
    source = node.inputs[0]
    is_fresh = source.producer.op.startswith(("DeepCopy", "Empty", "Inplace"))
    expect(is_fresh and len(source.users) == 1, "it overwrites a tensor that others may read")
    verify(x.shape and len(rows.shape) == 1, "it needs rows and a vector of indices")
    if 0 in x.shape:
        return x
    wrapped = b.map("mod", rows, b.scalar(x.shape[0], rows.dtype))
    how = node.op.removeprefix("Inplace")
    return scatter(b, how, x, b.reshape(wrapped, (*rows.shape, 1)), updates)


@rule("Empty")
def _empty(b: Builder, node: Node, shape: Value) -> Value:
    verify(len(shape.shape) == 1, "its shape is no vector")
    return b.fill(0, dtype_attr(node, "dtype"), as_shape(b, measured_sizes(b, shape)))


@rule("DeepCopy")
def _deep_copy(b: Builder, node: Node, x: Value) -> Value:
    return x
