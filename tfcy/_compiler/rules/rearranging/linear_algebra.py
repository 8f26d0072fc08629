"""Rules for inverses, determinants and linear systems.

Limits: these take real numbers, and give each matrix one thread, so TensorFlow is faster on large
ones. Eigenvalues and the QR and singular value decompositions are left to TensorFlow.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.rules.arrays import pieces_of
from tfcy._compiler.rules.table import expect, rule, verify
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import product
from tfcy.errors import FailedPreconditionError

_GENERAL, _LOWER, _UPPER = range(3)  # as linear_algebra.c numbers the forms of matrices


def _square(b: Builder, x: Value, is_transposed: bool = False) -> Value:
    verify(len(x.shape) >= 2, "Input tensor must have rank >= 2")
    expect(x.dtype.kind == "f", "it does not work on real numbers")
    rank, side = len(x.shape), b.unify(*x.shape[-2:])
    x = b.reshape(x, (*x.shape[:-2], side, side))
    return b.transpose(x, [*range(rank - 2), rank - 1, rank - 2]) if is_transposed else x


def _stacked(b: Builder, x: Value) -> Value:
    return b.reshape(x, (product(x.shape[:-2]), *x.shape[-2:]))


def _solve(b: Builder, form: int, x: Value, sides: Value) -> Value:
    verify(len(sides.shape) >= 2, "its right-hand sides are no matrices")
    shape = (
        *b.broadcast_shape([x.shape[:-2], sides.shape[:-2]]),
        b.unify(x.shape[-1], sides.shape[-2]),
    )
    inputs = [_stacked(b, b.broadcast(y, (*shape, y.shape[-1]))) for y in (x, sides)]
    return b.invoke("solve", inputs, [(x.dtype, (*shape, sides.shape[-1]))], [form])[0]


@rule("MatrixInverse")
def _inverse(b: Builder, node: Node, x: Value) -> Value:
    x = _square(b, x, node.attr("adjoint").b)
    places = b.count_to(x.shape[-1])
    identity = b.map("equal", places, b.reshape(places, (*places.shape, 1)))
    return _solve(b, _GENERAL, x, b.cast(identity, x.dtype))


@rule("MatrixSolve")
def _solve_general(b: Builder, node: Node, x: Value, sides: Value) -> Value:
    verify(len(x.shape) == len(sides.shape), "All input tensors must have the same rank")
    for dims in zip(x.shape[:-2], sides.shape, strict=False):
        b.unify(*dims)
    return _solve(b, _GENERAL, _square(b, x, node.attr("adjoint").b), sides)


@rule("MatrixTriangularSolve")
def _solve_triangular(b: Builder, node: Node, x: Value, sides: Value) -> Value:
    x = _square(b, x, node.attr("adjoint").b)
    is_lower = node.attr("lower").b != node.attr("adjoint").b
    return _solve(b, _LOWER if is_lower else _UPPER, x, sides)


@rule("MatrixDeterminant LogMatrixDeterminant")
def _determinant(b: Builder, node: Node, x: Value) -> list[Value]:
    outputs = [(x.dtype, x.shape[:-2])] * 3
    results = b.invoke("determinant", [_stacked(b, _square(b, x))], outputs, can_fail=False)
    return results[:2] if node.op == "LogMatrixDeterminant" else results[2:]


@rule("Cholesky")
def _cholesky(b: Builder, node: Node, x: Value) -> Value:
    x = _square(b, x)
    return b.invoke("cholesky", [_stacked(b, x)], [(x.dtype, x.shape)])[0]


@rule("Cross")
def _cross(b: Builder, node: Node, x: Value, y: Value) -> Value:
    verify(x.shape and len(x.shape) == len(y.shape), "Both inputs must be of same shape")
    last = len(x.shape) - 1
    length = list(map(b.unify, x.shape, y.shape))[last]
    if isinstance(length, int) and length != 3:
        raise Invalid(
            "Cross-products are only defined for 3-element vectors", FailedPreconditionError
        )
    b.unify(length, 3)
    u, v = (pieces_of(b, each, last, [1] * 3) for each in (x, y))
    parts = [
        b.map("subtract", b.map("multiply", u[i], v[j]), b.map("multiply", u[j], v[i]))
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return b.concat(parts, last)
