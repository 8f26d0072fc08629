"""`Repeats`: spares the `Stepper` the ops of a loop whose inputs are what they were last time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tfcy._ir.constant import Constant
from tfcy._ir.node import Node

_MAX_COMPARED_BYTES = 256  # enough for shapes and indices


class Repeats:
    """The latest outputs of each op in one call. No op that the stepper evaluates has effects."""

    def __init__(self) -> None:
        # The inputs are kept, so that no other object takes the address of one.
        self._latest: dict[Node, tuple[list[Hashable], Sequence[Any], list[Any]]] = {}

    def outputs(
        self, node: Node, inputs: list[Any], evaluate: Callable[[Node, list[Any]], list[Any]]
    ) -> list[Any]:
        keys = list(map(_key_of, inputs))
        if node not in self._latest or self._latest[node][0] != keys:
            self._latest.pop(node, None)
            self._latest[node] = keys, inputs, evaluate(node, inputs)
        return self._latest[node][2]


def _key_of(x: Any) -> Hashable:
    if isinstance(x, Constant) and x.nbytes <= _MAX_COMPARED_BYTES and not x.dtype.hasobject:
        return x.dtype, x.shape, x.read().tobytes()
    return id(x)
