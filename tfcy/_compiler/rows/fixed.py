"""Finds the rows again in the constants of a model that was exported for one batch size."""

from __future__ import annotations

from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.roles import Rows
from tfcy._compiler.rows.sizes import ROWS
from tfcy._compiler.values import is_static
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, product

_MAX_STATE_BYTES = 1 << 20


def with_rows(b: PositionTracer, node: Node, inputs: list[Value], size: int) -> list[Value]:
    """Return an op's inputs with `ROWS` in place of `size`, where that seems to be meant.

    The two are equal, so a wrong guess only makes the proof fail.
    """
    if node.op == "Reshape" and isinstance(role := b.roles[inputs[0]], Rows):
        x, shape = inputs
        before = product(x.shape[: role.axis]) * (role.outer or 1)
        dims = _static(shape)
        for axis, dim in enumerate(dims):
            outer = product(dims[:axis])
            is_here = isinstance(before, int) and isinstance(outer, int) and outer * dim > before
            if is_here and dim > 0 and dim % size == 0:
                return [
                    x,
                    b.vector([*dims[:axis], dim // size * ROWS, *dims[axis + 1 :]], shape.dtype),
                ]
    position = {"Fill": 0, "BroadcastTo": 1, "Conv2DBackpropInput": 0}.get(node.op)
    if position is not None and len(dims := _static(inputs[position])) > 1 and dims[0] == size:
        wanted: list[Dim] = [ROWS, *dims[1:]]
        inputs = inputs.copy()
        inputs[position] = b.vector(wanted, inputs[position].dtype)
    return inputs


def initial_state(b: PositionTracer, node: Node, size: int) -> Value | None:
    """Return a constant with one value for all rows, such as a recurrent layer's zeros."""
    constant = node.constant
    if len(constant.shape) < 2 or constant.shape[0] != size or constant.dtype.kind != "f":
        return None
    if not 0 < constant.nbytes <= _MAX_STATE_BYTES:
        return None
    array = constant.read()
    if array.min() != array.max():
        return None
    return b.fill(array.flat[0], constant.dtype, (ROWS, *constant.shape[1:]))


def _static(shape: Value) -> list[int]:
    dims = [] if shape.known is None or len(shape.shape) != 1 else shape.known.tolist()
    return dims if is_static(dims) else []
