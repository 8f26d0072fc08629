"""Arithmetic, comparisons and reductions. Functions of two values broadcast them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from tfcy import dtypes
from tfcy import raw_ops as raw
from tfcy.building.values import Like, Value, alike, convert_to_tensor, is_kind, require_floats
from tfcy.ops import _array
from tfcy.ops._makers import _named, binary, unary

__all__ = [
    "abs",
    "acos",
    "add",
    "add_n",
    "argmax",
    "argmin",
    "asin",
    "atan",
    "atan2",
    "ceil",
    "clip_by_value",
    "cos",
    "cosh",
    "cumsum",
    "divide",
    "divide_no_nan",
    "equal",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "greater",
    "greater_equal",
    "is_finite",
    "is_inf",
    "is_nan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "not_equal",
    "pow",
    "reciprocal",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "squared_difference",
    "subtract",
    "tan",
    "tanh",
    "top_k",
]

negative = unary("negative", "Neg", "Return -x.")
sign = unary("sign", "Sign", "Return -1, 0 or 1.")
reciprocal = unary("reciprocal", "Reciprocal", "Return 1 / x.")
square = unary("square", "Square", "Return x * x.")
sqrt = unary("sqrt", "Sqrt", "Return the square root.")
rsqrt = unary("rsqrt", "Rsqrt", "Return 1 / sqrt(x).")
exp = unary("exp", "Exp", "Return e ** x.")
expm1 = unary("expm1", "Expm1", "Return exp(x) - 1, precisely for small x.")
log = unary("log", "Log", "Return the natural logarithm.")
log1p = unary("log1p", "Log1p", "Return log(1 + x), precisely for small x.")
floor = unary("floor", "Floor", "Round down.")
ceil = unary("ceil", "Ceil", "Round up.")
round = unary("round", "Round", "Round to the nearest integer, and halves to the even one.")
sin = unary("sin", "Sin", "Return the sine of radians.")
cos = unary("cos", "Cos", "Return the cosine of radians.")
tan = unary("tan", "Tan", "Return the tangent of radians.")
asin = unary("asin", "Asin", "Return the inverse sine.")
acos = unary("acos", "Acos", "Return the inverse cosine.")
atan = unary("atan", "Atan", "Return the inverse tangent.")
sinh = unary("sinh", "Sinh", "Return the hyperbolic sine.")
cosh = unary("cosh", "Cosh", "Return the hyperbolic cosine.")
tanh = unary("tanh", "Tanh", "Return the hyperbolic tangent.")
sigmoid = unary("sigmoid", "Sigmoid", "Return 1 / (1 + exp(-x)).")
erf = unary("erf", "Erf", "Return the error function.")
erfc = unary("erfc", "Erfc", "Return 1 - erf(x), precisely for large x.")
is_nan = unary("is_nan", "IsNan", "Tell where x is NaN.")
is_inf = unary("is_inf", "IsInf", "Tell where x is infinite.")
is_finite = unary("is_finite", "IsFinite", "Tell where x is neither NaN nor infinite.")
logical_not = unary("logical_not", "LogicalNot", "Negate bools.")

subtract = binary("subtract", "Sub", "Return x - y.")
multiply = binary("multiply", "Mul", "Return x * y.")
floordiv = binary("floordiv", "FloorDiv", "Return x // y, which rounds down.")
floormod = binary("floormod", "FloorMod", "Return x % y, which has the sign of y.")
divide_no_nan = binary("divide_no_nan", "DivNoNan", "Return x / y, and 0 where y is 0.")
pow = binary("pow", "Pow", "Return x ** y.")
maximum = binary("maximum", "Maximum", "Return the greater of each pair.")
minimum = binary("minimum", "Minimum", "Return the lesser of each pair.")
squared_difference = binary("squared_difference", "SquaredDifference", "Return (x - y) ** 2.")
equal = binary("equal", "Equal", "Tell where x == y.")
not_equal = binary("not_equal", "NotEqual", "Tell where x != y.")
less = binary("less", "Less", "Tell where x < y.")
less_equal = binary("less_equal", "LessEqual", "Tell where x <= y.")
greater = binary("greater", "Greater", "Tell where x > y.")
greater_equal = binary("greater_equal", "GreaterEqual", "Tell where x >= y.")
logical_and = binary("logical_and", "LogicalAnd", "Tell where both bools hold.")
logical_or = binary("logical_or", "LogicalOr", "Tell where either bool holds.")


def add(x: Like, y: Like, name: str | None = None) -> Value:
    """Return x + y, which joins strings."""
    is_text = getattr(x, "dtype", None) is dtypes.string or isinstance(x, str | bytes)
    return (raw.Add if is_text else raw.AddV2)(x, y, name=name)


def add_n(inputs: Sequence[Like], name: str | None = None) -> Value:
    """Return the sum of tensors of one shape."""
    return raw.AddN(inputs, name=name)


def divide(x: Like, y: Like, name: str | None = None) -> Value:
    """Return x / y. Integers of up to 16 bits give float32, and wider ones float64."""
    if getattr(getattr(x, "dtype", None), "kind", "") != "f":
        x, y = alike(x, y)
        if is_kind(x, "i"):
            dtype = "float32" if x.dtype.itemsize <= 2 else "float64"
            x, y = _array.cast(x, dtype), _array.cast(y, dtype)
    return raw.RealDiv(x, y, name=name)


def abs(x: Like, name: str | None = None) -> Value:
    """Return the magnitude, which is real for complex numbers too."""
    value = convert_to_tensor(x)
    if is_kind(value, "c"):
        return raw.ComplexAbs(value, f"float{value.dtype.itemsize * 4}", name)
    return raw.Abs(value, name=name)


def atan2(y: Like, x: Like, name: str | None = None) -> Value:
    """Return the angle of the point (x, y)."""
    return raw.Atan2(y, x, name=name)


def logical_xor(x: Like, y: Like, name: str | None = None) -> Value:
    """Tell where exactly one bool holds."""
    return raw.NotEqual(x, y, name=name, T="bool")


def clip_by_value(
    t: Like, clip_value_min: Like, clip_value_max: Like, name: str | None = None
) -> Value:
    """Limit `t` to a range."""
    return maximum(minimum(t, clip_value_max), clip_value_min, name)


class _Reduction(Protocol):
    def __call__(
        self, input_tensor: Like, axis: Like = None, keepdims: bool = False, name: str | None = None
    ) -> Value: ...


def _reduction(public_name: str, op_type: str, what: str) -> _Reduction:
    def reduce(
        input_tensor: Like, axis: Like = None, keepdims: bool = False, name: str | None = None
    ) -> Value:
        if axis is None:
            input_tensor = convert_to_tensor(input_tensor)
            dims = input_tensor.shape
            axis = _array.range(_array.rank(input_tensor)) if dims is None else [*range(len(dims))]
        return getattr(raw, op_type)(input_tensor, _array.as_indices(axis), keepdims, name)

    return _named(reduce, public_name, f"Return {what} along `axis`, by default along all.")


reduce_sum = _reduction("reduce_sum", "Sum", "the sum")
reduce_prod = _reduction("reduce_prod", "Prod", "the product")
reduce_mean = _reduction("reduce_mean", "Mean", "the mean, in the same dtype,")
reduce_max = _reduction("reduce_max", "Max", "the greatest element")
reduce_min = _reduction("reduce_min", "Min", "the least element")
reduce_all = _reduction("reduce_all", "All", "whether all bools hold")
reduce_any = _reduction("reduce_any", "Any", "whether any bool holds")


def reduce_variance(
    input_tensor: Like, axis: Like = None, keepdims: bool = False, name: str | None = None
) -> Value:
    """Return the mean squared distance of floats from their mean."""
    value = convert_to_tensor(input_tensor)
    require_floats(value, "reduce_variance")
    return reduce_mean(square(value - reduce_mean(value, axis, True)), axis, keepdims, name)


def reduce_std(
    input_tensor: Like, axis: Like = None, keepdims: bool = False, name: str | None = None
) -> Value:
    """Return the square root of `reduce_variance`."""
    return sqrt(reduce_variance(input_tensor, axis, keepdims), name)


def reduce_logsumexp(
    input_tensor: Like, axis: Like = None, keepdims: bool = False, name: str | None = None
) -> Value:
    """Return log(sum(exp(x))) without overflow."""
    value = convert_to_tensor(input_tensor)
    top = reduce_max(value, axis, True)
    top = _array.stop_gradient(_array.where(is_finite(top), top, 0))
    result = log(reduce_sum(exp(value - top), axis, keepdims))
    return add(result, _array.reshape(top, _array.shape(result)), name)


def cumsum(
    x: Like, axis: Like = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Value:
    """Return the running sum along `axis`."""
    return raw.Cumsum(x, axis, exclusive, reverse, name)


def argmax(
    input: Like, axis: Like = None, output_type: object = "int64", name: str | None = None
) -> Value:
    """Return where the greatest element is along `axis`, which unlike NumPy's defaults to 0."""
    return raw.ArgMax(input, 0 if axis is None else axis, output_type, name)


def argmin(
    input: Like, axis: Like = None, output_type: object = "int64", name: str | None = None
) -> Value:
    """Return where the least element is along `axis`, which unlike NumPy's defaults to 0."""
    return raw.ArgMin(input, 0 if axis is None else axis, output_type, name)


def top_k(
    input: Like, k: Like = 1, sorted: bool = True, *, name: str | None = None
) -> tuple[Value, Value]:
    """Return the `values` and `indices` of the `k` greatest elements along the last dimension."""
    return raw.TopKV2(input, k, sorted, name=name)
