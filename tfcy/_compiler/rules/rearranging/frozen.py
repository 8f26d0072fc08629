"""Rules for the ops that TensorFlow 1's tools leave in frozen graphs.

Limits: `Dequantize` takes only constants of 8 or 16 bits, with one range for the whole tensor. The
fused convolutions take one image at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.table import RULES, constant_number, dtype_attr, expect, rule, verify
from tfcy._compiler.values import BOOL, FLOAT, INT64, STRING
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product


def _as_op(b: Builder, op: str, inputs: Sequence[Value], **attrs: Any) -> Value:
    """Apply the rule of another op. Each of `attrs` is an AttrValue."""
    node = Node(b.source, op)
    node.changed_attrs.update(attrs)
    result: Value = RULES[op](b, node, *inputs)  # type: ignore[assignment]
    return result


@rule("FusedResizeAndPadConv2D")
def _resize_and_convolve(b: Builder, node: Node, x: Value, size: Value, *others: Value) -> Value:
    corners = node.attr("resize_align_corners")
    x = _as_op(b, "ResizeBilinear", [x, size], align_corners=corners, T=node.attr("T"))
    return _pad_and_convolve(b, node, x, *others)


@rule("FusedPadConv2D")
def _pad_and_convolve(b: Builder, node: Node, x: Value, paddings: Value, kernel: Value) -> Value:
    expect(dtype_attr(node, "T") == FLOAT, "it is not on float32")
    expect(len(x.shape) == len(kernel.shape) == 4 and 0 not in x.shape, "it has no images")
    b.assume(1, x.shape[0], "TensorFlow gives the first image's result for the others too")
    padded = _as_op(b, "MirrorPad", [x, paddings], mode=node.attr("mode"))
    b.unify(padded.shape[0], x.shape[0])
    b.unify(b.unify(padded.shape[3], x.shape[3]), kernel.shape[2])
    attrs = {name: node.attr(name) for name in ("T", "strides", "padding")}
    return _as_op(b, "Conv2D", [padded, kernel], **attrs)


@rule("Dequantize")
def _dequantize(b: Builder, node: Node, x: Value, *ends: Value) -> Value:
    source, numbers = x.producer.primitive, list(map(constant_number, ends))
    if not isinstance(source, ConstantValue) or None in numbers or node.attr("axis").i != -1:
        raise Unsupported("its levels are no constant with one range")
    expect(x.dtype.itemsize < 4 and dtype_attr(node, "dtype") == FLOAT, "its dtypes are unusual")
    levels = source.constant.read().view(x.dtype[0])
    (low, high), limits, mode = (
        np.array(numbers, FLOAT),
        np.iinfo(levels.dtype),
        node.attr("mode").s,
    )
    expect(np.isfinite(numbers).all() and low <= high, "its range is unusual")
    floats = b.cast(b.constant(levels), FLOAT)
    if mode == b"SCALED":
        step = high / np.float32(limits.max)
        if limits.min:
            step = max(step, low / np.float32(limits.min + node.attr("narrow_range").b))
        return b.map("multiply", floats, float(step))
    step = (high - low) / np.float32(limits.max - limits.min)
    if mode == b"MIN_FIRST" and step:  # which makes 0 one of the levels
        low = np.float32(np.trunc(float(low / step) + np.copysign(0.5, low))) * step
    counted = b.map("subtract", floats, limits.min)
    return b.map("add", b.map("multiply", counted, float(step)), float(low))


@rule("ParallelConcat")
def _concat_rows(b: Builder, node: Node, *parts: Value) -> Value:
    for part in parts:
        verify(part.shape, "its inputs are scalars")
        b.unify(part.shape[0], 1)
    return b.concat(parts, 0)


@rule("ToBool")
def _to_bool(b: Builder, node: Node, x: Value) -> Value:
    if x.shape:
        return b.map("less", 0, b.scalar(product(x.shape), INT64))
    expect(x.dtype != STRING, "it tests a string")
    return b.cast(x, BOOL)
