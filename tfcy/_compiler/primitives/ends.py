"""The primitives at which a graph begins and ends."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.primitives.base import Primitive, inputs_of
from tfcy._compiler.primitives.interfaces import Call, Emitter
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.steps import FED_STRING, Step, invoke_step
from tfcy._compiler.values import STRING
from tfcy._ir.constant import Array, Constant
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim


class Input(Primitive):
    """The feed at this position."""

    position: int

    takes_any_dtype = True
    takes_empty = True
    may_be_weight = False

    def evaluate(self, call: Call, node: Node) -> Array:
        feed = call.feeds[self.position]
        # A bool may hold any byte, which only a comparison of that byte makes 0 or 1.
        return feed.view(np.uint8) != 0 if feed.dtype == np.bool_ else feed

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        value = node.output()
        dtype = FED_STRING if value.dtype == STRING else value.dtype
        feed = Layout.of(Buffer("input", dtype, value.shape, self.position))
        if value.dtype != STRING:
            return feed
        return emitter.emit(invoke_step("fed_strings", [emitter.new(value)], [feed])).operands[0]


class Stored(Primitive):
    """A tensor that the model holds. It is always a weight, and so is never lowered."""

    may_outgrow_inputs = True
    only_moves = True


class Variable(Stored):
    """A variable: the name of its op, and the identity that all of its ops share."""

    name: str
    identity: Hashable

    def evaluate(self, call: Call, node: Node) -> Array:
        return self.read(call.read_variable, node.output())

    def read(self, read_variable: Callable[[Hashable], Array], declared: Value) -> Array:
        """Read its value, which must have the dtype and the shape that it declares."""
        array = read_variable(self.identity)
        if (array.dtype, array.shape) != (declared.dtype, declared.shape):
            raise Unsupported(
                f"the variable {self.name!r} does not have its declared dtype and shape"
            )
        return array


class ConstantValue(Stored):
    constant: Constant

    takes_any_dtype = True
    may_be_empty = True

    def evaluate(self, call: Call, node: Node) -> Array:
        return self.constant.read()


class RoundedNumber(ConstantValue):
    """A scalar that the graph has in half precision, and so only close to what its author meant."""

    error: float  # the most that rounding has changed it by, as a share of it


class Integers(Primitive):
    """A tensor of int64 whose elements follow from a call's sizes."""

    items: tuple[Dim, ...]

    may_be_weight = False

    def sizes(self) -> Sequence[Dim]:
        return self.items

    def evaluate(self, call: Call, node: Node) -> Array:
        wrapped = np.array([call.size(item) % 2**64 for item in self.items], np.uint64)
        return wrapped.astype(np.int64).reshape(call.shape(node))

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        result = emitter.new(node.output())
        emitter.emit(Step("integers", [result], len(result.shape), 0, self.items))
        return result


class Result(Primitive):
    """Makes its input the fetch at this position."""

    position: int

    may_be_empty = True
    may_be_weight = False
    takes_empty = True
    only_moves = True

    def evaluate(self, call: Call, node: Node) -> Array:
        return inputs_of(call, node)[0]

    def lower(self, emitter: Emitter, node: Node) -> None:
        emitter.add_result(self.position, node.inputs[0])
