"""Chooses, by rule, the back end that computes a plan's results."""

from __future__ import annotations

import itertools
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfcy import protos, specs
from tfcy._backends.compiled.compiler import Compiler
from tfcy._backends.compiled.program import Kernels, chosen_instruction_set
from tfcy._backends.deferred import Deferred
from tfcy._backends.executable import Executable
from tfcy._backends.tensorflow.session_run import SessionRun
from tfcy._ir import live
from tfcy._ir.analysis import Analyser, Port, Traits
from tfcy._ir.exporting import add_hidden
from tfcy._ir.op_effects import MAY_WRITE, Effect, effects_of_type
from tfcy._ir.partition import Stage, partition
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.primitives import Unsupported
from tfcy._libtf.graph import Node
from tfcy._run.executors import Router
from tfcy._run.profiles import OpTime
from tfcy._run.regions import (
    InStages,
    OnKernels,
    OnTensorFlow,
    Region,
    Settings,
    Trace,
    describe_reasons,
)
from tfcy._session import Route, WriteCount
from tfcy._tensor import Tensor
from tfcy._values.ownership import TensorOwner
from tfcy.errors import InvalidArgumentError, OpError, UnimplementedError

BACKENDS = ("auto", "compiled", "tensorflow")
_ANY_CPU = re.compile(r"(/job:localhost)?(/replica:0)?(/task:0)?(/(device:)?cpu:[0*])?", re.I)
_OWN_STATE = {
    Effect.DRAWS: "a random op with a seed",
    Effect.UNKNOWN: "a stateful op that tfcy does not know",
    Effect.BLOCKS: "an op that may wait",
}


class Subgraph(NamedTuple):
    """What one kind of run feeds and needs. `echoes` are the feeds that are also fetched."""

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


def check_backend(backend: str, executor: str) -> None:
    if backend not in BACKENDS:
        raise InvalidArgumentError(f"backend must be one of {BACKENDS}, got {backend!r}")
    if backend == "compiled" and executor != "auto":
        raise InvalidArgumentError(
            f"executor={executor!r} is a way to run in TensorFlow, so it cannot go with "
            "backend='compiled'"
        )
    chosen_instruction_set()


class Backends:
    """A session's two back ends."""

    def __init__(self, backend: str, router: Router, analyser: Analyser, config: Any) -> None:
        self.setting, self.router, self._analyser = backend, router, analyser
        self._constants: dict[str, Tensor] = {}  # those that the graph withholds, once needed
        self._places_softly = bool(config.allow_soft_placement)
        self._ruled_out = _why_not_compile(backend, router, config)
        from_environment = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
        threads = config.intra_op_parallelism_threads or (
            int(from_environment) if from_environment.isdecimal() else 0
        )
        self._make_reader = partial(_make_reader, router, analyser)
        self.compiler = Compiler(
            Kernels(chosen_instruction_set()),
            threads,
            router.engine,
            router.state,
            self._make_reader,
        )

    def close(self) -> None:
        self.router.close()
        self.compiler.close()
        self._constants.clear()

    def close_and_discard(self, variables: list[Node]) -> None:
        """Close, and see to it that the system gets the memory of these variables back."""
        values = self._make_reader(variables).fetch()
        self.close()
        for value in values:
            if isinstance(value.base, TensorOwner):
                value.base.discard_contents()

    def on_tensorflow(
        self, subgraph: Subgraph, reasons: list[str], written: Iterable[object] | None = None
    ) -> OnTensorFlow:
        """`written` are the identities of the variables that it may write, if those are known."""
        state = self.router.state
        counts = [state.any_variable] if written is None else list(map(state.variable, written))
        run = partial(_executable, self.router, subgraph, self._constants, counts * subgraph.writes)
        return OnTensorFlow(run, reasons)

    def compile(self, subgraph: Subgraph, shapes: Sequence[specs.Shape]) -> Region | str:
        """Return what runs the subgraph with compiled code, or why nothing does."""
        if self._ruled_out:
            return self._ruled_out
        try:
            return self._compile(subgraph, shapes)
        except (Unsupported, OpError, MemoryError) as reason:
            return str(reason) or "there was no memory for it"
        except Exception as error:
            if self.setting == "compiled":
                raise
            reason_text = f"the compiler failed, which is a fault of tfcy's: {error!r}"
            warnings.warn(f"{reason_text}; TensorFlow runs the graph", RuntimeWarning, stacklevel=2)
            return reason_text

    def _read(self, subgraph: Subgraph) -> live.Excerpt:
        handle = self.router.engine.graph
        excerpt = live.read_excerpt(handle, subgraph.feeds, subgraph.results, subgraph.targets)
        for node in () if self._places_softly else excerpt.graph.with_bodies(excerpt.graph):
            if not _ANY_CPU.fullmatch(node.device):
                raise Unsupported(f"the op {node.name!r} asks for the device {node.device!r}")
        return excerpt

    def _compile(self, subgraph: Subgraph, shapes: Sequence[specs.Shape]) -> Region:
        excerpt, whole = self._read(subgraph), self.on_tensorflow(subgraph, [])
        try:
            return OnKernels(self.compiler.compile(excerpt, shapes), whole)
        except Unsupported as reason:
            if self.setting == "compiled":
                raise
            why_not_whole = str(reason)
        try:
            return self._compile_in_stages(subgraph, shapes, whole)
        except (Unsupported, OpError) as reason:
            raise Unsupported(f"{why_not_whole}. Nor is a part, because {reason}") from None

    def _compile_in_stages(
        self, subgraph: Subgraph, shapes: Sequence[specs.Shape], whole: OnTensorFlow
    ) -> Region:
        # A stage has copies of its ops, which would not share what the originals keep.
        for effect, text in _OWN_STATE.items():
            if effect in subgraph.traits.effects:
                raise Unsupported(f"it has {text}")
        if subgraph.writes and Effect.REFERENCE in subgraph.traits.effects:
            raise Unsupported("it writes, and has reference variables")
        excerpt = self._read(subgraph)
        inline_calls(excerpt.graph)
        stages, results = partition(excerpt, shapes)
        harmless = next((i for i, x in enumerate(stages) if x.written is not None), len(stages))
        may_use_tensorflow = [not x.is_compiled or i > harmless for i, x in enumerate(stages)]
        for stage in itertools.compress(stages, may_use_tensorflow):
            if any(
                node.params or effects_of_type(node.op) & Effect.SWITCH
                for node in stage.excerpt.graph
            ):
                raise Unsupported("TensorFlow would run a part of a TensorFlow 1 loop")
        regions: list[tuple[Region, list[int]]] = []
        for stage, is_exported in zip(stages, may_use_tensorflow, strict=True):
            region: Any = self._export(stage) if is_exported else None
            if stage.is_compiled:
                unchecked = [
                    i
                    for i, number in enumerate(stage.inputs)
                    if number >= len(shapes) or shapes[number] != stage.shapes[i]
                ]
                region = OnKernels(
                    self.compiler.compile(stage.excerpt, stage.shapes, unchecked), region
                )
            regions.append((region, stage.inputs))
        return InStages(regions, results, harmless, whole)

    def _export(self, stage: Stage) -> OnTensorFlow:
        feeds, fetches, targets = add_hidden(self.router.engine.graph, stage.excerpt)
        subgraph = Subgraph(
            feeds, fetches, [], targets, self._analyser.traits(feeds, fetches, targets)
        )
        return self.on_tensorflow(subgraph, describe_reasons(stage.reasons), stage.written)


def _why_not_compile(backend: str, router: Router, config: Any) -> str:
    if backend == "tensorflow":
        return "backend='tensorflow' was asked for"
    if router.executor != "auto":
        return f"executor={router.executor!r} was asked for"
    if not router.is_one_plain_device or config.device_count or config.log_device_placement:
        return "the session has a target, XLA, several devices or settings for them"
    return ""


def _make_reader(router: Router, analyser: Analyser, variables: list[Node]) -> SessionRun:
    ports = [port for variable in variables for port in live.read_ports(variable)]
    route = router.route(analyser.traits([], ports, []), None, math.inf)
    return SessionRun(route, [], ports, [], [], "borrowed", [], [])


def _executable(
    router: Router,
    subgraph: Subgraph,
    tensors: dict[str, Tensor],
    writes: list[WriteCount],
    settings: Settings,
    is_fallback: bool,
) -> Executable:
    """A fallback is seldom run, so it gets its own copy of withheld constants only then."""
    is_traced = settings.trace is not None
    options = protos.RunOptions(trace_level="SOFTWARE_TRACE") if is_traced else settings.options
    route = router.route(subgraph.traits, options, settings.timeout)
    withheld = sorted(subgraph.traits.withheld, key=lambda node: node.name)
    make = partial(_session_run, route, subgraph, tensors, writes, is_traced)
    return (
        Deferred(partial(make, withheld), make([])) if withheld and is_fallback else make(withheld)
    )


def _session_run(
    route: Route,
    subgraph: Subgraph,
    tensors: dict[str, Tensor],
    writes: list[WriteCount],
    is_traced: bool,
    withheld: list[Node],
) -> SessionRun:
    sharing = "mutable" if Effect.REFERENCE in subgraph.traits.effects else "shared"
    if Effect.MAPPED in subgraph.traits.effects:
        sharing = "read-only"
    for node in withheld:
        if node.name not in tensors:
            constant = node.graph.withheld[node.name]
            tensors[node.name] = Tensor(constant.read(), constant.dtype)
    constants = [((node, 0), tensors[node.name]) for node in withheld]
    # TensorFlow will neither fetch nor run what is fed.
    fetches = [
        live.read_ports(port[0])[0] if port[0] in subgraph.traits.withheld else port
        for port in subgraph.fetches
    ]
    feeds, _, echoes, targets, traits = subgraph
    targets = [node for node in targets if node not in traits.withheld]
    return SessionRun(route, feeds, fetches, echoes, targets, sharing, writes, constants, is_traced)


class Choice:
    """The executable for a subgraph, and others for runs with options of their own.

    `shapes` are those of the feeds. Without them, it is a run of tfcy's own, for TensorFlow.
    """

    def __init__(
        self,
        backends: Backends,
        subgraph: Subgraph,
        shapes: Sequence[specs.Shape] | None,
        options: object,
        timeout: float | None,
        context: str,
    ) -> None:
        self._router, self._timeout = backends.router, timeout
        compiled: Region | str = "its run options ask for TensorFlow"
        if shapes is not None and not _needs_tensorflow(options):
            compiled = backends.compile(subgraph, shapes)
            if isinstance(compiled, str) and backends.setting == "compiled":
                raise UnimplementedError(
                    f"{context or 'the run'} cannot be compiled: {compiled}. With "
                    "backend='auto', TensorFlow runs what the compiler cannot."
                )
        self._whole = backends.on_tensorflow(subgraph, [f"It is not compiled because {compiled}."])
        self._region = self._whole if isinstance(compiled, str) else compiled
        self.executable = self.for_run(options, timeout, False)

    def _settings(self, options: object, timeout: float | None) -> Settings:
        limit = self._router.time_limit(protos._parse(options, "RunOptions"), timeout)
        return Settings(options, timeout, limit)

    def for_run(self, options: object, timeout: float | None, wants_metadata: bool) -> Executable:
        region = self._whole if wants_metadata or _needs_tensorflow(options) else self._region
        return region.executable(self._settings(options, timeout))

    def time_ops(
        self, run: Callable[[Executable], object], on_tensorflow: bool
    ) -> list[OpTime] | None:
        """Have `run` run an executable once. Return its ops' times, or None if it fell back."""
        region, trace = self._whole if on_tensorflow else self._region, Trace()
        run(region.executable(self._settings(None, self._timeout)._replace(trace=trace)))
        return None if trace.has_fallen_back else [op for read in trace.readers for op in read()]

    def explain(self) -> str:
        text = "\n".join(self._region.explain(self.executable))
        openings = {"tensorflow": "All ops run ", "compiled": "All ", "mixed": ""}
        return openings[self.executable.backend] + text


def _needs_tensorflow(options: object) -> bool:
    """All run options but the timeout are about TensorFlow's executors."""
    if options is None:
        return False
    fields = protos._parse(options, "RunOptions").ListFields()
    return any(field.name != "timeout_in_ms" for field, _ in fields)
