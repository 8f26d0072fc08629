"""`Routine`: a call of one of the C functions in `_cpu/routines`, which `routine.h` describes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.primitives.base import Primitive, inputs_of
from tfcy._compiler.primitives.interfaces import Building, Call, Emitter
from tfcy._compiler.primitives.loop import Final
from tfcy._compiler.primitives.measure import elements_of
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._compiler.steps import invoke_step
from tfcy._compiler.values import INT64, DType
from tfcy._cpu.program import LIMITS
from tfcy._cpu.routine_calls import ROUTINES, call_routine, check_size
from tfcy._ir.constant import Array
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim
from tfcy.errors import CancelledError, DeadlineExceededError, OpError


@dataclass(frozen=True)
class Found:
    """Stands for the size that a routine stores in `call->found[position]`."""

    position: int = 0


Output = tuple[DType, Sequence[Dim | Found]]
"""The dtype and the shape of one of a routine's results."""


class Routine(Primitive):
    """Its value is its result if `is_plain`, and else the sizes that it finds. See `Final`."""

    name: str
    outputs: tuple[Output, ...]
    parameters: tuple[Dim, ...]
    can_fail: bool

    takes_empty = True
    only_moves = True

    @property
    def found_count(self) -> int:
        found = (dim for _, shape in self.outputs for dim in shape if isinstance(dim, Found))
        return max((dim.position + 1 for dim in found), default=0)

    @property
    def is_plain(self) -> bool:
        """Whether it has just one result, whose size is known and not 0."""
        return len(self.outputs) == 1 and not self.found_count and 0 not in self.outputs[0][1]

    @property
    def may_be_weight(self) -> bool:  # type: ignore[override]
        return self.is_plain

    @property
    def may_outgrow_inputs(self) -> bool:  # type: ignore[override]
        return not self.can_fail

    def sizes(self) -> Sequence[Dim]:
        dims = (dim for _, shape in self.outputs for dim in shape if not isinstance(dim, Found))
        return [*dims, *self.parameters]

    def may_fail(self, inputs: Sequence[Value]) -> bool:
        return self.can_fail

    def checked_inputs(self, node: Node) -> Sequence[Value]:
        return node.inputs

    def check(self, call: Call, node: Node) -> None:
        """Run it, which is the only way to check it, and keep its results for `evaluate`."""
        if node.output() not in call.arrays:
            results = self.run(inputs_of(call, node), call.size, call.check_deadline)
            call.arrays[node.output()] = results[0] if self.is_plain else results

    def evaluate(self, call: Call, node: Node) -> Any:
        return call.arrays[node.output()]

    def run(
        self, inputs: list[Array], size: Callable[[Dim], int], check_deadline: Callable[[], None]
    ) -> list[Array]:
        """Call the C function on NumPy's arrays."""
        outputs = [(dtype, list(map(size, _as_planned(shape)))) for dtype, shape in self.outputs]
        parameters = list(map(size, self.parameters))
        try:
            vectors, found = call_routine(
                self.name, inputs, outputs, parameters, self.found_count, check_deadline
            )
        except NotImplementedError as reason:
            raise Unsupported(str(reason)) from None
        except (CancelledError, DeadlineExceededError):
            raise
        except OpError as error:
            raise Invalid(str(error), type(error)) from None
        results = []
        for vector, (dtype, planned) in zip(vectors, self.outputs, strict=True):
            check_size(shape := list(map(size, _as_found(planned, found))), dtype)
            results.append(vector.reshape(shape))
        return results

    def lower(self, emitter: Emitter, node: Node) -> Layout:
        inputs = [emitter.dense_from(0, x) for x in node.inputs]
        outputs = []
        for dtype, shape in self.outputs:
            if any(isinstance(dim, Found) for dim in shape):
                outputs.append(Layout(Buffer("grown", dtype, ()), 0, _as_planned(shape), ()))
            else:
                outputs.append(Layout.of(Buffer("temporary", dtype, _as_planned(shape))))
        own = outputs[0] if self.is_plain else emitter.new(node.output())
        found = own if self.found_count else None
        emitter.emit(invoke_step(self.name, outputs, inputs, self.parameters, found))
        emitter.finals[node.output()] = outputs
        return own


def _as_planned(shape: Sequence[Dim | Found]) -> tuple[Dim, ...]:
    return tuple(-1 if isinstance(dim, Found) else dim for dim in shape)


def _as_found(shape: Sequence[Dim | Found], found: Sequence[Dim]) -> tuple[Dim, ...]:
    return tuple(found[dim.position] if isinstance(dim, Found) else dim for dim in shape)


def routine(
    name: str, outputs: Sequence[Output], parameters: Sequence[Dim | float], can_fail: bool
) -> Routine:
    assert name in ROUTINES, name
    numbers = (
        struct.unpack("q", struct.pack("d", x))[0] if isinstance(x, float) else x + 0
        for x in parameters
    )
    shaped = tuple((dtype, tuple(shape)) for dtype, shape in outputs)
    return Routine(name, shaped, tuple(numbers), can_fail)


def invoke(
    b: Building,
    name: str,
    inputs: Sequence[Value],
    outputs: Sequence[Output],
    parameters: Sequence[Dim | float] = (),
    can_fail: bool = True,
) -> list[Value]:
    """Call a routine, and return its results.

    A parameter is an integer, which may be symbolic, or a float. A routine that cannot fail, except
    for lack of memory, is left out if nothing needs it. If it also has one result of a known size,
    and its inputs are weights, that result is a weight too.
    """
    primitive = routine(name, outputs, parameters, can_fail)
    if (
        max(map(len, [*(x.shape for x in inputs), *(shape for _, shape in outputs)]))
        > LIMITS["loops"]
    ):
        raise Unsupported(f"a tensor has more than {LIMITS['loops']} axes")
    if primitive.is_plain:
        [(dtype, shape)] = outputs
        return [b.add(primitive, inputs, dtype, _as_planned(shape))]
    header = b.add(primitive, inputs, INT64, (max(primitive.found_count, 1),))
    found = [b.measure(x, 0) for x in elements_of(b, header)] if primitive.found_count else []
    return [
        b.add(Final(position), [header], dtype, _as_found(shape, found))
        for position, (dtype, shape) in enumerate(outputs)
    ]
