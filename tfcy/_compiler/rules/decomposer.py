"""Rules for calls of functions. Beside them is `Decomposer`, which applies all rules in order."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.casts import carried, rounded
from tfcy._compiler.primitives.loop import Inside, open_loop
from tfcy._compiler.primitives.measure import Measure
from tfcy._compiler.refusals import Invalid, Unsupported
from tfcy._compiler.rules.state import READ_HANDLES
from tfcy._compiler.rules.table import RULES, SPECIAL_RULES, dtype_attr, expect, rule_for
from tfcy._compiler.values import FLOAT
from tfcy._ir import names, symbols
from tfcy._ir.graph import Function, Region
from tfcy._ir.node import Node, Value, function_references, in_order
from tfcy._ir.op_effects import CALL_OPS
from tfcy._ir.passes.assertions import AssertionData
from tfcy._ir.registry import registrar
from tfcy._ir.symbols import Dim

_MAX_DEPTH = 32
_MAX_OPS = 2_000_000  # nested functions can multiply without bound
# A half's last bit can change all of these ops' results, so they see it as TensorFlow stores it.
_SEE_ROUNDED_HALVES = {
    *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "IsInf", "IsFinite"),
    *("Floor", "Ceil", "Round", "Rint", "Sign", "ArgMax", "ArgMin", "TopKV2", "Where", "AsString"),
    *("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"),
    *("CheckNumerics", "CheckNumericsV2"),
}

CONTROL_RULES: dict[str, Callable[..., Sequence[Any]]] = {}
"""Rules that take the `Decomposer` in place of the builder, and values that need not be tensors."""
control_rule = registrar(CONTROL_RULES)


class Handle(NamedTuple):
    """The handle of a resource variable, which only the ops in `READ_HANDLES` may read."""

    variable: Any  # a primitive's value, or in the `Stepper` a `Constant`


class Counter(NamedTuple):
    """A loop variable that begins at `start`, and grows by 1 in each iteration."""

    iteration: Value
    start: Dim
    max_iterations: Dim


class Decomposer:
    """Decomposes ops one at a time, and tracks the calls and loops that they are in.

    `shown` gives simplified assertions their data back, for their messages.
    """

    def __init__(
        self,
        builder: Builder,
        functions: Mapping[str, Function],
        shown: AssertionData | None = None,
    ) -> None:
        self.builder = builder
        self.op_types: dict[str, str] = {}  # by the names that the primitives have
        self.iterations: list[Value] = []  # of the enclosing loops, outermost first
        self.counters: dict[Value, Counter] = {}
        self.compares_reads = False  # whether a check compares two reads of a tensor array
        # What earlier attempts have shown, so that nested loops are not tried again and again.
        self.general: set[Node] = set()  # the loops and the branches that need their general form
        self.growing: dict[Node, dict[int, set[int]]] = {}  # the axes of each loop's variables
        self._functions, self._shown = functions, shown or {}
        self._callers = [""]  # the names of the enclosing calls
        self._ops_left = _MAX_OPS

    def apply(self, node: Node, values: MutableMapping[Value, Any]) -> None:
        """Add the outputs of an op to `values`, which has its inputs."""
        data = [self._if_computable(x, values) for x in self._shown.get(node, ())]
        name = self.builder.source = names.own_name(node.name, self._callers[-1])
        self.op_types[name] = node.op
        self._ops_left -= 1
        try:
            expect(self._ops_left > 0, "the graph is too large")
            expect(all(x in values for x in node.inputs), "it is in a cycle")
            outputs = self._outputs(node, [values[x] for x in node.inputs] + data)
            for index, output in node.outputs.items():
                if index < len(outputs):
                    values[output] = outputs[index]
                elif output.users:
                    raise Unsupported(f"its output {index} is not covered")
        except symbols.TooComplex:
            raise Unsupported(f"{node.op} ({name!r}): its shape is too complex") from None
        except Unsupported as reason:
            raise reason.about(f"{node.op} ({name!r})") from None

    def _if_computable(self, x: Value, values: MutableMapping[Value, Any]) -> Any:
        """Return what an assertion shows, or None. Computing it must not make a call fail."""
        if x in values:
            return values[x]
        given = {value.producer for value in values} if x.producer.predecessors() else set()
        ops = [node for node in in_order([x.producer], given) if node not in given]
        own: ChainMap[Value, Any] = ChainMap({}, values)
        check_count = len(self.builder.checks)
        if all(node.op in RULES for node in ops):
            with suppress(Unsupported):
                for node in ops:
                    self.apply(node, own)
        later = self.builder.checks[check_count:]
        self.builder.checks[check_count:] = [x for x in later if isinstance(x.primitive, Measure)]
        return own.get(x)

    def _outputs(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if node.op in ("Identity", "IdentityN"):
            return inputs
        if node.op in CONTROL_RULES:
            try:
                return CONTROL_RULES[node.op](self, node, *inputs)
            except Invalid as reason:
                if node.op in CALL_OPS or node.op.startswith("LookupTable"):
                    raise
                # The op at fault may never run, and TensorFlow lets a loop change its shapes.
                raise Unsupported(str(reason)) from None
        expect(node.op in RULES or node.op in SPECIAL_RULES, "it is not covered")
        if node.op in READ_HANDLES and isinstance(inputs[0], Handle):
            inputs[0] = inputs[0].variable
        tensors = inputs[:1] if node.op == "Assert" else inputs
        expect(all(isinstance(x, Value) for x in tensors), "it works on a handle or a list")
        if node.op == "Assert" and self.iterations and inputs[0].known is not None:
            inputs[0] = self.inside(inputs[0])  # it fails only if its branch is taken
        if node.op in _SEE_ROUNDED_HALVES and inputs[0].dtype == FLOAT:
            b, dtype = self.builder, dtype_attr(node, "T")
            inputs = tensors = [rounded(b, x, dtype) if x.dtype == FLOAT else x for x in inputs]
        try:
            outputs = rule_for(node, tensors)(self.builder, node, *inputs)
        except Invalid as reason:
            if self.builder.for_kernels:
                raise
            shapes = ", ".join(str([*x.shape]) for x in tensors)
            raise Invalid(f"{reason} (input shapes: {shapes})", reason.kind) from None
        if node.op == "VarHandleOp":
            return [Handle(outputs)]
        outputs = [outputs] if isinstance(outputs, Value) else outputs
        return [carried(self.builder, x) if isinstance(x, Value) else x for x in outputs]

    @contextmanager
    def new_loop(self) -> Iterator[Value]:
        """Open a loop, and yield its `Iteration`."""
        b = self.builder
        iteration = open_loop(b, self.iterations)
        self.iterations.append(iteration)
        outer, b.iteration = b.iteration, iteration.producer
        try:
            yield iteration
        finally:
            b.iteration = outer
            self.iterations.pop()

    @contextmanager
    def attempt(self, inputs: Sequence[Any]) -> Iterator[None]:
        """Take back all that a block has done with an op's `inputs`, if it raises."""
        restorers = [x.restorer() for x in inputs if hasattr(x, "restorer")]
        try:
            with self.builder.undone_on_failure():
                yield
        except Unsupported:
            for restore in restorers:
                restore()
            raise

    def inside(self, x: Value) -> Value:
        """Keep what follows from `x` from being computed before the innermost loop."""
        return self.builder.add(Inside(), [self.iterations[-1], x], x.dtype, x.shape)

    def region(self, name: str) -> Region:
        function = self._functions.get(name)
        if function is None or function.header.signature.attr or function.body.missing:
            raise Unsupported("its function is not known")
        return function.region

    def call(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        """Decompose the ops of a region with these arguments, and return its results."""
        expect(len(arguments) == len(region.arguments), "its function takes other arguments")
        expect(len(self._callers) < _MAX_DEPTH, "its functions are nested too deeply")
        values = dict(zip(region.arguments, arguments, strict=True))
        self._callers.append(self.builder.source)
        try:
            for node in region.needed_ops():
                self.apply(node, values)
        finally:
            self.builder.source = self._callers.pop()
        expect(all(x in values for x in region.results), "a result of its function is not covered")
        return [values[x] for x in region.results]


def loop_regions(decomposer: Decomposer, node: Node) -> Sequence[Region]:
    """Return the condition and the body of a `While`."""
    return node.params or [decomposer.region(node.attr(k).func.name) for k in ("cond", "body")]


def branches_of(decomposer: Decomposer, node: Node) -> list[Region]:
    """Return the branches of a `Case`, or those of an `If` with the one for True first."""
    if node.params:
        return list(node.params)
    attrs = ("then_branch", "else_branch") if node.op.endswith("If") else ("branches",)
    return [decomposer.region(f.name) for k in attrs for f in function_references(node.attr(k))]


@control_rule("PartitionedCall StatefulPartitionedCall")
def _call(decomposer: Decomposer, node: Node, *arguments: Any) -> list[Any]:
    return decomposer.call(decomposer.region(node.attr("f").func.name), arguments)
