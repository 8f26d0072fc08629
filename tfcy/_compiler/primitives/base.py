"""`Primitive`, the registry of its subclasses, and what their evaluations share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim

PRIMITIVES: dict[str, Primitive] = {}
_LEAST_NORMAL = np.finfo(np.float32).tiny


class Call(Protocol):
    """What a primitive may know of the call that it is evaluated in."""

    feeds: Sequence[Array]
    read_variable: Callable[[Hashable], Array]
    check_deadline: Callable[[], None]
    arrays: dict[Value, Any]
    """The values that have been computed, and are still needed."""

    def size(self, dim: Dim) -> int:
        """Return what a symbolic size is in this call."""

    def shape(self, node: Node) -> tuple[int, ...]:
        """Return the shape of a primitive's result."""

    def body(self, iteration: Node) -> list[Node]:
        """Return the primitives that a loop computes in each iteration, in order."""

    def compute(self, node: Node) -> None:
        """Check and evaluate a primitive, and put its result into `arrays`."""


class Primitive:
    """A kind of node. A subclass is registered under its own name, which is the nodes' `op`."""

    def __init_subclass__(cls) -> None:
        PRIMITIVES[cls.__name__] = cls()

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


def inputs_of(call: Call, node: Node) -> list[Array]:
    return [call.arrays[x] for x in node.inputs]


def flushed(x: Array) -> Array:
    """Return `x` with zeros for its denormals, as arithmetic in the kernels sees and gives it."""
    if x.dtype != np.float32:
        return x
    if 0 in x.strides and x.size > 1:  # a broadcast need not be spelled out
        distinct = x[tuple(slice(None if stride else 1) for stride in x.strides)]
        return np.broadcast_to(_flushed(distinct), x.shape)
    return _flushed(x)


def _flushed(x: Array) -> Array:
    is_small = np.abs(x) < _LEAST_NORMAL
    return np.asarray(x * ~is_small) if is_small.any() else x
