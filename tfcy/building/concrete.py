"""`ConcreteFunction`: one trace, and what runs it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from tfcy import dtypes, protos
from tfcy import raw_ops as raw
from tfcy._backends.tensorflow.eager import Kernel
from tfcy._ir import graph as ir
from tfcy._tensor import Tensor
from tfcy._values.feed import FeedSpec
from tfcy.building import scopes, tracing
from tfcy.building.tracing import Trace
from tfcy.building.values import convert_to_tensor, with_shape
from tfcy.building.variables import Variable
from tfcy.errors import InvalidArgumentError, OpError, _explained, _in_context
from tfcy.graph import Graph
from tfcy.session import Callable as SessionCallable
from tfcy.session import Input, Session
from tfcy.specs import TensorSpec

_Step = Callable[[Sequence[Any]], list[Any]]


class ConcreteFunction:
    """A function for fixed shapes and dtypes. It takes what that was traced with.

    As an op's attribute, it takes the tensors among those, and then `captured_inputs`.
    """

    def __init__(
        self, trace: Trace, specs: dict[str, TensorSpec], call: Callable[..., Any]
    ) -> None:
        self._trace, self._specs, self._call = trace, specs, call
        self._lock = threading.Lock()
        self._step: _Step | None = None
        self._returns_one = trace.layout is None and bool(trace.outputs)

    @property
    def graph(self) -> Graph:
        return self._trace.graph

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return dict(self._specs)

    @property
    def structured_outputs(self) -> Any:
        """Its results, with a `TensorSpec` for each tensor."""
        return self._trace.pack(map(TensorSpec.from_tensor, self._trace.outputs))

    @property
    def output_dtypes(self) -> list[Any]:
        return [output.dtype for output in self._trace.outputs]

    @property
    def captured_inputs(self) -> list[Any]:
        return [getattr(source, "handle", source) for source in self._trace.sources]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self, args, kwargs)

    def __repr__(self) -> str:
        return f"<tfcy.ConcreteFunction {self._trace.name} {self._specs}>"

    def _define_in(self, graph: Graph | None) -> str:
        return self._trace.definition._define_in(graph)

    def _add_to(self, graph: Graph, tensors: Sequence[Any]) -> Any:
        """Gradients pass through a copy of its ops, but only a call keeps state in order."""
        trace = self._trace
        with graph.as_default():
            inputs: list[Any] = [convert_to_tensor(x) for x in (*tensors, *self.captured_inputs)]
            if trace.graph.has_state:
                outputs = raw.StatefulPartitionedCall(inputs, self.output_dtypes, self)
            else:
                count, name = len(tensors), scopes.current.get().prefix + trace.name
                outputs = trace.import_into(graph, inputs[:count], inputs[count:], name)[0]
                tracing.require_setups(graph, trace.graph._setups)
        pairs = zip(outputs, trace.outputs, strict=True)
        return trace.pack(with_shape(new, old.shape) for new, old in pairs)

    def _run(self, tensors: Sequence[Any]) -> Any:
        results = (self._step or self._start())(tensors)
        return results[0] if self._returns_one else self._trace.pack(results)

    def _start(self) -> _Step:
        trace = self._trace
        if trace.graph.outer is not None:
            raise InvalidArgumentError("this function was traced in a graph, and runs only there")
        with self._lock, scopes.setting(scopes.current, scopes.Scope()):
            if self._step is None:
                make = _eager_step if _needs_eager_context(trace) else _session_step
                self._step = make(trace, self._specs, self.captured_inputs)
            return self._step


def _needs_eager_context(trace: Trace) -> bool:
    """A session can follow the pointer in a variable's handle, but cannot look a name up.

    AssignVariableOp goes by name, and in a session would quietly make a variable of its own.
    """
    if any(output.dtype in (dtypes.resource, dtypes.variant) for output in trace.outputs):
        return True
    if not trace.sources:
        return False
    graph = ir.Graph(trace.graph.as_graph_def())
    nodes = graph.with_bodies(graph)
    return not all(isinstance(source, Variable) for source in trace.sources) or any(
        node.op in ("AssignVariableOp", "DestroyResourceOp") for node in nodes
    )


def _eager_step(trace: Trace, specs: dict[str, TensorSpec], handles: list[Any]) -> _Step:
    feeds: list[FeedSpec | None] = [
        FeedSpec(f"argument {name!r}", dtypes._to_code(spec.dtype), spec.shape, True)
        for name, spec in specs.items()
    ]
    name, count = trace.definition._define_in(None), len(trace.outputs)
    kernel = Kernel(scopes.eager_context(), name, feeds + [None] * len(handles), {}, count, "")

    def step(tensors: Sequence[Any]) -> list[Any]:
        try:
            return kernel.run([*tensors, *handles])
        except OpError as error:
            explained = _explained(error, trace.graph._explainers)
            raise _in_context(explained, f"function {trace.name!r}") from None

    return step


def _session_step(trace: Trace, specs: dict[str, TensorSpec], handles: list[Any]) -> _Step:
    graph, captured = Graph(), []
    graph._explainers = trace.graph._explainers
    with graph.as_default():
        inputs = [
            Input(raw.Placeholder(spec.dtype, spec.shape), f"argument {name!r}", spec.shape)
            for name, spec in specs.items()
        ]
        arguments = [item.tensor for item in inputs]
        if handles:  # a session cannot be fed a resource, but can be fed a variant that holds it
            inputs.append(Input(raw.Placeholder("variant", ()), "its variables", (), True))
            types = [handle.dtype for handle in handles]
            captured = raw.OptionalGetValue(inputs[-1].tensor, types, [()] * len(types))
    parcels = [raw.OptionalFromValue(handles).as_parcel()] if handles else []
    outputs, effects = trace.import_into(graph, arguments, captured, trace.name)
    tracing.require_setups(graph, trace.graph._setups)

    session = Session(graph, config=protos.ConfigProto(allow_soft_placement=True))
    session._settle([([item.tensor for item in inputs], outputs)])
    session.run(graph.get_collection(tracing.SETUP_COLLECTION))
    context = f"function {trace.name!r}"
    run = session._plan(SessionCallable, [*outputs, *effects], inputs, context=context)
    return lambda tensors: [Tensor(x) for x in run(*tensors, *parcels) if x is not None]
