"""`ConcreteFunction`: one trace of a function, which runs in a session or in the eager runtime."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from tfcy import dtypes, protos
from tfcy import raw_ops as raw
from tfcy._ir import graph as ir
from tfcy._tensor import Tensor
from tfcy._tensorflow.eager import Kernel
from tfcy._values.feed import FeedSpec
from tfcy.building import bodies, scopes
from tfcy.building.bodies import Trace
from tfcy.building.values import convert_to_tensor, with_shape
from tfcy.building.variables import Variable
from tfcy.errors import InvalidArgumentError, OpError, _explained, _in_context
from tfcy.graph import Graph
from tfcy.session import Callable as SessionCallable
from tfcy.session import Input, Session
from tfcy.specs import TensorSpec

_Runner = Callable[[Sequence[Any]], list[Any]]


class ConcreteFunction:
    """One trace of a function, for fixed shapes and dtypes. `get_concrete_function` returns it.

    It takes the arguments that it was traced with, and is never traced again. As the function
    attribute of a raw op, it takes the tensors among those, and then `captured_inputs`.

    Examples
    --------
    >>> add = tfcy.function(lambda x, y: {"sum": x + y})
    >>> concrete = add.get_concrete_function(tfcy.TensorSpec([2]), tfcy.TensorSpec([]))
    >>> list(concrete.inputs), concrete.structured_outputs["sum"].shape
    (['x', 'y'], (2,))
    >>> concrete([1, 2], y=10)["sum"].numpy()
    array([11., 12.], dtype=float32)
    """

    def __init__(
        self, trace: Trace, specs: dict[str, TensorSpec], call: Callable[..., Any]
    ) -> None:
        self._trace = trace
        self._specs = specs
        self._call = call
        self._lock = threading.Lock()
        self._runner: _Runner | None = None
        self._returns_one = trace.layout is None and bool(trace.outputs)

    @property
    def graph(self) -> Graph:
        """The graph of the traced ops."""
        return self._trace.graph

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The `TensorSpec` of each tensor argument, by name."""
        return dict(self._specs)

    @property
    def structured_outputs(self) -> Any:
        """Its results, with a `TensorSpec` for each tensor."""
        return self._trace.pack(map(TensorSpec.from_tensor, self._trace.outputs))

    @property
    def output_dtypes(self) -> list[Any]:
        """The dtype of each tensor in its results, as a flat list."""
        return [output.dtype for output in self._trace.outputs]

    @property
    def captured_inputs(self) -> list[Any]:
        """The variables' handles, and the outer graph's outputs, that the trace uses."""
        return [getattr(source, "handle", source) for source in self._trace.sources]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the trace, or add it to the graph that is being built.

        In a graph, gradients pass through the call only if the trace has no state.

        Parameters
        ----------
        *args, **kwargs
            The arguments of the Python function. Those that are not tensors must be the ones that
            it was traced with.

        Returns
        -------
        Tensor or nest of Tensor
            The results, arranged as in `structured_outputs`. In a graph, each is an `Output`.

        Raises
        ------
        InvalidArgumentError
            If the arguments do not fit the trace, or if it was traced in a graph and is called
            outside it.
        OpError
            If an op fails in the run.
        """
        return self._call(self, args, kwargs)

    def __repr__(self) -> str:
        return f"<tfcy.ConcreteFunction {self._trace.name} {self._specs}>"

    def _define_in(self, graph: Graph | None) -> str:
        return self._trace.definition._define_in(graph)

    def _add_to(self, graph: Graph, tensors: Sequence[Any]) -> Any:
        """Add the trace to `graph`, and return its results there.

        A trace with state becomes a call op, which keeps its reads and writes in order. Any other
        is copied op by op, so that gradients pass through it.
        """
        trace = self._trace
        with graph.as_default():
            inputs: list[Any] = [convert_to_tensor(x) for x in (*tensors, *self.captured_inputs)]
            if trace.graph.has_state:
                outputs = raw.StatefulPartitionedCall(inputs, self.output_dtypes, self)
            else:
                count = len(tensors)
                name = scopes.current.get().prefix + trace.name
                outputs = trace.import_into(graph, inputs[:count], inputs[count:], name)[0]
                bodies.require_setups(graph, trace.graph._setups)
        pairs = zip(outputs, trace.outputs, strict=True)
        return trace.pack(with_shape(new, old.shape) for new, old in pairs)

    def _run(self, tensors: Sequence[Any]) -> Any:
        """Run it on the flat list of its tensor arguments."""
        results = (self._runner or self._make_runner())(tensors)
        return results[0] if self._returns_one else self._trace.pack(results)

    def _make_runner(self) -> _Runner:
        trace = self._trace
        if trace.graph.outer is not None:
            raise InvalidArgumentError("this function was traced in a graph, and runs only there")
        with self._lock, scopes.setting(scopes.current, scopes.Scope()):
            if self._runner is None:
                make = _eager_runner if _needs_eager_context(trace) else _session_runner
                self._runner = make(trace, self._specs, self.captured_inputs)
            return self._runner


def _needs_eager_context(trace: Trace) -> bool:
    """Tell whether a trace uses resources in a way that only the eager runtime supports.

    A session can follow the pointer in an eager variable's handle, but cannot find it by name.
    AssignVariableOp goes by name, so in a session it would silently make a variable of its own.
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


def _eager_runner(trace: Trace, specs: dict[str, TensorSpec], handles: list[Any]) -> _Runner:
    """Return a function that runs the trace in the eager runtime, which copies its arguments."""
    feeds: list[FeedSpec | None] = [
        FeedSpec(f"argument {name!r}", dtypes._to_code(spec.dtype), spec.shape, True)
        for name, spec in specs.items()
    ]
    feeds += [None] * len(handles)
    name = trace.definition._define_in(None)
    kernel = Kernel(scopes.eager_context(), name, feeds, {}, len(trace.outputs), "")

    def run(tensors: Sequence[Any]) -> list[Any]:
        try:
            return kernel.run([*tensors, *handles])
        except OpError as error:
            explained = _explained(error, trace.graph._explainers)
            raise _in_context(explained, f"function {trace.name!r}") from None

    return run


def _session_runner(trace: Trace, specs: dict[str, TensorSpec], handles: list[Any]) -> _Runner:
    """Return a function that runs the trace in a session of its own."""
    graph = Graph()
    graph._explainers = trace.graph._explainers
    captured = []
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
    variants = [raw.OptionalFromValue(handles).as_variant()] if handles else []
    outputs, effects = trace.import_into(graph, arguments, captured, trace.name)
    bodies.require_setups(graph, trace.graph._setups)

    session = Session(graph, config=protos.ConfigProto(allow_soft_placement=True))
    session._declare_graph_complete(
        [([item.tensor._port for item in inputs], [x._port for x in outputs])]
    )
    session.run(graph.get_collection(bodies.SETUP_COLLECTION))
    context = f"function {trace.name!r}"
    run = session._plan(SessionCallable, [*outputs, *effects], inputs, context=context)
    return lambda tensors: [Tensor(x) for x in run(*tensors, *variants) if x is not None]
