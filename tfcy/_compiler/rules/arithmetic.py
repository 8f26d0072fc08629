"""Rules for elementwise ops. Only `AddN`, which is a sum, may round in another order."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.bucketize import bucketize
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.table import constant_number, expect, rule, verify
from tfcy._compiler.values import BOOL, FLOAT
from tfcy._ir.node import Node, Value

_Map = Callable[..., Value]  # `Builder.map`
_SELU_SCALE, _SELU_SCALED_ALPHA = 1.0507009873554805, 1.7580993408473768

_SAME_NAME = "Abs Sqrt Exp Expm1 Log Log1p Tanh Sigmoid Erf Erfc Sin Cos Floor Ceil Rint Equal Less"
# The ops that are one elementwise operation of the kernels.
_OPERATIONS = {
    **{name: name.lower() for name in (*_SAME_NAME.split(), "Maximum")},
    **{name: name.lower() for name in ("Tan", "Asin", "Acos", "Atan", "Atan2", "Lgamma")},
    **{name: name.lower() for name in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh")},
    **{"Add": "add", "AddV2": "add", "Sub": "subtract", "Mul": "multiply", "Neg": "negative"},
    **{"Div": "divide", "RealDiv": "divide", "Mod": "remainder", "TruncateMod": "remainder"},
    **{"NotEqual": "not_equal", "LessEqual": "less_equal", "SelectV2": "select"},
    "Round": "rint",  # no kernel does this on integers, where TensorFlow's releases differ
    **{"LogicalAnd": "and", "LogicalOr": "or"},
    **{"BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor"},
}


def _relu(f: _Map, x: Value) -> Value:
    return f("relu", x) if x.dtype.kind == "f" else f("maximum", x, 0)


def _square(f: _Map, x: Value) -> Value:
    return f("multiply", x, x)


def _sign(f: _Map, x: Value) -> Value:
    if x.dtype.kind == "u":
        return f("minimum", x, 1)
    zero_or_nan = f("abs", x)
    return f("select", f("less", 0, x), 1, f("select", f("less", x, 0), -1, zero_or_nan))


def _softplus(f: _Map, x: Value) -> Value:
    # Beyond this, softplus is its argument, or the exponential of that, to the dtype's precision.
    limit = -(math.log(np.finfo(x.dtype if x.dtype.kind == "f" else FLOAT).eps) + 2)
    grown = f("exp", x)
    low = f("select", f("less", x, -limit), grown, f("log1p", grown))
    return f("select", f("less", limit, x), x, low)


def _selu(f: _Map, x: Value) -> Value:
    negative = f("multiply", f("expm1", x), _SELU_SCALED_ALPHA)
    return f("select", f("less", x, 0), negative, f("multiply", x, _SELU_SCALE))


def _floor_div(f: _Map, x: Value, y: Value) -> Value:
    return f("floor", f("divide", x, y)) if x.dtype.kind == "f" else f("floordiv", x, y)


def _floor_mod(f: _Map, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return f("mod", x, y)
    rest = f("remainder", x, y)
    signs_differ = f("not_equal", f("less", y, 0), f("less", rest, 0))
    return f("select", f("and", f("not_equal", rest, 0), signs_differ), f("add", rest, y), rest)


def _power(f: _Map, x: Value, y: Value) -> Value:
    exponent = constant_number(y)
    if exponent == 2:
        return _square(f, x)
    if exponent == 3:
        return f("multiply", _square(f, x), x)
    return f("power", x, y)


# The ops that take several elementwise operations.
_FORMULAS: dict[str, Callable[..., Value]] = {
    "Relu": _relu,
    "Relu6": lambda f, x: f("minimum", _relu(f, x), 6),
    "Elu": lambda f, x: f("select", f("less", x, 0), f("expm1", x), x),
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": lambda f, x: f("divide", x, f("add", f("abs", x), 1)),
    "Square": _square,
    "SquaredDifference": lambda f, x, y: _square(f, f("subtract", x, y)),
    "Sign": _sign,
    "Rsqrt": lambda f, x: f("divide", 1, f("sqrt", x)),
    **dict.fromkeys(["Reciprocal", "Inv"], lambda f, x: f("divide", 1, x)),
    "Pow": _power,
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
    "DivNoNan": lambda f, x, y: f("select", f("equal", y, 0), 0, f("divide", x, y)),
    "MulNoNan": lambda f, x, y: f("select", f("equal", y, 0), 0, f("multiply", x, y)),
    "Greater": lambda f, x, y: f("less", y, x),
    "GreaterEqual": lambda f, x, y: f("less_equal", y, x),
    "LogicalNot": lambda f, x: f("equal", x, 0),
    "Invert": lambda f, x: f("xor", x, int(~x.dtype.type(0))),
    "IsNan": lambda f, x: f("not_equal", x, x),
    "IsInf": lambda f, x: f("equal", f("abs", x), math.inf),
    "IsFinite": lambda f, x: f("less", f("abs", x), math.inf),
}
_ON_FLOATS = ("Reciprocal", "Inv")


@rule(" ".join(_OPERATIONS))
def _operation(b: Builder, node: Node, *inputs: Value) -> Value:
    expect(node.op != "RealDiv" or inputs[0].dtype.kind not in "iu", "it divides integers")
    if node.op in ("Equal", "NotEqual") and not b.for_kernels:
        try:
            b.broadcast_shape([x.shape for x in inputs])
        except Invalid:
            if not node.attr("incompatible_shape_error").b:
                return b.scalar(node.op == "NotEqual", BOOL)
    return b.map(_OPERATIONS[node.op], *inputs)


@rule(" ".join(_FORMULAS))
def _formula(b: Builder, node: Node, *inputs: Value) -> Value:
    expect(node.op not in _ON_FLOATS or inputs[0].dtype.kind not in "iu", "it is not on floats")
    return _FORMULAS[node.op](b.map, *inputs)


@rule("Minimum")
def _minimum(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """Take the minimum, and fold `min(n, max(n, x))` to a known `n`.

    `tf.math.bincount` clamps its number of bins between bounds that Keras makes equal.
    """
    for upper, other in ((x, y), (y, x)):
        is_raised = operation_of(other.producer) == "maximum"
        if (
            upper.known is not None
            and is_raised
            and not other.shape
            and upper in other.producer.inputs
        ):
            return upper
    return b.map("minimum", x, y)


@rule("LeakyRelu")
def _leaky_relu(b: Builder, node: Node, x: Value) -> Value:
    return b.map("select", b.map("less", 0, x), x, b.map("multiply", x, node.attr("alpha").f))


@rule("AddN")
def _add_all(b: Builder, node: Node, *terms: Value) -> Value:
    for term in terms:
        same_shape(b, terms[0], term)
    return reduce(partial(b.map, "add"), terms)


@rule("BiasAdd")
def _add_bias(b: Builder, node: Node, x: Value, bias: Value) -> Value:
    verify(len(x.shape) >= 2, "Input tensor must be at least 2D")
    return b.map("add", x, per_channel(b, node, x, bias))


def per_channel(b: Builder, node: Node, x: Value, vector: Value) -> Value:
    """Shape a vector so that it broadcasts along the channels of `x`."""
    verify(len(vector.shape) == 1, "it needs a vector with a number for each channel")
    axis = channel_axis(node, x)
    channels = b.unify(x.shape[axis], vector.shape[0])
    return b.reshape(vector, (channels,) + (1,) * (len(x.shape) - 1 - axis))


def channel_axis(node: Node, x: Value) -> int:
    return 1 if node.attr("data_format").s.startswith(b"NC") else len(x.shape) - 1


@rule("Select")
def _select(b: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    """Select by a scalar, by one bool for each row, or by a condition of the same shape."""
    same_shape(b, x, y)
    if len(condition.shape) == 1 and x.shape:
        rows = b.unify(condition.shape[0], x.shape[0])
        condition = b.reshape(condition, (rows,) + (1,) * (len(x.shape) - 1))
    elif condition.shape:
        same_shape(b, condition, x)
    return b.map("select", condition, x, y)


@rule("Bucketize")
def _bucketize(b: Builder, node: Node, x: Value) -> Value:
    boundaries = np.array(node.attr("boundaries").list.f, FLOAT)
    is_sorted = boundaries.size and (boundaries[:-1] <= boundaries[1:]).all()
    expect(is_sorted, "its boundaries are not sorted")
    return bucketize(b, x, boundaries)


def same_shape(b: Builder, x: Value, y: Value) -> None:
    verify(len(x.shape) == len(y.shape), "its inputs differ in rank")
    for first, second in zip(x.shape, y.shape, strict=True):
        b.unify(first, second)
