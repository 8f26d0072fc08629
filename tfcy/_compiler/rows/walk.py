"""Applies the rules to a graph's ops, through its calls, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tfcy import dtypes
from tfcy._compiler.primitives.casts import carried
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rows import fixed, ragged  # noqa: F401 (its rules, and those that it imports)
from tfcy._compiler.rows.lists import LIST_INPUTS, TracedList
from tfcy._compiler.rows.loops import CountedLoop, shared_loop
from tfcy._compiler.rows.ops import inferred_shapes
from tfcy._compiler.rows.positions import PositionTracer
from tfcy._compiler.rows.roles import Dependence, strongest
from tfcy._compiler.rows.rules import FIRST_RULES, LAST_RULES
from tfcy._compiler.rows.traced import Shapeless, Traced, any_of, role_of
from tfcy._compiler.rules.table import RULES, expect
from tfcy._ir import symbols
from tfcy._ir.graph import Graph, Region
from tfcy._ir.node import VARIABLE_OPS, Node, Value, function_references
from tfcy._ir.op_effects import BRANCH_OPS, CALL_OPS, LOOP_OPS
from tfcy._ir.registry import registered_op

_MAX_OPS = 1_000_000  # nested functions and loops can multiply without bound
_MAX_DEPTH = 32
_NEVER_FAIL = ("StringFormat", "PrintV2")
_DECIDE = ("Assert", "CheckNumerics", "CheckNumericsV2", "Switch", "RefSwitch", "_SwitchN", "Merge")
_IN_CYCLE = Shapeless(Dependence("the graph has a cycle that is no ordinary loop"))


class Walk:
    """Gives each output of a graph's ops what a `PositionTracer` can say about it.

    `fixed_size` is the number of rows, if the graph was built for just one.
    """

    def __init__(self, graph: Graph, tracer: PositionTracer, fixed_size: int | None) -> None:
        self._b, self._fixed_size = tracer, fixed_size
        self.dependences: list[Dependence] = []
        """These are for ops that might fail for a row alone, but not in a batch."""
        self._functions = graph.functions
        self._ops_left = _MAX_OPS
        self._depth = 0

    def run(self, nodes: list[Node], values: dict[Value, Traced]) -> None:
        """Add the outputs of `nodes` to `values`."""
        for node in nodes:
            self._ops_left -= 1
            inputs = [values.get(x, _IN_CYCLE) for x in node.inputs]
            self._b.source = source = f"{node.op} ({node.name!r})"
            try:
                expect(self._ops_left > 0, "the graph is too large")
                outputs = self._apply(node, inputs)
            except (Unsupported, symbols.TooComplex):
                outputs, self._b.source = [], source
                dependence = self._undescribed(node, inputs).dependence
                if dependence and self._matters_if_unused(node):
                    self.dependences.append(dependence)
            for index, output in node.outputs.items():
                known = outputs[index] if index < len(outputs) else None
                values[output] = self._undescribed(node, inputs) if known is None else known

    def _matters_if_unused(self, node: Node) -> bool:
        """Tell whether an op without a rule spoils the proof, even if no result comes from it."""
        if self._b.for_table:
            return node.op in _DECIDE or bool(node.function_attrs() or node.params)
        return node.op not in _NEVER_FAIL

    def _undescribed(self, node: Node, inputs: list[Traced]) -> Shapeless:
        """Return what can be said of an op's output without a rule for it."""
        roles = [role_of(self._b, x) for x in inputs]
        if not any(roles) and not self._may_differ(node):
            return Shapeless(None)
        # An op that merely uses the bookkeeping of sparse values is the one to name.
        telling = [
            role
            for role, x in zip(roles, inputs, strict=True)
            if isinstance(role, Dependence) and not role.may_be_size
            if role.is_certain or isinstance(x, Shapeless)
        ]
        return Shapeless(strongest(telling) or self._b.lost())

    def _may_differ(self, node: Node) -> bool:
        """Tell whether an op may give other results for the same inputs."""
        if node.params:  # It is a folded loop, whose ops are not among the functions.
            return any(map(self._may_differ, node.params[1].needed_ops()))
        op_def = registered_op(node.op)
        if op_def is None or any(attr.name == "seed2" for attr in op_def.attr):
            return True
        called = (self._functions.get(name) for name in node.called_names())
        return any(function is None or function.header.signature.is_stateful for function in called)

    def _apply(self, node: Node, inputs: list[Traced]) -> Sequence[Traced | None]:
        if node.op in ("Identity", "IdentityN", "NoOp"):
            return inputs
        if node.op in CALL_OPS:
            return self._run_region(self._region(node.attr("f").func.name), inputs)
        if node.op in BRANCH_OPS:
            return self._branch(node, inputs[0], inputs[1:])
        if node.op in LOOP_OPS:
            return self._loop(node, inputs)
        if node.op in ("Switch", "RefSwitch"):
            self._require_shared(inputs[1])
            return [inputs[0]] * 2
        if node.op == "Merge":
            return [any_of(self._b, inputs)]
        return self._apply_rule(node, inputs[:1] if node.op == "Assert" else inputs)

    def _apply_rule(self, node: Node, inputs: list[Any]) -> Sequence[Traced | None]:
        """Try the op's rules and its decomposition, and last the inference of shapes."""
        b = self._b
        kinds = [TracedList if i == LIST_INPUTS.get(node.op) else Value for i in range(len(inputs))]
        expect(all(map(isinstance, inputs, kinds)), "an input is not known")
        inputs = [_carried(b, x) for x in inputs]
        if self._fixed_size:
            if node.op == "Const" and (state := fixed.initial_state(b, node, self._fixed_size)):
                return [state]
            inputs = [*fixed.with_rows(b, node, inputs, self._fixed_size)]
        outputs = self._try_rules(node, inputs)
        if outputs is not None:
            return outputs
        is_shared = not self._undescribed(node, inputs).dependence
        if not is_shared and node.op not in LIST_INPUTS:
            outputs = self._try_rules(node, list(map(b.as_sizes, inputs)))
            if outputs is not None:
                return outputs
        expect(is_shared and node.op not in LIST_INPUTS, "no rule describes it")
        # It computes weights, of which only the shape matters.
        shapes = inferred_shapes(b, node, inputs)
        return [
            None if shape is None else b.given(dtypes._from_code(code), shape)
            for shape, (_, _, code) in zip(shapes, node.output_types(), strict=True)
        ]

    def _try_rules(self, node: Node, inputs: list[Any]) -> Sequence[Traced | None] | None:
        decomposition = None if node.op in VARIABLE_OPS else RULES.get(node.op)
        last = LAST_RULES.get(node.op)
        # A decomposition that loses the rows is taken only if the op's last rule does no better.
        is_open = last and not any(isinstance(role_of(self._b, x), Dependence) for x in inputs)
        tries = [(FIRST_RULES.get(node.op), False), (decomposition, is_open), (last, False)]
        for rule, must_follow in [*tries, *[(decomposition, False)] * bool(is_open)]:
            if rule is not None:
                with suppress(Unsupported), self._b.attempt():
                    given: Value | Sequence[Traced | None] = rule(self._b, node, *inputs)
                    outputs = [given] if isinstance(given, Value) else given
                    expect(not must_follow or not any(map(self._is_lost, outputs)), "it loses rows")
                    return outputs
        return None

    def _is_lost(self, x: Traced | None) -> bool:
        role = None if x is None else role_of(self._b, x)
        return isinstance(role, Dependence) and not role.is_certain

    def _require_shared(self, condition: Traced) -> None:
        expect(role_of(self._b, condition) is None, "its condition depends on the rows")

    def _region(self, name: str) -> Region:
        function = self._functions.get(name)
        if function is None or function.body.missing:
            raise Unsupported("its function is not known")
        return function.region

    def _run_region(self, region: Region, arguments: Sequence[Traced]) -> list[Traced]:
        expect(self._depth < _MAX_DEPTH, "its functions nest too deeply")
        expect(len(arguments) == len(region.arguments), "it is malformed")
        values = dict(zip(region.arguments, arguments, strict=True))
        source = self._b.source
        self._depth += 1
        self.run(region.needed_ops(), values)
        self._depth -= 1
        self._b.source = source
        return [values.get(result, _IN_CYCLE) for result in region.results]

    def _branch(self, node: Node, choice: Traced, arguments: list[Traced]) -> list[Traced]:
        self._require_shared(choice)
        attrs = ("else_branch", "then_branch") if node.op.endswith("If") else ("branches",)
        names = [f.name for attr in attrs for f in function_references(node.attr(attr))]
        known = choice.known if isinstance(choice, Value) and not choice.shape else None
        if known is not None and known.item() in range(len(names)):
            names = [names[known.item()]]
        results = [self._run_region(self._region(name), arguments) for name in names]
        return [any_of(self._b, options) for options in zip(*results, strict=True)]

    def _loop(self, node: Node, values: list[Traced]) -> list[Traced]:
        condition, body = node.params or [
            self._region(node.attr(name).func.name) for name in ("cond", "body")
        ]
        expect(len(body.arguments) == len(body.results) == len(values), "it is malformed")
        count = len(self.dependences)
        with suppress(Unsupported), self._b.attempt():
            return shared_loop(self._b, self._run_region, condition, body, values)
        del self.dependences[count:]
        return CountedLoop(self._b, self._run_region, condition, body, values).results()


def _carried(b: PositionTracer, x: Traced) -> Any:
    return carried(b, x) if isinstance(x, Value) else x
