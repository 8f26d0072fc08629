"""`Dataset`: a sequence of elements, and the ways to make another from it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tfcy import dtypes, ops
from tfcy import raw_ops as raw
from tfcy._ir import graph as ir
from tfcy._messages import format_shape
from tfcy.building import scopes, structure, tracing
from tfcy.building.values import Like, Value, conform
from tfcy.data import _elements
from tfcy.data._damage import Files
from tfcy.data._elements import Element, ElementFunction
from tfcy.data._iterator import Iterator, NumpyIterator, require_eager
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Graph, Output
from tfcy.specs import TensorSpec

AUTOTUNE = -1
INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2
MAX_BUFFERED = 2**27  # TensorFlow sets aside 24 bytes for each, and aborts if it cannot
MAX_PARALLEL_CALLS = 4096
_INT64_MAX = 2**63 - 1


def count_of(name: str, value: Like, lowest: int, highest: int = _INT64_MAX) -> Like:
    """Check an integer argument. In a graph, it may also be an output."""
    if isinstance(value, Output):
        try:
            return conform(value, TensorSpec((), "int64"))
        except InvalidArgumentError as error:
            raise _in_context(error, name) from None
    if getattr(value, "shape", None) == () and value.dtype.kind in "iu":
        value = int(value)
    if not isinstance(value, numbers.Integral) or not lowest <= int(value) <= highest:
        bounds = f"of at least {lowest}" if highest == _INT64_MAX else f"from {lowest} to {highest}"
        wanted = "of 64 bits" if lowest < -1 else bounds
        raise InvalidArgumentError(f"{name} must be an integer {wanted}, got {value!r}")
    return int(value)


def _tunable(name: str, value: Like, lowest: int, highest: int) -> Like:
    is_automatic = isinstance(value, numbers.Integral) and value == AUTOTUNE
    return AUTOTUNE if is_automatic else count_of(name, value, lowest, highest)


class Dataset:
    """A sequence of elements, each a tensor or a nest of tuples and dicts of them.

    One that is made under `graph.as_default()` belongs to that graph.
    """

    _yields_new_memory = True

    def __init__(
        self,
        _variant: Any,
        _element: Element,
        _files: Sequence[Files] = (),
    ) -> None:
        self._variant, self._element, self._files = _variant, _element, _files

    @property
    def element_spec(self) -> Any:
        """An element, with a `TensorSpec` for each tensor."""
        return self._element.pack(self._element.specs)

    @staticmethod
    def from_tensors(tensors: Any) -> Dataset:
        """Return a dataset whose one element is a copy of `tensors`."""
        values, element = _elements.components(tensors, "from_tensors")
        return Dataset(raw.TensorDataset(values, element.attrs["output_shapes"]), element)

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        """Return a dataset with an element for each row of a copy of `tensors`."""
        values, whole = _elements.components(tensors, "from_tensor_slices")
        whole.require_dense("from_tensor_slices")
        shapes = [spec.shape for spec in whole.specs]
        if () in shapes or len({shape[0] for shape in shapes if shape} - {None}) > 1:
            raise InvalidArgumentError(
                "from_tensor_slices needs the same number of rows in each tensor, got the shapes "
                + ", ".join(map(format_shape, shapes))
            )
        element = whole.reshaped(lambda shape: shape[1:])
        return Dataset(raw.TensorSliceDataset(values, element.attrs["output_shapes"]), element)

    @staticmethod
    def range(*args: Like, output_type: object = "int64") -> Dataset:
        """Count as Python's `range` does."""
        if not 1 <= len(args) <= 3:
            raise InvalidArgumentError("range takes stop, or start, stop and perhaps step")
        given = [count_of("each argument of range", arg, -_INT64_MAX) for arg in args]
        bounds = [0, *given, 1] if len(given) == 1 else [*given, 1][:3]
        element = Element.scalar(output_type)
        if dtypes.as_dtype(output_type).kind not in "iuf":
            raise InvalidArgumentError(f"range gives numbers, not {output_type!r}")
        return Dataset(raw.RangeDataset(*bounds, **element.attrs), element)

    @staticmethod
    def zip(*datasets: Any) -> Dataset:
        """Pair up the elements of several datasets, or of a nest of them, until one ends."""
        parts, layout = structure.flatten(datasets[0] if len(datasets) == 1 else datasets, (tuple,))
        if not parts or not all(isinstance(part, Dataset) for part in parts):
            raise InvalidArgumentError("zip takes datasets, or tuples and dicts of them")
        specs, layout = structure.flatten(structure.pack(layout, [p.element_spec for p in parts]))
        element = Element(layout, specs)
        return Dataset(
            raw.ZipDataset([part._variant for part in parts], **element.attrs),
            element,
            [f.changed(checks_first=True, checks_last=False) for p in parts for f in p._files],
        )

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: Like = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Apply a function of ops, which is traced once. A tuple gives it several arguments.

        With `num_parallel_calls`, a number or `AUTOTUNE`, elements keep their order unless
        `deterministic` is False.
        """
        function = self._trace("map", map_func)
        if {dtypes.resource, dtypes.variant} & {spec.dtype for spec in function.result.specs}:
            raise InvalidArgumentError("map: an element cannot hold a resource or a variant")
        options = {"f": function.definition, "preserve_cardinality": True}
        inputs = [function.captured]
        if num_parallel_calls is not None:
            inputs += [_tunable("num_parallel_calls", num_parallel_calls, 1, MAX_PARALLEL_CALLS)]
            options["deterministic"] = "false" if deterministic is False else "true"
        op = raw.MapDataset if num_parallel_calls is None else raw.ParallelMapDatasetV2
        return self._then(op, *inputs, element=function.result, **options)

    def filter(self, predicate: Callable[..., Like]) -> Dataset:
        """Keep the elements for which a function of ops returns True."""
        function = self._trace("filter", predicate)
        layout, specs = function.result
        if layout is not None or not TensorSpec((), "bool").is_compatible_with(specs[0]):
            raise InvalidArgumentError(
                f"filter: the function must return one bool, got {function.result.pack(specs)}"
            )
        return self._then(raw.FilterDataset, function.captured, predicate=function.definition)

    def batch(self, batch_size: Like, drop_remainder: bool = False) -> Dataset:
        """Stack each `batch_size` elements. The last batch may be smaller, unless it is dropped."""
        self._element.require_dense("batch")
        size = count_of("batch_size", batch_size, 1, MAX_BUFFERED)
        rows = size if drop_remainder and isinstance(size, int) else None
        element = self._element.reshaped(lambda shape: (rows, *shape))
        return self._then(raw.BatchDatasetV2, size, bool(drop_remainder), element=element)

    def shuffle(
        self, buffer_size: Like, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset:
        """Draw each element at random from the next `buffer_size`."""
        size = count_of("buffer_size", buffer_size, 1, MAX_BUFFERED)
        with scopes.in_graph(self._graph()):
            return self._then(
                raw.ShuffleDatasetV3,
                size,
                *ops.random._stream_seeds(seed),
                raw.DummySeedGenerator(),
                reshuffle_each_iteration=reshuffle_each_iteration is None
                or bool(reshuffle_each_iteration),
            )

    def repeat(self, count: Like = None) -> Dataset:
        """Go through the elements `count` times, or for ever if that is None or -1."""
        times = -1 if count is None else count_of("count", count, -1)
        repeated = self._then(raw.RepeatDataset, times)
        repeated._files = [files.changed(checks_first=True) for files in self._files]
        return repeated

    def take(self, count: Like) -> Dataset:
        """Keep the first `count` elements, or all if that is -1."""
        taken = self._then(raw.TakeDataset, count_of("count", count, -1))
        if isinstance(count, Output) or int(count) != -1:
            taken._files = [files.changed(checks_last=False) for files in self._files]
        return taken

    def skip(self, count: Like) -> Dataset:
        """Leave out the first `count` elements, or all if that is -1."""
        return self._then(raw.SkipDataset, count_of("count", count, -1))

    def shard(self, num_shards: Like, index: Like) -> Dataset:
        """Keep the element at `index`, and from there each one that is `num_shards` further on."""
        count = count_of("num_shards", num_shards, 1)
        last = count - 1 if isinstance(count, int) else _INT64_MAX
        return self._then(raw.ShardDataset, count, count_of("index", index, 0, last))

    def prefetch(self, buffer_size: Like) -> Dataset:
        """Prepare up to `buffer_size` elements, a number or `AUTOTUNE`, on another thread."""
        size = AUTOTUNE if buffer_size is None else buffer_size
        return self._then(raw.PrefetchDataset, _tunable("buffer_size", size, 0, MAX_BUFFERED))

    def cardinality(self) -> Value:
        """Return the number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return raw.DatasetCardinality(self._variant)

    def __len__(self) -> int:
        if self._graph() is not None or (count := int(self.cardinality())) < 0:  # type: ignore[arg-type]
            raise TypeError("the length of this dataset is infinite, or not known before a pass")
        return count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator:
        require_eager(self._variant)
        return self._iterator(raw.AnonymousIteratorV3(**self._element.attrs))

    def as_numpy_iterator(self) -> NumpyIterator:
        """Iterate with an array for each tensor, and a NumPy scalar or bytes for each scalar."""
        return NumpyIterator(iter(self))

    def make_initializable_iterator(self) -> Iterator:
        """In a graph, return an iterator whose `initializer` each session runs to begin a pass."""
        with self._own_graph("make_initializable_iterator").as_default():
            return self._iterator(raw.IteratorV2("", "", **self._element.attrs))

    def make_one_shot_iterator(self) -> Iterator:
        """In a graph, return an iterator that makes one pass in each session, with no set-up."""
        graph, name = self._own_graph("make_one_shot_iterator"), self._variant.name
        part = ir.Graph(graph.as_graph_def()).pruned([name])
        for node in part:
            if node.op.startswith(("Placeholder", "Var")):
                raise InvalidArgumentError(
                    f"this dataset depends on {node.name!r}; use make_initializable_iterator"
                )

        def make(_: object) -> Any:
            return scopes.get_default_graph().import_graph_def(part.to_proto(), None, [name])

        factory = tracing.trace("dataset", make, [], None).definition
        with graph.as_default():
            handle = raw.OneShotIterator(factory, **self._element.attrs)
        return Iterator(handle, self._element, [f.begin_pass() for f in self._files], None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Dataset cannot be pickled or copied; make it where it is used")

    def __repr__(self) -> str:
        return f"<tfcy.data.Dataset element_spec={self.element_spec}>"

    def _graph(self) -> Graph | None:
        return scopes.graph_for([self._variant])

    def _own_graph(self, method: str) -> Graph:
        if not isinstance(self._variant, Output):
            raise InvalidArgumentError(
                f"{method} needs a dataset that was made under graph.as_default(); for this one, "
                "use iter(dataset)"
            )
        return self._variant.graph

    def _trace(self, method: str, function: Callable[..., Any]) -> ElementFunction:
        return ElementFunction(method, function, self._element, self._graph())

    def _iterator(self, handle: Any) -> Iterator:
        initializer = raw.MakeIterator(self._variant, handle)
        explainers = [files.begin_pass() for files in self._files]
        return Iterator(handle, self._element, explainers, initializer)

    def _then(
        self,
        op: Any,
        *inputs: Like,
        element: Element | None = None,
        **attrs: Any,
    ) -> Dataset:
        element = element or self._element
        variant = op(self._variant, *inputs, **attrs, **element.attrs)
        return Dataset(variant, element, self._files)
