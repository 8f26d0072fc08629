"""Walks a graph, with its branches and loops, and says whether its rows are independent."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfcy import dtypes
from tfcy._ir import symbols
from tfcy._ir.decompose.driver import needed_ops
from tfcy._ir.decompose.rules import RULES, expect
from tfcy._ir.graph import Graph
from tfcy._ir.live import Excerpt
from tfcy._ir.node import VARIABLE_OPS, Node, Value, function_references, in_order
from tfcy._ir.op_effects import BRANCH_OPS, CALL_OPS, LOOP_OPS
from tfcy._ir.passes.assertions import simplify_assertions
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.primitives import Unsupported
from tfcy._ir.registry import registered_op
from tfcy._ir.rows.operands import Kind, Operand, dense_input
from tfcy._ir.rows.ops import LIST_INPUTS, ROW_RULES, TracedList, either, inferred_shapes
from tfcy._ir.rows.tracer import ROWS, Dependence, Role, Tracer, has_rows, strongest
from tfcy._ir.symbols import Dim

_MAX_ITERATIONS = 8  # of a loop's body, for what is known of its values to settle
_MAX_OPS = 1_000_000  # nested functions and loops can multiply without bound
_MAX_DEPTH = 32
_MIN_SIZE_LIMIT = 2**24
_PASS_ON = (
    "Identity",
    "IdentityN",
    "NoOp",
    "Enter",
    "RefEnter",
    "Exit",
    "LoopCond",
    "NextIteration",
)


class RowStatus(enum.Enum):
    """What the analysis has found out about the rows of a run."""

    INDEPENDENT = enum.auto()
    UNPROVEN = enum.auto()
    DEPENDENT = enum.auto()
    SHAPE_MISMATCH = enum.auto()
    """An output does not have one row for each row of the inputs."""


class Verdict(NamedTuple):
    """A status, with the reason if the rows are not independent."""

    status: RowStatus
    reason: str = ""


class _Shapeless(NamedTuple):
    """A value that no rule describes. If `dependence` is None, the rows do not affect it."""

    dependence: Dependence | None


_Traced = Value | TracedList | _Shapeless
_IN_CYCLE = _Shapeless(Dependence("the graph has a cycle that is no ordinary loop"))


def prove_rows(
    excerpt: Excerpt, shapes: Sequence[tuple[int | None, ...]], labels: Sequence[str]
) -> Verdict:
    """Call `prove` for dense feeds, which have rows if their first size is None."""
    return prove(excerpt, list(map(dense_input, shapes)), list(map(Operand, labels)))


def prove(excerpt: Excerpt, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Verdict:
    """Decide whether the rows are independent. This changes `excerpt`."""
    for operand in (*inputs, *outputs):
        if operand.kind is not Kind.DENSE:
            return Verdict(RowStatus.UNPROVEN, f"{operand.label} is sparse or ragged")
    labels = [operand.label for operand in outputs]
    inline_calls(excerpt.graph)
    simplify_assertions(excerpt.graph)
    analysis = _RowAnalysis(excerpt.graph)
    b = analysis.tracer
    values: dict[Value, _Traced] = {}
    for feed, operand in zip(excerpt.feeds, inputs, strict=True):
        dims = b.new_shape(operand.shape)
        if operand.has_rows:
            dims = (ROWS, *dims[1:])
        values[feed] = b.given(feed.dtype, dims)
    analysis.run(needed_ops(excerpt), values)
    results = [values[fetch] for fetch in excerpt.fetches]

    dependences = list(analysis.dependences)
    if not all(map(_holds_for_any_rows, b.conditions)):
        return Verdict(RowStatus.UNPROVEN, "its shapes fit only some numbers of rows")
    for result, label in zip(results, labels, strict=True):
        if isinstance(role := analysis.role(result), Dependence):
            dependences.append(role)
        if not isinstance(result, Value):
            dependences.append(Dependence(f"the shape of {label} is not known"))
        elif mismatch := _shape_mismatch(result, label):
            if mismatch.status is RowStatus.SHAPE_MISMATCH:
                return mismatch
            dependences.append(Dependence(mismatch.reason))
    checked = (b.roles[check.output()] for check in b.checks)
    dependences += (
        role for role in checked if isinstance(role, Dependence) and role.reduction != "and"
    )
    if dependence := strongest(dependences):
        return Verdict(
            RowStatus.DEPENDENT if dependence.is_certain else RowStatus.UNPROVEN, dependence.reason
        )
    return Verdict(RowStatus.INDEPENDENT)


def _holds_for_any_rows(condition: Dim) -> bool:
    """Tell whether a condition holds for every number of rows.

    A limit on the size of a tensor does not count, since TensorFlow fails where one is passed.
    """
    if not has_rows(condition) or symbols.terms_of(condition).get((), 0) >= _MIN_SIZE_LIMIT:
        return True
    # The condition may only say that some size per row is at least 0, or at least 1.
    sizes = (symbols.divide_exactly(condition + bound, ROWS) for bound in (0, 1))
    return any(each is not None and not has_rows(each) for each in sizes)


def _shape_mismatch(result: Value, label: str) -> Verdict | None:
    """Return a verdict unless the rows are the first axis of `result`, and only that."""
    first, others = result.shape[:1], result.shape[1:]
    if first == (ROWS,) and not any(map(has_rows, others)):
        return None
    # A size with any other symbol might be right for the shapes that are really given.
    atoms = {atom.text for dim in first for term in symbols.terms_of(dim) for atom in term}
    shape = ", ".join(str(d) if symbols.symbols_in(d) <= {ROWS} else "None" for d in result.shape)
    return Verdict(
        RowStatus.SHAPE_MISMATCH if atoms <= {str(ROWS)} else RowStatus.UNPROVEN,
        f"{label} has shape ({shape}), so it does not follow the batch dimension",
    )


class _RowAnalysis:
    """Applies the rules to a graph's ops with a `Tracer`, through calls, branches and loops."""

    def __init__(self, graph: Graph) -> None:
        self.tracer = Tracer()
        # These are for ops that might fail for a row alone, but not in a batch.
        self.dependences: list[Dependence] = []
        self._functions = graph.functions
        self._ops_left = _MAX_OPS
        self._depth = 0

    def role(self, value: _Traced) -> Role:
        if isinstance(value, TracedList):
            return None if value.items is None else self.tracer.roles[value.items]
        return value.dependence if isinstance(value, _Shapeless) else self.tracer.roles[value]

    def run(self, nodes: list[Node], values: dict[Value, _Traced]) -> None:
        """Add the outputs of `nodes` to `values`.

        TensorFlow 1 loops are cycles, so with those it repeats until nothing more changes.
        """
        back_edges = [node for node in nodes if node.op == "NextIteration"]
        if not back_edges:
            self._run_once(nodes, values)
            return
        members = set(nodes)
        merges = [node for node in nodes if node.op == "Merge"]
        ordered = [
            node for node in _order_with_back_edges_last(nodes, back_edges) if node in members
        ]
        outlines = None
        for iteration in range(_MAX_ITERATIONS):
            self._run_once(ordered, values)
            before = outlines
            outlines = [self._outline(values[node.output()]) for node in merges]
            if iteration > 1 and outlines == before:  # the first one sees only the initial values
                return
        self.dependences.append(
            Dependence(f"the values of the loop at {merges[0].name!r} keep changing")
        )

    def _run_once(self, nodes: list[Node], values: dict[Value, _Traced]) -> None:
        for node in nodes:
            self._ops_left -= 1
            # In the first iteration, the edge that closes a loop has no value yet.
            given = [x for x in node.inputs if x in values or x.producer.op != "NextIteration"]
            inputs = [values.get(x, _IN_CYCLE) for x in given]
            self.tracer.source = f"{node.op} ({node.name!r})"
            try:
                expect(self._ops_left > 0, "the graph is too large")
                outputs = self._apply(node, inputs)
            except (Unsupported, symbols.TooComplex):
                outputs = []
                if dependence := self._undescribed(node, inputs).dependence:
                    self.dependences.append(dependence)
            for index, output in node.outputs.items():
                known = outputs[index] if index < len(outputs) else None
                values[output] = self._undescribed(node, inputs) if known is None else known

    def _undescribed(self, node: Node, inputs: list[_Traced]) -> _Shapeless:
        """Return what can be said of an op's output without a rule for it."""
        roles = list(map(self.role, inputs))
        op_def = registered_op(node.op)
        is_random = op_def is None or any(attr.name == "seed2" for attr in op_def.attr)
        if not any(roles) and not is_random and not self._calls_stateful(node):
            return _Shapeless(None)
        # A reduction such as the longest row often only sizes a buffer, so it proves nothing.
        dependence = strongest(
            [role for role in roles if not (isinstance(role, Dependence) and role.reduction)]
        )
        return _Shapeless(
            dependence
            or Dependence(f"the rows cannot be followed through {node.op} ({node.name!r})")
        )

    def _calls_stateful(self, node: Node) -> bool:
        called = (self._functions.get(name) for name in node.called_names())
        return any(function is None or function.header.signature.is_stateful for function in called)

    def _apply(self, node: Node, inputs: list[_Traced]) -> Sequence[_Traced | None]:
        if node.op in _PASS_ON:
            return inputs
        if node.op in CALL_OPS:
            return self._call(node.attr("f").func.name, inputs)
        if node.op in BRANCH_OPS:
            return self._branch(node, inputs[0], inputs[1:])
        if node.op in LOOP_OPS:
            return self._loop(node, inputs)
        if node.op in ("Switch", "RefSwitch"):
            self._require_shared(inputs[1])
            return [inputs[0]] * 2
        if node.op == "Merge":
            return [self._either(inputs)]
        return self._apply_rule(node, inputs)

    def _apply_rule(self, node: Node, inputs: list[Any]) -> Sequence[_Traced | None]:
        """Try the op's decomposition, then its row rule, and last TensorFlow's shape inference."""
        kinds = [TracedList if i == LIST_INPUTS.get(node.op) else Value for i in range(len(inputs))]
        expect(all(map(isinstance, inputs, kinds)), "an input is not known")
        decomposition = None if node.op in VARIABLE_OPS else RULES.get(node.op)
        for rule in filter(None, (decomposition, ROW_RULES.get(node.op))):
            try:
                outputs = rule(self.tracer, node, *inputs)
            except Unsupported:
                continue
            return [outputs] if isinstance(outputs, Value) else outputs
        is_shared = not self._undescribed(node, inputs).dependence
        expect(is_shared and node.op not in LIST_INPUTS, "no rule describes it")
        # It computes weights, of which only the shape matters.
        shapes = inferred_shapes(self.tracer, node, inputs)
        return [
            None if shape is None else self.tracer.given(dtypes._from_code(code), shape)
            for shape, (_, _, code) in zip(shapes, node.output_types(), strict=True)
        ]

    def _require_shared(self, condition: _Traced) -> None:
        expect(self.role(condition) is None, "its condition depends on the rows")

    def _call(self, name: str, arguments: Sequence[_Traced]) -> list[_Traced]:
        function = self._functions.get(name)
        if function is None or self._depth == _MAX_DEPTH:
            raise Unsupported("its function is not known")
        body = function.body
        expect(len(arguments) == len(body.arguments) and not body.missing, "it is malformed")
        values = dict(zip((node.output() for node in body.arguments), arguments, strict=True))
        self._depth += 1
        self.run(function.region.needed_ops(), values)
        self._depth -= 1
        return [values[result.inputs[0]] for result in body.results]

    def _branch(self, node: Node, choice: _Traced, arguments: list[_Traced]) -> list[_Traced]:
        self._require_shared(choice)
        attrs = ("else_branch", "then_branch") if node.op.endswith("If") else ("branches",)
        names = [f.name for attr in attrs for f in function_references(node.attr(attr))]
        known = choice.known if isinstance(choice, Value) and not choice.shape else None
        if known is not None and known.item() in range(len(names)):
            names = [names[known.item()]]
        results = [self._call(name, arguments) for name in names]
        return [self._either(options) for options in zip(*results, strict=True)]

    def _loop(self, node: Node, values: list[_Traced]) -> list[_Traced]:
        """Run the body on ever more general values, until they also stand for its results."""
        general: set[int] = set()
        for _ in range(_MAX_ITERATIONS):
            self._require_shared(self._call(node.attr("cond").func.name, values)[0])
            results = self._call(node.attr("body").func.name, values)
            is_settled = True
            for i, (old, result) in enumerate(zip(list(values), results, strict=True)):
                if result is not old:
                    values[i] = self._either([old, result])
                    is_settled &= i in general and self._outline(values[i]) == self._outline(old)
                    general.add(i)
            if is_settled:
                return values
        raise Unsupported("its values keep changing")

    def _outline(self, value: _Traced) -> object:
        """Return what is known of a value, without the names of its unknown sizes."""
        tensor = value.items if isinstance(value, TracedList) else value
        shape = tensor.shape if isinstance(tensor, Value) else None
        sizes = None
        if shape is not None:
            sizes = [dim if isinstance(dim, int) or has_rows(dim) else None for dim in shape]
        role = self.role(value)
        if isinstance(role, Dependence):
            return type(value), sizes, (role.is_certain, role.reduction)
        return type(value), sizes, role

    def _either(self, options: Sequence[_Traced]) -> _Traced:
        """Return a value that describes all of `options`."""
        first, *others = options
        for other in others:
            if other is first:
                continue
            if isinstance(first, Value) and isinstance(other, Value):
                first = either(self.tracer, first, other)
            elif isinstance(first, TracedList) and isinstance(other, TracedList):
                length = first.length if first.length == other.length else self.tracer.new_size()
                expect(length == first.length or not has_rows(first.length * other.length), "")
                filled = [x for x in (first.items, other.items) if x is not None]
                items = either(self.tracer, filled[0], filled[-1]) if filled else None
                first = TracedList(length, items)
            else:
                roles = [self.role(first), self.role(other)]
                dependence = strongest(roles)
                if dependence is None and any(roles):
                    dependence = self.tracer.lost()
                first = _Shapeless(dependence)
        return first


def _order_with_back_edges_last(nodes: list[Node], back_edges: list[Node]) -> list[Node]:
    """Order nodes so that only the `back_edges`, which come last, follow their users."""
    cut = set(back_edges)
    return [node for node in in_order(nodes, cut) if node not in cut] + back_edges
