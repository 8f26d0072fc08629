"""Arrays that TensorFlow can use without a copy, and the counters that show when it did not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tfcy import dtypes
from tfcy._platform import stats as _stats
from tfcy._values import memory, ownership
from tfcy.errors import InvalidArgumentError

_Shape = SupportsIndex | Sequence[SupportsIndex]


class Stats(NamedTuple):
    """Counters for the whole process."""

    bytes_copied: int
    """Bytes copied so far between Python's memory and TensorFlow's. It only grows."""
    live_tensors: int
    """TensorFlow tensors that tfcy owns now, most of them behind results."""
    pinned_arrays: int
    """Arrays that are kept alive because a tensor uses their memory."""
    live_handles: int
    """Graphs, open sessions and other C objects that tfcy owns now."""
    staging_bytes: int
    """Memory that waits to be reused for the next large input that needs a copy."""


def stats() -> Stats:
    """Return the counters as they are now."""
    ownership.release_arrays()
    return Stats(**_stats.read_counters())


@contextmanager
def aligned_allocator() -> Iterator[None]:
    """Align every array that NumPy allocates in this block, in this thread or asyncio task.

    The arrays stay valid after the block.
    """
    previous = memory.set_numpy_handler(memory.ALIGNED_HANDLER)
    try:
        yield
    finally:
        memory.set_numpy_handler(previous)


def empty(shape: _Shape, dtype: object = np.float32) -> np.ndarray[Any, Any]:
    """Return an array like `numpy.empty`'s that can be fed without a copy."""
    return _allocate(np.empty, shape, dtype)


def zeros(shape: _Shape, dtype: object = np.float32) -> np.ndarray[Any, Any]:
    """Return an array like `numpy.zeros`'s that can be fed without a copy."""
    return _allocate(np.zeros, shape, dtype)


def _allocate(
    make: Callable[..., np.ndarray[Any, Any]], shape: _Shape, dtype: object
) -> np.ndarray[Any, Any]:
    dtype = dtypes.as_dtype(dtype)
    try:
        with aligned_allocator():
            array = make(shape, dtype)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"cannot make an array of shape {shape!r}: {error}") from None
    if dtype == dtypes.string:
        array.fill(b"")
    return array
