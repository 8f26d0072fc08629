"""Rules for comparing, cutting and joining strings."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.table import (
    axis_in,
    measured_size,
    rule,
    sizes,
    special_rule,
    verify,
)
from tfcy._compiler.rules.text.operands import broadcast_together, choice, for_each, same_shape
from tfcy._compiler.values import BOOL, INT32, STRING
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product
from tfcy.errors import UnimplementedError

_UNITS = (b"BYTE", b"UTF8_CHAR")


def _on_strings(node: Node, inputs: Sequence[Value]) -> bool:
    return inputs[0].dtype == STRING


@special_rule("Equal NotEqual", when=_on_strings)
def _compare(b: Builder, node: Node, x: Value, y: Value) -> Value:
    try:
        inputs, shape = broadcast_together(b, [x, y])
    except Invalid:
        if b.for_kernels or node.attr("incompatible_shape_error").b:
            raise
        return b.scalar(node.op == "NotEqual", BOOL)
    return b.invoke("compare_strings", inputs, [(BOOL, shape)], [node.op == "Equal"], False)[0]


@rule("StringLength")
def _length(b: Builder, node: Node, x: Value) -> Value:
    return for_each(b, "string_lengths", [x], INT32, [choice(node, "unit", *_UNITS)])


@rule("StringStrip")
def _strip(b: Builder, node: Node, x: Value) -> Value:
    return for_each(b, "strip_strings", [x], STRING)


@rule("Substr")
def _substring(b: Builder, node: Node, x: Value, position: Value, length: Value) -> Value:
    own = same_shape(b, position.shape, length.shape, "pos and len should have the same shape")
    inputs, shape = broadcast_together(b, [x, b.reshape(position, own), b.reshape(length, own)])
    if own and len(shape) > 2:
        try:
            same_shape(b, x.shape, own, "its inputs differ in rank")
        except Invalid:
            reason = f"Substr broadcast not implemented for {len(shape)} dimensions"
            raise Invalid(reason, UnimplementedError) from None
    return b.invoke("substrings", inputs, [(STRING, shape)], [choice(node, "unit", *_UNITS)])[0]


@special_rule("Add", when=_on_strings)
def _concatenate(b: Builder, node: Node, x: Value, y: Value) -> Value:
    inputs, shape = broadcast_together(b, [x, y])
    return b.invoke("join_inputs", [b.strings(b""), *inputs], [(STRING, shape)], can_fail=False)[0]


@rule("StringJoin")
def _join(b: Builder, node: Node, *parts: Value) -> Value:
    if not parts:
        return b.strings(b"")
    shape = max((x.shape for x in parts), key=len)
    for x in parts:
        if x.shape:
            shape = same_shape(b, shape, x.shape, "Input shapes do not match")
    inputs = [b.strings(node.attr("separator").s), *parts]
    return b.invoke("join_inputs", inputs, [(STRING, shape)], can_fail=False)[0]


@rule("ReduceJoin")
def _reduce_join(b: Builder, node: Node, x: Value, along: Value) -> Value:
    axes = [axis_in(axis, len(x.shape)) for axis in sizes(along, 0, 1)]
    verify(len(set(axes)) == len(axes), "Duplicate reduction dimension in {}", axes)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    counts = [product(x.shape[axis] for axis in group) for group in (kept, axes)]
    rows = b.reshape(b.transpose(x, kept + axes[::-1]), counts)  # the first axis is joined first
    shape = [x.shape[axis] for axis in kept]
    if node.attr("keep_dims").b:
        shape = [1 if axis in axes else dim for axis, dim in enumerate(x.shape)]
    inputs = [b.strings(node.attr("separator").s), rows]
    return b.invoke("join_rows", inputs, [(STRING, shape)], can_fail=False)[0]


@rule("UnsortedSegmentJoin")
def _join_segments(b: Builder, node: Node, x: Value, segments: Value, count: Value) -> Value:
    rank = len(segments.shape)
    verify(rank and not count.shape, "it needs segment_ids with an axis, and a scalar count")
    outer = same_shape(
        b, x.shape[:rank], segments.shape, "inputs must start with segment_ids.shape"
    )
    limit, inner = measured_size(b, count), x.shape[rank:]
    b.require(limit, 0, "Number of segments must be non-negative but got {}")
    rows = b.reshape(x, (product(outer), product(inner)))
    inputs = [b.strings(node.attr("separator").s), rows, segments]
    return b.invoke("join_segments", inputs, [(STRING, (limit, *inner))])[0]
