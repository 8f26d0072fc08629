"""The context of a model whose graph and state are in a TensorFlow session."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tfcy import dtypes
from tfcy._ir.constant import Array
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.names import producer_name
from tfcy._ir.node import VARIABLE_OPS
from tfcy._ir.op_effects import Effect
from tfcy._run.signature import NamedPlan
from tfcy._tensorflow import reading
from tfcy._tensorflow.analysis import Port
from tfcy.errors import AbortedError, FailedPreconditionError, NotFoundError, OpError, _in_context
from tfcy.graph import Output
from tfcy.models.context import ModelContext, PlanRequest
from tfcy.models.definition import ModelDefinition
from tfcy.models.outline import GraphTensor, Outline, Run
from tfcy.models.outlining import make_outline
from tfcy.session import Input, Session

_UNINITIALIZED_ERRORS = (FailedPreconditionError, AbortedError, NotFoundError)


class InSession(ModelContext):
    """A model in `session`, which has the graph of `definition`.

    `missing` has, for each output tensor that cannot be computed, the op types that lack a kernel.
    """

    def __init__(
        self,
        session: Session,
        definition: ModelDefinition,
        options: dict[str, Any],
        missing: dict[str, set[str]],
    ) -> None:
        self.options, self.entry_points = options, definition.entry_points()
        self._renamed: dict[str, str] = {}
        self._session, self._initialize, self._missing = session, definition.initialize, missing
        self.outlines = [self.outline(*item) for item in definition.signatures.items()]

    @property
    def session(self) -> Session:
        return self._session

    @property
    def has_session(self) -> bool:
        return True

    @property
    def initialize(self) -> list[str]:
        return self._initialize

    def session_name(self, name: str) -> str:
        return self._renamed.get(name, name)

    def has_op(self, name: str) -> bool:
        return self._session.graph._handle.find(producer_name(name)) is not None

    def outline(self, name: str, signature_def: Any) -> Outline:
        return make_outline(name, signature_def, self._describe)

    def excerpt(self, run: Run) -> Excerpt:
        return reading.read_excerpt(self._session.graph._handle, *self._ports(run), [])

    def effects(self, run: Run) -> Effect:
        return self._session._analyser.traits(*self._ports(run), []).effects

    def missing_kernels(self, names: Iterable[str]) -> set[str]:
        return {op for name in names for op in self._missing.get(self.session_name(name), ())}

    def plan(self, request: PlanRequest) -> NamedPlan:
        outline = request.outline
        self.check_available(outline)
        feeds = map(self.tensor, outline.run().feeds)
        outputs = {key: list(map(self.tensor, item.names)) for key, item in outline.outputs.items()}
        return self._session._plan(
            NamedPlan,
            {key: item.nest(outputs[key]) for key, item in outline.outputs.items()},
            list(map(Input, feeds, request.feed_labels, outline.feed_shapes())),
            timeout=request.timeout,
            context=request.subject,
            described={
                outputs[key][0]: (f"output {key!r}", item.shape)
                for key, item in outline.outputs.items()
            },
            cannot_merge_reason=request.cannot_merge_reason,
            effects=request.effects,
            precision=self.precision,
            **request.by_name,
        )

    def read_graph(self) -> Graph:
        return reading.read_graph(self._session.graph._handle)

    def read_state(self, names: list[str]) -> dict[str, list[Array]]:
        graph = self._session.graph
        fetches = {
            name: [graph._output(*port) for port in reading.read_ports(graph._find(name))]
            for name in names
        }
        try:
            return self._fetch_initialized(fetches) if fetches else {}
        except OpError as error:
            raise _in_context(error, "cannot read the model's variables and tables") from None

    def close(self) -> None:
        self._session.close()

    def take_names_of(self, outlines: Iterable[Outline]) -> None:
        """Accept the names that these signatures' outputs had before calls were inlined."""
        own = {outline.name: outline.outputs for outline in self.outlines}
        for outline in outlines:
            for key, item in outline.outputs.items():
                self._renamed.update(zip(item.names, own[outline.name][key].names, strict=True))

    def close_and_discard(self, resources: list[str]) -> None:
        """Close the session, and return the memory of the variables among these to the system."""
        graph = self._session.graph
        variables = [name for name in resources if graph._find(name).type in VARIABLE_OPS]
        self._session._backends.close_and_discard(variables)

    def declare_graph_complete(self) -> None:
        """Let the session choose the executor for its state. Call this before any run."""
        runs = [self._ports(outline.run()) for outline in self.outlines]
        self._session._declare_graph_complete(runs)

    def _describe(self, name: str) -> GraphTensor:
        tensor = self.tensor(name)
        code = tensor._port[0].output_type(tensor.value_index) % dtypes._REFERENCE_OFFSET
        return GraphTensor(name, code, tensor.shape, tensor.op.type)

    def _ports(self, run: Run) -> tuple[list[Port], list[Port]]:
        feeds, fetches = ([self.tensor(name)._port for name in names] for names in run)
        return feeds, fetches

    def _fetch_initialized(self, fetches: dict[str, list[Output]]) -> dict[str, list[Array]]:
        """Fetch all resources in one run. If one has no value, fetch each alone and skip those."""
        try:
            return self._session._run_untimed(fetches, {})  # type: ignore[no-any-return]
        except _UNINITIALIZED_ERRORS:
            if self._session.closed:
                raise
        values = {}
        for name, tensors in fetches.items():
            with suppress(*_UNINITIALIZED_ERRORS):
                values[name] = self._session._run_untimed(tensors, {})
        return values
