"""`Tracer`: a builder that records where the rows of the batch are in each value."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.base import AxisMap, Primitive
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.ends import ConstantValue
from tfcy._compiler.primitives.gather import Gather
from tfcy._compiler.primitives.map import Map, operation_of
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.views import Reshape, base_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows import bounds, roles, sizes
from tfcy._compiler.rows.bounds import FALSE, TRUE, Bounds
from tfcy._compiler.rows.operands import InferShapes
from tfcy._compiler.rows.roles import Dependence, Role, Rows, strongest
from tfcy._compiler.rows.sizes import ROWS, counts_in, is_count, is_width, varies, widths_in
from tfcy._compiler.rows.stand_ins import Given, Opaque
from tfcy._compiler.rules.table import expect
from tfcy._compiler.values import FLOAT, ONLY_MOVED, TYPE_NAMES, DType, object_array
from tfcy._ir import symbols
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim, Shape

_MAX_SIZES = 17
_NEUTRAL = {"add": FALSE, "or": FALSE, "multiply": TRUE, "and": TRUE}


class Tracer(Builder):
    """A builder that gives each value a `Role`. It takes any dtype, since nothing is run.

    A value may also have an axis that is as wide as the longest row. It then still follows the
    rows if a wider batch only adds elements at the end of that axis. Those are its padding.

    A table's runs need only give one run's results, or fail. With `for_table`, the tracer accepts
    that. Without it, a row must also fail in a batch wherever it fails alone.
    """

    def __init__(self, for_table: bool, infer_shapes: InferShapes | None) -> None:
        super().__init__()
        self.for_table, self.infer_shapes = for_table, infer_shapes
        self.roles: dict[Value, Role] = {}
        self.widths: dict[Value, Role] = {}
        """Where the padded axis is, in the terms of a role."""
        self.bounds: dict[Value, Bounds] = {}
        self.paddings: dict[Value, Bounds] = {}
        """The bounds of the padding, or of all elements if there is none."""
        self.sources: dict[Dim, str] = {}
        """The op that gave rise to each condition, count and width."""
        self.origins: dict[Dim, Dependence] = {}
        """For a width that a graph computes, the role that it has as a number."""
        self.unpaired: set[Dim] = set()
        """The counts of items that may equal another by chance."""
        self.needs_two_rows = ""
        """The op, if any, whose rule holds only for a batch of several rows."""
        self._equal_counts: dict[Dim, Dim] = {}
        self._as_sizes: dict[Value, Value] = {}
        self._numbers = itertools.count()
        # With floats, one row's NaN could hide the greatest value of the others from a check.
        self._checked_kinds = "bif" if for_table else "bi"

    def new_size(self) -> Dim:
        """Return a symbol for a size that is not known, but does not depend on the rows."""
        return symbols.symbol(f"size {next(self._numbers)}")

    def new_count(self) -> Dim:
        return self._made_here(sizes.item_count(next(self._numbers)))

    def new_width(self, least: int = 0) -> Dim:
        return self._made_here(sizes.width(next(self._numbers), least))

    def new_varying_size(self) -> Dim:
        """Return a symbol for a size that depends on the batch in a way that is not known."""
        self.origins[size := self.new_width()] = self.lost()
        return size

    def _made_here(self, dim: Dim) -> Dim:
        self.sources[dim] = self.source
        return dim

    def new_shape(self, shape: Sequence[int | None]) -> Shape:
        """Return `shape` with a new symbol for each size that is None."""
        return tuple(self.new_size() if size is None else size for size in shape)

    def as_sizes(self, x: Value) -> Value:
        """Make the elements of a few shared integers known, as symbols, so that rules take them."""
        count = symbols.product(x.shape)
        if x.known is not None or x.dtype.kind != "i" or count not in range(1, _MAX_SIZES):
            return x
        if isinstance(joined := x.producer.primitive, Concat):
            return self.concat(list(map(self.as_sizes, x.producer.inputs)), joined.axis)
        if isinstance(x.producer.primitive, Reshape):
            return self.reshape(self.as_sizes(x.producer.inputs[0]), x.shape)
        if x not in self._as_sizes and self.is_shared(x) and isinstance(count, int):
            items = [sizes.unknown_integer(next(self._numbers)) for _ in range(count)]
            self._as_sizes[x] = self.from_known(object_array(items, x.shape), x.dtype)
        return self._as_sizes.get(x, x)

    def given(
        self, dtype: DType, shape: Shape, key: Hashable = None, within: Bounds = None
    ) -> Value:
        """Add a value that follows the rows if its shape has them. The caller vouches for that.

        Values with the same `key` are the same.
        """
        key = next(self._numbers) if key is None else key
        value = self._add(Given(key), [], dtype, shape)
        if within is not None:
            self.bounds[value] = self.paddings[value] = within
        return value

    def opaque(
        self, inputs: Sequence[Value], axes: Sequence[AxisMap], dtype: DType, shape: Shape
    ) -> Value:
        """Add a value of which nothing is known but the axes along which it follows its inputs."""
        maps = tuple(tuple(own.items()) for own in axes)
        return self._add(Opaque(next(self._numbers), maps), inputs, dtype, shape)

    def like(self, x: Value, axes: AxisMap, shape: Shape) -> Value:
        """Add a value with the role of `x`. The caller vouches for how the padded axis changes."""
        value = self.given(x.dtype, shape)
        role = self.roles[x]
        self.roles[value] = Rows(axes[role.axis], role.outer) if isinstance(role, Rows) else role
        return value

    def lost(self) -> Dependence:
        """Return the role of a value whose rows cannot be followed through the current op."""
        return Dependence(f"the rows cannot be followed through {self.source}")

    def mixed(self) -> Dependence:
        return Dependence(f"{self.source} combines rows", is_certain=True)

    def is_shared(self, x: Value) -> bool:
        return self.roles[x] is None and not varies(*x.shape)

    def leads(self, x: Value) -> bool:
        """Tell whether the first axis of `x` has each row's part in turn."""
        return self.roles[x] in (Rows(0, 1), Rows(0, None))

    def expect_rows(self, x: Value, *first: Dim) -> None:
        """Refuse `x` unless it leads with the rows, has no padding, and begins with these sizes."""
        expect(self.leads(x) and self.widths[x] is None, "its input does not follow the rows")
        expect(len(first) <= len(x.shape), "its input has too few axes")
        for wanted, dim in zip(first, x.shape, strict=False):
            self.unify(wanted, dim)

    def expect_shared(self, *values: Value) -> None:
        expect(all(map(self.is_shared, values)), "a setting depends on the rows")

    def are_same(self, a: Dim, b: Dim) -> bool:
        """Tell whether two sizes are equal in every run that succeeds."""
        return self._representative(a) == self._representative(b)

    def _representative(self, dim: Dim) -> Dim:
        while dim in self._equal_counts:
            dim = self._equal_counts[dim]
        return dim

    def unify(self, a: Dim, b: Dim) -> Dim:
        if self.for_table and all(
            roles.by_shape((dim,), counts_in) is roles.LOST for dim in (a, b)
        ):
            return a  # No value of such a size follows the rows, so only a check can use it.
        # Two features that pair up in each run, as ids and weights do, pair up as in one run.
        pairs_up = self.for_table and all(
            is_count(dim) and dim != ROWS and dim not in self.unpaired for dim in (a, b)
        )
        if not pairs_up:
            return super().unify(a, b)
        if not self.are_same(a, b):
            self._equal_counts[self._representative(b)] = self._representative(a)
        return a

    def require(self, greater: Dim, lesser: Dim, reason: str) -> None:
        super().require(greater, lesser, reason)
        self.sources.setdefault(greater - lesser, self.source)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back the conditions and the checks of a block that raises `Unsupported`."""
        conditions, checks = len(self.conditions), len(self.checks)
        try:
            yield
        except Unsupported:
            self._keep_conditions(conditions)
            del self.checks[checks:]
            raise

    def _keep_conditions(self, count: int) -> None:
        while len(self.conditions) > count:
            self.conditions.popitem()

    def cast(self, x: Value, dtype: DType) -> Value:
        if all(each in TYPE_NAMES and each not in ONLY_MOVED for each in (dtype, x.dtype)):
            return super().cast(x, dtype)
        return self.add(Map("cast"), [x], dtype, x.shape)

    def matmul(self, a: Value, b: Value) -> Value:
        return self.cast(super().matmul(self.cast(a, FLOAT), self.cast(b, FLOAT)), a.dtype)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = parts[0].shape
        # Batches are stacked to share layers. The rules for ragged values need the plain form.
        is_stack = parts[0].dtype.kind == "f" and all(part.shape == shape for part in parts)
        if not is_stack or shape[axis] != ROWS:
            return super().concat(parts, axis)
        before, after = shape[:axis], shape[axis + 1 :]
        apart = [self.reshape(part, (*before, 1, ROWS, *after)) for part in parts]
        return self.reshape(super().concat(apart, axis), (*before, len(parts) * ROWS, *after))

    def slice(self, x: Value, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Value:
        role = self.roles[x]
        if isinstance(role, Rows) and shape[role.axis] != x.shape[role.axis]:
            axis = role.axis
            given = starts[axis], shape[axis], x.shape[axis]
            first, taken, batches = (symbols.divide_exactly(dim, ROWS) for dim in given)
            is_whole = isinstance(first, int) and isinstance(taken, int)
            if is_whole and isinstance(batches, int) and steps[axis] == 1:
                # It takes some of the batches of a stack.
                part = super().slice(
                    self.reshape(x, _with_axes(x.shape, axis, batches, ROWS)),
                    _with_axes(starts, axis, first, 0),
                    _with_axes(steps, axis, 1, 1),
                    _with_axes(shape, axis, taken, ROWS),
                )
                return self.reshape(part, shape)
        return super().slice(x, starts, steps, shape)

    def reduce(self, operation: str, x: Value, axes: Sequence[int]) -> Value:
        for axis in axes:
            if is_width(x.shape[axis]) and self.paddings[x] == _NEUTRAL.get(operation, ()):
                shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
                x = self.like(x, roles.same_axes(len(shape)), shape)
        conditions = len(self.conditions)
        result = super().reduce(operation, x, axes)
        self._keep_conditions(conditions)  # Only tfcy's kernels need an axis that is not empty.
        return result

    def measure(self, x: Value, least: int | None) -> Dim:
        raise Unsupported("a size depends on the values of the inputs")

    def invoke(self, *arguments: Any, **options: Any) -> list[Value]:
        raise Unsupported("a routine does not say where its rows go")

    def _check_dtype(self, dtype: DType, primitive: Primitive) -> None:
        pass

    def _add(
        self, primitive: Primitive, inputs: Sequence[Value], dtype: DType, shape: Shape
    ) -> Value:
        conditions = len(self.conditions)
        value = super()._add(primitive, inputs, dtype, shape)
        self._keep_conditions(conditions)  # An empty value follows the rows as any other does.
        if value not in self.roles:
            self._describe(value, primitive, inputs)
        return value

    def _describe(self, value: Value, primitive: Primitive, inputs: Sequence[Value]) -> None:
        role = self._role(primitive, inputs, value)
        width = None
        if isinstance(primitive, Given):
            width = roles.by_shape(value.shape, widths_in)
        elif not isinstance(role, Dependence):
            given = [self.widths[x] for x in inputs]
            if any(given) or roles.by_shape(value.shape, widths_in):
                width = roles.follow(primitive, inputs, given, value.shape, widths_in)
        if isinstance(width, Dependence):
            role, width = Dependence(f"{self.source} sees the padding to the longest row"), None
        self.roles[value], self.widths[value] = role, width

        whole = [self.bounds[x] for x in inputs]
        padding = self.bounds[value] = bounds.of_primitive(primitive, inputs, whole, value.dtype)
        if width is not None:
            paddings = [self.paddings[x] for x in inputs]
            padding = bounds.of_primitive(primitive, inputs, paddings, value.dtype)
            is_product = operation_of(value.producer) == "multiply"
            if is_product and FALSE in paddings and all(map(self._has_finite_padding, inputs)):
                padding = FALSE
        self.paddings[value] = padding

    def _has_finite_padding(self, x: Value) -> bool:
        """Tell whether the padding is within bounds, or is an embedding, whose weights are."""
        node = base_of(x).producer
        is_embedding = isinstance(node.primitive, Gather) and self.is_shared(node.inputs[0])
        if self.paddings[x] or x.dtype.kind in "biu":
            return True
        return is_embedding and _is_finite(node.inputs[0])

    def _role(self, primitive: Primitive, inputs: Sequence[Value], value: Value) -> Role:
        given = [self.roles[x] for x in inputs]
        is_integer = value.dtype.kind in "biu"
        if dependence := strongest(given):
            return dependence._replace(
                reduction=roles.reduction_after(primitive, inputs[0], given, self._checked_kinds),
                may_be_size=dependence.may_be_size and is_integer,
            )
        if isinstance(primitive, Given):
            role = roles.by_shape(value.shape, counts_in)
        else:
            role = roles.follow(primitive, inputs, given, value.shape, counts_in)
        if role is roles.MIXED:
            reduction = roles.reduction_of(primitive, inputs[0], self._checked_kinds)
            is_offset = primitive.reduction() == "cumsum"
            may_be_size = is_integer and (reduction not in ("", "or") or is_offset)
            return self.mixed()._replace(reduction=reduction, may_be_size=may_be_size)
        for dim in primitive.sizes():
            if found := widths_in(dim):
                unknown = Dependence(f"{self.source} uses the length of the longest row")
                return self.origins.get(found[0], unknown)
            if found := counts_in(dim):
                what = "rows" if ROWS in found else "values in the batch"
                return Dependence(f"{self.source} uses the number of {what}")
        return self.lost() if role is roles.LOST else role


def _with_axes(items: tuple[Any, ...], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def _is_finite(weights: Value) -> bool:
    """Tell whether a table has no infinity or NaN, such as the logarithm of a count of 0.

    A variable is taken to have none, since the graph does not show its value.
    """
    node = base_of(weights).producer
    if isinstance(node.primitive, ConstantValue):
        return bool(np.isfinite(node.primitive.constant.read()).all())
    if isinstance(node.primitive, Concat | Pad):
        return all(map(_is_finite, node.inputs))
    return isinstance(node.primitive, Given)
