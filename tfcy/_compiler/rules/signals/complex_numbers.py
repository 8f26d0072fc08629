"""Rules for complex numbers.

Limits: TensorFlow runs complex128, and also `Prod`, linear algebra and rarer functions,
such as `Log1p`, on complex64. Where a product, a quotient or an exponential is not finite, a part
may be NaN in place of an infinity.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.rules.signals.parts import Parts, by_own_rule, join, on_elements, split
from tfcy._compiler.rules.table import dtype_attr, expect, rule, special_rule
from tfcy._compiler.values import COMPLEX, FLOAT, INT64
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product

_Map = Callable[..., Value]  # `Builder.map`


def _is_complex(node: Node, inputs: Sequence[Value]) -> bool:
    return inputs[0].dtype == COMPLEX


@rule("Complex")
def _complex(b: Builder, node: Node, re: Value, im: Value) -> Value:
    return join(b, re, im)


@rule("Real Imag")
def _part(b: Builder, node: Node, z: Value) -> Value:
    return split(b, z)[node.op == "Imag"]


@rule("ComplexAbs")
def _magnitude(b: Builder, node: Node, z: Value) -> Value:
    return on_elements(b, "magnitude", split(b, z), FLOAT)


@rule("Angle")
def _angle(b: Builder, node: Node, z: Value) -> Value:
    return on_elements(b, "angle", split(b, z), FLOAT)


@rule("Conj")
def _conj(b: Builder, node: Node, z: Value) -> Value:
    return join(b, *_conjugate(b.map, split(b, z)))


@rule("ConjugateTranspose")
def _conjugate_transpose(b: Builder, node: Node, x: Value, order: Value) -> Value:
    moved = by_own_rule(b, node, x, order, op="Transpose")
    return _conj(b, node, moved) if x.dtype.kind == "c" else moved


@special_rule("Cast", when=lambda node, inputs: dtype_attr(node, "DstT") == COMPLEX)
def _cast_to_complex(b: Builder, node: Node, x: Value) -> Value:
    if x.dtype == COMPLEX:
        return x
    source = x.producer.primitive
    is_wide = x.dtype in (np.float64, np.complex128)
    expect(not is_wide or not node.attr("Truncate").b, "it truncates")
    if is_wide and isinstance(source, ConstantValue):  # as Python's numbers are
        with np.errstate(over="ignore", invalid="ignore"):
            return b.constant(source.constant.read().astype(COMPLEX))
    return join(b, b.cast(x, FLOAT), b.scalar(0, FLOAT))


@special_rule("Cast", when=_is_complex)
def _cast_from_complex(b: Builder, node: Node, z: Value) -> Value:
    return by_own_rule(b, node, split(b, z).re)


@special_rule("Add AddV2 Sub Neg AddN BiasAdd Sum Cumsum", when=_is_complex)
@special_rule("SegmentSum UnsortedSegmentSum", when=_is_complex)
def _linear(b: Builder, node: Node, *inputs: Value) -> Value:
    return join(b, *_on_each_part(b, node, inputs))


@special_rule("Mean", when=_is_complex)
def _mean(b: Builder, node: Node, z: Value, axes: Value) -> Value:
    """The mean of no complex numbers is 0 in TensorFlow, although that of no floats is NaN."""
    has_elements = b.map("less", 0, b.scalar(product(z.shape), INT64))
    return join(
        b, *(b.map("select", has_elements, x, 0) for x in _on_each_part(b, node, [z, axes]))
    )


@special_rule("Equal NotEqual", when=_is_complex)
def _compare(b: Builder, node: Node, *inputs: Value) -> Value:
    return b.map("and" if node.op == "Equal" else "or", *_on_each_part(b, node, inputs))


def _on_each_part(b: Builder, node: Node, inputs: Sequence[Value]) -> list[Value]:
    """Apply an op's rule for floats to the real parts, and then to the imaginary ones."""
    pairs = (split(b, x) if x.dtype == COMPLEX else (x, x) for x in inputs)
    return [by_own_rule(b, node, *own) for own in zip(*pairs, strict=True)]


@special_rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum", when=_is_complex)
def _contract(b: Builder, node: Node, *inputs: Value) -> Value:
    if len(inputs) == 1:
        return join(b, *_on_each_part(b, node, inputs))
    x, y = (split(b, z) for z in inputs)
    if node.op.startswith("Batch"):
        x = _conjugate(b.map, x) if node.attr("adj_x").b else x
        y = _conjugate(b.map, y) if node.attr("adj_y").b else y
    if node.op == "BatchMatMulV3":
        expect(dtype_attr(node, "Tout") == COMPLEX, "it mixes dtypes")
        node = node.copy(node.name)
        node.op = "BatchMatMulV2"
    return join(b, *_product(b.map, x, y, partial(by_own_rule, b, node)))


def _conjugate(f: _Map, z: Parts) -> Parts:
    return Parts(z.re, f("negative", z.im))


def _product(f: _Map, x: Parts, y: Parts, times: _Map | None = None) -> Parts:
    times = times or partial(f, "multiply")
    re = f("subtract", times(x.re, y.re), times(x.im, y.im))
    return Parts(re, f("add", times(x.re, y.im), times(x.im, y.re)))


def _quotient(f: _Map, x: Parts, y: Parts) -> Parts:
    """Divide by way of a divisor that is scaled to about 1, so that its square is in range."""
    scale = f("maximum", f("abs", y.re), f("abs", y.im))
    unit = Parts(*(f("divide", part, scale) for part in y))
    square = f("add", *(f("multiply", part, part) for part in unit))
    turned = _product(f, x, _conjugate(f, unit))
    return Parts(*(f("divide", f("divide", part, square), scale) for part in turned))


def _unless_zero(f: _Map, test: Parts, z: Parts) -> Parts:
    """Return `z`, with 0 wherever `test` is 0."""
    is_zero = f("and", *(f("equal", part, 0) for part in test))
    return Parts(*(f("select", is_zero, 0, part) for part in z))


def _safe_quotient(f: _Map, x: Parts, y: Parts) -> Parts:
    """TensorFlow also gives 0 wherever the numerator of the usual formula vanishes."""
    quotient = _unless_zero(f, y, _quotient(f, x, y))
    return _unless_zero(f, _product(f, x, _conjugate(f, y)), quotient)


def _squared_distance(f: _Map, x: Parts, y: Parts) -> Parts:
    difference = Parts(f("subtract", x.re, y.re), f("subtract", x.im, y.im))
    return _product(f, _conjugate(f, difference), difference)


_FORMULAS: dict[str, Callable[..., Parts]] = {
    "Mul": _product,
    "MulNoNan": lambda f, x, y: _unless_zero(f, y, _product(f, x, y)),
    "Square": lambda f, z: _product(f, z, z),
    "SquaredDifference": _squared_distance,
    "Div": _quotient,
    "RealDiv": _quotient,
    "DivNoNan": _safe_quotient,
}


@special_rule(" ".join(_FORMULAS), when=_is_complex)
def _formula(b: Builder, node: Node, *inputs: Value) -> Value:
    return join(b, *_FORMULAS[node.op](b.map, *(split(b, z) for z in inputs)))


@special_rule("Exp", when=_is_complex)
def _exponential(b: Builder, node: Node, z: Value) -> Value:
    re, im = split(b, z)
    length = b.map("exp", re)
    x, y = (b.map("multiply", length, on_elements(b, "sine", [im], FLOAT, turn)) for turn in (1, 0))
    return join(b, x, b.map("select", b.map("equal", im, 0), im, y))


@special_rule("Sqrt Log Sin Cos Tanh Pow", when=_is_complex)
def _function(b: Builder, node: Node, *inputs: Value) -> Value:
    return on_elements(b, f"complex_{node.op.lower()}", inputs, COMPLEX)


@special_rule("Reciprocal Rsqrt", when=_is_complex)
def _reciprocal(b: Builder, node: Node, z: Value) -> Value:
    if node.op == "Rsqrt":
        z = on_elements(b, "complex_sqrt", [z], COMPLEX)
    return join(b, *_quotient(b.map, Parts(b.scalar(1, FLOAT), b.scalar(0, FLOAT)), split(b, z)))


@special_rule("Sign", when=_is_complex)
def _direction(b: Builder, node: Node, z: Value) -> Value:
    parts, length = split(b, z), _magnitude(b, node, z)
    unit = Parts(*(b.map("divide", part, length) for part in parts))
    return join(b, *_unless_zero(b.map, parts, unit))
