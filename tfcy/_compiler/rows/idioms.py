"""`IdiomTracer`: a tracer that knows the integer arithmetic of TensorFlow's ragged library."""

from __future__ import annotations

from tfcy._compiler.primitives.map import operation_of
from tfcy._compiler.primitives.views import Broadcast, base_of
from tfcy._compiler.rows.bounds import COUNT, FALSE, TRUE
from tfcy._compiler.rows.facts import Offsets, Positions, Splits
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.roles import Dependence
from tfcy._compiler.rows.sizes import counts_in, widths_in
from tfcy._compiler.rows.stand_ins import Given
from tfcy._compiler.values import BOOL, INT64, object_array
from tfcy._ir import symbols
from tfcy._ir.node import Value


class IdiomTracer(PositionTracer):
    """Keeps facts through elementwise operations, and recognises widths and masks."""

    def map(self, operation: str, *operands: Value | float) -> Value:
        result = super().map(operation, *operands)
        node = result.producer
        if result.known is not None or operation_of(node) != operation:
            return result
        if operation == "select":
            return self._selected(*node.inputs) or result
        if operation == "equal" and isinstance(role := self.roles[node.inputs[0]], Dependence):
            # These say `not any(...)` and `all(...)`, which hold in a batch if they do in each row.
            test = role.reduction, self.bounds[node.inputs[1]]
            if node.inputs[0].dtype == BOOL and test in (("or", FALSE), ("and", TRUE)):
                self.roles[result] = role._replace(reduction="and")
        if len(node.inputs) != 2 or node.inputs[0].dtype.kind != "i":
            return result
        a, b = node.inputs
        found = self._arithmetic(operation, a, b, result)
        if found is None and operation in ("add", "multiply", "maximum", "minimum", "equal"):
            found = self._arithmetic(operation, b, a, result)
        return found or result

    def _selected(self, condition: Value, yes: Value, no: Value) -> Value | None:
        if self.bounds[condition] in (TRUE, FALSE):
            return yes if self.bounds[condition] == TRUE else no
        # `vectorized_map` takes the first row in place of the range if there is only one.
        test, fact = base_of(condition).producer, self.facts.get(yes)
        if isinstance(fact, Positions) and fact.is_range and self.bounds[no] == FALSE:
            compared = [x.known.item() for x in test.inputs if x.known is not None and not x.shape]
            if operation_of(test) == "less" and compared == [1, fact.into]:
                return yes
        return None

    def _arithmetic(self, operation: str, a: Value, b: Value, result: Value) -> Value | None:
        """Return a better description of `result`, which is `operation` on two integers."""
        low, high = self.bounds[b] or COUNT
        if low == high == {"add": 0, "multiply": 1}.get(operation):
            return a
        is_own = self.is_shared(b) or (self.leads(b) and self.widths[b] is None)
        match self.facts.get(a), operation:
            case Positions(is_pooled=False) as fact, "multiply" if low == high > 1:
                if widths_in(fact.into):
                    return None
                scaled = Positions(fact.into * int(low), fact.shadow, slack=int(low) - 1)
                return self.shifting(a.dtype, a.shape, scaled)
            case Positions() as fact, "add" if is_own and 0 <= low <= high <= fact.slack:
                self.expect_rows(fact.shadow)
                return self.cast(self.positions(a.shape, fact.into), a.dtype)
            case Splits(lengths), "multiply" if low == high > 1 and self.bounds[lengths] == TRUE:
                return self.splits(self.fill(int(low), INT64, lengths.shape), a.dtype)
            case Splits(), "equal" if isinstance(self.facts.get(b), Splits):
                # Row splits agree in a batch only if they do in each row.
                self.roles[result] = self.lost()._replace(reduction="and")
            case Offsets() as fact, _:
                return self._moved(operation, a, fact, b, is_own)
        if operation == "maximum" and low == high == 0:
            return self._longest(a)
        if operation == "less":
            self._note_mask(a, b, result)
        if operation == "equal" and low == high == 0 and a.known is not None and not a.shape:
            dim = a.known.item()
            counts = counts_in(dim)
            each = symbols.divide_exactly(dim, counts[0]) if counts else None
            if isinstance(each, int):  # The batch has no items only if no row has any.
                self.roles[result] = self.lost()._replace(reduction="and")
        return None

    def _moved(self, operation: str, a: Value, at: Offsets, b: Value, is_own: bool) -> Value | None:
        low, high = self.bounds[b] or COUNT
        other = self.facts.get(b)
        if operation == "add" and is_own:
            sides = at.is_from_start and low >= 0, at.is_up_to_end and high <= 0
        elif not isinstance(other, Offsets) or other.lengths is not at.lengths:
            return None
        elif operation == "subtract" and (at.edge, other.edge) == ("end", "start"):
            return self.cast(at.lengths, a.dtype)
        elif operation == "subtract":
            return self.given(a.dtype, a.shape)
        elif operation == "minimum":
            sides = at.is_from_start and other.is_from_start, at.is_up_to_end or other.is_up_to_end
        elif operation == "maximum":
            sides = at.is_from_start or other.is_from_start, at.is_up_to_end and other.is_up_to_end
        else:
            return None
        return self.shifting(a.dtype, a.shape, Offsets(at.lengths, *sides))

    def _longest(self, x: Value) -> Value | None:
        """Return `max(x, 0)` as a width, if `x` is the greatest of the rows' lengths."""
        lengths, role = self.maximized(x), self.roles[x]
        if lengths is None or not isinstance(role, Dependence):
            return None
        width = self.width_of(lengths)
        self.origins[width] = role._replace(reduction="")
        return self.from_known(object_array([width], ()), x.dtype)

    def _note_mask(self, a: Value, b: Value, mask: Value) -> None:
        """Recognise `range(width) < lengths[:, None]`, by which TensorFlow repeats and masks."""
        are_broadcast = all(isinstance(x.producer.primitive, Broadcast) for x in (a, b))
        if len(mask.shape) != 2 or not are_broadcast:
            return
        lists, width = mask.shape
        places, column = self.origin(a.producer.inputs[0]), self.origin(b.producer.inputs[0])
        if places.shape != (width,) or column.shape != (lists, 1) or counts_in(width):
            return
        is_range = places.producer.primitive == Given("range") or (
            places.known is not None and places.known.tolist() == list(range(len(places.known)))
        )
        lengths = self.origin(self.reshape(column, (lists,)))
        low, high = self.bounds[lengths] or COUNT
        is_longest = self.longest.get(lengths) == width
        if is_range and is_longest:
            self.paddings[mask] = FALSE
        if is_range and low >= 0 and (is_longest or (isinstance(width, int) and high <= width)):
            self.counts.setdefault((BOOL, mask), self.total(lengths))
