"""`Session`: runs parts of a graph."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from tfcy import dtypes
from tfcy._batching.methods import BatchMethods
from tfcy._ir.op_effects import MAY_WRITE, Effect
from tfcy._messages import list_names
from tfcy._run import executors
from tfcy._run.callable import CallableBase, SessionBase
from tfcy._run.choice import Backends, SessionChoice, Subgraph, read_subgraph
from tfcy._run.merging import MergeCheck
from tfcy._run.options import SessionOptions
from tfcy._run.plan import Plan
from tfcy._run.precisions import FULL
from tfcy._tensorflow.analysis import Analyser, Port, inside_loop
from tfcy._tensorflow.exporting import infer_shapes
from tfcy._values.feed import FeedSpec
from tfcy._values.nest import Nest, leaves
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Graph, Operation, Output
from tfcy.specs import Shape

if TYPE_CHECKING:
    from typing_extensions import Self

_PlanT = TypeVar("_PlanT", bound=Plan)


class Device(NamedTuple):
    """A device that a session can use."""

    name: str
    device_type: str
    memory_limit_bytes: int


class Input(NamedTuple):
    """A tensor to feed, its label in error messages, and the shape that its values must have.

    `takes_variant` marks a variant input, which takes a `VariantTensor` instead of an array.
    """

    tensor: Output
    label: str
    shape: Shape
    takes_variant: bool = False


class Callable(CallableBase, BatchMethods):
    """A run with fixed fetches, which takes a value for each feed by position.

    `Session.make_callable` returns one. Any number of threads may call it at once.

    Examples
    --------
    >>> graph = tfcy.Graph()
    >>> with graph.as_default():
    ...     x = tfcy.ops.placeholder(np.float32, [None])
    ...     y = x * x
    >>> with tfcy.Session(graph) as session:
    ...     square = session.make_callable(y, [x])
    ...     print(square([3]))
    ...     print(square.run_batch([([4],), ([5, 6],)]))
    [9.]
    [array([16.], dtype=float32), array([25., 36.], dtype=float32)]
    """

    __slots__ = ()


class Session(SessionBase):
    """Runs parts of a graph, and holds the values of its variables.

    Any number of threads may share a session. Use it in a `with` block, or call `close`, to free
    it at a known time.

    Parameters
    ----------
    graph : Graph
        The graph to run. It may still grow afterwards.
    intra_op_threads : int, optional
        The number of threads that one op may use. By default, `config` decides, or else the
        number of CPUs. TensorFlow normally shares this pool between sessions, so set it on the
        first session of the process.
    inter_op_threads : int, optional
        The number of threads that run different ops at the same time. A count gives the session a
        pool of its own.
    executor : {'auto', 'single', 'inline', 'pool'}, default 'auto'
        How TensorFlow runs the ops. 'pool' uses the inter-op threads, 'inline' uses the calling
        thread, and 'single' is a lighter executor on the calling thread. 'auto' chooses for each
        set of feeds and fetches. Any other value turns compiling off.
    config : tfcy.protos.ConfigProto or bytes, optional
        TensorFlow's other settings.
    target : str, default ''
        The address of a TensorFlow server to run on. The default runs in this process.
    timeout : float, optional
        The default time limit of every run, in seconds.
    backend : {'auto', 'compiled', 'tensorflow'}, default 'auto'
        'auto' compiles the ops that tfcy covers, and leaves the others to TensorFlow. 'compiled'
        raises an error for a run whose ops are not all covered. 'tensorflow' compiles nothing.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If a setting is invalid, or contradicts another.

    Examples
    --------
    >>> graph = tfcy.Graph()
    >>> with graph.as_default():
    ...     x = tfcy.ops.placeholder(np.float32, [None])
    ...     y = 2 * x + 1
    >>> with tfcy.Session(graph) as session:
    ...     session.run(y, {x: [1, 2, 3]})
    array([3., 5., 7.], dtype=float32)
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
        options = SessionOptions(
            intra_op_threads,
            inter_op_threads,
            executor,
            config,
            target,
            timeout=timeout,
            backend=backend,
        )
        self._graph = graph
        self._analyser = Analyser(graph._handle)
        self._may_have_changed = False  # Whether any plan so far may write a variable or a table.
        self._router = executors.Router(graph._handle, options)
        self._backends = Backends(options, self._router, self._analyser)

    @property
    def graph(self) -> Graph:
        """The graph that the session runs."""
        return self._graph

    @property
    def executor(self) -> str:
        """The `executor` setting. Each callable and signature tells what 'auto' chose for it."""
        return self._router.executor

    @property
    def backend(self) -> str:
        """The `backend` setting. Each callable and signature tells what 'auto' chose for it."""
        return self._backends.options.backend

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._router.closed

    def list_devices(self) -> list[Device]:
        """List the devices that the session can use.

        Returns
        -------
        list
            A named tuple for each device, with `name`, `device_type` and `memory_limit_bytes`.

        Examples
        --------
        >>> with tfcy.Session(tfcy.Graph()) as session:
        ...     session.list_devices()[0].device_type
        'CPU'
        """
        return [Device(*device) for device in self._router.devices()]

    def make_callable(
        self,
        fetches: object,
        feed_list: Iterable[Output | str] | None = None,
        *,
        options: object = None,
        timeout: float | None = None,
    ) -> Callable:
        """Return a function that computes `fetches` from a value for each of `feed_list`.

        The names are resolved and the back end is chosen once, so a call costs less than `run`.

        Parameters
        ----------
        fetches : Output, Operation, str, or nested lists, tuples and dicts of those
            What to compute, as for `run`.
        feed_list : iterable of Output or str, optional
            The tensors to feed, in the order in which the function takes their values.
        options : tfcy.protos.RunOptions or bytes, optional
            TensorFlow's options for every call. Any but the timeout make it run in TensorFlow.
        timeout : float, optional
            The time limit of each call, in seconds. The default is the session's.

        Returns
        -------
        callable
            It returns the results in the structure of `fetches`. It also has the methods
            `run_batch`, `map`, `run_async` and `explain`.

        Raises
        ------
        tfcy.errors.InvalidArgumentError
            If a feed or a fetch is not in the graph or cannot be used, or a tensor is fed twice.
        tfcy.errors.UnimplementedError
            If the session has `backend="compiled"`, and an op is not covered.

        Examples
        --------
        >>> graph = tfcy.Graph()
        >>> with graph.as_default():
        ...     a = tfcy.ops.placeholder(np.int32, [None])
        ...     b = tfcy.ops.placeholder(np.int32, [None])
        ...     fetches = {"sum": a + b, "product": a * b}
        >>> with tfcy.Session(graph) as session:
        ...     compute = session.make_callable(fetches, [a, b])
        ...     compute([1, 2], [3, 4])
        {'sum': array([4, 6], dtype=int32), 'product': array([3, 8], dtype=int32)}
        """
        if isinstance(feed_list, str | Output):
            raise InvalidArgumentError("feed_list must be a list, even of one feed")
        if feed_list is None:
            feed_list = ()
        tensors = [self._feedable(feed) for feed in feed_list]
        inputs = [Input(tensor, f"feed {tensor.name!r}", tensor.shape) for tensor in tensors]
        return self._plan(Callable, fetches, inputs, options=options, timeout=timeout)

    def close(self) -> None:
        """Free the session. This is safe from any thread, at any time.

        Runs that wait or loop are cancelled, and the others finish first. Later runs raise
        `tfcy.errors.FailedPreconditionError`.
        """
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
        fetch = getattr(fetch, "_snapshot", fetch)  # To fetch a variable is to fetch its value.
        element = self._graph._element(fetch, "a fetch")
        if isinstance(element, Output) and element.dtype in (dtypes.resource, dtypes.variant):
            raise InvalidArgumentError(
                f"cannot fetch {element.name!r}: a {dtypes._name(element.dtype)} tensor has no "
                "value outside the graph. Fetch an op that reads it."
            )
        return element

    def _declare_graph_complete(self, runs: Iterable[tuple[list[Port], list[Port]]]) -> None:
        """Declare that the graph is complete, so that its state may use the 'single' executor.

        `runs` has the feeds and fetches of each run to come. Call this before any that uses state.
        """
        sizes = [self._analyser.traits(feeds, fetches, []).size for feeds, fetches in runs]
        whole = self._analyser.traits([], [], self._graph._handle.nodes())
        self._router.choose_state_engine(whole.effects, max(sizes, default=whole.size))

    def _run_untimed(self, fetches: object, feeds: Mapping[Output, object]) -> Any:
        """Run once in TensorFlow without the session's timeout, which is only for users' calls."""
        inputs = [Input(tensor, f"feed {tensor.name!r}", None) for tensor in feeds]
        run = self._plan(Callable, fetches, inputs, timeout=math.inf, is_internal=True)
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
        is_internal: bool = False,
        precision: str = FULL,
        **for_kind: Any,
    ) -> _PlanT:
        """Check a set of feeds and fetches, choose their back end, and return a plan of `kind`.

        `described` overrides the labels and shapes of fetches. `effects` overrides the graph's
        effects, where a caller could notice only some of them. A run that `is_internal` is never
        compiled, and `stats` leaves its copies out. `for_kind` goes to `kind`.
        """
        feeds = _feed_positions(inputs)
        elements = [self._fetchable(leaf) for leaf in leaves(fetches)]
        tensors = [element for element in elements if isinstance(element, Output)]
        targets = [element._node for element in elements if isinstance(element, Operation)]
        # TensorFlow will not fetch what is fed. The plan echoes those, after the other results.
        computed = [tensor for tensor in tensors if tensor._port not in feeds]
        echoed = [tensor for tensor in tensors if tensor._port in feeds]
        positions = _result_positions(elements, feeds, len(computed))
        nest = Nest(fetches, lambda leaf: next(positions))

        ports = [tensor._port for tensor in computed]
        traits = self._analyser.traits(feeds, ports, targets)
        if Effect.SWITCH in traits.effects and Effect.UNBOUNDED in traits.effects:
            _check_outside_loops([*feeds, *ports])
        specs = [
            FeedSpec(
                label,
                dtypes._to_code(tensor.dtype),
                shape,
                tensor._port in traits.exposed,
                takes_variant,
                is_counted=not is_internal,
            )
            for tensor, label, shape, takes_variant in inputs
        ]
        echoes = [feeds[tensor._port] for tensor in echoed]
        subgraph = Subgraph(list(feeds), ports, echoes, list(dict.fromkeys(targets)), traits)
        if effects is None:
            effects = traits.effects
        if effects & MAY_WRITE:
            self._may_have_changed = True

        shapes = [item.shape for item in inputs]
        described = described or {}
        results = [
            described.get(tensor) or (f"fetch {tensor.name!r}", tensor.shape)
            for tensor in computed + echoed
        ]
        choice = SessionChoice(
            self._backends,
            subgraph,
            None if is_internal else shapes,
            options,
            timeout,
            context,
            precision,
        )
        merge_check = MergeCheck(
            partial(read_subgraph, self._router, subgraph),
            effects,
            shapes,
            results,
            cannot_merge_reason,
            infer_shapes,
        )
        return kind(
            choice,
            specs,
            nest,
            context=context,
            explainers=self._graph._explainers,
            outputs=results,
            effects=effects,
            merge_check=merge_check,
            **for_kind,
        )


def _feed_positions(inputs: Sequence[Input]) -> dict[Port, int]:
    """Return the position of each fed tensor, and refuse one that is fed twice."""
    feeds = {item.tensor._port: position for position, item in enumerate(inputs)}
    if len(feeds) < len(inputs):
        counts = Counter(item.tensor.name for item in inputs)
        repeated = [name for name, count in counts.items() if count > 1]
        raise InvalidArgumentError(f"{list_names(repeated)} is fed more than once")
    return feeds


def _result_positions(
    fetches: Iterable[Operation | Output], feeds: Mapping[Port, int], first_echo: int
) -> Iterator[int | None]:
    """Yield the position of each fetch among a run's results, or None for an op."""
    computed = itertools.count()
    echoed = itertools.count(first_echo)
    for fetch in fetches:
        if not isinstance(fetch, Output):
            yield None
        elif fetch._port in feeds:
            yield next(echoed)
        else:
            yield next(computed)


def _check_outside_loops(ports: Iterable[Port]) -> None:
    for node, _ in ports:
        if inside_loop(node):
            raise InvalidArgumentError(
                f"{node.name!r} is inside a loop, where nothing can be fed or fetched"
            )
