"""The primitives at which a graph begins and ends."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tfcy._compiler.primitives.base import Call, Primitive, inputs_of
from tfcy._compiler.refusals import Unsupported
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value


class Input(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        feed: Array = call.feeds[node.params]
        # A bool may hold any byte, which only a comparison of that byte makes 0 or 1.
        return feed.view(np.uint8) != 0 if feed.dtype == np.bool_ else feed


class Variable(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        return read_declared(call.read_variable, node.output())


def read_declared(read_variable: Callable[[Hashable], Array], variable: Value) -> Array:
    """Read the value of a `Variable`, which must have the dtype and the shape that it declares."""
    name, identity = variable.producer.params
    array = read_variable(identity)
    if (array.dtype, array.shape) != (variable.dtype, variable.shape):
        raise Unsupported(f"the variable {name!r} does not have its declared dtype and shape")
    return array


class Constant(Primitive):
    def evaluate(self, call: Call, node: Node) -> Any:
        return node.params.read()


class Integers(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        wrapped = np.array([call.size(item) % 2**64 for item in node.params], np.uint64)
        return wrapped.astype(np.int64).reshape(call.shape(node))


class Result(Primitive):
    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[0]
