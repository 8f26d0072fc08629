"""The few primitives that TensorFlow's ops decompose into, and the builder that adds them.

| Primitive | Inputs | Parameters |
|---|---|---|
| Input, Variable, Constant | | its position; its op's name and its identity; a `Constant` |
| Integers | | the elements, which are symbolic |
| Reshape, Broadcast | one | |
| Transpose | one | the order of the axes |
| Slice | one | the start and the step on each axis |
| Patches | images, seen as [N, H, W, taps down, taps across, C] | the strides and the dilations |
| Concat | any | the axis |
| Pad | one, and a scalar | the widths before and after each axis |
| Map | up to three of its own shape | the elementwise operation |
| Rows | a matrix | what is done to each row, and its integers |
| Columns | [outer, length, inner] | the operation that folds the middle axis |
| Product | [..., M, K] and [..., K, N] | |
| Window | images, a filler for each channel, and weights | what it does, and two `WindowAxis` |
| Bucketize | floats, and sorted boundaries | |
| Gather | a table [batch, outer, length, inner] and indices [batch, count] | whether they wrap |
| Result | one | its position |
| Iteration | the iteration of the loop around it, if any | its depth, and a unique number |
| Item | an iteration, and the tensor that it indexes | |
| Inside | an iteration, and a value that is to be used only in its loop | |
| Carry | an iteration, and the initial value | its position |
| Loop | an iteration, a condition, carries, next values, items to stack, checks | `LoopLayout` |
| Final | a loop | a position among its carries, its stacks, and last the number of iterations |

An `Iteration` is a loop's counter, and a `Carry` is a value that each iteration passes to the next.
A primitive is in a loop if it depends on that loop's counter. So what is the same in every
iteration is computed once, before the loop, unless the compiler moves it back.

Every value has a symbolic shape, whose symbolic dimensions are at least 1. A small integer tensor
that follows from shapes and constants also has its elements in `known`, so that shape arithmetic
folds away. What only a call can decide becomes a condition: where one fails, the primitives say
nothing about the result. If it fails whatever the call, the builder raises `Invalid` where
TensorFlow would refuse the op too, and `Unsupported` where only the kernels cannot do it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes
from tfcy._compiler.complaints import Complaint
from tfcy._compiler.refusals import Invalid
from tfcy._compiler.refusals import Unsupported as Unsupported
from tfcy._ir import symbols
from tfcy._ir.constant import Array, Constant
from tfcy._ir.graph import Scope
from tfcy._ir.node import Node, Value
from tfcy._ir.passes.pruning import prune
from tfcy._ir.symbols import Dim, Shape, is_at_least, product

FLOAT, INT32, INT64, BOOL = (np.dtype(name) for name in ("float32", "int32", "int64", "bool"))
TYPE_NAMES = {FLOAT: "f32", INT32: "i32", INT64: "i64", BOOL: "b8"}
VIEWS = ("Reshape", "Broadcast", "Transpose", "Slice", "Patches")
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "check")
_MAY_FAIL_ON_INTEGERS = ("check", "floordiv", "mod", "divide", "remainder", "power")
_MAY_FAIL_ON_ROWS = ("top_k", "bincount")
_MAX_KNOWN = 256
_MAX_NUMPY_RANK = 32


class WindowAxis(NamedTuple):
    """How a sliding window moves along one axis of an image. `taps` is the window's size."""

    taps: int
    stride: int
    dilation: int
    padding: Dim  # before the image


class LoopLayout(NamedTuple):
    """The parameters of a `Loop`, which also say how its inputs are grouped."""

    max_iterations: Dim
    carries: int
    stacks: tuple[Dim, ...]  # the length of each. An item that is never set is zeros.


def depth_of(iteration: Node | None) -> int:
    """Return how deeply the loop of an `Iteration` is nested, or 0 for no loop."""
    return 0 if iteration is None else iteration.params[0]


def _decide(holds: bool, fails: bool) -> bool | None:
    """Return what is certain about a comparison, or None."""
    if holds:
        return True
    return False if fails else None


def _equal(a: Dim, b: Dim) -> bool | None:
    return _decide(a == b, is_at_least(a, b + 1) or is_at_least(b, a + 1))


# The elementwise operations on known integers. Each gives None where it cannot tell the result.
_FOLDS: dict[str, Callable[..., Dim | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "abs": lambda a: symbols.maximum(a, -a),
    "maximum": symbols.maximum,
    "minimum": symbols.minimum,
    "floordiv": lambda a, b: symbols.floordiv(a, b) if is_at_least(b, 1) else None,
    "mod": lambda a, b: symbols.mod(a, b) if is_at_least(b, 1) else None,
    "equal": _equal,
    "not_equal": lambda a, b: None if (same := _equal(a, b)) is None else not same,
    "less": lambda a, b: _decide(is_at_least(b, a + 1), is_at_least(a, b)),
    "less_equal": lambda a, b: _decide(is_at_least(b, a), is_at_least(a, b + 1)),
    "and": lambda a, b: a & b if isinstance(a, int) and isinstance(b, int) else None,
    "or": lambda a, b: a | b if isinstance(a, int) and isinstance(b, int) else None,
    "select": lambda condition, a, b: a if condition else b,
    "check": lambda a: a or None,
    "to_i32": lambda a: a,
    "to_i64": lambda a: a,
}


def is_static(dims: Sequence[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in dims)


def static_shape(shape: Shape) -> tuple[int | None, ...]:
    """Return a shape with None for each symbolic size."""
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


def inverse_permutation(order: Sequence[int]) -> list[int]:
    """Return the order of axes that undoes a transposition by `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def object_array(items: Sequence[Dim], shape: Shape) -> Array:
    """Return sizes as an array of objects, which is the form of `Value.known`."""
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)


def sizes_in(op: str, params: Any) -> Sequence[Dim]:
    """Return the symbolic integers that affect a primitive's elements."""
    if op == "Integers":
        return params  # type: ignore[no-any-return]
    if op == "Pad":
        return [width for pair in params for width in pair]
    if op == "Window":
        return [axis.padding for axis in params[1:]]
    if op == "Rows":
        return params[1]  # type: ignore[no-any-return]
    if op == "Slice":
        return params[0]  # type: ignore[no-any-return]
    return ()


def base_of(value: Value) -> Value:
    """Return the value whose memory a view shows."""
    while value.producer.op in VIEWS:
        value = value.producer.inputs[0]
    return value


def _before_wrapping(indices: Value, length: Dim) -> Value | None:
    """Return `i` if `indices` is `i + length if i < 0 else i`, as in each of Keras's embeddings."""
    if (indices.producer.op, indices.producer.params) != ("Map", "select"):
        return None
    test, wrapped, given = indices.producer.inputs
    for node, name, number in ((test.producer, "less", 0), (wrapped.producer, "add", length)):
        if (node.op, node.params) != ("Map", name) or node.inputs[0] is not given:
            return None
        if (known := base_of(node.inputs[1]).known) is None or set(known.flat) != {number}:
            return None
    return given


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
        self._added: dict[Hashable, Value] = {}

    def prune(self, results: Sequence[Node]) -> list[Node]:
        """Drop what nothing needs. Return the nodes that are needed for their own sake."""
        roots = [*self.variables, *self.checks, *results]
        prune(self.scope, roots)
        self._added.clear()
        return roots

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
        if all(isinstance(dim, int) or symbols.is_symbol(dim) for dim in (a, b)):
            self.equalities.append((a, b))
        return b if isinstance(b, int) else a

    def add(
        self, op: str, inputs: Sequence[Value], dtype: Any, shape: Shape, params: Hashable = None
    ) -> Value:
        """Return the output of a primitive. An empty result becomes a constant or a broadcast."""
        for value in inputs:
            self._check_dtype(value.dtype)
        if op not in ("Constant", "Input"):  # these may be used for their shapes alone
            self._check_dtype(dtype)
        if not self.for_kernels and len(shape) > _MAX_NUMPY_RANK:
            raise Unsupported(f"a tensor has more than {_MAX_NUMPY_RANK} axes")
        if 0 in shape and op not in ("Constant", "Result"):
            most = 2**40 if self.for_kernels else 2**59  # NumPy has a limit even for empty arrays
            self.require(most, product(dim for dim in shape if dim != 0), "a size is too large")
            if is_static(shape):
                return self.constant(np.zeros(shape, dtype))
            op, inputs, params = "Broadcast", [self.scalar(0, dtype)], None
        return self._add(op, inputs, dtype, shape, params)

    def _check_dtype(self, dtype: Any) -> None:
        if dtype not in TYPE_NAMES:
            raise Unsupported(f"it works on {dtypes._name(dtype)}")

    def _add(
        self, op: str, inputs: Sequence[Value], dtype: Any, shape: Shape, params: Hashable
    ) -> Value:
        """Add a primitive as it is given, unless an equal one exists."""
        key = op, *inputs, dtype, shape, params
        if key not in self._added:
            for dim in shape:
                if not isinstance(dim, int):
                    self.require(dim, 1, "its result is always empty")
            node = self.scope.add(self.source or op, op, inputs)
            node.params, node.key, node.written_in = params, self.source, self.iteration
            node.loop = max((x.producer.loop for x in inputs), key=depth_of, default=None)
            value = self._added[key] = node.output()
            value.dtype, value.shape = dtype, shape
        return self._added[key]

    def constant(self, source: Constant | Array) -> Value:
        """Add a constant. Equal small ones are merged, and small integers become `known`."""
        constant = source if isinstance(source, Constant) else Constant.from_array(source)
        dtype, shape = constant.dtype, constant.shape
        if constant.nbytes > _MAX_KNOWN * dtype.itemsize or dtype not in TYPE_NAMES:
            return self._add("Constant", (), dtype, shape, constant)
        array = constant.read()
        key = dtype, shape, array.tobytes()
        if key not in self._added:
            own = Constant.from_array(array.copy())
            self._added[key] = value = self._add("Constant", (), dtype, shape, own)
            if dtype != FLOAT:
                value.known = object_array(array.ravel().tolist(), shape)
        return self._added[key]

    def from_known(self, known: Array, dtype: Any) -> Value:
        """Return a tensor whose elements are these integers, which may be symbolic."""
        items = known.ravel().tolist()
        if is_static(items):  # integers wrap around
            wrapped = np.array([item % 2**64 for item in items], np.uint64).astype(dtype)
            return self.constant(wrapped.reshape(known.shape))
        if dtype == INT32:
            for item in items:
                self.require(2**31 - 1, item, "it overflows int32")
                self.require(item, -(2**31), "it overflows int32")
        value = self.add("Integers", (), INT64, known.shape, tuple(items))
        if dtype == INT32:
            value = self.add("Map", [value], INT32, value.shape, "to_i32")
        value.known = known
        return value

    def scalar(self, number: Dim | float, dtype: Any) -> Value:
        if isinstance(number, symbols.Expression):
            return self.cast(self.from_known(object_array([number], ()), INT64), dtype)
        return self.constant(np.array(number, dtype))

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Reshape `x`. The caller must have checked that the number of elements stays."""
        shape = tuple(shape)
        if x.known is not None and is_static(shape):
            return self.from_known(x.known.reshape(shape), x.dtype)
        if x.producer.op == "Reshape":
            x = x.producer.inputs[0]
        return x if x.shape == shape else self.add("Reshape", [x], x.dtype, shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        shape = tuple(x.shape[axis] for axis in order)
        moved = [axis for axis in order if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        if x.known is not None:
            return self.from_known(x.known.transpose(order), x.dtype)
        return self.add("Transpose", [x], x.dtype, shape, tuple(order))

    def slice(self, x: Value, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Value:
        """Take a strided slice. The caller must have checked that it lies within `x`."""
        if shape == x.shape and all(step == 1 for step in steps):
            return x
        if x.known is not None and is_static(starts + shape) and 0 not in shape:
            known = x.known
            for axis, numbers in enumerate(zip(starts, steps, shape, strict=True)):
                start, step, size = map(operator.index, numbers)  # type: ignore[arg-type]
                known = known.take(start + step * np.arange(size), axis)
            return self.from_known(known, x.dtype)
        return self.add("Slice", [x], x.dtype, shape, (starts, steps))

    def slice_axis(self, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
        before, after = axis, len(x.shape) - axis - 1
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return self.slice(
            x,
            (0,) * before + (start,) + (0,) * after,
            (1,) * before + (step,) + (1,) * after,
            shape,
        )

    def broadcast_shape(self, shapes: Sequence[Shape]) -> Shape:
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

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """Broadcast `x`. The caller must have checked that each size is 1 or that of `shape`."""
        if x.shape == shape:
            return x
        if x.known is not None and is_static(shape) and is_at_least(_MAX_KNOWN, product(shape)):
            return self.from_known(np.broadcast_to(x.known, shape), x.dtype)  # type: ignore[arg-type]
        return self.add("Broadcast", [x], x.dtype, shape)

    def fill(self, number: Dim | float, dtype: Any, shape: Shape) -> Value:
        return self.broadcast(self.scalar(number, dtype), shape)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = list(parts[0].shape)
        for part in parts[1:]:
            if len(part.shape) != len(shape):
                raise Invalid("its inputs differ in rank")
            for i, dim in enumerate(part.shape):
                shape[i] = shape[i] + dim if i == axis else self.unify(shape[i], dim)
        known = [part.known for part in parts if part.known is not None]
        if len(known) == len(parts):
            return self.from_known(np.concatenate(known, axis), parts[0].dtype)
        filled = [part for part in parts if part.shape[axis] != 0]
        if len(filled) == 1:
            return self.reshape(filled[0], shape)
        return self.add("Concat", filled, parts[0].dtype, tuple(shape), axis)

    def pad(self, x: Value, widths: Sequence[tuple[Dim, Dim]], filler: Value) -> Value:
        if all(pair == (0, 0) for pair in widths):
            return x
        shape = tuple(dim + sum(pair) for dim, pair in zip(x.shape, widths, strict=True))
        if 0 in x.shape:
            return self.broadcast(filler, shape)
        if x.known is not None and filler.known is not None and is_static(shape):
            known = np.pad(x.known, widths, constant_values=filler.known.item())  # type: ignore[arg-type]
            items = [x.item() if isinstance(x, np.generic) else x for x in known.flat]
            return self.from_known(object_array(items, shape), x.dtype)
        if x.producer.op == "Pad" and x.producer.inputs[1] is filler:
            pairs = zip(widths, x.producer.params, strict=True)
            widths = [(a + c, b + d) for (a, b), (c, d) in pairs]
            x = x.producer.inputs[0]
        return self.add("Pad", [x, filler], x.dtype, shape, tuple(widths))

    def map(self, operation: str, *operands: Value | float) -> Value:
        """Apply an operation with broadcasting. A number takes the dtype of the last value."""
        dtype = next(item.dtype for item in reversed(operands) if isinstance(item, Value))
        values = [x if isinstance(x, Value) else self.scalar(x, dtype) for x in operands]
        may_fail = dtype != FLOAT and operation in _MAY_FAIL_ON_INTEGERS
        if operation.startswith(("to_", "as_")):
            dtype = next(key for key, name in TYPE_NAMES.items() if operation[3:] == name)
        elif operation in _COMPARISONS:
            dtype = BOOL
        shape = self.broadcast_shape([value.shape for value in values])
        values = [self.broadcast(value, shape) for value in values]
        known = [value.known.flat for value in values if value.known is not None]
        if operation in _FOLDS and len(known) == len(values):
            items = [item for item in map(_FOLDS[operation], *known) if item is not None]
            if len(items) == product(shape):
                return self.from_known(object_array(items, shape), dtype)
        result = self.add("Map", values, dtype, shape, operation)
        return self._checked(result) if may_fail else result

    def check_within(self, x: Value, limit: Dim) -> None:
        """Add a check that the integers in `x` are at least 0, and less than `limit`."""
        is_below = self.map("less", x, self.scalar(limit, x.dtype))
        self.map("check", self.map("and", self.map("less_equal", 0, x), is_below))

    def _checked(self, value: Value) -> Value:
        """Record that computing `value` may fail, so that it runs even if nothing uses it."""
        if 0 not in value.shape:
            self.checks.append(value.producer)
            if self._complaint:
                self.complaints.setdefault(value.producer, self._complaint)
        return value

    def cast(self, x: Value, dtype: Any) -> Value:
        if dtype not in TYPE_NAMES:
            raise Unsupported(f"it gives {dtypes._name(dtype)}")
        if x.dtype == dtype:
            return x
        if x.known is not None and is_static(items := x.known.ravel().tolist()):
            return self.constant(np.array(items, x.dtype).astype(dtype).reshape(x.known.shape))
        return self.map(f"to_{TYPE_NAMES[dtype]}", x)

    def rows(self, name: str, x: Value, dtype: Any, width: Dim, *numbers: Dim) -> Value:
        """Apply the row kernel `name` along the last axis. Each row gives `width` elements."""
        *outer, length = x.shape
        self.require(length, 1, "its axis is empty")
        matrix = self.reshape(x, (product(outer), length))
        result = self.add("Rows", [matrix], dtype, (product(outer), width), (name, numbers))
        if name in _MAY_FAIL_ON_ROWS:
            self._checked(result)
        return self.reshape(result, (*outer, width))

    def reduce(self, operation: str, x: Value, axes: Sequence[int]) -> Value:
        """Reduce along some axes, which must not be empty, and keep each with a size of 1."""
        shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
        folded = sorted(axis for axis in axes if x.shape[axis] != 1)
        if not folded:
            return x
        if len(folded) > 1 and product(x.shape[folded[-1] + 1 :]) != 1:
            # Reduce the outermost axis first: a line of an image fills more lanes than a pixel.
            return self.reduce(operation, self.reduce(operation, x, folded[:1]), folded[1:])
        before = [axis for axis in range(folded[-1]) if axis not in folded]
        after = list(range(folded[-1] + 1, len(shape)))
        outer, length, inner = (
            product(x.shape[i] for i in part) for part in (before, folded, after)
        )
        x = self.reshape(self.transpose(x, before + folded + after), (outer, length, inner))
        if x.known is not None and x.known.size:
            total = self.slice_axis(x, 1, 0, 1)
            for i in range(1, x.known.shape[1]):
                total = self.map(operation, total, self.slice_axis(x, 1, i, 1))
        elif inner == 1:
            total = self.rows(operation, self.reshape(x, (outer, length)), x.dtype, 1)
        else:
            total = self.add("Columns", [x], x.dtype, (outer, inner), operation)
        return self.reshape(total, shape)

    def matmul(self, a: Value, b: Value) -> Value:
        """Multiply matrices, with broadcasting over the axes before them."""
        batch = self.broadcast_shape([a.shape[:-2], b.shape[:-2]])
        m, k, n = a.shape[-2], self.unify(a.shape[-1], b.shape[-2]), b.shape[-1]
        if k == 0:
            return self.fill(0, a.dtype, (*batch, m, n))
        if a.dtype != FLOAT and self.for_kernels:  # no kernel: it takes memory for every term
            self.assume(1 << 24, product((*batch, m, k, n)), "it is a large product of integers")
            a, b = self.reshape(a, (*a.shape, 1)), self.reshape(b, (*b.shape[:-2], 1, k, n))
            result = self.reduce("add", self.map("multiply", a, b), [len(batch) + 1])
        elif product(b.shape[:-2]) == 1:
            rows = product(a.shape[:-1])
            a = self.reshape(a, (rows, k))
            result = self.add("Product", [a, self.reshape(b, (k, n))], a.dtype, (rows, n))
        else:
            a = self.broadcast(a, (*batch, m, k))
            result = self.add("Product", [a, b], a.dtype, (*batch, m, n))
        return self.reshape(result, (*batch, m, n))

    def gather(self, table: Value, indices: Value, axis: int, batch_axes: int = 0) -> Value:
        pairs = zip(table.shape[:batch_axes], indices.shape, strict=False)
        batch = [self.unify(a, b) for a, b in pairs]
        outer = table.shape[batch_axes:axis]
        length = table.shape[axis]
        inner = table.shape[axis + 1 :]
        counts = indices.shape[batch_axes:]
        shape = (*batch, *outer, *counts, *inner)
        if indices.dtype not in (INT32, INT64):
            raise Unsupported(f"its indices are {dtypes._name(indices.dtype)}")
        if table.known is not None and indices.known is not None and not batch_axes:
            chosen = indices.known.ravel().tolist()
            if is_static(chosen) and all(0 <= index < length for index in chosen):
                known = table.known.take(np.array(chosen, int), axis)
                return self.from_known(known.reshape(shape), table.dtype)
        if 0 in table.shape and self.for_kernels:
            raise Unsupported("its table is empty")
        batch_size, outer_size, count, inner_size = map(product, (batch, outer, counts, inner))
        unwrapped = _before_wrapping(indices, length)
        inputs = (
            self.reshape(table, (batch_size, outer_size, length, inner_size)),
            self.reshape(unwrapped or indices, (batch_size, count)),
        )
        flat_shape = (batch_size, outer_size, count, inner_size)
        found = self.add("Gather", inputs, table.dtype, flat_shape, bool(unwrapped))
        return self.reshape(self._checked(found), shape)

    def count_to(self, length: Dim) -> Value:
        """Return the int64 vector of 0 to `length - 1`."""
        if isinstance(length, int) and length <= _MAX_KNOWN:
            return self.constant(np.arange(length, dtype=INT64))
        return self.rows("cumsum", self.fill(1, INT64, (length,)), INT64, length, 1)
