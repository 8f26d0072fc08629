"""`Iterator`: one pass over a dataset, at once or in a graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from tfcy import raw_ops as raw
from tfcy._backends.tensorflow.eager import Kernel
from tfcy._ir import attrs as _attrs
from tfcy.building import scopes
from tfcy.data._elements import Element
from tfcy.errors import Explainer, InvalidArgumentError, OpError, OutOfRangeError, _explained
from tfcy.graph import Operation, Output, _default_graph


class Iterator:
    """What `iter(dataset)` and the `make_*_iterator` methods return. Threads may share it."""

    _yields_new_memory = True

    def __init__(
        self,
        handle: Any,
        element: Element,
        explainers: Sequence[Explainer],
        initializer: Operation | None,
    ) -> None:
        self._handle, self._element, self._explainers = handle, element, explainers
        self.initializer = initializer
        """In a graph, the op that begins a pass."""
        self._kernel: Kernel | None = None
        if not isinstance(handle, Output):
            attrs: Any = _attrs.encode_all(raw.IteratorGetNextSync.op_def, element.attrs)
            context, count = scopes.eager_context(), len(element.specs)
            self._kernel = Kernel(context, "IteratorGetNextSync", [None], attrs, count, "")

    @property
    def element_spec(self) -> Any:
        return self._element.pack(self._element.specs)

    def get_next(self, name: str | None = None) -> Any:
        """Return the next element. At the end, this or its run raises an `OutOfRangeError`."""
        if (graph := scopes.graph_for([self._handle])) is None:
            return self._element.pack(self._take())
        outputs = raw.IteratorGetNext(self._handle, **self._element.attrs, name=name)
        if self._explainers:
            graph._explainers.append(partial(_if_from, outputs[0].op.name, self._explainers))
        return self._element.pack(outputs)

    def __next__(self) -> Any:
        try:
            if self._kernel is None or _default_graph.get() is not None:
                return self.get_next()
            return self._element.pack(self._take())
        except OutOfRangeError:
            raise StopIteration from None

    def __iter__(self) -> Iterator:
        require_eager(self._handle)
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Iterator cannot be pickled or copied")

    def _take(self) -> list[Any]:
        assert self._kernel is not None
        try:
            return self._kernel.run((self._handle,))
        except OpError as error:
            raise _explained(error, self._explainers) from None


class NumpyIterator:
    """What `as_numpy_iterator` returns. Unlike a generator, it goes on after an error."""

    _yields_new_memory = True

    def __init__(self, iterator: Iterator) -> None:
        self._take, self._pack = iterator._take, iterator._element.pack

    def __iter__(self) -> NumpyIterator:
        return self

    def __next__(self) -> Any:
        try:
            return self._pack([t.numpy() if t.shape else t.numpy()[()] for t in self._take()])
        except OutOfRangeError:
            raise StopIteration from None


def _if_from(op_name: str, explainers: Sequence[Explainer], error: OpError) -> OpError:
    return _explained(error, explainers) if f"node {op_name}}}}}" in error.message else error


def require_eager(handle: Any) -> None:
    if scopes.graph_for([handle]) is not None:
        raise InvalidArgumentError(
            "a Python loop over a dataset would never end while a graph is built. Loop outside "
            "the function, or use get_next() of an iterator"
        )
