"""Chooses, by rule, the back end that computes a plan's results."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import NamedTuple

from tfcy import dtypes, protos, specs
from tfcy._backends.executable import Executable
from tfcy._backends.variables import VariableState
from tfcy._compiler.partition import Stage, partition
from tfcy._compiler.pipeline import compile_excerpt
from tfcy._compiler.refusals import Unsupported
from tfcy._compiler.rules.tables.lookups import KEPT_MARK
from tfcy._compiler.variable_uses import has_only_covered_ops
from tfcy._cpu.linking import Linker
from tfcy._cpu.program import Kernels
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.node import VARIABLE_OPS
from tfcy._ir.op_effects import MAY_WRITE, Effect, effects_of_type
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.resources import is_plain_array, is_resource, touched_by, uses_rows
from tfcy._run.attempts import attempt
from tfcy._run.executors import Router
from tfcy._run.options import SessionOptions, refusal
from tfcy._run.precisions import FULL, LACKS_BFLOAT16, WRITES_FLOATS, Lowered
from tfcy._run.profiles import OpTime
from tfcy._run.regions import Choice, OnKernels, Region, Settings, Trace
from tfcy._run.session_regions import InStages, OnTensorFlow, StageRegion, describe_reasons
from tfcy._run.session_tables import SessionTables
from tfcy._tensorflow import reading
from tfcy._tensorflow.analysis import Analyser, Port, Traits
from tfcy._tensorflow.exporting import add_hidden, infer_shapes
from tfcy._tensorflow.graph import Node
from tfcy._tensorflow.session_run import SessionRun
from tfcy._values.convert import _kind
from tfcy._values.ownership import TensorOwner
from tfcy.errors import OpError

_ANY_CPU = re.compile(r"(/job:localhost)?(/replica:0)?(/task:0)?(/(device:)?cpu:[0*])?", re.I)
# A stage has copies of its ops, which would not share the state that these keep in the originals.
_PER_OP_STATE = {
    Effect.DRAWS: "a random op with a seed",
    Effect.UNKNOWN: "a stateful op that tfcy does not know",
    Effect.BLOCKS: "an op that may wait",
}


class Subgraph(NamedTuple):
    """The feeds, fetches and targets of a run, and the traits of the ops that it needs.

    `echoes` are the positions of the feeds that are also fetched.
    """

    feeds: list[Port]
    fetches: list[Port]
    echoes: list[int]
    targets: list[Node]
    traits: Traits

    @property
    def writes(self) -> bool:
        return bool(self.traits.effects & MAY_WRITE)

    @property
    def results(self) -> list[Port]:
        return self.fetches + [self.feeds[position] for position in self.echoes]


class Backends:
    """A session's two back ends, TensorFlow and the compiler, which make regions of subgraphs."""

    def __init__(self, options: SessionOptions, router: Router, analyser: Analyser) -> None:
        self.options, self.router, self._analyser = options, router, analyser
        self._cannot_compile_reason = options.why_not_compile(router.is_one_plain_device)
        self._make_reader = partial(_make_reader, router, analyser)
        self._linker = Linker(options.kernel_threads, self._make_reader)
        self._tables = SessionTables(router, analyser, options.backend == "compiled")
        self.has_taken_over = False
        """Whether the session's model has run without one before."""

    def close(self) -> None:
        self.router.close()
        self._linker.close()

    def close_and_discard(self, variables: list[str]) -> None:
        """Close the session, and return the memory of these variables to the operating system."""
        values = self._make_reader(variables, ()).fetch()
        self.close()
        for value in values:
            if isinstance(value.base, TensorOwner):
                value.base.discard_contents()

    def on_tensorflow(
        self, subgraph: Subgraph, reasons: list[str], excerpt: Excerpt | None = None
    ) -> OnTensorFlow:
        """Return the region that runs a subgraph in TensorFlow.

        Its `excerpt`, with the calls inlined, shows which variables compiled code can keep using.
        """
        if subgraph.traits.effects & (Effect.UNKNOWN | Effect.REFERENCE) and subgraph.writes:
            excerpt = None
        written = self._states(excerpt, _may_write) if subgraph.writes else []
        by_rows = self._states(excerpt, uses_rows) if subgraph.traits.uses_rows else []
        return OnTensorFlow(partial(_session_run, self.router, subgraph, written, by_rows), reasons)

    def all_on_tensorflow(self, subgraph: Subgraph, reasons: list[str]) -> OnTensorFlow:
        """Return the region for a subgraph of which nothing is compiled."""
        if self._cannot_compile_reason or not (subgraph.writes or subgraph.traits.uses_rows):
            return self.on_tensorflow(subgraph, reasons)
        try:
            excerpt = read_subgraph(self.router, subgraph)
            inline_calls(excerpt.graph)
        except OpError:
            return self.on_tensorflow(subgraph, reasons)
        return self.on_tensorflow(subgraph, reasons, excerpt)

    def _states(
        self, excerpt: Excerpt | None, is_chosen: Callable[[str], bool]
    ) -> list[VariableState]:
        """Return the states of the variables that the ops of some types may touch."""
        identities = excerpt and touched_by(excerpt.graph, excerpt.graph, is_chosen)
        states = self._linker.variables
        return [states.any_variable] if identities is None else list(map(states.of, identities))

    def why_not_lower(self, subgraph: Subgraph, precision: str) -> str:
        """Return why a subgraph must run in float32 whatever its weights are, or ''."""
        if self._linker.kernels_in(precision).precision != precision:
            return LACKS_BFLOAT16
        if Effect.WRITES in subgraph.traits.effects and _writes_floats(self.router, subgraph):
            return WRITES_FLOATS
        return ""

    def must_compile(self, subgraph: Subgraph) -> bool:
        """Tell whether a subgraph is to be refused unless it compiles whole.

        A call that compiled before the handover must still work, though a session owns its state.
        """
        if self.options.backend != "compiled" or not self.has_taken_over:
            return self.options.backend == "compiled"
        excerpt = self._read(subgraph)
        if not has_only_covered_ops(excerpt):
            return True
        ops = excerpt.graph.with_bodies(excerpt.graph)
        variables = (node for node in ops if node.op in VARIABLE_OPS)
        has_kept_tables = any(node.has_attr(KEPT_MARK) for node in ops)
        return not subgraph.writes and not has_kept_tables and all(map(is_plain_array, variables))

    def compile(
        self, subgraph: Subgraph, shapes: Sequence[specs.Shape], precision: str
    ) -> Region | str:
        """Return a region that is compiled wholly or in part, or the reason why there is none."""
        kernels = self._linker.kernels_in(precision)
        compile_subgraph = partial(self._compile, subgraph, shapes, kernels)
        return self._cannot_compile_reason or attempt(compile_subgraph, self.options.backend)

    def _on_kernels(
        self,
        excerpt: Excerpt,
        shapes: Sequence[specs.Shape],
        kernels: Kernels,
        fallback: OnTensorFlow | None,
        unchecked: Container[int] = (),
    ) -> OnKernels:
        linker = self._linker
        compiled, constants = compile_excerpt(excerpt, shapes, kernels, linker.threads, unchecked)
        tables = self._tables.blocks(excerpt)
        programs = [linker.link(x, constants.__getitem__, tables) for x in compiled.programs]
        as_fallback = fallback.as_fallback if fallback else None
        return OnKernels(compiled, programs, linker.target, as_fallback)

    def _read(self, subgraph: Subgraph) -> Excerpt:
        """Copy the subgraph's ops into the IR, and refuse those that ask for another device."""
        excerpt = read_subgraph(self.router, subgraph)
        self._tables.mark_those_kept(excerpt)
        if getattr(self.options.config, "allow_soft_placement", False):
            return excerpt
        for node in excerpt.graph.with_bodies(excerpt.graph):
            if not _ANY_CPU.fullmatch(node.device):
                raise Unsupported(f"the op {node.name!r} asks for the device {node.device!r}")
        return excerpt

    def _compile(
        self, subgraph: Subgraph, shapes: Sequence[specs.Shape], kernels: Kernels
    ) -> Region:
        """Compile the whole subgraph, or else as much of it as is covered."""
        excerpt = self._read(subgraph)
        fallback = self.on_tensorflow(subgraph, [])
        try:
            return self._on_kernels(excerpt, shapes, kernels, fallback)
        except Unsupported as reason:
            if self.must_compile(subgraph):
                raise
            why_not_whole = str(reason)
        try:
            return self._compile_in_stages(subgraph, shapes, kernels, fallback)
        except (Unsupported, OpError) as reason:
            raise Unsupported(f"{why_not_whole}. Nor is a part, because {reason}") from None

    def _compile_in_stages(
        self,
        subgraph: Subgraph,
        shapes: Sequence[specs.Shape],
        kernels: Kernels,
        fallback: OnTensorFlow,
    ) -> Region:
        _check_ops_can_be_copied(subgraph)
        excerpt = self._read(subgraph)
        if any(is_resource(node) and node.controls for node in excerpt.graph):
            raise Unsupported("a variable or a table is made inside a branch or a loop")
        inline_calls(excerpt.graph)
        stages, results = partition(excerpt, infer_shapes(excerpt, shapes))

        # Up to the first effect, a compiled stage that declines a call leaves all of it to
        # `fallback`. After that, the call cannot start again, so each stage needs its own.
        pure_count = next(
            (i for i, stage in enumerate(stages) if stage.written is not None), len(stages)
        )
        may_use_tensorflow = [
            not stage.is_compiled or i > pure_count for i, stage in enumerate(stages)
        ]
        # Check all stages first, since exporting one adds ops to the graph for good.
        for stage in itertools.compress(stages, may_use_tensorflow):
            _check_no_v1_loop(stage)
        regions = [
            StageRegion(self._stage_region(stage, shapes, kernels, may_use), stage.inputs, may_use)
            for stage, may_use in zip(stages, may_use_tensorflow, strict=True)
        ]
        return InStages(regions, results, pure_count, fallback)

    def _stage_region(
        self,
        stage: Stage,
        feed_shapes: Sequence[specs.Shape],
        kernels: Kernels,
        may_use_tensorflow: bool,
    ) -> OnTensorFlow | OnKernels:
        if not stage.is_compiled:
            return self._export(stage)
        fallback = self._export(stage) if may_use_tensorflow else None
        # A call checks only the shapes of its feeds, so the program must check any others.
        unchecked = [
            i
            for i, number in enumerate(stage.inputs)
            if number >= len(feed_shapes) or feed_shapes[number] != stage.shapes[i]
        ]
        return self._on_kernels(stage.excerpt, stage.shapes, kernels, fallback, unchecked)

    def _export(self, stage: Stage) -> OnTensorFlow:
        """Add hidden copies of a stage's ops to the graph, and return a region that runs them."""
        feeds, fetches, targets = add_hidden(self.router.engine.graph, stage.excerpt)
        subgraph = Subgraph(
            feeds, fetches, [], targets, self._analyser.traits(feeds, fetches, targets)
        )
        return self.on_tensorflow(subgraph, describe_reasons(stage.reasons), stage.excerpt)


def _check_ops_can_be_copied(subgraph: Subgraph) -> None:
    for effect, text in _PER_OP_STATE.items():
        if effect in subgraph.traits.effects:
            raise Unsupported(f"it has {text}")
    if subgraph.writes and Effect.REFERENCE in subgraph.traits.effects:
        raise Unsupported("it writes, and has reference variables")


def _check_no_v1_loop(stage: Stage) -> None:
    if any(node.params or effects_of_type(node.op) & Effect.SWITCH for node in stage.excerpt.graph):
        raise Unsupported("TensorFlow would run a part of a TensorFlow 1 loop")


def _may_write(op_type: str) -> bool:
    return Effect.WRITES in effects_of_type(op_type)


def _writes_floats(router: Router, subgraph: Subgraph) -> bool:
    graph = read_subgraph(router, subgraph).graph
    writers = (node for node in graph.with_bodies(graph) if _may_write(node.op))
    attrs = (node.attr(name) for node in writers for name in node.attr_names())
    return any(attr.type and _kind(dtypes._from_code(attr.type)) == "f" for attr in attrs)


def read_subgraph(router: Router, subgraph: Subgraph) -> Excerpt:
    handle = router.engine.graph
    return reading.read_excerpt(handle, subgraph.feeds, subgraph.results, subgraph.targets)


def _make_reader(
    router: Router, analyser: Analyser, names: list[str], tables: Container[str]
) -> SessionRun:
    """Return a run that fetches the values of variables, without a timeout or a copy."""
    ports = []
    for name in names:
        variable = router.engine.graph.find(name)
        assert variable is not None
        ports += (
            [reading.in_place_port(variable)] if name in tables else reading.read_ports(variable)
        )
    route = router.route(analyser.traits([], ports, []), None, math.inf)
    return SessionRun(route, [], ports, [], [], "borrowed", [], [])


def _session_run(
    router: Router,
    subgraph: Subgraph,
    written: list[VariableState],
    by_rows: list[VariableState],
    settings: Settings,
    counts: list[VariableState],
) -> SessionRun:
    """Return an executable that runs a subgraph in TensorFlow."""
    is_traced = settings.trace is not None
    options = protos.RunOptions(trace_level="SOFTWARE_TRACE") if is_traced else settings.options
    route = router.route(subgraph.traits, options, settings.timeout)
    if Effect.MAPPED in subgraph.traits.effects:
        sharing = "read-only"
    elif Effect.REFERENCE in subgraph.traits.effects:
        sharing = "mutable"
    else:
        sharing = "shared"
    feeds, fetches, echoes, targets, _ = subgraph
    return SessionRun(
        route, feeds, fetches, echoes, targets, sharing, written + counts, by_rows, is_traced
    )


class SessionChoice(Choice):
    """The region chosen for a subgraph, and its executable.

    It also makes executables for the runs that have options of their own. `shapes` are those of
    the feeds. None marks a run that tfcy makes for itself, which is never compiled.
    """

    def __init__(
        self,
        backends: Backends,
        subgraph: Subgraph,
        shapes: Sequence[specs.Shape] | None,
        options: object,
        timeout: float | None,
        context: str,
        precision: str,
    ) -> None:
        self._options = backends.options
        self._timeout = timeout
        obstacle = "" if precision == FULL else backends.why_not_lower(subgraph, precision)
        compiled: Region | str = "its run options ask for TensorFlow"
        if shapes is not None and not _needs_tensorflow(options):
            compiled = backends.compile(subgraph, shapes, FULL if obstacle else precision)
            if isinstance(compiled, str) and backends.must_compile(subgraph):
                raise refusal(context, compiled)
        reasons = [f"It is not compiled because {compiled}."]
        if isinstance(compiled, str) and shapes is not None:
            self._on_tensorflow = backends.all_on_tensorflow(subgraph, reasons)
        else:
            self._on_tensorflow = backends.on_tensorflow(subgraph, reasons)
        self._region = self._on_tensorflow if isinstance(compiled, str) else compiled
        self.executable = self.for_run(options, timeout, False)
        if isinstance(compiled, str):
            obstacle = obstacle or f"nothing is compiled, because {compiled}"
        self.lowered = Lowered(precision, self._region.compiled_ops(), obstacle)

    def _without_fallback(self) -> Executable:
        settings = self._settings(None, self._timeout)
        return self._region.executable(settings._replace(may_fall_back=False))

    def _settings(self, options: object, timeout: float | None) -> Settings:
        limit = self._options.time_limit(
            timeout, protos._parse(options, "RunOptions").timeout_in_ms
        )
        return Settings(options, timeout, limit)

    def for_run(self, options: object, timeout: float | None, wants_metadata: bool) -> Executable:
        """Return an executable for a run with these settings."""
        needs_tensorflow = wants_metadata or _needs_tensorflow(options)
        region = self._on_tensorflow if needs_tensorflow else self._region
        return region.executable(self._settings(options, timeout))

    def time_ops(
        self, run: Callable[[Executable], object], on_tensorflow: bool
    ) -> list[OpTime] | None:
        region = self._on_tensorflow if on_tensorflow else self._region
        trace = Trace()
        run(region.executable(self._settings(None, self._timeout)._replace(trace=trace)))
        return trace.times()

    def explain(self) -> str:
        return "\n".join(self._region.explain(self.executable) + self.lowered.explain())


def _needs_tensorflow(options: object) -> bool:
    """Tell whether RunOptions has any field but the timeout. Only TensorFlow honours those."""
    if options is None:
        return False
    fields = protos._parse(options, "RunOptions").ListFields()
    return any(field.name != "timeout_in_ms" for field, _ in fields)
