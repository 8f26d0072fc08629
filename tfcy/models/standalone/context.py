"""The context of a model that holds its own graph and weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from tfcy._core.memory import trim_heap
from tfcy._cpu.linking import Linker
from tfcy._cpu.weights import Weight
from tfcy._ir.constant import Array, Constant
from tfcy._ir.op_effects import Effect
from tfcy._platform import cache
from tfcy._platform.locks import ForkSafeLock
from tfcy._run.merging import MergeCheck
from tfcy._run.options import SessionOptions, refusal
from tfcy._run.precisions import LACKS_BFLOAT16, WRITES_FLOATS, Lowered
from tfcy._run.regions import OnKernels
from tfcy._run.signature import NamedPlan
from tfcy._run.standalone import StandaloneRun
from tfcy._run.state_store import StateStore
from tfcy._tensorflow import locate
from tfcy._values.feed import FeedSpec
from tfcy._values.nest import Nest
from tfcy.models.context import ModelContext, PlanRequest, require_tensorflow
from tfcy.models.outline import Outline, Run, names_in
from tfcy.models.standalone.blueprint import Blueprint, State, recall, remember
from tfcy.models.standalone.choice import Fallback, StandaloneChoice
from tfcy.models.standalone.weights import WeightStore
from tfcy.specs import Shape

if TYPE_CHECKING:
    from tfcy._cpu.compiled import Compiled
    from tfcy._ir.excerpt import Excerpt
    from tfcy._ir.graph import Graph
    from tfcy.models.signature import Signature
    from tfcy.models.standalone.graph import OwnGraph
    from tfcy.session import Session

_MAX_KEPT_PROGRAMS = 8


class Standalone(ModelContext):
    """A model without a session. Whatever needs one makes it hand its state to TensorFlow.

    From then on the session owns the variables, and this passes everything on to its context.
    `read_graph` is called on first need. `digest` identifies the graph in the cache, if it has a
    file. With `freeze`, the session gets the frozen model.
    """

    def __init__(
        self,
        read_graph: Callable[[], OwnGraph],
        digest: str | None,
        options: dict[str, Any],
        freeze: bool,
    ) -> None:
        self.options, self._settings, self._freeze = options, SessionOptions(**options), freeze
        self._graph: OwnGraph | Callable[[], OwnGraph] | None = read_graph
        self._digest = digest
        self._linker = Linker(self._settings.kernel_threads, precision=self.precision)
        self.state = State({}, ())
        self._store = StateStore(self._linker.ring, {})
        self._table_names: dict[str, Hashable] = {}  # as they are in `read_graph`
        self._compiled: dict[Hashable, Compiled | str] = {}
        self._runs: WeakSet[StandaloneRun] = WeakSet()
        self._successor: ModelContext | None = None
        self.is_closed = self._is_released = False
        self._lock = ForkSafeLock()

    def furnish(self, blueprint: Blueprint, weights: WeightStore) -> None:
        """Give the model its signatures and its variables, after which it can make plans."""
        self._values, self.state = weights.values, blueprint.state
        self.may_have_unused_seeds = bool(self.state.seeds)
        self._fill_store(weights)
        self._table_types = {key: table.type for key, table in blueprint.tables.items()}
        self._blueprint = blueprint._replace(variables={}, tables={})
        sides = (side for item in blueprint.outlines for side in (item.inputs, item.outputs))
        self.entry_points = [name for side in sides for name in names_in(side)]
        self.entry_points += blueprint.also_needed

    def _fill_store(self, weights: WeightStore) -> None:
        linker = self._linker
        for key, (code, shape, is_weight) in self.state.variables.items():
            fixed = shape if is_weight else None
            linker.state[key] = Weight.variable(code, fixed, linker.variables, key)
        self._store = store = StateStore(linker.ring, linker.state)
        for key, read in weights.first_values.items():
            store.initialize(key, first := read())
            self._values[key] = Constant(first.dtype, first.shape, partial(_read_one, store, key))

    def drop_graph(self, read_graph: Callable[[], OwnGraph]) -> None:
        """Free the graph until something needs it, when `read_graph` is called."""
        self._graph = read_graph

    @property
    def session(self) -> Session:
        return self.hand_over("a model's graph or session").session

    @property
    def has_session(self) -> bool:
        return self._successor is not None

    @property
    def may_have_changed(self) -> bool:
        return bool(self._store.commits) or super().may_have_changed

    @property
    def initialize(self) -> list[str]:
        return self._successor.initialize if self._successor else []

    def session_name(self, name: str) -> str:
        return self._successor.session_name(name) if self._successor else name

    def has_op(self, name: str) -> bool:
        with self._lock:
            return self._successor.has_op(name) if self._successor else self._own().has_op(name)

    def outline(self, name: str, signature_def: Any) -> Outline:
        with self._lock:
            if self._successor:
                return self._successor.outline(name, signature_def)
            return self._own().outline(name, signature_def, self.compile)

    def excerpt(self, run: Run) -> Excerpt:
        with self._lock:
            return self._successor.excerpt(run) if self._successor else self._own().excerpt(run)

    def pure_excerpt(self, run: Run, shapes: Sequence[Shape]) -> Excerpt:
        """Return an excerpt that has the feeds and the fetches of a run's programs.

        `read_variable` has its variables. After the handover, this raises `LookupError`.
        """
        from tfcy.models.standalone.state import with_state

        with self._lock:
            return with_state(self._own().excerpt(run), shapes, self.state).excerpt

    def effects(self, run: Run) -> Effect:
        if run in self._blueprint.traits:
            return Effect(self._blueprint.traits[run].effects)
        with self._lock:
            if self._successor:
                return self._successor.effects(run)
            return Effect(self._own().traits(run).effects)

    def missing_kernels(self, names: Iterable[str]) -> set[str]:
        return self._successor.missing_kernels(names) if self._successor else set()

    def read_graph(self) -> Graph:
        from tfcy._ir.resources import expose_tables

        with self._lock:
            if self._blueprint.set_up_needs:
                self.hand_over("a copy of this model")
            if self._successor:
                return self._successor.read_graph()
            graph = self._own().copy()
            tables = expose_tables(graph, self._table_types)
            self._table_names = {node.name: key for key, node in tables.items()}
            return graph

    def unchanging(self) -> AbstractContextManager[None]:
        return self._lock

    def read_state(self, names: list[str]) -> dict[str, list[Array]]:
        with self._lock:
            if self._successor:
                return self._successor.read_state(names)
            if names:
                self.check_open()
            keys = {x: self._table_names.get(x) or self._own().identity(x) for x in names}
            keys = {name: key for name, key in keys.items() if key in self._values}
            changing = [name for name, key in keys.items() if key in self.state.variables]
            at_once = dict(zip(changing, self._store.read(map(keys.get, changing)), strict=True))
            return {
                name: [at_once[name]] if name in at_once else self._contents(key)
                for name, key in keys.items()
            }

    def _contents(self, identity: Hashable) -> list[Array]:
        """Return a variable's value, or a table's keys and values."""
        value, table = self._values[identity].read(), self._table_types.get(identity)
        return table.export(value) if table else [value]

    def read_variable(self, identity: Hashable) -> Array:
        return self._values[identity].read()

    def constant(self, key: Hashable) -> Constant:
        return self._own().constant(key)

    def check_open(self) -> None:
        self._linker.gate.check()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._release()
        if self._successor:
            self._successor.close()

    def compile(self, outline: Outline) -> Compiled | str:
        """Return the programs of a signature, or the reason why it cannot be compiled whole."""
        run, shapes, linker = _in_result_order(outline.run()), outline.feed_shapes(), self._linker
        with self._lock:
            if (run, shapes) not in self._compiled:
                target = repr((run, shapes, self.state, linker.kernels.key, linker.threads))
                key = self._digest and cache.key(self._digest, target)
                if (compiled := recall(key)) is None:
                    backend = self._settings.backend
                    compiled = self._own().compile(run, shapes, self.state, linker, backend)
                    if not isinstance(compiled, str):
                        remember(key, compiled)
                if len(self._compiled) >= _MAX_KEPT_PROGRAMS:
                    self._compiled.clear()
                self._compiled[run, shapes] = compiled
            return self._compiled[run, shapes]

    def why_not_alone(self, outline: Outline) -> str:
        """Return why a signature needs a session, or '' if it does not."""
        compiled = self.compile(outline)
        if isinstance(compiled, str):
            return compiled
        return self.why_wasteful(compiled) or compiled.unset_resource(self._values)

    def why_wasteful(self, compiled: Compiled) -> str:
        """Return why TensorFlow is to run a signature although it compiles, or ''."""
        if not compiled.state.waste or self._settings.backend == "compiled":
            return ""
        return compiled.state.waste if locate.is_installed() else ""

    def plan(self, request: PlanRequest) -> NamedPlan:
        with self._lock:
            if self._successor:
                return self.hand_over(request.subject).plan(request)
            self.check_open()
            if not (reason := self.why_not_alone(request.outline)):
                return self._own_plan(request)
        if self._settings.backend == "compiled":
            raise refusal(request.subject, reason)
        return self.hand_over(f"{reason}, so {request.subject}").plan(request)

    def hand_over(self, need: str) -> ModelContext:
        """Return the context of the model's session, which the first call opens for `need`."""
        with self._lock:
            if self._successor is None:
                require_tensorflow(need)
                try:
                    self._store.seal()  # A call that is under way starts again in the session.
                    successor = self._open_session()
                    for run in list(self._runs):
                        run.retire()
                    self._successor, self._graph = successor, None
                finally:
                    self._store.seal(self.has_session or self.is_closed)
            # This is repeated if Ctrl-C has cut it short, before the session can write anything.
            self._release()
            if self.is_closed:
                self._successor.close()
            return self._successor

    def _open_session(self) -> ModelContext:
        from tfcy.models.standalone.handover import open_session

        freeze = self._freeze and not self.is_closed
        tables = {key: partial(self._contents, key) for key in self._table_types}
        tables = {key: read for key, read in tables.items() if key in self._values}
        return open_session(self, self._own(), self._blueprint, self._values, tables, freeze)

    def track(self, run: StandaloneRun) -> None:
        """See to it that a run goes on in the session, once there is one."""
        with self._lock:
            self._runs.add(run)
            if self._successor:
                run.retire()

    def _release(self) -> None:
        """End the model's own programs, and free its variables."""
        if self._is_released:
            return
        self._linker.close()
        self._store.close()
        self._values = {}
        self._compiled.clear()
        self._is_released = True
        trim_heap()

    def _own(self) -> OwnGraph:
        if self._graph is None:
            raise LookupError("the graph has been handed over")
        if callable(self._graph):
            self._graph = self._graph()
        return self._graph

    def _own_plan(self, request: PlanRequest) -> NamedPlan:
        outline, linker = request.outline, self._linker
        compiled = self.compile(outline)
        assert not isinstance(compiled, str)
        programs = [
            linker.link(program, self.constant, self._values) for program in compiled.programs
        ]
        run, shapes = _in_result_order(outline.run()), outline.feed_shapes()
        traits = self._blueprint.traits.get(outline.run()) or self._own().traits(run)
        timeout_ms = self._settings.time_limit(request.timeout)
        region = OnKernels(compiled, programs, linker.target)
        obstacle = "" if linker.kernels.precision == self.precision else LACKS_BFLOAT16
        if compiled.state.writes_floats:
            obstacle = obstacle or WRITES_FLOATS
        state_shapes = [self.state.variables[key].shape for key in compiled.state.fed]
        choice = StandaloneChoice(
            region,
            Lowered(self.precision, region.compiled_ops(), obstacle),
            Fallback(
                self, request, partial(self.pure_excerpt, run, shapes), [*shapes, *state_shapes]
            ),
            self._store,
            compiled.state,
            "pool" if timeout_ms else traits.executor,
            timeout_ms,
        )
        tensors = [tensor for item in outline.fed_inputs().values() for tensor in item.tensors]
        described = zip(request.feed_labels, tensors, shapes, strict=True)
        nest, results = _arrange_results(outline)
        merge_check = MergeCheck(
            partial(self.excerpt, run),
            request.effects,
            shapes,
            results,
            request.cannot_merge_reason,
        )
        return NamedPlan(
            choice,
            [FeedSpec(label, tensor.code, shape, False) for label, tensor, shape in described],
            nest,
            context=request.subject,
            explainers=[],
            outputs=results,
            effects=request.effects,
            merge_check=merge_check,
            **request.by_name,
        )


def _read_one(store: StateStore, identity: Hashable) -> Array:
    return store.read([identity])[0]


def why_needs_session(signature: Signature) -> str:
    """Return why preparing a signature would hand its model to TensorFlow, or ''."""
    context = signature._context
    if not isinstance(context, Standalone):
        return ""
    with context._lock:
        return "" if context.has_session else context.why_not_alone(signature._outline)


def _in_result_order(run: Run) -> Run:
    """Put the fetches that are also fed last, as a session's plan does."""
    return run._replace(fetches=tuple(sorted(run.fetches, key=run.feeds.__contains__)))


def _arrange_results(outline: Outline) -> tuple[Nest, list[tuple[str, Any]]]:
    """Return the structure of a signature's results, and the label and the shape of each."""
    feeds, fetches = outline.run()
    order = sorted(range(len(fetches)), key=lambda i: fetches[i] in feeds)
    positions = iter(sorted(range(len(order)), key=order.__getitem__))
    structure = {
        key: item.nest([next(positions) for _ in item.names])
        for key, item in outline.outputs.items()
    }
    described = [
        (f"fetch {tensor.name!r}", tensor.shape) if i else (f"output {key!r}", item.shape)
        for key, item in outline.outputs.items()
        for i, tensor in enumerate(item.tensors)
    ]
    return Nest(structure, int), [described[i] for i in order]
