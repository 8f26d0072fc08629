"""`Session`: runs parts of a graph."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from tfcy import dtypes, protos
from tfcy._batching.methods import BatchMethods
from tfcy._ir.analysis import Analyser, inside_loop
from tfcy._ir.op_effects import MAY_WRITE, Effect
from tfcy._libtf import threads
from tfcy._messages import list_names
from tfcy._run import executors
from tfcy._run.callable import CallableBase, SessionBase
from tfcy._run.choice import Backends, Choice, Subgraph, check_backend
from tfcy._run.merging import MergeCheck
from tfcy._run.plan import Plan
from tfcy._values.feed import FeedSpec
from tfcy._values.nest import Nest, leaves
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Graph, Operation, Output
from tfcy.specs import Shape

if TYPE_CHECKING:
    from typing_extensions import Self

_PlanT = TypeVar("_PlanT", bound=Plan)


class Device(NamedTuple):
    name: str
    device_type: str
    memory_limit_bytes: int


class Input(NamedTuple):
    """A tensor to feed, with the words for it in errors and the shape that values must have."""

    tensor: Output
    label: str
    shape: Shape
    is_parcel: bool = False


class Callable(CallableBase, BatchMethods):
    """A run with fixed fetches that takes its feeds by position: see `Session.make_callable`."""

    __slots__ = ()


class Session(SessionBase):
    """Runs a graph and holds its variables. Any number of threads may share it.

    `executor` is 'auto', or one of 'single', 'inline' and 'pool'. `config` is a `ConfigProto`.
    `timeout` is the default for every run, in seconds. `backend` is 'auto', which compiles the ops
    that are covered, 'compiled', which raises unless all are, or 'tensorflow'.
    """

    def __init__(
        self,
        graph: Graph,
        intra_op_threads: int | None = None,
        inter_op_threads: int | None = None,
        executor: str = "auto",
        config: object = None,
        target: str = "",
        *,
        timeout: float | None = None,
        backend: str = "auto",
    ) -> None:
        if not isinstance(graph, Graph):
            raise InvalidArgumentError(f"graph must be a tfcy.Graph, got {type(graph).__name__}")
        settings = protos._parse(config, "ConfigProto")
        executor = executors.take_executor(settings, executor)
        check_backend(backend, executor)
        threads.configure(settings, intra_op_threads, inter_op_threads)
        self._graph = graph
        self._analyser = Analyser(graph._handle)
        self._may_have_changed = False  # some run could write its variables or tables
        self._router = executors.Router(graph._handle, settings, target, executor, timeout)
        self._backends = Backends(backend, self._router, self._analyser, settings)

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def executor(self) -> str:
        """The setting. What 'auto' chose is the `executor` of each callable and signature."""
        return self._router.executor

    @property
    def backend(self) -> str:
        """The setting. What 'auto' chose is the `backend` of each callable and signature."""
        return self._backends.setting

    @property
    def closed(self) -> bool:
        return self._router.closed

    def list_devices(self) -> list[Device]:
        return [Device(*device) for device in self._router.devices()]

    def make_callable(
        self,
        fetches: object,
        feed_list: Iterable[Output | str] | None = None,
        *,
        options: object = None,
        timeout: float | None = None,
    ) -> Callable:
        """Return a function that takes a value for each of `feed_list` and computes `fetches`."""
        if isinstance(feed_list, str | Output):
            raise InvalidArgumentError("feed_list must be a list, even of one feed")
        tensors = [self._feedable(feed) for feed in (() if feed_list is None else feed_list)]
        inputs = [Input(tensor, f"feed {tensor.name!r}", tensor.shape) for tensor in tensors]
        return self._plan(Callable, fetches, inputs, options=options, timeout=timeout)

    def close(self) -> None:
        """Cancel the runs that wait, let the others finish, and free the session."""
        self._backends.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Session cannot be pickled; pickle a Model or a Predictor")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _feedable(self, feed: object) -> Output:
        element = self._graph._element(feed, "a feed")
        if isinstance(element, Output):
            return element
        if len(element.outputs) != 1:
            raise InvalidArgumentError(f"the feed {element.name!r} is an op, not one tensor")
        return element.outputs[0]

    def _fetchable(self, fetch: object) -> Operation | Output:
        fetch = getattr(fetch, "_snapshot", fetch)  # a variable's value
        element = self._graph._element(fetch, "a fetch")
        if isinstance(element, Output) and element.dtype in (dtypes.resource, dtypes.variant):
            raise InvalidArgumentError(
                f"cannot fetch {element.name!r}: a {dtypes._name(element.dtype)} tensor has no "
                "value outside the graph. Fetch an op that reads it."
            )
        return element

    def _settle(self, runs: Iterable[tuple[list[Output], list[Output]]]) -> None:
        """Before the first run with state, say that the graph is complete and what will be run."""
        sizes = [
            self._analyser.traits([t._port for t in feeds], [t._port for t in fetches], []).size
            for feeds, fetches in runs
        ]
        whole = self._analyser.traits([], [], self._graph._handle.nodes())
        self._router.settle(whole.effects, max(sizes, default=whole.size))

    def _run_untimed(self, fetches: object, feeds: Mapping[Output, object]) -> Any:
        """Run once, for tfcy's own purposes, free of the timeout that is meant for calls."""
        inputs = [Input(tensor, f"feed {tensor.name!r}", None) for tensor in feeds]
        run = self._plan(Callable, fetches, inputs, timeout=math.inf, may_compile=False)
        return run(*feeds.values())

    def _plan(
        self,
        kind: type[_PlanT],
        fetches: object,
        inputs: Sequence[Input],
        *,
        options: object = None,
        timeout: float | None = None,
        context: str = "",
        described: Mapping[Output, tuple[str, Shape]] | None = None,
        cannot_merge_reason: str = "",
        effects: Effect | None = None,
        may_compile: bool = True,
        **for_kind: Any,
    ) -> _PlanT:
        """Resolve, check and route one kind of run.

        `described` has labels and shapes for fetches. `effects` are those of the run that a caller
        could notice, if the graph alone would give more.
        """
        feeds = {item.tensor._port: position for position, item in enumerate(inputs)}
        if len(feeds) < len(inputs):
            counts = Counter(item.tensor.name for item in inputs)
            twice = [name for name, count in counts.items() if count > 1]
            raise InvalidArgumentError(f"{list_names(twice)} is fed more than once")
        elements = [self._fetchable(leaf) for leaf in leaves(fetches)]
        ports = [element._port for element in elements if isinstance(element, Output)]
        targets = [element._node for element in elements if isinstance(element, Operation)]
        # TensorFlow will not fetch what is fed. The plan echoes those, after the other results.
        outputs = [port for port in ports if port not in feeds]
        echoes = [feeds[port] for port in ports if port in feeds]
        computed, echoed = itertools.count(), itertools.count(len(outputs))
        positions = (
            next(echoed if element._port in feeds else computed)
            if isinstance(element, Output)
            else None
            for element in elements
        )
        nest = Nest(fetches, lambda leaf: next(positions))

        traits = self._analyser.traits(feeds, outputs, targets)
        if Effect.SWITCH in traits.effects and Effect.UNBOUNDED in traits.effects:
            for node in [port[0] for port in (*feeds, *outputs)]:
                if inside_loop(node):
                    raise InvalidArgumentError(
                        f"{node.name!r} is inside a loop, where nothing can be fed or fetched"
                    )
        specs = [
            FeedSpec(
                label, dtypes._to_code(tensor.dtype), shape, tensor._port in traits.exposed, parcel
            )
            for tensor, label, shape, parcel in inputs
        ]
        tensors = [element for element in elements if isinstance(element, Output)]
        tensors.sort(key=lambda tensor: tensor._port in feeds)
        subgraph = Subgraph(list(feeds), outputs, echoes, list(dict.fromkeys(targets)), traits)
        effects = traits.effects if effects is None else effects
        if effects & MAY_WRITE:
            self._may_have_changed = True
        shapes = [item.shape for item in inputs]
        results = [
            (described or {}).get(tensor) or (f"fetch {tensor.name!r}", tensor.shape)
            for tensor in tensors
        ]
        handle = self._graph._handle
        return kind(
            Choice(
                self._backends, subgraph, shapes if may_compile else None, options, timeout, context
            ),
            specs,
            nest,
            context=context,
            explainers=self._graph._explainers,
            outputs=results,
            effects=effects,
            merge_check=MergeCheck(handle, subgraph, effects, shapes, results, cannot_merge_reason),
            **for_kind,
        )
