"""`Builder`: adds primitives, and keeps the conditions under which they are right.

Every value has a symbolic shape, whose sizes are at least 1 unless `may_be_zero` says otherwise.
A size that depends on values is a symbol too, which a `Measure` sets. A small integer tensor that
follows from shapes and constants also has its elements in `known`, so that shape arithmetic folds
away. What only a call can decide becomes a condition: where one fails, the primitives say nothing
about the result. If it fails whatever the call, the builder raises `Invalid` where TensorFlow would
refuse the op too, and `Unsupported` where only the kernels cannot do it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._compiler.complaints import Complaint
from tfcy._compiler.primitives import columns, routine, row_kernel, views
from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.concat import concat
from tfcy._compiler.primitives.ends import ConstantValue, Integers
from tfcy._compiler.primitives.gather import gather
from tfcy._compiler.primitives.loop import depth_of
from tfcy._compiler.primitives.map import Map, apply, cast, check_within
from tfcy._compiler.primitives.measure import Measure, with_known
from tfcy._compiler.primitives.pad import pad
from tfcy._compiler.primitives.products.product import matmul
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._compiler.values import (
    INT32,
    INT64,
    MAX_KNOWN,
    ONLY_MOVED,
    STRING,
    TYPE_NAMES,
    DType,
    is_static,
    may_be_zero,
    measured_in,
    measured_symbol,
    object_array,
    zeros,
)
from tfcy._ir import symbols
from tfcy._ir.constant import Array, Constant
from tfcy._ir.graph import Scope
from tfcy._ir.node import Node, Value
from tfcy._ir.passes.pruning import prune
from tfcy._ir.symbols import Dim, Shape, is_at_least, product

_MAX_NUMPY_RANK = 32


class Builder:
    """Adds primitives to `scope`. It folds what it knows, and adds no primitive twice.

    Where two sizes meet in a broadcast and neither is evidently 1, it takes them to be equal, which
    is the common case and makes for simpler loops. With `dynamic_broadcast`, either may turn out to
    be 1 in a call.

    Without `for_kernels`, all shapes are static and NumPy evaluates the primitives, so the limits
    of the kernels do not apply.
    """

    def __init__(self, *, dynamic_broadcast: bool = False, for_kernels: bool = True) -> None:
        self.dynamic_broadcast, self.for_kernels = dynamic_broadcast, for_kernels
        self.assumed_equal_sizes = False  # `dynamic_broadcast` would have made a difference
        self.scope = Scope()
        self.source = ""  # the op that is being decomposed, after which its primitives are named
        self.iteration: Node | None = None  # of the innermost loop that this op is in
        self.conditions: dict[Dim, None] = {}  # each must be at least 0
        self.equalities: list[tuple[Dim, Dim]] = []  # those conditions that fix a symbol
        self.checks: list[Node] = []  # they may fail, so they run even if nothing uses them
        self.complaints: dict[Node, Complaint] = {}  # for the checks that TensorFlow makes too
        self._complaint: Complaint | None = None
        self.variables: list[Node] = []  # each must have a value of its shape, even if unused
        self.measures: dict[Dim, Node] = {}  # by their symbols
        self._measured: dict[Value, Dim] = {}
        self._last_measures: dict[Node | None, Node] = {}  # of each loop
        self._added: dict[Hashable, Value] = {}

    def prune(self, results: Sequence[Node]) -> list[Node]:
        """Drop what nothing needs. Return the nodes that are needed for their own sake."""
        roots = [*self.variables, *self.checks, *results]
        prune(self.scope, roots)
        self._added.clear()
        return roots

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """Forget the primitives and the conditions of a block that raises."""
        tables: list[dict[Any, Any]] = [self.conditions, self.measures, self._measured, self._added]
        lists: list[list[Any]] = [self.checks, self.equalities]
        lengths, last_measures = list(map(len, (*tables, *lists))), dict(self._last_measures)
        try:
            yield
        except Exception:
            for table, length in zip(tables, lengths, strict=False):
                while len(table) > length:
                    table.popitem()
            for items, length in zip(lists, lengths[len(tables) :], strict=True):
                del items[length:]
            self._last_measures = last_measures
            raise

    def measure(self, x: Value, least: int | None) -> Dim:
        """Return a symbol for a scalar integer. `least` is 0 for a count, and else None."""
        if not self.for_kernels:
            raise Unsupported("a size depends on the values of the inputs")
        if x not in self._measured:
            symbol = self._measured[x] = measured_symbol(len(self.scope.nodes), least)
            node = self.add(Measure(symbol), [self.cast(x, INT64)], INT64, ()).producer
            self.order_after_measures(node)
            self.measures[symbol] = self._last_measures[node.loop] = node
        return self._measured[x]

    def forget_measures_in(self, loop: Node) -> None:
        """Make `measure` give new symbols for the values of a loop."""
        for x in [x for x in self._measured if x.producer.loop is loop]:
            del self._measured[x]

    def order_after_measures(self, node: Node) -> None:
        """Make a primitive follow the measures so far in its loop, so that conditions see them."""
        if last := self._last_measures.get(node.loop):
            node.set_controls([*node.controls, last])

    def measures_of(self, *dims: Dim) -> list[Node]:
        """Return the primitives that measure the symbols in some sizes."""
        found = {symbol for dim in dims for symbol in measured_in(dim)}
        return [self.measures[symbol] for symbol in sorted(found, key=str)]

    def require(self, greater: Dim, lesser: Dim, reason: str) -> None:
        """Make `greater >= lesser` a condition, as TensorFlow does. `reason` may format both."""
        if is_at_least(lesser, greater + 1):
            raise Invalid(reason.format(greater, lesser))
        if not is_at_least(greater, lesser):
            self.conditions[greater - lesser] = None

    def assume(self, greater: Dim, lesser: Dim, reason: str) -> None:
        """Make `greater >= lesser` a condition, although TensorFlow also takes the other case."""
        try:
            self.require(greater, lesser, reason)
        except Invalid as failure:
            raise Unsupported(str(failure)) from None

    @contextmanager
    def complaining(self, word: Callable[..., str], *data: Value | Dim | None) -> Iterator[None]:
        """Say what is wrong with a call in which a check that this block adds fails."""
        self._complaint = Complaint(word, data)
        try:
            yield
        finally:
            self._complaint = None

    def unify(self, a: Dim, b: Dim) -> Dim:
        """Make it a condition that two sizes are equal, and return the simpler."""
        if a == b:
            return a
        reason = f"the sizes {a} and {b} do not fit"
        self.require(a, b, reason)
        self.require(b, a, reason)
        if self.measures and (measured_in(a) or measured_in(b)):
            return min(a, b, key=self._lateness)
        if all(isinstance(dim, int) or symbols.is_symbol(dim) for dim in (a, b)):
            self.equalities.append((a, b))
        return b if isinstance(b, int) else a

    def _lateness(self, dim: Dim) -> int:
        """Return how deep in loops a size becomes known, or -1 if that is before the run."""
        return max((depth_of(node.loop) for node in self.measures_of(dim)), default=-1)

    def add(
        self, primitive: Primitive, inputs: Sequence[Value], dtype: DType, shape: Shape
    ) -> Value:
        """Return the output of a primitive. An empty result becomes a constant or a broadcast."""
        for value in inputs:
            self._check_dtype(value.dtype, primitive)
        if not primitive.takes_any_dtype:
            self._check_dtype(dtype, primitive)
        if not self.for_kernels and len(shape) > _MAX_NUMPY_RANK:
            raise Unsupported(f"a tensor has more than {_MAX_NUMPY_RANK} axes")
        if 0 in shape and not primitive.may_be_empty:
            most = 2**40 if self.for_kernels else 2**59  # NumPy has a limit even for empty arrays
            self.require(most, product(dim for dim in shape if dim != 0), "a size is too large")
            if is_static(shape):
                return self.constant(zeros(shape, dtype))
            primitive, inputs = views.Broadcast(), [self.scalar(0, dtype)]
        value = self._add(primitive, inputs, dtype, shape)
        if primitive.may_fail(inputs):
            self.checks.append(value.producer)
            if self._complaint:
                self.complaints.setdefault(value.producer, self._complaint)
        return value

    def _check_dtype(self, dtype: DType, primitive: Primitive) -> None:
        if dtype not in TYPE_NAMES or (dtype in ONLY_MOVED and not primitive.only_moves):
            raise Unsupported(f"it works on {dtypes._name(dtype)}")

    def _add(
        self, primitive: Primitive, inputs: Sequence[Value], dtype: DType, shape: Shape
    ) -> Value:
        """Add a primitive as it is given, unless an equal one exists."""
        key = primitive, *inputs, dtype, shape
        if (value := self._added.get(key)) is None:
            for dim in shape:
                if not isinstance(dim, int):
                    least = int(not (primitive.takes_empty and may_be_zero(dim)))
                    self.require(dim, least, "its result is always empty")
            if not primitive.takes_empty:
                for dim in (dim for x in inputs for dim in x.shape if not isinstance(dim, int)):
                    if may_be_zero(dim):
                        self.require(dim, 1, "its input is always empty")
            op = type(primitive).__name__
            node = self.scope.insert(Node(self.source or op, op))
            node.set_inputs(inputs)
            node.primitive, node.key, node.written_in = primitive, self.source, self.iteration
            if self.measures:
                node.set_controls(self.measures_of(*shape, *primitive.sizes()))
            if loops := [other.loop for other in node.predecessors() if other.loop]:
                node.loop = max(loops, key=depth_of)
            value = self._added[key] = node.output()
            value.dtype, value.shape = dtype, shape
        return value

    def constant(self, source: Constant | Array) -> Value:
        """Add a constant. Equal small ones are merged, and small integers become `known`."""
        constant = source if isinstance(source, Constant) else Constant.from_array(source)
        dtype, shape = constant.dtype, constant.shape
        if constant.nbytes > MAX_KNOWN * dtype.itemsize or dtype not in TYPE_NAMES:
            return self._add(ConstantValue(constant), (), dtype, shape)
        array = constant.read()
        key = dtype, shape, tuple(array.flat) if dtype == STRING else array.tobytes()
        if key not in self._added:
            own = Constant.from_array(array.copy())
            self._added[key] = value = self._add(ConstantValue(own), (), dtype, shape)
            if dtype.kind in "biu":
                value.known = object_array(array.ravel().tolist(), shape)
        return self._added[key]

    def from_known(self, known: Array, dtype: DType) -> Value:
        """Return a tensor whose elements are these integers, which may be symbolic."""
        items = known.ravel().tolist()
        if is_static(items):  # integers wrap around
            wrapped = np.array([item % 2**64 for item in items], np.uint64).astype(dtype)
            return self.constant(wrapped.reshape(known.shape))
        if dtype == INT32:
            for item in items:
                self.require(2**31 - 1, item, "it overflows int32")
                self.require(item, -(2**31), "it overflows int32")
        value = self.add(Integers(tuple(items)), (), INT64, known.shape)
        if dtype == INT32:
            value = self.add(Map("to_i32"), [value], INT32, value.shape)
        value.known = known
        return value

    def scalar(self, number: Dim | float, dtype: DType) -> Value:
        if isinstance(number, symbols.Expression):
            return self.cast(self.from_known(object_array([number], ()), INT64), dtype)
        return self.constant(zeros((), dtype) if dtype == STRING else np.array(number, dtype))

    def strings(self, texts: bytes | Sequence[bytes]) -> Value:
        """Add a constant that is one string, or a vector of them."""
        return self.constant(np.array(texts, STRING))

    def fill(self, number: Dim | float, dtype: DType, shape: Shape) -> Value:
        return self.broadcast(self.scalar(number, dtype), shape)

    def broadcast_shape(self, shapes: Sequence[Shape]) -> Shape:
        if shapes.count(shapes[0]) == len(shapes):
            return shapes[0]
        result: list[Dim] = [1] * max(map(len, shapes))
        try:
            for shape in shapes:
                for axis, dim in enumerate(shape, len(result) - len(shape)):
                    result[axis] = self._broadcast_sizes(result[axis], dim)
        except Invalid as reason:
            listed = " vs. ".join(f"[{','.join(map(str, shape))}]" for shape in shapes)
            raise reason.about(f"Incompatible shapes: {listed}") from None
        return tuple(result)

    def _broadcast_sizes(self, a: Dim, b: Dim) -> Dim:
        """Return the size that two sizes broadcast to."""
        if a == 1:
            return b
        if b in (1, a):
            return a
        if not self.dynamic_broadcast or is_static((a, b)):
            self.assumed_equal_sizes = True
            return self.unify(a, b)
        size: Dim
        if isinstance(a, int):
            size = a
        elif isinstance(b, int):
            size = b
        else:
            size = symbols.maximum(a, b)
        self.require_broadcastable(a, size)
        self.require_broadcastable(b, size)
        return size

    def require_broadcastable(self, dim: Dim, size: Dim) -> None:
        """Make it a condition that `dim` can be broadcast to `size`."""
        if dim in (1, size):
            return
        if self.dynamic_broadcast and not isinstance(dim, int):
            self.unify((dim - 1) * (size - dim), 0)
        else:
            self.assumed_equal_sizes = True
            self.unify(dim, size)

    # The common primitives' functions are methods too, for short rules, and so that the proof about
    # rows can override them. Any other primitive's function is called with the builder.
    reshape = views.reshape
    broadcast = views.broadcast
    transpose = views.transpose
    slice = views.strided_slice
    slice_axis = views.slice_axis
    concat = concat
    pad = pad
    gather = gather
    map = apply
    cast = cast
    check_within = check_within
    rows = row_kernel.rows
    count_to = row_kernel.count_to
    reduce = columns.reduce
    matmul = matmul
    with_known = with_known
    invoke = routine.invoke
