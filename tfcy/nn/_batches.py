"""Turns the data that a model is given into batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfcy._messages import positive_integer
from tfcy._tensor import Tensor
from tfcy._values.convert import as_array
from tfcy.data import Dataset
from tfcy.errors import InvalidArgumentError, _in_context

_DEFAULT_SIZE = 32


def checked(*parts: Any) -> tuple[Any, ...]:
    """Return `x`, or `x` and `y`, as arrays or tensors with equally many rows."""
    arrays = []
    for name, part in zip("xy", parts, strict=False):
        try:
            arrays.append(part if type(part) in (np.ndarray, Tensor) else as_array(part, None))
        except InvalidArgumentError as error:
            raise _in_context(error, name) from None
        if not arrays[-1].shape or arrays[-1].dtype.kind in "OSUT":
            raise InvalidArgumentError(f"{name} must be an array of numbers, one row an example")
    if len(arrays[0]) != len(arrays[-1]):
        raise InvalidArgumentError(f"x has {len(arrays[0])} rows, but y has {len(arrays[1])}")
    return tuple(arrays)


class Batches:
    """Arrays to cut, or a dataset or an iterator of batches. `count` is a pass's, if known."""

    def __init__(
        self, x: Any, y: Any, batch_size: int | None, steps: int | None, has_targets: bool = True
    ) -> None:
        self._width = 2 if has_targets else 1
        self._steps = self.count = steps if steps is None else positive_integer("steps", steps)
        self._going: Iterator[Any] = iter(())
        self._source: Iterable[Any] | None = x if isinstance(x, Dataset | Iterator) else None
        if self._source is not None:
            if y is not None or batch_size is not None:
                raise InvalidArgumentError("a dataset gives its own batches and targets")
            if steps is None and isinstance(x, Dataset):
                if (count := int(x.cardinality())) == -1:  # type: ignore[arg-type]
                    raise InvalidArgumentError("the dataset never ends; give a number of steps")
                self.count = count if count >= 0 else None
            return
        if has_targets and y is None:
            raise InvalidArgumentError("arrays need their targets, y")
        self._arrays = [np.asarray(part) for part in checked(*(x, y)[: self._width])]
        size = _DEFAULT_SIZE if batch_size is None else batch_size
        self._size = positive_integer("batch_size", size)
        self._starts = range(0, len(self._arrays[0]) or not has_targets, self._size)[:steps]
        self.count = len(self._starts)

    def one_pass(self, shuffler: np.random.Generator | None = None) -> Iterator[tuple[Any, ...]]:
        if self._source is not None:
            return map(self._from_element, self._elements(self._source))
        pieces: Iterable[Any] = (slice(start, start + self._size) for start in self._starts)
        if shuffler is not None:
            pieces = map(shuffler.permutation(len(self._arrays[0])).__getitem__, pieces)
        return (tuple([array[piece] for array in self._arrays]) for piece in pieces)

    def _elements(self, source: Iterable[Any]) -> Iterator[Any]:
        """With a number of steps, each pass goes on where the last one stopped, or starts anew."""
        if self._steps is None:
            yield from source
            return
        first = list(itertools.islice(self._going, 1))
        if not first:
            self._going = iter(source)
        yield from itertools.islice(itertools.chain(first, self._going), self._steps)

    def _from_element(self, element: Any) -> tuple[Any, ...]:
        parts = element if isinstance(element, tuple) else (element,)
        if not self._width <= len(parts) <= 2:
            raise InvalidArgumentError("each element of the dataset must be a pair, (x, y)")
        if any(getattr(part, "shape", None) == () for part in parts):
            raise InvalidArgumentError("the dataset must give batches; add .batch(size)")
        return checked(*parts[: self._width])
