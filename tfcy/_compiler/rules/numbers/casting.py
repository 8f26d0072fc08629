"""Rules for casts.

Limits: float16 and bfloat16 are computed in float32, and rounded at casts, comparisons and results.
A float beyond an integer's range may give another integer than in TensorFlow, which leaves that
undefined.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import bitcast, carried, rounded
from tfcy._compiler.rules.table import dtype_attr, rule, verify
from tfcy._compiler.values import DOUBLE, FLOAT, TYPE_NAMES, DType, is_half
from tfcy._ir.node import Node, Value

_FRACTION_BITS = {"f64": 52, "f32": 23, "f16": 10, "bf16": 7}


@rule("Cast")
def _cast(b: Builder, node: Node, x: Value) -> Value:
    source, dtype = dtype_attr(node, "SrcT"), dtype_attr(node, "DstT")
    if source == dtype:
        return x
    if dtype.kind in "biu":
        x = rounded(b, x, source)
    if node.attr("Truncate").b and source in (FLOAT, DOUBLE) and dtype in TYPE_NAMES:
        x = _truncated(b, x, dtype)
    return carried(b, b.cast(x, dtype))


def _truncated(b: Builder, x: Value, dtype: DType) -> Value:
    """Clear the bits of each number that `dtype` has no room for."""
    own = _FRACTION_BITS[TYPE_NAMES[x.dtype]]
    extra = own - _FRACTION_BITS.get(TYPE_NAMES[dtype], own)
    if extra <= 0:
        return x
    bits = b.map("and", b.map(f"as_i{8 * x.dtype.itemsize}", x), -(2**extra))
    return b.map("select", b.map("equal", x, x), bitcast(b, bits, x.dtype), x)


@rule("Bitcast")
def _bitcast(b: Builder, node: Node, x: Value) -> Value:
    source, dtype = dtype_attr(node, "T"), dtype_attr(node, "type")
    if source.itemsize < dtype.itemsize:
        verify(x.shape, "Cannot bitcast a scalar to a wider type")
        b.unify(x.shape[-1], dtype.itemsize // source.itemsize)
    return bitcast(b, b.cast(x, source) if is_half(source) else x, dtype)
