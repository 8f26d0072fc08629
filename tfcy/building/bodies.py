"""The graph of a function's body, and the definition that ops can call once it is complete."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any

from tfcy import protos
from tfcy import raw_ops as raw
from tfcy._ir.op_effects import ASSUMED, MAY_WRITE, Effect, effects_of
from tfcy._ir.registry import registered_op
from tfcy._tensorflow.graph import Node
from tfcy._values import nest
from tfcy.building import scopes
from tfcy.building.variables import owner_of
from tfcy.errors import FailedPreconditionError
from tfcy.graph import Graph, Operation, Output

SETUP_COLLECTION = "table_initializer"
_PURE, _READS, _WRITES = range(3)
_done_eagerly: set[str] = set()  # the names of the setups that have run in the eager context


@cache
def _ordering(op_type: str) -> int:
    """Return whether an op is pure, reads state or writes it, which decides what it waits for."""
    op_def = registered_op(op_type)
    effects = ASSUMED if op_def is None else effects_of(op_def)
    if effects & (MAY_WRITE | Effect.BLOCKS):
        return _WRITES
    if op_def.is_stateful and Effect.STATE not in effects:
        return _WRITES
    if Effect.STATE in effects or op_type == "ReadFile":
        return _READS
    return _PURE


def op_name(text: object) -> str:
    """Turn any text into a valid name for an op."""
    return re.sub(r"[^A-Za-z0-9_]", "_", str(text)).lstrip("_") or "value"


class BodyGraph(Graph):
    """The graph of a function. Its ops with state run in the order in which they were called.

    What it uses of `outer`, or of eager state, becomes a further argument.
    """

    _is_traced = True

    def __init__(self, outer: Graph | None) -> None:
        super().__init__()
        self.outer = outer
        if outer is not None:
            self._explainers = outer._explainers
        self.captures: dict[int, tuple[Any, Output]] = {}  # a source and its placeholder
        self.last_write: Node | None = None
        self.has_state = False
        self.is_finished = False
        self._reads: list[Node] = []  # those since `last_write`

    def placeholder(self, dtype: object, shape: Any, name: str) -> Output:
        return self.add_op("Placeholder", [], {"dtype": dtype, "shape": shape}, name).outputs[0]

    def _add_node(
        self,
        op_type: str,
        name: str | None,
        ports: list[Any],
        controls: list[Node],
        attrs: dict[str, Any],
        device: str,
    ) -> Node:
        if self.is_finished and op_type != "Placeholder":
            raise FailedPreconditionError(
                "it got a value from inside a function whose trace has ended; return that value "
                "from the function"
            )
        ordering = _ordering(op_type)
        if ordering != _PURE:
            controls = list(dict.fromkeys([*controls, *self._predecessors(ordering)]))
        node = super()._add_node(op_type, name, ports, controls, attrs, device)
        if ordering == _WRITES:
            self.last_write = node
            self._reads = []
        elif ordering == _READS:
            self._reads.append(node)
        self.has_state |= ordering != _PURE
        return node

    def _predecessors(self, ordering: int) -> list[Node]:
        """Return the ops to wait for: the last write, and for a write also the reads since then."""
        nodes = [self.last_write] if self.last_write else []
        if ordering == _WRITES:
            nodes += self._reads
        return nodes

    def _adopt(self, output: Output, role: str) -> Output:
        if output._graph is self or self.outer is None:
            return super()._adopt(output, role)
        source = self.outer._adopt(output, role)
        return self._placeholder_for(source, source, source.shape)

    def _capture(self, handle: Any, role: str) -> Output:
        if self.outer is not None:
            return self._adopt(self.outer._capture(handle, role), role)
        variable = owner_of(handle)
        return self._placeholder_for(handle, handle if variable is None else variable, ())

    def _placeholder_for(self, key: Any, source: Any, shape: Any) -> Output:
        """Return the placeholder of a captured output or handle. The first use adds it."""
        if id(key) not in self.captures:
            self.captures[id(key)] = source, self.placeholder(key.dtype, shape, "captured")
        return self.captures[id(key)][1]


class Trace:
    """A traced function: its graph, its placeholders and its results.

    `results` is a flat list that `layout` arranges, and may hold None. `outputs` leaves those out.
    """

    def __init__(
        self, name: str, graph: BodyGraph, inputs: list[Output], results: list[Any], layout: Any
    ) -> None:
        self.name = op_name(name)
        self.graph = graph
        self.inputs = inputs
        self.results = results
        self.layout = layout
        self.outputs: list[Output] = [item for item in results if item is not None]

    @property
    def sources(self) -> list[Any]:
        """The outputs, variables or handles that it has captured."""
        return [source for source, _ in self.graph.captures.values()]

    @property
    def _capture_placeholders(self) -> list[Output]:
        return [placeholder for _, placeholder in self.graph.captures.values()]

    def pack(self, outputs: Iterable[Any]) -> Any:
        """Arrange a value for each of its outputs as the function returned them."""
        remaining = iter(outputs)
        return nest.pack(
            self.layout, [None if item is None else next(remaining) for item in self.results]
        )

    def import_into(
        self, graph: Graph, inputs: Sequence[Output], captured: Sequence[Output], name: str
    ) -> tuple[list[Output], list[Operation]]:
        """Copy its ops into `graph`. Return its outputs there, and the ops to run for effects."""
        own = [*self.inputs, *self._capture_placeholders]
        input_map: dict[str, Any] = {}
        for old, new in zip(own, [*inputs, *captured], strict=True):
            input_map.update({old.name: new, f"^{old.op.name}": new.op})
        wanted = [output.name for output in self.outputs] + [node.name for node in self.effects]
        found = graph.import_graph_def(self.graph.as_graph_def(), input_map, wanted, name) or []
        return found[: len(self.outputs)], found[len(self.outputs) :]

    @property
    def effects(self) -> list[Node]:
        """The ops that must run even if no output needs them."""
        return [self.graph.last_write] if self.graph.last_write else []

    def as_function(
        self, captured: Sequence[Output], also_returned: Sequence[Output]
    ) -> Definition:
        """Convert it to a function that ops can call.

        The function takes its own inputs and then `captured`, which are the placeholders of its
        captures. It returns its own outputs and then `also_returned`.
        """
        inputs = [output._port for output in (*self.inputs, *captured)]
        outputs = [output._port for output in (*self.outputs, *also_returned)]
        handle = self.graph._handle
        main = handle.to_function_def(self.name, inputs, outputs, self.effects)
        return Definition([*handle.function_defs(), main], self.graph._setups)

    @cached_property
    def definition(self) -> Definition:
        return self.as_function(self._capture_placeholders, [])


class Definition:
    """Serialized FunctionDefs, of which the last is the one to call."""

    def __init__(self, function_defs: list[bytes], setups: dict[str, Definition]) -> None:
        self._by_name = {protos.FunctionDef.FromString(f).signature.name: f for f in function_defs}
        self.name: str = list(self._by_name)[-1]
        self._setups = setups
        self._is_in_context = False

    def _define_in(self, graph: Graph | None) -> str:
        """Add the functions to `graph`, or to the eager context, and return the name to call."""
        if graph is not None:
            for function_def in self._by_name.values():
                graph._handle.add_function_def(function_def)
        elif not self._is_in_context:
            context = scopes.eager_context()
            context.hold_functions(self._by_name)
            finalizer = weakref.finalize(self, context.release_functions, list(self._by_name))
            finalizer.atexit = False
            self._is_in_context = True
        require_setups(graph, self._setups)
        return self.name


def require_setups(graph: Graph | None, setups: dict[str, Definition]) -> None:
    """Arrange that each setup, a function that fills a copied model's tables, runs once.

    In eager mode it runs now. A plain graph gets an op for it, in `SETUP_COLLECTION`. A function's
    graph only notes it, for whatever calls that function.
    """
    for name, setup in setups.items():
        if graph is None:
            if name not in _done_eagerly:
                _call_setup(None, name, setup)
                _done_eagerly.add(name)
        elif name not in graph._setups:
            if not graph._is_traced:
                _call_setup(graph, name, setup)
                graph.add_to_collection(SETUP_COLLECTION, graph.get_operation_by_name(name))
            graph._setups[name] = setup


def _call_setup(graph: Graph | None, name: str, setup: Definition) -> None:
    with scopes.lifted(graph):
        raw.StatefulPartitionedCall([], Tout=[], f=setup, name=name)
