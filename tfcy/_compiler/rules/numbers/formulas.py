"""Rules for the less usual elementwise functions, norms and losses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from tfcy._compiler import complaints
from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.arithmetic import same_shape
from tfcy._compiler.rules.reductions import softmax, sum_along
from tfcy._compiler.rules.table import dtype_attr, expect, rule, verify
from tfcy._compiler.values import DOUBLE, INT64, UINT8, UINT64, is_half
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value

# The series of log(x) - 1 / 2x - digamma(x) in 1 / x^2, from the highest power down to the first.
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0)
_DIGAMMA_SHIFT = 10  # From here on, that series has float64's precision.


@rule("LeftShift RightShift")
def _shift(b: Builder, node: Node, x: Value, count: Value) -> Value:
    """TensorFlow clamps the count to the bits that the dtype has."""
    count = b.map("minimum", b.map("maximum", count, 0), 8 * x.dtype.itemsize - 1)
    return b.map("shift_left" if node.op == "LeftShift" else "shift_right", x, count)


@rule("PopulationCount")
def _count_bits(b: Builder, node: Node, x: Value) -> Value:
    bits = b.map("and", b.cast(x, UINT64), 2 ** (8 * x.dtype.itemsize) - 1)
    return b.cast(b.map("count_bits", bits), UINT8)


@rule("TruncateDiv")
def _truncate_div(b: Builder, node: Node, x: Value, y: Value) -> Value:
    quotient = b.map("divide", x, y)
    if x.dtype.kind in "iu":
        return quotient
    is_negative = b.map("less", quotient, 0)
    return b.map("select", is_negative, b.map("ceil", quotient), b.map("floor", quotient))


@rule("Xdivy Xlogy Xlog1py")
def _unless_zero(b: Builder, node: Node, x: Value, y: Value) -> Value:
    if node.op == "Xdivy":
        result = b.map("divide", x, y)
    else:
        result = b.map("multiply", x, b.map("log" if node.op == "Xlogy" else "log1p", y))
    return b.map("select", b.map("equal", x, 0), x, result)


@rule("NextAfter")
def _next_after(b: Builder, node: Node, x: Value, towards: Value) -> Value:
    return b.map("next_after", x, towards)


@rule("ClipByValue")
def _clip(b: Builder, node: Node, x: Value, least: Value, most: Value) -> Value:
    for bound in (least, most):
        if bound.shape:
            same_shape(b, x, bound)
    if x.dtype.kind == "f":
        return b.map("clamp", x, least, most)
    return b.map("maximum", b.map("minimum", x, most), least)


@rule("ApproximateEqual")
def _approximate_equal(b: Builder, node: Node, x: Value, y: Value) -> Value:
    expect(x.dtype.kind == "f" and not is_half(dtype_attr(node, "T")), "it is not on floats")
    same_shape(b, x, y)
    return b.map("less_equal", b.map("abs", b.map("subtract", x, y)), node.attr("tolerance").f)


@rule("AccumulateNV2")
def _accumulate(b: Builder, node: Node, *terms: Value) -> Value:
    declared = node.attr("shape").shape
    expect(not declared.unknown_rank, "its shape is not declared")
    expect(len(declared.dim) == len(terms[0].shape), "its shape does not fit")
    for dim, wanted in zip(terms[0].shape, declared.dim, strict=True):
        b.unify(dim, dim if wanted.size < 0 else wanted.size)
    for term in terms:
        same_shape(b, terms[0], term)
    return reduce(partial(b.map, "add"), terms)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The coefficients begin with that of the highest power."""
    total = b.scalar(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = b.map("add", b.map("multiply", total, x), coefficient)
    return total


@rule("Digamma")
def _digamma(b: Builder, node: Node, given: Value) -> Value:
    """Reflect what is not positive, and step up from there to where a series holds."""
    f, x = b.map, b.cast(given, DOUBLE)
    is_reflected = f("less_equal", x, 0)
    positive = f("select", is_reflected, f("subtract", 1, x), x)
    large = f("add", positive, _DIGAMMA_SHIFT)
    inverse = f("divide", 1, large)
    series = _polynomial(b, f("multiply", inverse, inverse), _DIGAMMA_SERIES)
    total = f("subtract", f("log", large), f("add", f("multiply", inverse, 0.5), series))
    for step in reversed(range(_DIGAMMA_SHIFT)):
        total = f("subtract", total, f("divide", 1, f("add", positive, step)))
    fraction = f("subtract", x, f("rint", x))
    reflected = f(
        "subtract", total, f("divide", math.pi, f("tan", f("multiply", fraction, math.pi)))
    )
    is_pole = f("and", f("equal", fraction, 0), f("less", x, 0))
    reflected = f("select", is_pole, math.nan, reflected)
    return b.cast(f("select", is_reflected, reflected, total), given.dtype)


@rule("Ndtri")
def _ndtri(b: Builder, node: Node, p: Value) -> Value:
    return b.cast(_normal_quantile(b, b.cast(p, DOUBLE)), p.dtype)


@rule("Erfinv")
def _erfinv(b: Builder, node: Node, given: Value) -> Value:
    f, x = b.map, b.cast(given, DOUBLE)
    y = f("multiply", _normal_quantile(b, f("add", f("multiply", x, 0.5), 0.5)), math.sqrt(0.5))
    is_linear = f("less", f("abs", x), 1e-6)  # where a probability would keep few of its bits
    return b.cast(f("select", is_linear, f("multiply", x, math.sqrt(math.pi) / 2), y), given.dtype)


def _normal_quantile(b: Builder, p: Value) -> Value:
    """Improve a rough quantile of the lower tail with Halley's method."""
    f = b.map
    tail = f("minimum", p, f("subtract", 1, p))
    root = f("sqrt", f("multiply", f("log", tail), -2))
    # This is formula 26.2.22 of Abramowitz and Stegun, whose error is below 0.003.
    ratio = (_polynomial(b, root, x) for x in ((0.27061, 2.30753), (0.04481, 0.99229, 1)))
    z = f("subtract", f("divide", *ratio), root)
    for _ in range(3):
        step = _newton_step(b, z, tail)
        bend = f("multiply", f("multiply", z, step), 0.5)
        z = f("subtract", z, f("divide", step, f("add", bend, 1)))
    z = f("select", f("equal", tail, 0), -math.inf, f("select", f("equal", tail, 0.5), 0, z))
    return f("select", f("less", 0.5, p), f("negative", z), z)


def _newton_step(b: Builder, z: Value, tail: Value) -> Value:
    """Return by how much the normal distribution at `z` exceeds `tail`, over its density there."""
    f = b.map
    scaled = f("multiply", z, math.sqrt(0.5))
    # As a share of the tail, the excess stays clear of the denormals.
    near = f("subtract", f("multiply", f("erf", scaled), 0.5), f("subtract", tail, 0.5))
    far = f("divide", f("multiply", f("erfc", f("negative", scaled)), 0.5), tail)
    share = f("select", f("less", 0.25, tail), f("divide", near, tail), f("subtract", far, 1))
    ratio = f("exp", f("add", f("multiply", scaled, scaled), f("log", tail)))
    return f("multiply", f("multiply", share, ratio), math.sqrt(2 * math.pi))


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(b: Builder, node: Node, logits: Value, labels: Value) -> tuple[Value, Value]:
    shape = b.broadcast_shape([logits.shape, labels.shape])
    verify(len(shape) == 2, "logits and labels must be 2-dimensional, or broadcast to that")
    expect(shape[1] != 0, "it has no classes")
    logits = b.broadcast(logits, shape)
    terms = b.map("multiply", labels, b.map("negative", softmax(b, logits, is_logarithm=True)))
    loss = b.reshape(sum_along(b, terms, [1]), shape[:1])
    return loss, b.map("subtract", softmax(b, logits, is_logarithm=False), labels)


@rule("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(
    b: Builder, node: Node, logits: Value, labels: Value
) -> tuple[Value, Value]:
    verify(len(logits.shape) == 2, "logits must be 2-D, but got shape {}", logits.shape)
    verify(len(labels.shape) == 1, "labels must be 1-D, but got shape {}", labels.shape)
    rows, classes = b.unify(logits.shape[0], labels.shape[0]), logits.shape[1]
    b.require(classes, 1, "Must have at least one class")
    with b.complaining(_bad_label, labels, classes):
        b.check_within(labels, classes)
    is_label = b.map("equal", b.reshape(b.cast(labels, INT64), (rows, 1)), b.count_to(classes))
    terms = b.map("select", is_label, b.map("negative", softmax(b, logits, is_logarithm=True)), 0)
    loss = b.reshape(sum_along(b, terms, [1]), (rows,))
    chances = softmax(b, logits, is_logarithm=False)
    return loss, b.map("subtract", chances, b.cast(is_label, logits.dtype))


def _bad_label(labels: Array, classes: int) -> str:
    culprit = complaints.first_where("labels", labels, (labels < 0) | (labels >= classes))
    return f"{culprit} is outside the valid range of [0, {classes})"
