"""`PositionTracer`: a tracer that also follows the bookkeeping of sparse and ragged values."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from tfcy._compiler.primitives.base import Primitive
from tfcy._compiler.primitives.concat import Concat
from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.pad import Pad
from tfcy._compiler.primitives.row_kernel import RowKernel
from tfcy._compiler.primitives.views import Broadcast, Rearrangement, Reshape, Transpose, base_of
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows.bounds import CASTS, COUNT, FALSE, TRUE
from tfcy._compiler.rows.facts import Cursor, Fact, Mirror, Offsets, Positions, Splits
from tfcy._compiler.rows.operands import InferShapes
from tfcy._compiler.rows.roles import Rows, same_axes
from tfcy._compiler.rows.sizes import counts_in, is_count, is_width, varies
from tfcy._compiler.rows.stand_ins import Given
from tfcy._compiler.rows.tracer import Tracer
from tfcy._compiler.rules.table import expect
from tfcy._compiler.values import INT64, DType, object_array
from tfcy._ir import symbols
from tfcy._ir.node import Value
from tfcy._ir.symbols import Dim, Shape

_Fact = TypeVar("_Fact", bound=Fact)


class PositionTracer(Tracer):
    """Keeps a `Fact` for each value that has one, through views, slices and look-ups."""

    def __init__(self, for_table: bool, infer_shapes: InferShapes | None) -> None:
        super().__init__(for_table, infer_shapes)
        self.facts: dict[Value, Fact] = {}
        self.limits: dict[Value, Dim] = {}
        """For a vector of indices into a padded axis, the width that they are all below."""
        self.trimmed: dict[Dim, Dim] = {}
        """For a count that lacks the empty rows at a batch's end, the whole count."""
        self.parts: dict[Value, tuple[Value, int]] = {}
        """For a part of a range that `DynamicPartition` made, its partitions and its number."""
        self.counts: dict[Hashable, Dim] = {}
        """The number of items for each vector of lengths, mask, or other source of items."""
        self.longest: dict[Value, Dim] = {}
        """The width for each vector of lengths."""
        self._before_casts: dict[Value, Value] = {}
        self._with_positions: dict[Value, int] = {}  # concatenations of some, with their axes

    def fact(self, x: Value, kind: type[_Fact]) -> _Fact:
        if not isinstance(fact := self.facts.get(x), kind):
            raise Unsupported("its indices are not known to stay within their rows")
        return fact

    def shifting(self, dtype: DType, shape: Shape, fact: Fact, key: Hashable = None) -> Value:
        """Add a value of which only a fact is known."""
        within = None if isinstance(fact, Mirror | Offsets) else COUNT
        name = None if key is None else (type(fact).__name__, key)
        value = self.given(dtype, shape, name, within)
        if value not in self.facts:
            self.roles[value], self.facts[value] = self.lost(), fact
        return value

    def positions(self, shape: Shape, into: Dim, key: Hashable = None, **known: Any) -> Value:
        shadow = self.given(INT64, shape, "shadow")
        return self.shifting(INT64, shape, Positions(into, shadow, **known), key)

    def splits(self, lengths: Value, dtype: DType = INT64) -> Value:
        lengths = self.origin(lengths)
        return self.shifting(dtype, (lengths.shape[0] + 1,), Splits(lengths), lengths)

    def new_lengths(self, lists: Dim, key: Hashable = None) -> Value:
        return self.given(INT64, (lists,), key and ("lengths", key), COUNT)

    def row_ids(self, lengths: Value, **known: Any) -> Value:
        """Return the number of each item's list, for lists of these lengths."""
        return self.positions((self.total(lengths),), lengths.shape[0], lengths, **known)

    def lengths_of(self, row_ids: Value) -> Value:
        """Return how often each number occurs."""
        fact = self.fact(row_ids, Positions)
        expect(len(row_ids.shape) == 1 and not fact.is_pooled, "its row numbers are no vector")
        self.expect_rows(fact.shadow)
        source = self.origin(row_ids).producer.primitive
        key = source.key if isinstance(source, Given) else None
        if isinstance(key, tuple) and isinstance(key[-1], Value):  # It came from `row_ids`.
            return key[-1]
        lengths = self.new_lengths(fact.into, self.origin(row_ids))
        self.counts[lengths] = row_ids.shape[0]
        return lengths

    def total(self, lengths: Value) -> Dim:
        """Return the number of items in lists of these lengths."""
        low, high = self.bounds[lengths] or COUNT
        return int(low) * lengths.shape[0] if low == high else self.count_for(self.origin(lengths))

    def count_for(self, key: Hashable) -> Dim:
        if key not in self.counts:
            self.counts[key] = self.new_count()
        return self.counts[key]

    def width_of(self, lengths: Value) -> Dim:
        """Return the length of the longest list."""
        low, high = self.bounds[lengths] or COUNT
        if low == high and counts_in(lengths.shape[0]) and symbols.is_at_least(lengths.shape[0], 1):
            return max(int(low), 0)
        return self.longest.setdefault(self.origin(lengths), self.new_width())

    def maximized(self, x: Value) -> Value | None:
        """Return the vector with a number for each row, if the scalar `x` is its maximum."""
        node = base_of(x).producer
        if x.shape or node.primitive != RowKernel("maximum", ()):
            return None
        [matrix] = node.inputs
        if matrix.shape[0] != 1:
            return None
        vector = self.reshape(matrix, matrix.shape[1:])
        return vector if self.leads(vector) and self.widths[vector] is None else None

    def origin(self, x: Value) -> Value:
        """Return the value that has the same elements before any casts."""
        return self._before_casts.get(x, x)

    def vector(self, dims: Sequence[Dim], dtype: DType = INT64) -> Value:
        return self.from_known(object_array(dims, (len(dims),)), dtype)

    def count_to(self, length: Dim) -> Value:
        if not counts_in(length):
            if isinstance(length, int) and length <= 256:
                return super().count_to(length)
            high = length - 1 if isinstance(length, int) else COUNT[1]
            return self.given(INT64, (length,), "range", (0, high))
        if is_count(length - 1):
            return self.splits(self.fill(1, INT64, (length - 1,)))
        expect(self.leads(self.given(INT64, (length,), "shadow")), "it counts the rows unevenly")
        expect(not varies(symbols.floordiv(length, counts_in(length)[0])), "it counts padding")
        return self.positions((length,), length, "range", is_range=True, covers=True)

    def _describe(self, value: Value, primitive: Primitive, inputs: Sequence[Value]) -> None:
        super()._describe(value, primitive, inputs)
        operation = operation_of(value.producer)
        if isinstance(primitive, Concat) and any(
            isinstance(self.facts.get(x), Positions) or x in self._with_positions for x in inputs
        ):
            self._with_positions[value] = primitive.axis
        is_cast = operation in CASTS and value.dtype.kind == inputs[0].dtype.kind == "i"
        if is_cast and self.bounds[inputs[0]] == self.bounds[value]:
            self._before_casts[value] = self.origin(inputs[0])
        keeps_elements = isinstance(primitive, Reshape) or self.origin(value) is not value
        if keeps_elements and inputs[0] in self.limits:
            self.limits[value] = self.limits[inputs[0]]
        match self.facts.get(inputs[0]) if inputs else None:
            case Positions() as fact if keeps_elements or isinstance(
                primitive, Broadcast | Transpose
            ):
                shadow = fact.shadow
                if not operation:
                    shadow = self._add(primitive, [shadow], INT64, value.shape)
                if isinstance(self.roles[shadow], Rows):
                    self.facts[value] = fact._replace(
                        shadow=shadow,
                        is_range=fact.is_range and bool(operation),
                        covers=fact.covers and not isinstance(primitive, Broadcast),
                    )
            case Splits() | Offsets() as fact if keeps_elements and operation:
                self.facts[value] = fact
            case Cursor() as fact if keeps_elements:
                self.facts[value] = fact
            case Mirror(original) if isinstance(primitive, Rearrangement):
                self.facts[value] = Mirror(
                    self._add(primitive, [original], value.dtype, value.shape)
                )

    # The indices of a sparse value are a concatenation of columns, which must stay apart.

    def _columns(self, x: Value) -> list[Value]:
        """Return the parts of `x`, if it is a concatenation that has positions among them."""
        return x.producer.inputs if x in self._with_positions else []

    def cast(self, x: Value, dtype: DType) -> Value:
        if parts := self._columns(x):
            return self.concat([self.cast(part, dtype) for part in parts], self._with_positions[x])
        return super().cast(x, dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if parts := self._columns(x):
            axis = list(order).index(self._with_positions[x])
            return self.concat([self.transpose(part, order) for part in parts], axis)
        return super().transpose(x, order)

    def slice(self, x: Value, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Value:
        cut = [axis for axis, dim in enumerate(x.shape) if (shape[axis], steps[axis]) != (dim, 1)]
        if len(cut) == 1:
            [axis] = cut
            found = self._part_of(x, axis, starts[axis], steps[axis], shape)
            if found is not None:
                return found
        return super().slice(x, starts, steps, shape)

    def _part_of(self, x: Value, axis: int, start: Dim, step: int, shape: Shape) -> Value | None:
        """Return a slice along one axis, if more is known of it than its role would say."""
        size, whole, node = shape[axis], x.shape[axis], x.producer
        if step == -1 and size == whole and is_width(whole):
            if isinstance(fact := self.facts.get(x), Mirror):
                return fact.original
            return self.shifting(x.dtype, shape, Mirror(x)) if self.widths[x] else None
        if step > 1 and start == 0 and isinstance(fact := self.facts.get(x), Splits):
            return self._joined(fact.lengths, step, shape, x.dtype)
        if step != 1:
            return None
        if isinstance(fact := self.facts.get(x), Splits):
            if size == whole - 1 and start in (0, 1):
                return self._edges(fact.lengths, "end" if start else "start", x.dtype)
            if size == 1 and start in (0, whole - 1):
                return self.vector([self.total(fact.lengths) if start else 0], x.dtype)
        if (parts := self._columns(x)) and self._with_positions[x] == axis:
            chosen, at = [], 0
            for part in parts:
                length = part.shape[axis]
                if not (
                    isinstance(length, int) and isinstance(start, int) and isinstance(size, int)
                ):
                    return None
                low, high = max(start - at, 0), min(start + size - at, length)
                if low < high:
                    chosen.append(self.slice_axis(part, axis, low, high - low))
                at += length
            return self.concat(chosen, axis) if chosen else None
        if is_width(whole) and isinstance(start, int) and isinstance(size, int):
            self.require(whole, start + size, "the slice ends outside its input")
            return self.like(x, same_axes(len(shape)), shape)
        if isinstance(pad := node.primitive, Pad) and start == 0 and isinstance(size, int):
            source, filler = node.inputs
            others = [pair for i, pair in enumerate(pad.widths) if i != axis]
            if pad.widths[axis][0] == 0 and set(others) <= {(0, 0)}:
                return self.fitted(source, axis, size, filler)
        return None

    def fitted(self, x: Value, axis: int, size: Dim, filler: Value) -> Value | None:
        """Return `x` with its padded axis at another size, if `filler` continues its padding."""
        padding = self.paddings[x]
        is_seamless = padding and padding[0] == padding[1] and padding == self.bounds[filler]
        if not (is_width(x.shape[axis]) and is_seamless):
            return None
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        result = self.like(x, same_axes(len(shape)), shape)
        if is_width(size):
            self.paddings[result] = padding
        return result

    def _joined(self, lengths: Value, count: int, shape: Shape, dtype: DType) -> Value | None:
        """Return the row splits for lists that each join `count` of these."""
        lists = symbols.divide_exactly(lengths.shape[0], count)
        if lists is None or shape != (lists + 1,):
            return None
        self.counts[joined := self.new_lengths(lists)] = self.total(lengths)
        return self.splits(joined, dtype)

    def _edges(self, lengths: Value, edge: str, dtype: DType) -> Value:
        return self.shifting(dtype, lengths.shape, Offsets(lengths, edge=edge), (lengths, edge))

    def rows(self, name: str, x: Value, dtype: DType, width: Dim, *numbers: Dim) -> Value:
        result = super().rows(name, x, dtype, width, *numbers)
        is_lengths = len(x.shape) == 1 and x.dtype.kind == "i" and (self.bounds[x] or TRUE)[0] >= 0
        if name == "cumsum" and is_lengths and self.leads(x) and self.widths[x] is None:
            self.facts[result] = Offsets(self.origin(x), edge="start" if numbers[0] else "end")
        return result

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        fact = self.facts.get(parts[-1])
        follows_zero = len(parts) == 2 and (parts[0].shape, self.bounds[parts[0]]) == ((1,), FALSE)
        if isinstance(fact, Offsets) and fact.edge == "end" and follows_zero:
            return self.splits(fact.lengths, parts[0].dtype)
        firsts = [part.shape[0] for part in parts if part.shape]
        if axis and len({self.trimmed.get(dim, dim) for dim in firsts}) == 1 < len(set(firsts)):
            # The op fails unless they are equally long, and then none lacks more rows than another.
            first = next((dim for dim in firsts if dim not in self.trimmed), firsts[0])
            parts = [self.like(x, same_axes(len(x.shape)), (first, *x.shape[1:])) for x in parts]
        return super().concat(parts, axis)

    def gather(self, table: Value, indices: Value, axis: int, batch_axes: int = 0) -> Value:
        fact = self.facts.get(indices)
        if isinstance(fact, Cursor) and not batch_axes and not axis:
            item = self.item_at(table, fact)
            return self.reshape(item, indices.shape + item.shape)
        if isinstance(fact, Positions) and not batch_axes and not axis and self._columns(table):
            parts, along = self._columns(table), self._with_positions[table]
            if along and len(indices.shape) == 1:
                return self.concat([self.gather(x, indices, 0) for x in parts], along)
        if isinstance(fact, Positions) and not batch_axes and not axis:
            return self._take(table, indices, fact)
        return super().gather(table, indices, axis, batch_axes)

    def _take(self, table: Value, indices: Value, at: Positions) -> Value:
        """Gather along the first axis, where each row reads only its own part."""
        inner = self.facts.get(table)
        source = inner.shadow if isinstance(inner, Positions) and not at.is_pooled else table
        expect(
            self.leads(source) and self.are_same(source.shape[0], at.into), "it reads other rows"
        )
        expect(self.ends_in_padding(source) or not self.widths[source], "it reads padding")
        self.expect_rows(at.shadow)
        if at.is_range:
            return table
        if len(table.shape) == 2 and table.shape[1] == 1:  # A column is known as its vector.
            column = self._take(self.reshape(table, table.shape[:1]), indices, at)
            return self.reshape(column, (*column.shape, 1))
        shape, key = indices.shape + table.shape[1:], ("take", table, indices)
        if source is not table and isinstance(inner, Positions):
            taken = self.positions(shape, inner.into, key, is_pooled=inner.is_pooled)
            return self.cast(taken, table.dtype)
        taken = self.given(table.dtype, shape, key, self.bounds[table])
        if table in self.limits:
            self.limits[taken] = self.limits[table]
        return taken

    def ends_in_padding(self, x: Value) -> bool:
        """Tell whether the first axis of `x` is a flattened matrix of padded rows."""
        role = self.widths[x]
        if not isinstance(role, Rows) or role.axis or role.outer is None:
            return False
        return is_width(symbols.divide_exactly(x.shape[0], role.outer) or 0)

    def item_at(self, x: Value, cursor: Cursor) -> Value:
        """Return what an iteration of a loop takes from the first axis of `x`."""
        expect(x.shape[:1] == (cursor.length,), "it is not as long as the loop")
        fact = self.facts.get(x)
        if is_count(cursor.length):
            if isinstance(fact, Positions) and fact.is_range:
                return self.shifting(x.dtype, (), cursor)
            self.expect_rows(x)
            # The loop's body sees one row, so there it is as good as shared.
            return self.given(x.dtype, x.shape[1:])
        cursor.directions.add(isinstance(fact, Mirror))
        x = fact.original if isinstance(fact, Mirror) else x
        item = self.like(x, {axis + 1: axis for axis in range(len(x.shape))}, x.shape[1:])
        if cursor.is_in_padding:
            self.bounds[item] = self.paddings[item] = self.paddings[x]
        return item
