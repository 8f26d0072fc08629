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
from tfcy._backends.executable import Executable
from tfcy._compiler.builder import Unsupported
from tfcy._compiler.compiler import Compiler
from tfcy._compiler.partition import Stage, partition
from tfcy._cpu.program import Kernels, chosen_instruction_set
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.op_effects import MAY_WRITE, Effect, effects_of_type
from tfcy._ir.passes.inlining import inline_calls
from tfcy._run.deferred import Deferred
from tfcy._run.executors import Router
from tfcy._run.profiles import OpTime
from tfcy._run.regions import (
    InStages,
    OnKernels,
    OnTensorFlow,
    Region,
    Settings,
    StageRegion,
    Trace,
    describe_reasons,
)
from tfcy._session import Route, WriteCount
from tfcy._tensor import Tensor
from tfcy._tensorflow import reading
from tfcy._tensorflow.analysis import Analyser, Port, Traits
from tfcy._tensorflow.exporting import add_hidden
from tfcy._tensorflow.graph import Node
from tfcy._tensorflow.session_run import SessionRun
from tfcy._values.ownership import TensorOwner
from tfcy.errors import InvalidArgumentError, OpError, UnimplementedError

BACKENDS = ("auto", "compiled", "tensorflow")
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


def check_backend(backend: str, executor: str) -> None:
    """Raise unless the back end, the executor and the chosen instruction set are valid together."""
    if backend not in BACKENDS:
        raise InvalidArgumentError(f"backend must be one of {BACKENDS}, got {backend!r}")
    if backend == "compiled" and executor != "auto":
        raise InvalidArgumentError(
            f"executor={executor!r} is a way to run in TensorFlow, so it cannot go with "
            "backend='compiled'"
        )
    chosen_instruction_set()


class Backends:
    """A session's two back ends, TensorFlow and the compiler, which make regions of subgraphs."""

    def __init__(self, backend: str, router: Router, analyser: Analyser, config: Any) -> None:
        self.setting = backend
        self.router = router
        self._analyser = analyser
        # The constants that the graph withholds from TensorFlow, once a run has needed them.
        self._constants: dict[str, Tensor] = {}
        self._allows_soft_placement = bool(config.allow_soft_placement)
        self._cannot_compile_reason = _why_not_compile(backend, router, config)
        self._make_reader = partial(_make_reader, router, analyser)
        self.compiler = Compiler(
            Kernels(chosen_instruction_set()),
            _intra_op_threads(config),
            router.engine,
            router.state,
            self._make_reader,
        )

    def close(self) -> None:
        self.router.close()
        self.compiler.close()
        self._constants.clear()

    def close_and_discard(self, variables: list[Node]) -> None:
        """Close the session, and return the memory of these variables to the operating system."""
        values = self._make_reader(variables).fetch()
        self.close()
        for value in values:
            if isinstance(value.base, TensorOwner):
                value.base.discard_contents()

    def on_tensorflow(
        self, subgraph: Subgraph, reasons: list[str], written: Iterable[object] | None = None
    ) -> OnTensorFlow:
        """Return the region that runs a subgraph in TensorFlow.

        `written` are the identities of the variables that it may write, if those are known.
        """
        state = self.router.state
        if not subgraph.writes:
            counts = []
        elif written is None:
            counts = [state.any_variable]
        else:
            counts = [state.variable(identity) for identity in written]
        make = partial(_tensorflow_executable, self.router, subgraph, self._constants, counts)
        return OnTensorFlow(make, reasons)

    def compile(self, subgraph: Subgraph, shapes: Sequence[specs.Shape]) -> Region | str:
        """Return a region that is compiled wholly or in part, or the reason why there is none."""
        if self._cannot_compile_reason:
            return self._cannot_compile_reason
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

    def _read(self, subgraph: Subgraph) -> Excerpt:
        """Copy the subgraph's ops into the IR, and refuse those that ask for another device."""
        handle = self.router.engine.graph
        excerpt = reading.read_excerpt(handle, subgraph.feeds, subgraph.results, subgraph.targets)
        if self._allows_soft_placement:
            return excerpt
        for node in excerpt.graph.with_bodies(excerpt.graph):
            if not _ANY_CPU.fullmatch(node.device):
                raise Unsupported(f"the op {node.name!r} asks for the device {node.device!r}")
        return excerpt

    def _compile(self, subgraph: Subgraph, shapes: Sequence[specs.Shape]) -> Region:
        """Compile the whole subgraph, or else as much of it as is covered."""
        excerpt = self._read(subgraph)
        fallback = self.on_tensorflow(subgraph, [])
        try:
            return OnKernels(self.compiler.compile(excerpt, shapes), fallback)
        except Unsupported as reason:
            if self.setting == "compiled":
                raise
            why_not_whole = str(reason)
        try:
            return self._compile_in_stages(subgraph, shapes, fallback)
        except (Unsupported, OpError) as reason:
            raise Unsupported(f"{why_not_whole}. Nor is a part, because {reason}") from None

    def _compile_in_stages(
        self, subgraph: Subgraph, shapes: Sequence[specs.Shape], fallback: OnTensorFlow
    ) -> Region:
        _check_ops_can_be_copied(subgraph)
        excerpt = self._read(subgraph)
        inline_calls(excerpt.graph)
        stages, results = partition(excerpt, shapes)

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
            StageRegion(self._stage_region(stage, shapes, may_use), stage.inputs, may_use)
            for stage, may_use in zip(stages, may_use_tensorflow, strict=True)
        ]
        return InStages(regions, results, pure_count, fallback)

    def _stage_region(
        self, stage: Stage, feed_shapes: Sequence[specs.Shape], may_use_tensorflow: bool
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
        return OnKernels(self.compiler.compile(stage.excerpt, stage.shapes, unchecked), fallback)

    def _export(self, stage: Stage) -> OnTensorFlow:
        """Add hidden copies of a stage's ops to the graph, and return a region that runs them."""
        feeds, fetches, targets = add_hidden(self.router.engine.graph, stage.excerpt)
        subgraph = Subgraph(
            feeds, fetches, [], targets, self._analyser.traits(feeds, fetches, targets)
        )
        return self.on_tensorflow(subgraph, describe_reasons(stage.reasons), stage.written)


def _check_ops_can_be_copied(subgraph: Subgraph) -> None:
    for effect, text in _PER_OP_STATE.items():
        if effect in subgraph.traits.effects:
            raise Unsupported(f"it has {text}")
    if subgraph.writes and Effect.REFERENCE in subgraph.traits.effects:
        raise Unsupported("it writes, and has reference variables")


def _check_no_v1_loop(stage: Stage) -> None:
    if any(node.params or effects_of_type(node.op) & Effect.SWITCH for node in stage.excerpt.graph):
        raise Unsupported("TensorFlow would run a part of a TensorFlow 1 loop")


def _intra_op_threads(config: Any) -> int:
    """Return the count that the config or the environment asks for, or 0 for the default."""
    if config.intra_op_parallelism_threads:
        return int(config.intra_op_parallelism_threads)
    from_environment = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    return int(from_environment) if from_environment.isdecimal() else 0


def _why_not_compile(backend: str, router: Router, config: Any) -> str:
    """Return why a session's settings rule out compiling, or '' if they do not."""
    if backend == "tensorflow":
        return "backend='tensorflow' was asked for"
    if router.executor != "auto":
        return f"executor={router.executor!r} was asked for"
    if not router.is_one_plain_device or config.device_count or config.log_device_placement:
        return "the session has a target, XLA, several devices or settings for them"
    return ""


def _make_reader(router: Router, analyser: Analyser, variables: list[Node]) -> SessionRun:
    """Return a run that fetches the values of variables, without a timeout or a copy."""
    ports = [port for variable in variables for port in reading.read_ports(variable)]
    route = router.route(analyser.traits([], ports, []), None, math.inf)
    return SessionRun(route, [], ports, [], [], "borrowed", [], [])


def _tensorflow_executable(
    router: Router,
    subgraph: Subgraph,
    tensors: dict[str, Tensor],
    writes: list[WriteCount],
    settings: Settings,
    is_fallback: bool,
) -> Executable:
    """Return an executable that runs a subgraph in TensorFlow.

    Its withheld constants need copies as tensors. A fallback is seldom run, so it makes those only
    on first use.
    """
    is_traced = settings.trace is not None
    options = protos.RunOptions(trace_level="SOFTWARE_TRACE") if is_traced else settings.options
    route = router.route(subgraph.traits, options, settings.timeout)
    withheld = sorted(subgraph.traits.withheld, key=lambda node: node.name)
    make = partial(_session_run, route, subgraph, tensors, writes, is_traced)
    if withheld and is_fallback:
        return Deferred(partial(make, withheld), make([]))
    return make(withheld)


def _session_run(
    route: Route,
    subgraph: Subgraph,
    tensors: dict[str, Tensor],
    writes: list[WriteCount],
    is_traced: bool,
    withheld: list[Node],
) -> SessionRun:
    """Return a run that also feeds the `withheld` constants, which it caches in `tensors`."""
    if Effect.MAPPED in subgraph.traits.effects:
        sharing = "read-only"
    elif Effect.REFERENCE in subgraph.traits.effects:
        sharing = "mutable"
    else:
        sharing = "shared"
    for node in withheld:
        if node.name not in tensors:
            constant = node.graph.withheld[node.name]
            tensors[node.name] = Tensor(constant.read(), constant.dtype)
    constants = [((node, 0), tensors[node.name]) for node in withheld]
    # TensorFlow will neither fetch nor run what is fed.
    fetches = [
        reading.read_ports(port[0])[0] if port[0] in subgraph.traits.withheld else port
        for port in subgraph.fetches
    ]
    targets = [node for node in subgraph.targets if node not in subgraph.traits.withheld]
    feeds, echoes = subgraph.feeds, subgraph.echoes
    return SessionRun(route, feeds, fetches, echoes, targets, sharing, writes, constants, is_traced)


class Choice:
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
    ) -> None:
        self._router = backends.router
        self._timeout = timeout
        compiled: Region | str = "its run options ask for TensorFlow"
        if shapes is not None and not _needs_tensorflow(options):
            compiled = backends.compile(subgraph, shapes)
            if isinstance(compiled, str) and backends.setting == "compiled":
                raise UnimplementedError(
                    f"{context or 'the run'} cannot be compiled: {compiled}. With "
                    "backend='auto', TensorFlow runs what the compiler cannot."
                )
        reasons = [f"It is not compiled because {compiled}."]
        self._on_tensorflow = backends.on_tensorflow(subgraph, reasons)
        self._region = self._on_tensorflow if isinstance(compiled, str) else compiled
        self.executable = self.for_run(options, timeout, False)

    def _settings(self, options: object, timeout: float | None) -> Settings:
        limit = self._router.time_limit(protos._parse(options, "RunOptions"), timeout)
        return Settings(options, timeout, limit)

    def for_run(self, options: object, timeout: float | None, wants_metadata: bool) -> Executable:
        """Return an executable for a run with these settings."""
        needs_tensorflow = wants_metadata or _needs_tensorflow(options)
        region = self._on_tensorflow if needs_tensorflow else self._region
        return region.executable(self._settings(options, timeout))

    def time_ops(
        self, run: Callable[[Executable], object], on_tensorflow: bool
    ) -> list[OpTime] | None:
        """Call `run` with a traced executable. Return its ops' times, or None if it fell back."""
        region = self._on_tensorflow if on_tensorflow else self._region
        trace = Trace()
        run(region.executable(self._settings(None, self._timeout)._replace(trace=trace)))
        if trace.has_fallen_back:
            return None
        return [op for read in trace.readers for op in read()]

    def explain(self) -> str:
        return "\n".join(self._region.explain(self.executable))


def _needs_tensorflow(options: object) -> bool:
    """Tell whether RunOptions has any field but the timeout. Only TensorFlow honours those."""
    if options is None:
        return False
    fields = protos._parse(options, "RunOptions").ListFields()
    return any(field.name != "timeout_in_ms" for field, _ in fields)
