"""Rules for evenly spaced numbers."""

from __future__ import annotations

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import rounded
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.rules.arrays import is_backward, progression, steps_between
from tfcy._compiler.rules.table import constant_number, dtype_attr, measured_size, rule, verify
from tfcy._compiler.values import INT32, INT64, DType, is_half
from tfcy._ir import symbols
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim


@rule("Range")
def _range(b: Builder, node: Node, *inputs: Value) -> Value:
    verify(all(x.shape in ((), (1,)) for x in inputs), "its inputs must be scalars")
    scalars, dtype = [b.reshape(x, ()) for x in inputs], inputs[0].dtype
    stored = dtype_attr(node, "Tidx")
    if dtype.kind != "f":
        start, limit, step = (
            measured_size(b, x if dtype == INT32 else b.cast(x, INT64)) for x in scalars
        )
    elif b.for_kernels and not is_half(stored) and all(map(_is_whole, scalars)):
        start, limit, step = (_whole_number(b, x) for x in scalars)
    else:
        return _float_range(b, stored, *(rounded(b, x, stored) for x in scalars))
    back = is_backward(b, step)
    reason = "start >= limit when delta < 0" if back == 1 else "start <= limit when delta > 0"
    b.require((limit - start) * (1 - 2 * back), 0, f"Requires {reason}: {start}/{limit}")
    return b.cast(progression(b, start, step, steps_between(start, limit, step)), dtype)


def _is_whole(x: Value) -> bool:
    if operation_of(x.producer) in ("to_f32", "to_f64"):
        return x.producer.inputs[0].known is not None and x.producer.inputs[0].dtype.kind == "i"
    given = constant_number(x)
    return given is not None and given.is_integer() and abs(given) <= 2**22


def _whole_number(b: Builder, x: Value) -> Dim:
    """Return a float that is an integer, and so small that no arithmetic on it could round."""
    if (given := constant_number(x)) is not None:
        return int(given)
    number = measured_size(b, x.producer.inputs[0])
    b.assume(2**22, symbols.maximum(number, -number), "a bound is too large for floats")
    return number


def _float_range(b: Builder, dtype: DType, start: Value, limit: Value, step: Value) -> Value:
    length = None if is_half(dtype) else _fixed_length(start, limit, step)
    if length is None:
        distance = rounded(b, b.map("subtract", limit, start), dtype)
        steps = rounded(b, b.map("divide", distance, step), dtype)
        is_rising = b.map("less", 0, step)
        is_reached = b.map(
            "select",
            is_rising,
            b.map("less_equal", start, limit),
            b.map("less_equal", limit, start),
        )
        with b.complaining("Cannot go from {} to {} in steps of {}".format, start, limit, step):
            b.map("check", b.map("and", is_reached, b.map("less", b.map("abs", steps), 2.0**62)))
        length = b.measure(b.cast(b.map("ceil", b.map("abs", steps)), INT64), None)
        b.require(length, 0, "its length is negative")
    return _spaced(b, start, step, length)


def _fixed_length(*bounds: Value) -> Dim | None:
    """Return the length of a valid range of constant floats, or else None."""
    numbers = list(map(constant_number, bounds))
    if None in numbers:
        return None
    start, limit, step = np.array(numbers, bounds[0].dtype)
    with np.errstate(all="ignore"):
        steps = (limit - start) / step
    return int(np.ceil(steps)) if 0 < steps < 2**40 else None


def _spaced(b: Builder, start: Value, step: Value, length: Dim) -> Value:
    return b.map("add", start, b.map("multiply", b.cast(b.count_to(length), step.dtype), step))


@rule("LinSpace")
def _linspace(b: Builder, node: Node, start: Value, stop: Value, count: Value) -> Value:
    verify(start.shape == stop.shape == count.shape == (), "its inputs must be scalars")
    length = measured_size(b, count)
    b.require(length, 1, "Requires num > 0: {}")
    step = b.map("divide", b.map("subtract", stop, start), b.scalar(length - 1, start.dtype))
    places = b.count_to(length)
    is_last = b.map("equal", places, b.scalar(length - 1, INT64))
    later = b.map("select", is_last, stop, _spaced(b, start, step, length))
    return b.map("select", b.map("equal", places, 0), start, later)
