"""`Primitive`, and the helpers that its subclasses share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfcy import dtypes
from tfcy._compiler.layouts import Layout
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.primitives.record import Record
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.values import DOUBLE, FLOAT, ONLY_MOVED, TYPE_NAMES
from tfcy._cpu.program import Kernels
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape

AxisMap = Mapping[int, int]
"""The axis of the result that each axis of an input becomes. Along any other, elements mix."""
_LEAST_NORMAL = {dtype: np.finfo(dtype).tiny for dtype in (FLOAT, DOUBLE)}
ANY_KERNELS = Kernels("baseline")
"""All instruction sets have the same names, so this tells a rule what the kernels can do."""


class Primitive(Record):
    """What a node does to its inputs. A subclass declares its parameters as annotated fields.

    The builder merges nodes whose primitives and inputs are equal. The rest of the compiler learns
    about a primitive from the traits and methods below, whose defaults suit a plain kernel.
    """

    takes_any_dtype: ClassVar[bool] = False
    """It may have a dtype that no kernel takes, since it may be used for its shape alone."""
    may_be_empty: ClassVar[bool] = False
    """It stays even if it has no elements. Any other primitive then becomes a constant."""
    takes_empty: ClassVar[bool] = False
    """Its steps are right even if a measured size, of its result or of an input, is 0."""
    only_moves: ClassVar[bool] = False
    """It needs no kernel for a dtype, and so takes those in `ONLY_MOVED`."""
    may_be_weight: ClassVar[bool] = True
    """If its inputs are the same in every call, it can be computed once."""
    may_outgrow_inputs: ClassVar[bool] = False
    """It is worth keeping as a weight even if it is much larger than its inputs."""
    is_set_by_loop: ClassVar[bool] = False
    """Its loop gives it its value, so it is neither evaluated nor lowered with the loop's body."""
    has_epilogue: ClassVar[bool] = False
    """It is computed by a `TiledStep`, which can absorb the elementwise primitives after it."""
    packed_inputs: ClassVar[tuple[int, ...]] = ()
    """The inputs in front of which a `Pack` must be put before it is lowered."""
    patches_input: ClassVar[int | None] = None
    """The input that it takes as matrices even if their `Reshape` has not been carried out."""

    def sizes(self) -> Sequence[Dim]:
        """Return those of its parameters that may be symbolic, and affect its elements."""
        return ()

    def may_fail(self, inputs: Sequence[Value]) -> bool:
        """Tell whether some values make it fail, so that it must run even if nothing uses it."""
        return False

    # For the proof about rows.

    def row_map(self, inputs: Sequence[Value], position: int, shape: Shape) -> AxisMap:
        """Return the axes along which each part of the result needs only that part of an input."""
        return {}

    def reduction(self) -> str:
        """Name the operation that it applies along an axis of its input, if it has one."""
        return ""

    # For the interpreter.

    def evaluate(self, call: Call, node: Node) -> Any:
        """Compute the result with NumPy, once `check` has passed. It must not change an input."""
        raise NotImplementedError

    def is_read_in_parts(self, node: Node) -> bool:
        """Tell whether the result is a view that need not fit in memory as a whole."""
        return False

    def checked_inputs(self, node: Node) -> Sequence[Value]:
        """Return the inputs that `check` reads."""
        return ()

    def check(self, call: Call, node: Node) -> None:
        """Raise `Invalid` for bad values, or `Unsupported` if the op must say whether they are."""

    # For the kernels.

    def lower(self, emitter: Emitter, node: Node) -> Layout | None:
        """Emit its steps, and return where its value is, unless that is nowhere in memory."""
        raise NotImplementedError


def primitive_of(node: Node) -> Primitive:
    """Return a node's primitive with its type, which `Node` is too low in the layers to name."""
    return node.primitive  # type: ignore[return-value]


def aligned_axes(x: Value, shape: Shape) -> dict[int, int]:
    """Return the `AxisMap` of an input whose axes are the last ones of the result."""
    return {axis: axis + len(shape) - len(x.shape) for axis in range(len(x.shape))}


def look_up(table: dict[str, int], name: str, value: Value) -> str:
    """Return the full name of a kernel or an operation on the dtype of `value`."""
    full = f"{name}_{TYPE_NAMES[value.dtype]}" if value.dtype in TYPE_NAMES else None
    if full is None or full not in table:
        raise Unsupported(f"no kernel does {name} on {dtypes._name(value.dtype)}")
    return full


def is_computed(b: Building, x: Value) -> bool:
    """Tell whether arithmetic on `x` needs a kernel. The builder judges the other dtypes."""
    return b.for_kernels and x.dtype in TYPE_NAMES and x.dtype not in ONLY_MOVED


def inputs_of(call: Call, node: Node) -> list[Array]:
    return [call.arrays[x] for x in node.inputs]


def flushed(x: Array) -> Array:
    """Return `x` with zeros for its denormals, as arithmetic in the kernels sees and gives it."""
    if x.dtype not in _LEAST_NORMAL:
        return x
    if 0 in x.strides and x.size > 1:  # a broadcast need not be spelled out
        distinct = x[tuple(slice(None if stride else 1) for stride in x.strides)]
        return np.broadcast_to(_flushed(distinct), x.shape)
    return _flushed(x)


def _flushed(x: Array) -> Array:
    is_small = np.abs(x) < _LEAST_NORMAL[x.dtype]
    return np.asarray(x * ~is_small) if is_small.any() else x
