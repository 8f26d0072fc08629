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
from tfcy._ir.rows.ops import LIST_INPUTS, ROW_RULES, TensorList, either, inferred_shapes
from tfcy._ir.rows.tracer import ROWS, Doubt, Role, Tracer, has_rows, worst
from tfcy._ir.symbols import Dim

_MOST_TURNS = 8  # of a loop's body, until what is known about its values stops changing
_MOST_OPS = 1_000_000  # nested functions and loops can multiply without bound
_MOST_DEPTH = 32
_LEAST_SIZE_LIMIT = 2**24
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


class Finding(enum.Enum):
    INDEPENDENT = enum.auto()
    UNPROVEN = enum.auto()
    DEPENDENT = enum.auto()
    MISFIT = enum.auto()
    """An output does not have one row for each row of the inputs."""


class Verdict(NamedTuple):
    finding: Finding
    reason: str = ""


class _Shapeless(NamedTuple):
    """A value that no rule describes. Without a doubt, the rows do not affect it."""

    doubt: Doubt | None


_Traced = Value | TensorList | _Shapeless
_IN_CYCLE = _Shapeless(Doubt("the graph has a cycle that is no ordinary loop"))


def prove_rows(
    excerpt: Excerpt, shapes: Sequence[tuple[int | None, ...]], labels: Sequence[str]
) -> Verdict:
    """Decide whether the rows are independent, and change `excerpt` on the way.

    An input has rows if its first size is None. `labels` name the fetches.
    """
    inline_calls(excerpt.graph)
    simplify_assertions(excerpt.graph)
    walk = _Walk(excerpt.graph)
    b = walk.tracer
    values: dict[Value, _Traced] = {}
    for feed, shape in zip(excerpt.feeds, shapes, strict=True):
        dims = [b.new_size() if size is None else size for size in shape]
        values[feed] = b.given(feed.dtype, (ROWS, *dims[1:]) if shape[:1] == (None,) else (*dims,))
    walk.run(needed_ops(excerpt), values)
    results = [values[fetch] for fetch in excerpt.fetches]

    doubts = list(walk.doubts)
    if not all(map(_holds_for_any_rows, b.conditions)):
        return Verdict(Finding.UNPROVEN, "its shapes fit only some numbers of rows")
    for result, label in zip(results, labels, strict=True):
        if isinstance(role := walk.role(result), Doubt):
            doubts.append(role)
        if isinstance(result, Value) and (misfit := _misfit(result, label)):
            if misfit.finding is Finding.MISFIT:
                return misfit
            doubts.append(Doubt(misfit.reason))
        elif not isinstance(result, Value):
            doubts.append(Doubt(f"the shape of {label} is not known"))
    checked = (b.roles[check.output()] for check in b.checks)
    doubts += (role for role in checked if isinstance(role, Doubt) and role.fold != "and")
    if doubt := worst(doubts):
        return Verdict(Finding.DEPENDENT if doubt.mixes else Finding.UNPROVEN, doubt.reason)
    return Verdict(Finding.INDEPENDENT)


def _holds_for_any_rows(condition: Dim) -> bool:
    """The limits on the sizes of tensors do not count: where one is passed, TensorFlow fails."""
    if not has_rows(condition) or symbols.terms_of(condition).get((), 0) >= _LEAST_SIZE_LIMIT:
        return True
    # It says that a size for each row is at least 0, or at least 1.
    sizes = (symbols.divide_exactly(condition + least, ROWS) for least in (0, 1))
    return any(each is not None and not has_rows(each) for each in sizes)


def _misfit(result: Value, label: str) -> Verdict | None:
    first, others = result.shape[:1], result.shape[1:]
    if first == (ROWS,) and not any(map(has_rows, others)):
        return None
    # A size with any other symbol might be right for the shapes that are really given.
    atoms = {atom.text for dim in first for term in symbols.terms_of(dim) for atom in term}
    shape = ", ".join(str(d) if symbols.symbols_in(d) <= {ROWS} else "None" for d in result.shape)
    return Verdict(
        Finding.MISFIT if atoms <= {str(ROWS)} else Finding.UNPROVEN,
        f"{label} has shape ({shape}), so it does not follow the batch dimension",
    )


class _Walk:
    def __init__(self, graph: Graph) -> None:
        self.tracer = Tracer()
        self.doubts: list[
            Doubt
        ] = []  # about ops that might fail for a row alone, but not in a batch
        self._functions = graph.functions
        self._ops_left, self._depth = _MOST_OPS, 0

    def role(self, value: _Traced) -> Role:
        if isinstance(value, TensorList):
            return None if value.items is None else self.tracer.roles[value.items]
        return value.doubt if isinstance(value, _Shapeless) else self.tracer.roles[value]

    def run(self, nodes: list[Node], values: dict[Value, _Traced]) -> None:
        """TensorFlow 1 loops are cycles, so then it goes round until nothing more changes."""
        back_edges = [node for node in nodes if node.op == "NextIteration"]
        if not back_edges:
            self._run_once(nodes, values)
            return
        members = set(nodes)
        merges = [node for node in nodes if node.op == "Merge"]
        ordered = [node for node in _in_order_but_for(nodes, back_edges) if node in members]
        outlines = None
        for turn in range(_MOST_TURNS):
            self._run_once(ordered, values)
            before, outlines = outlines, [self._outline(values[node.output()]) for node in merges]
            if turn > 1 and outlines == before:  # the first turn only sees the initial values
                return
        self.doubts.append(Doubt(f"the values of the loop at {merges[0].name!r} keep changing"))

    def _run_once(self, nodes: list[Node], values: dict[Value, _Traced]) -> None:
        for node in nodes:
            self._ops_left -= 1
            # In the first turn, the edge that closes a loop has no value yet.
            given = [x for x in node.inputs if x in values or x.producer.op != "NextIteration"]
            inputs = [values.get(x, _IN_CYCLE) for x in given]
            self.tracer.source = node.name
            try:
                expect(self._ops_left > 0, "the graph is too large")
                outputs = self._apply(node, inputs)
            except (Unsupported, symbols.TooComplex):
                outputs = []
                self.doubts += filter(None, [self._undescribed(node, inputs).doubt])
            for index, output in node.outputs.items():
                known = outputs[index] if index < len(outputs) else None
                values[output] = self._undescribed(node, inputs) if known is None else known

    def _undescribed(self, node: Node, inputs: list[_Traced]) -> _Shapeless:
        roles = list(map(self.role, inputs))
        op_def = registered_op(node.op)
        is_random = op_def is None or any(attr.name == "seed2" for attr in op_def.attr)
        if not any(roles) and not is_random and not self._calls_stateful(node):
            return _Shapeless(None)
        # The longest of the rows, say, is often only the size of a buffer.
        doubt = worst([role for role in roles if not (isinstance(role, Doubt) and role.fold)])
        return _Shapeless(
            doubt or Doubt(f"the rows cannot be followed through {node.op} ({node.name!r})")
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
        kinds = [TensorList if i == LIST_INPUTS.get(node.op) else Value for i in range(len(inputs))]
        expect(all(map(isinstance, inputs, kinds)), "an input is not known")
        decomposition = None if node.op in VARIABLE_OPS else RULES.get(node.op)
        for rule in filter(None, (decomposition, ROW_RULES.get(node.op))):
            try:
                outputs = rule(self.tracer, node, *inputs)
            except Unsupported:
                continue
            return [outputs] if isinstance(outputs, Value) else outputs
        is_shared = not self._undescribed(node, inputs).doubt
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
        if function is None or self._depth == _MOST_DEPTH:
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
        for _ in range(_MOST_TURNS):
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
        tensor = value.items if isinstance(value, TensorList) else value
        shape = tensor.shape if isinstance(tensor, Value) else None
        sizes = shape and [dim if isinstance(dim, int) or has_rows(dim) else None for dim in shape]
        role = self.role(value)
        return type(value), sizes, role[1:] if isinstance(role, Doubt) else role

    def _either(self, options: Sequence[_Traced]) -> _Traced:
        first, *others = options
        for other in (other for other in others if other is not first):
            if isinstance(first, Value) and isinstance(other, Value):
                first = either(self.tracer, first, other)
            elif isinstance(first, TensorList) and isinstance(other, TensorList):
                length = first.length if first.length == other.length else self.tracer.new_size()
                expect(length == first.length or not has_rows(first.length * other.length), "")
                filled = [x for x in (first.items, other.items) if x is not None]
                first = TensorList(
                    length, either(self.tracer, filled[0], filled[-1]) if filled else None
                )
            else:
                roles = [self.role(first), self.role(other)]
                lost = Doubt(f"the rows cannot be followed through {self.tracer.source!r}")
                first = _Shapeless(worst(roles) or (lost if any(roles) else None))
        return first


def _in_order_but_for(nodes: list[Node], back_edges: list[Node]) -> list[Node]:
    """Order nodes so that only the `back_edges`, which come last, follow their users."""
    cut = set(back_edges)
    return [node for node in in_order(nodes, cut) if node not in cut] + back_edges
