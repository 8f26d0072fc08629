"""What a primitive may ask of the builder, of the lowering, and of a call in the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.steps import Step
from tfcy._compiler.values import DType
from tfcy._cpu.program import Kernels
from tfcy._ir.constant import Array, Constant
from tfcy._ir.graph import Scope
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import Dim, Shape


class Building(Protocol):
    """The part of `Builder` with which primitives are added. `Builder` describes each member.

    A primitive's function calls these and not other such functions, since the proof about rows
    overrides some of them.
    """

    for_kernels: bool
    scope: Scope
    checks: list[Node]

    def add(self, primitive: Any, inputs: Sequence[Value], dtype: DType, shape: Shape) -> Value: ...
    def require(self, greater: Dim, lesser: Dim, reason: str) -> None: ...
    def assume(self, greater: Dim, lesser: Dim, reason: str) -> None: ...
    def unify(self, a: Dim, b: Dim) -> Dim: ...
    def measure(self, x: Value, least: int | None) -> Dim: ...
    def order_after_measures(self, node: Node) -> None: ...
    def invoke(self, name: str, inputs: Any, outputs: Any, *options: Any) -> list[Value]: ...
    def concat(self, parts: Sequence[Value], axis: int) -> Value: ...
    def broadcast_shape(self, shapes: Sequence[Shape]) -> Shape: ...
    def constant(self, source: Constant | Array) -> Value: ...
    def from_known(self, known: Array, dtype: DType) -> Value: ...
    def scalar(self, number: Dim | float, dtype: DType) -> Value: ...
    def fill(self, number: Dim | float, dtype: DType, shape: Shape) -> Value: ...
    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value: ...
    def broadcast(self, x: Value, shape: Shape) -> Value: ...
    def transpose(self, x: Value, order: Sequence[int]) -> Value: ...
    def slice(self, x: Value, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Value: ...
    def slice_axis(self, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value: ...
    def pad(self, x: Value, widths: Sequence[tuple[Dim, Dim]], filler: Value) -> Value: ...
    def map(self, operation: str, *operands: Value | float) -> Value: ...
    def cast(self, x: Value, dtype: DType) -> Value: ...
    def rows(self, name: str, x: Value, dtype: DType, width: Dim, *numbers: Dim) -> Value: ...
    def reduce(self, operation: str, x: Value, axes: Sequence[int]) -> Value: ...


class Emitter(Protocol):
    """The part of `Lowering` with which a primitive makes its steps."""

    kernels: Kernels
    threads: int
    layouts: dict[Value, Layout]
    """Where the values that have been lowered are."""
    finals: dict[Value, list[Layout]]
    """Where the results of each loop and each routine are."""
    redirected: dict[Buffer, list[Step]]
    """The steps that were told to write into each buffer after they had been emitted."""
    chains: Mapping[Node, list[Node]]
    """The elementwise primitives that run as one step, keyed by the last of them."""

    def new(self, value: Value) -> Layout:
        """Return the layout of a new temporary buffer for `value`."""

    def dense_from(self, axis: int, value: Value) -> Layout:
        """Return the layout of `value`, or of a copy, that is contiguous from `axis` on."""

    def emit(self, step: Step) -> Step:
        """Append a step to the program."""

    def remove(self, step: Step) -> None:
        """Take a step out of the program again."""

    def steps_after(self, step: Step) -> list[Step]:
        """Return the steps that have been emitted since this one."""

    def compute(self, step: Step) -> Layout:
        """Emit the step that computes the current primitive, and return its result's layout.

        The step may later be told to write somewhere else, or be given an epilogue.
        """

    def copy_into(self, target: Layout, source: Layout) -> None:
        """Emit a copy."""

    def copied(self, layout: Layout) -> Layout:
        """Emit a copy into a new buffer, and return its layout."""

    def redirect(self, value: Value, target: Layout) -> bool:
        """Have the step that computes `value` write it to `target`, if nothing else reads it."""

    def put(self, value: Value, target: Layout) -> None:
        """Get `value` into `target`, without a copy if possible."""

    def absorb(self, chain: list[Node], x: Value, result: Layout) -> bool:
        """Make a chain part of the epilogue of the step that computes its input `x`, if it can."""

    def add_result(self, position: int, value: Value) -> None:
        """Make `value` a result. It is copied unless it fills a temporary buffer of its own."""

    def lower(self, nodes: list[Node]) -> None:
        """Emit the steps of other primitives, such as a loop's body."""

    def body(self, iteration: Node) -> list[Node]:
        """Return the primitives that a loop computes in each iteration, in order."""

    def invariants(self, iteration: Node) -> list[Node]:
        """Return the primitives that a loop computes in its first iteration alone."""

    def repeating(self, iteration: Value, times: Dim) -> AbstractContextManager[None]:
        """Count the cycles of the block's steps for a loop that iterates so many times."""

    def only_every(self, period: Dim, iteration: Value, times: Dim) -> AbstractContextManager[None]:
        """Run the steps that the block emits only in each `period`th iteration, `times` in all."""


class Call(Protocol):
    """The part of `Evaluation` with which a primitive is computed in NumPy."""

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
