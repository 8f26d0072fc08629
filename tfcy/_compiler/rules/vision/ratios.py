"""Rules for sizes that are computed in floats, as in `resize_with_pad`.

Limits: Where a free size is divided by a constant and then rounded to a size, it is multiplied by
the reciprocal, as TensorFlow does in a graph. Eager TensorFlow divides, and may differ by a pixel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tfcy._compiler.builder import Builder
from tfcy._compiler.rules.table import constant_number, special_rule
from tfcy._compiler.values import FLOAT
from tfcy._ir.node import Node, Value

_MAX_STEPS = 6
_ON_SIZES = "Identity Cast StridedSlice Unpack Add AddV2 Sub Mul RealDiv Maximum Minimum Floor Ceil"


def _leads_to(
    start: Node, neighbors: Callable[[Node], Iterable[Node]], is_wanted: Callable[[Node], bool]
) -> bool:
    """Tell whether a few ops on sizes lead from one op to another."""
    reached = {start}
    for _ in range(_MAX_STEPS):
        found = {other for node in reached for other in neighbors(node)}
        if any(map(is_wanted, found)):
            return True
        reached = {node for node in found if node.op in _ON_SIZES.split()}
    return False


def _is_ratio_of_sizes(node: Node, inputs: Sequence[Value]) -> bool:
    x, y = inputs
    if x.dtype != FLOAT or x.shape or y.shape:
        return False
    divisor = node.inputs[1].producer  # The graph must say, as the stepper has only constants.
    if (divisor.inputs[0].producer if divisor.op == "Cast" else divisor).op != "Const":
        return False
    return _leads_to(node, Node.predecessors, lambda other: other.op == "Shape") and _leads_to(
        node, Node.successors, lambda other: other.op == "Cast" and other.output().dtype.kind == "i"
    )


@special_rule("RealDiv", when=_is_ratio_of_sizes)
def _ratio(b: Builder, node: Node, x: Value, y: Value) -> Value:
    """Round as TensorFlow's optimizer does, since the last bit can decide an image's size."""
    if b.for_kernels and constant_number(x) is not None:  # the size is fixed, and so folded first
        return b.map("divide", x, y)
    return b.map("multiply", x, b.map("divide", 1, y))
