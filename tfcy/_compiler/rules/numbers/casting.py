"""Rules for casts.

Limits: A float beyond an integer's range may give another integer than in TensorFlow, which leaves
that undefined.
"""

from __future__ import annotations

from itertools import islice

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import bitcast, carried, rounded
from tfcy._compiler.rules.table import dtype_attr, rule, verify
from tfcy._compiler.values import FLOAT, INT32, is_half
from tfcy._ir.node import Node, Value

_MAX_DETOUR = 32  # the ops that are searched for a detour's start
# The bits that `Truncate` clears. TensorFlow ignores it for other pairs of dtypes.
_TRUNCATED_BITS = {
    ("float64", "float32"): 29,
    ("float64", "float16"): 42,
    ("float32", "float16"): 13,
    ("float32", "bfloat16"): 16,
}


@rule("Cast")
def _cast(b: Builder, node: Node, x: Value) -> Value:
    source, dtype = dtype_attr(node, "SrcT"), dtype_attr(node, "DstT")
    if source == dtype:
        return x
    if dtype.kind in "biu":
        x = rounded(b, x, source)
    if node.attr("Truncate").b and (extra := _TRUNCATED_BITS.get((source.name, dtype.name))):
        bits = b.map("and", b.map(f"as_i{8 * source.itemsize}", x), -(2**extra))
        x = b.map("select", b.map("equal", x, x), bitcast(b, bits, source), x)
    if x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        # TensorFlow's vector code saturates, though it wraps a tensor's last few elements.
        limits = np.iinfo(dtype)
        x = b.map("minimum", b.map("maximum", b.cast(x, INT32), limits.min), limits.max)
    if is_half(dtype) and (source.itemsize == 1 or _only_returns_to_half(node)):
        return b.cast(x, FLOAT)
    return carried(b, b.cast(x, dtype))


def _only_returns_to_half(cast: Node) -> bool:
    """Tell whether a cast ends a detour through float32, such as Keras's normalizations make.

    Rounding there would double the time of a convolutional network. A round trip is rounded anyway.
    """
    if cast.attr("Truncate").b or any(user.op == "Cast" for user in cast.successors()):
        return False
    earlier = [x.producer for x in cast.inputs]
    for node in islice(earlier, _MAX_DETOUR):
        if node.op != "Cast":
            earlier += (x.producer for x in node.inputs)
        elif node.attr("SrcT").type == cast.attr("DstT").type:
            return node is not earlier[0]
    return False


@rule("Bitcast")
def _bitcast(b: Builder, node: Node, x: Value) -> Value:
    source, dtype = dtype_attr(node, "T"), dtype_attr(node, "type")
    if source.itemsize < dtype.itemsize:
        verify(x.shape, "Cannot bitcast a scalar to a wider type")
        b.unify(x.shape[-1], dtype.itemsize // source.itemsize)
    return bitcast(b, b.cast(x, source) if is_half(source) else x, dtype)
