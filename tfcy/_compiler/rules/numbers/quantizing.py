"""Rules for fake quantization.

Each of these ops rounds in its own way, and one step of difference would move an element to another
level. So the operations below keep TensorFlow's order.

Limits: `QuantizeAndDequantizeV2` and `V4` take a given range for each channel, as their
documentation says, though TensorFlow 2.22 refuses that.
"""

from __future__ import annotations

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.table import (
    constant_number,
    dtype_attr,
    expect,
    rule,
    size,
    static_int,
    verify,
)
from tfcy._compiler.values import DOUBLE, FLOAT
from tfcy._ir.node import Node, Value


@rule("FakeQuantWithMinMaxArgs")
def _with_attributes(b: Builder, node: Node, x: Value) -> Value:
    least, most = node.attr("min").f, node.attr("max").f
    verify(least < most, "min has to be smaller than max, was: {} >= {}", least, most)
    return _on_levels(b, node, x, b.scalar(least, FLOAT), b.scalar(most, FLOAT))


@rule("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _with_tensors(b: Builder, node: Node, x: Value, least: Value, most: Value) -> Value:
    rank = int(node.op.endswith("PerChannel"))
    verify(len(x.shape) >= rank, "its input is a scalar")
    for bound in (least, most):
        verify(len(bound.shape) == rank, "min and max must be rank {}, not {}", rank, bound.shape)
        if rank:
            b.unify(x.shape[-1], bound.shape[0])
    is_unset = b.map("and", b.map("equal", least, 0), b.map("equal", most, 0))
    return b.map("select", is_unset, 0, _on_levels(b, node, x, least, most))


def _on_levels(b: Builder, node: Node, x: Value, least: Value, most: Value) -> Value:
    """Round to evenly spaced levels, whose range has been nudged so that 0 is one of them."""
    f, bits = b.map, node.attr("num_bits").i
    verify(2 <= bits <= 16, "num_bits must be between 2 and 16, inclusive")
    first, last = int(node.attr("narrow_range").b), 2**bits - 1
    width = f("subtract", most, least)
    step, inverse = f("divide", width, last - first), f("divide", last - first, width)
    zero = f("clamp", f("subtract", first, f("divide", least, step)), first, last)
    whole = f("floor", zero)
    zero = f("select", f("less", f("subtract", zero, whole), 0.5), whole, f("add", whole, 1))
    least, most = (f("multiply", f("subtract", end, zero), step) for end in (first, last))
    offset = f("floor", f("add", f("multiply", f("negative", least), inverse), 0.5))
    x = f("subtract", f("clamp", x, least, most), least)
    x = f("divide", x, step) if node.op.endswith("Vars") else f("multiply", x, inverse)
    return f("snap", x, offset, step)


@rule("QuantizeAndDequantize QuantizeAndDequantizeV2")
@rule("QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def _symmetric(b: Builder, node: Node, x: Value, *settings: Value) -> Value:
    """Round to the multiples of one step, the least with which the levels span the range."""
    expect(dtype_attr(node, "T") in (FLOAT, DOUBLE), "it is on halves")
    f, is_signed, is_given = b.map, node.attr("signed_input").b, node.attr("range_given").b
    bits = static_int(size(settings[2])) if len(settings) == 3 else node.attr("num_bits").i
    verify(0 < bits < 63 - is_signed, "num_bits is out of range: {}", bits)
    axis = node.attr("axis").i if settings else -1
    verify(axis < len(x.shape), "there is no axis {} among {}", axis, len(x.shape))
    expect(axis >= -1 and (x.shape or len(settings) < 3), "its axis does not fit")
    if is_given:
        ends = settings[:2] or [
            b.scalar(node.attr(f"input_{k}").f, x.dtype) for k in ("min", "max")
        ]
        least, most = _given_range(b, x, axis, *ends)
    if 0 in x.shape:
        return x
    if not is_given:
        others = [i for i in range(len(x.shape)) if i != axis]
        least, most = (b.reduce(name, x, others) for name in ("minimum", "maximum"))
    first = node.attr("narrow_range").b - 2 ** (bits - 1) if is_signed else 0
    last = 2 ** (bits - is_signed) - 1
    sides = (first, least), (last, most)
    largest = float(np.finfo(x.dtype).max)
    scales = [
        f("select", f("less", 0, f("multiply", level, end)), f("divide", level, end), largest)
        for level, end in sides
    ]
    least_decides = f("less", *scales)
    step = f("select", least_decides, *(f("divide", end, level) for level, end in sides))
    if is_given:
        least = f("select", least_decides, least, f("multiply", first, step))
        most = f("select", least_decides, f("multiply", last, step), most)
        x = f("clamp", x, least, most)
    x = f("multiply", x, f("select", least_decides, *scales))
    rounds_up = node.attr("round_mode").s == b"HALF_UP"
    return f("multiply", f("floor", f("add", x, 0.5)) if rounds_up else f("rint", x), step)


def _given_range(b: Builder, x: Value, axis: int, least: Value, most: Value) -> tuple[Value, Value]:
    """Check the ends of a range, and shape them so that they broadcast along `axis`."""
    if axis < 0:
        expect(not least.shape and not most.shape, "its range is not two scalars")
        low, high = constant_number(least), constant_number(most)
        if low is None or high is None or not low <= high:
            with b.complaining("Invalid range: input_min {} > input_max {}".format, least, most):
                b.map("check", b.map("less_equal", least, most))
        return least, most
    for end in (least, most):
        verify(len(end.shape) == 1, "its range must be two vectors, since it has an axis")
        b.unify(x.shape[axis], end.shape[0])
    ones = (1,) * (len(x.shape) - 1 - axis)
    return b.reshape(least, (*least.shape, *ones)), b.reshape(most, (*most.shape, *ones))
