"""Rules for Fourier transforms.

Limits: transforms in float64 or complex128 are left to TensorFlow. One op runs on one thread. An
empty axis is transformed into zeros, where TensorFlow leaves its result unset.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.row_routine import invoke_on_rows
from tfcy._compiler.rules.signals.parts import Parts, join, split
from tfcy._compiler.rules.table import dtype_attr, expect, measured_sizes, rule, verify
from tfcy._compiler.values import COMPLEX, FLOAT
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape, floordiv, product


@rule("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")
def _complex_transform(b: Builder, node: Node, z: Value) -> Value:
    return join(b, *_along(b, split(b, z), _axes(node, z), node.op.startswith("I")))


@rule("RFFT RFFT2D RFFT3D")
def _real_transform(b: Builder, node: Node, x: Value, fft_length: Value) -> Value:
    expect(x.dtype == FLOAT and dtype_attr(node, "Tcomplex") == COMPLEX, "it is not in float32")
    axes = _axes(node, x)
    lengths = _lengths(b, axes, fft_length)
    x = _cropped(b, x, axes, lengths)
    bins = 0 if lengths[-1] == 0 else floordiv(lengths[-1], 2) + 1
    rows = _as_matrix(b, x)
    both = invoke_on_rows(b, "real_fft", [rows], (FLOAT, (2, rows.shape[0], bins)), axes=[1])
    return join(b, *_along(b, _apart(b, both, (*x.shape[:-1], bins)), axes[:-1], False))


@rule("IRFFT IRFFT2D IRFFT3D")
def _inverse_real_transform(b: Builder, node: Node, z: Value, fft_length: Value) -> Value:
    expect(z.dtype == COMPLEX and dtype_attr(node, "Treal") == FLOAT, "it is not in float32")
    axes = _axes(node, z)
    *others, length = _lengths(b, axes, fft_length)
    if length == 0 == z.shape[-1]:
        return split(b, _cropped(b, z, axes, [*others, 0])).re
    z = _cropped(b, z, axes, [*others, floordiv(length, 2) + 1])
    matrices = [_as_matrix(b, part) for part in _along(b, split(b, z), axes[:-1], True)]
    result = FLOAT, (matrices[0].shape[0], length)
    samples = invoke_on_rows(b, "inverse_real_fft", matrices, result)
    return b.reshape(samples, (*z.shape[:-1], length))


def _axes(node: Node, x: Value) -> range:
    """Return the axes that an op transforms."""
    count, rank = int(node.op[-2]) if node.op.endswith("D") else 1, len(x.shape)
    verify(rank >= count, "Input must have rank of at least {} but got: {}", count, x.shape)
    return range(rank - count, rank)


def _lengths(b: Builder, axes: range, fft_length: Value) -> list[Dim]:
    verify(len(fft_length.shape) == 1, "fft_length must have shape [{}]", len(axes))
    b.unify(fft_length.shape[0], len(axes))
    lengths = measured_sizes(b, b.reshape(fft_length, (len(axes),)))
    for length in lengths:
        b.require(length, 0, "fft_length must be at least 0, but got: {}")
        if length != 0:
            b.assume(length, 1, "a length is 0")
    return lengths


def _cropped(b: Builder, x: Value, axes: range, lengths: list[Dim]) -> Value:
    """Keep the start of each axis. One that is too short is an error: `tf.signal` pads first."""
    for axis, length in zip(axes, lengths, strict=True):
        if x.shape[axis] == 0 and length != 0:
            shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
            x = b.fill(0, x.dtype, shape)
        reason = f"Input dimension {axis} must have length of at least {{1}} but got: {{0}}"
        b.require(x.shape[axis], length, reason)
        x = b.slice_axis(x, axis, 0, length)
    return x


def _along(b: Builder, parts: Parts, axes: range, is_inverse: bool) -> Parts:
    """Transform along each of some axes."""
    shape = parts.re.shape
    for axis in reversed(axes):
        dims = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
        name, own = ("fft", dims[:2]) if dims[2] == 1 else ("fft_of_columns", dims)
        inputs = [b.reshape(part, own) for part in parts]
        both = invoke_on_rows(b, name, inputs, (FLOAT, (2, *own)), [is_inverse], axes=[1])
        parts = _apart(b, both, shape)
    return parts


def _as_matrix(b: Builder, x: Value) -> Value:
    return b.reshape(x, (product(x.shape[:-1]), x.shape[-1]))


def _apart(b: Builder, both: Value, shape: Shape) -> Parts:
    """Return the two halves of a routine's result."""
    return Parts(*(b.reshape(b.slice_axis(both, 0, i, 1), shape) for i in (0, 1)))
