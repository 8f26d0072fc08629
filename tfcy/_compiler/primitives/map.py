"""`Map`: an elementwise operation on inputs of one shape. Integers wrap around."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfcy._compiler.complaints import first_where
from tfcy._compiler.primitives.base import Call, Primitive, flushed, inputs_of
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value

_DIVISIONS = ("floordiv", "mod", "divide", "remainder")
_BLOCK = 1 << 16  # the elements between two looks at the deadline, where NumPy has no function


def _divide(a: Array, b: Array) -> Any:
    """Divide, and for integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


# These only move bits, so they keep denormals.
_MOVES: dict[str, Callable[..., Any]] = {
    "select": np.where,
    "negative": np.negative,
    "abs": np.abs,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "check": np.asarray,
    "as_f32": lambda a: a.view(np.float32),
    "as_i32": lambda a: a.view(np.int32),
}
_EXACT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "rint", "mod")},
    "divide": _divide,
    "floordiv": np.floor_divide,
    "remainder": np.fmod,
    "relu": lambda a: np.where(a <= 0, np.float32(0), a),
    **dict.fromkeys(["to_f32", "to_i32", "to_i64", "to_b8"], np.asarray),
}
# Floats go through these as float64, so that they are rounded once.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "power": np.power,
}
_ONE_BY_ONE = {"erf": math.erf, "erfc": math.erfc}


class Map(Primitive):
    def checked_inputs(self, node: Node) -> Sequence[Value]:
        return node.inputs[-1:]

    def check(self, call: Call, node: Node) -> None:
        last = call.arrays[node.inputs[-1]]
        if node.params == "check" and not last.all():
            raise Unsupported("the kernels assume what does not hold in this call")
        if last.dtype.kind != "i":
            return
        if node.params in _DIVISIONS and not last.all():
            raise Invalid(f"Integer division by zero: {first_where('y', last, last == 0)}")
        if node.params == "power" and last.min() < 0:
            culprit = first_where("y", last, last < 0)
            raise Invalid(f"Integers to negative integer powers are not allowed: {culprit}")

    def evaluate(self, call: Call, node: Node) -> Any:
        name, inputs = node.params, inputs_of(call, node)
        if name in _MOVES:
            return _MOVES[name](*inputs)
        inputs = list(map(flushed, inputs))
        if name in _ONE_BY_ONE:
            result = _one_by_one(call, _ONE_BY_ONE[name], inputs[0])
        elif name in _FUNCTIONS:
            wide = (x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs)
            result = _FUNCTIONS[name](*wide)
        elif name == "rint" and inputs[0].dtype.kind != "f":
            raise Unsupported("TensorFlow's releases differ in how they round integers")
        else:
            result = _EXACT[name](*inputs)
        return flushed(np.asarray(result).astype(node.output().dtype, copy=False))


def _one_by_one(call: Call, function: Callable[[float], float], x: Array) -> Array:
    result, elements = np.empty(x.size, x.dtype), x.ravel()
    for start in range(0, x.size, _BLOCK):
        call.check_deadline()
        block = slice(start, start + _BLOCK)
        result[block] = list(map(function, elements[block].tolist()))
    return result.reshape(x.shape)
