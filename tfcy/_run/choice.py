"""Chooses, by rule, the back end that computes a plan's results."""

from __future__ import annotations

import math
import os
import re
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from tfcy import protos, specs
from tfcy._backends.compiled.compiler import Compiled, Compiler
from tfcy._backends.compiled.linked import CompiledRun
from tfcy._backends.compiled.program import Kernels, chosen_instruction_set
from tfcy._backends.deferred import Deferred
from tfcy._backends.executable import Executable
from tfcy._backends.tensorflow.session_run import SessionRun
from tfcy._ir import live
from tfcy._ir.analysis import Analyser, Port, Traits
from tfcy._ir.op_effects import MAY_WRITE, Effect
from tfcy._ir.primitives import Unsupported
from tfcy._libtf.graph import Node
from tfcy._run.executors import Router
from tfcy._session import Route
from tfcy._tensor import Tensor
from tfcy._values.ownership import TensorOwner
from tfcy.errors import InvalidArgumentError, OpError, UnimplementedError

BACKENDS = ("auto", "compiled", "tensorflow")
_ANY_CPU = re.compile(r"(/job:localhost)?(/replica:0)?(/task:0)?(/(device:)?cpu:[0*])?", re.I)
_MOST_STEPS_SHOWN = 200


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
        self.setting, self.router = backend, router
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
        self, subgraph: Subgraph, options: object, timeout: float | None, *, is_fallback: bool
    ) -> Executable:
        """A fallback is seldom run, so it gets its own copy of withheld constants only then."""
        route = self.router.route(subgraph.traits, options, timeout)
        withheld = sorted(subgraph.traits.withheld, key=lambda node: node.name)
        make = partial(_session_run, route, subgraph, self._constants)
        return (
            Deferred(partial(make, withheld), make([]))
            if withheld and is_fallback
            else make(withheld)
        )

    def compile(self, subgraph: Subgraph, shapes: Sequence[specs.Shape]) -> Compiled | str:
        """Return the program, or why there is none."""
        if self._ruled_out:
            return self._ruled_out
        try:
            handle = self.router.engine.graph
            excerpt = live.read_excerpt(handle, subgraph.feeds, subgraph.results, subgraph.targets)
            if not self._places_softly:
                for node in excerpt.graph.with_bodies(excerpt.graph):
                    if not _ANY_CPU.fullmatch(node.device):
                        return f"the op {node.name!r} asks for the device {node.device!r}"
            return self.compiler.compile(excerpt, shapes)
        except (Unsupported, OpError, MemoryError) as reason:
            return str(reason) or "there was no memory for it"
        except Exception as error:
            if self.setting == "compiled":
                raise
            reason_text = f"the compiler failed, which is a fault of tfcy's: {error!r}"
            warnings.warn(f"{reason_text}; TensorFlow runs the graph", RuntimeWarning, stacklevel=2)
            return reason_text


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
    return SessionRun(route, [], ports, [], [], "borrowed", False, [])


def _session_run(
    route: Route, subgraph: Subgraph, tensors: dict[str, Tensor], withheld: list[Node]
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
    return SessionRun(route, feeds, fetches, echoes, targets, sharing, subgraph.writes, constants)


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
        self._backends, self._subgraph = backends, subgraph
        self._compiled: Compiled | str = "its run options ask for TensorFlow"
        if shapes is not None and not _needs_tensorflow(options):
            self._compiled = backends.compile(subgraph, shapes)
            if isinstance(self._compiled, str) and backends.setting == "compiled":
                raise UnimplementedError(
                    f"{context or 'the run'} cannot be compiled: {self._compiled}. With "
                    "backend='auto', TensorFlow runs it."
                )
        self.executable = self.for_run(options, timeout, False)

    def for_run(self, options: object, timeout: float | None, wants_metadata: bool) -> Executable:
        make = partial(self._backends.on_tensorflow, self._subgraph, options, timeout)
        if isinstance(self._compiled, str) or wants_metadata or _needs_tensorflow(options):
            return make(is_fallback=False)
        run = make(is_fallback=True)
        limit = self._backends.router.time_limit(protos._parse(options, "RunOptions"), timeout)
        for program in reversed(self._compiled.programs):
            run = CompiledRun(program, run, limit)
        return run

    def explain(self) -> str:
        if isinstance(self._compiled, str):
            return (
                f"All ops run in TensorFlow, with its {self.executable.executor!r} executor.\n"
                f"It is not compiled because {self._compiled}."
            )
        compiler, (_, op_count, steps) = self._backends.compiler, self._compiled
        lines = [
            f"All {op_count} ops are covered, and are compiled into {len(steps)} step(s) for "
            f"{compiler.kernels.name}, on up to {compiler.threads} thread(s).",
            *(
                f"  {step if step.isprintable() else ascii(step)}"
                for step in steps[:_MOST_STEPS_SHOWN]
            ),
        ]
        if len(steps) > _MOST_STEPS_SHOWN:
            lines.append(f"  and {len(steps) - _MOST_STEPS_SHOWN} more")
        return "\n".join(lines)


def _needs_tensorflow(options: object) -> bool:
    """All run options but the timeout are about TensorFlow's executors."""
    if options is None:
        return False
    fields = protos._parse(options, "RunOptions").ListFields()
    return any(field.name != "timeout_in_ms" for field, _ in fields)
