"""`Iterator`: one pass over a dataset, at once or in a graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from tfcy import raw_ops as raw
from tfcy._tensorflow import attrs as _attrs
from tfcy._tensorflow.eager import Kernel
from tfcy.building import scopes
from tfcy.data._elements import Element
from tfcy.errors import Explainer, InvalidArgumentError, OpError, OutOfRangeError, _explained
from tfcy.graph import Operation, Output, _default_graph


class Iterator:
    """One pass over a dataset. Threads may share it.

    `iter(dataset)` returns one for eager mode, where `next` also works inside a `tfcy.function`.
    The `make_*_iterator` methods return one for a graph.

    Attributes
    ----------
    initializer : Operation or None
        From `make_initializable_iterator`, the op that begins a pass.

    Examples
    --------
    >>> iterator = iter(tfcy.data.Dataset.range(3))
    >>> int(next(iterator)), [int(element) for element in iterator]
    (0, [1, 2])
    """

    _yields_new_memory = True

    def __init__(
        self,
        handle: Any,
        element: Element,
        explainers: Sequence[Explainer],
        initializer: Operation | None,
    ) -> None:
        self._handle = handle
        self._element = element
        self._explainers = explainers
        self.initializer = initializer
        self._kernel: Kernel | None = None
        if not isinstance(handle, Output):
            attrs: Any = _attrs.encode_all(raw.IteratorGetNextSync.op_def, element.attrs)
            context = scopes.eager_context()
            count = len(element.specs)
            self._kernel = Kernel(context, "IteratorGetNextSync", [None], attrs, count, "")

    @property
    def element_spec(self) -> Any:
        """The structure of an element, with a `TensorSpec` for each tensor."""
        return self._element.pack(self._element.specs)

    def get_next(self, name: str | None = None) -> Any:
        """Return the next element, or in a graph the outputs that give a new one in each run.

        Parameters
        ----------
        name : str, optional
            The name of the op in a graph.

        Returns
        -------
        Tensor, Output or nest of them
            The element, arranged as `element_spec` is.

        Raises
        ------
        OutOfRangeError
            At the end of the dataset. In a graph, the run raises it.
        DataLossError
            If a file that the dataset reads is damaged.

        Examples
        --------
        >>> int(iter(tfcy.data.Dataset.range(5, 8)).get_next())
        5
        """
        if (graph := scopes.graph_for([self._handle])) is None:
            return self._element.pack(self._next_tensors())
        outputs = raw.IteratorGetNext(self._handle, **self._element.attrs, name=name)
        if self._explainers:
            graph._explainers.append(
                partial(_explain_if_from, outputs[0].op.name, self._explainers)
            )
        return self._element.pack(outputs)

    def __next__(self) -> Any:
        try:
            if self._kernel is None or _default_graph.get() is not None:
                return self.get_next()
            return self._element.pack(self._next_tensors())
        except OutOfRangeError:
            raise StopIteration from None

    def __iter__(self) -> Iterator:
        require_eager(self._handle)
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Iterator cannot be pickled or copied")

    def _next_tensors(self) -> list[Any]:
        assert self._kernel is not None
        try:
            return self._kernel.run((self._handle,))
        except OpError as error:
            raise _explained(error, self._explainers) from None


class NumpyIterator:
    """What `as_numpy_iterator` returns. Unlike a generator, it goes on after an error."""

    _yields_new_memory = True

    def __init__(self, iterator: Iterator) -> None:
        self._next_tensors = iterator._next_tensors
        self._pack = iterator._element.pack

    def __iter__(self) -> NumpyIterator:
        return self

    def __next__(self) -> Any:
        try:
            return self._pack(
                [t.numpy() if t.shape else t.numpy()[()] for t in self._next_tensors()]
            )
        except OutOfRangeError:
            raise StopIteration from None


def _explain_if_from(op_name: str, explainers: Sequence[Explainer], error: OpError) -> OpError:
    """Explain an error only if it comes from this op, which its message names as {{node name}}."""
    if "node " + op_name + "}}" in error.message:
        return _explained(error, explainers)
    return error


def require_eager(handle: Any) -> None:
    if scopes.graph_for([handle]) is not None:
        raise InvalidArgumentError(
            "a Python loop over a dataset would never end while a graph is built. Loop outside "
            "the function, or use get_next() of an iterator"
        )
