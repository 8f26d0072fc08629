"""Arrays that TensorFlow can use without a copy, and the counters that show when it did not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from tfcy import dtypes
from tfcy._core import memory
from tfcy._platform import stats as _stats
from tfcy._values import ownership
from tfcy.errors import InvalidArgumentError

_Shape = SupportsIndex | Sequence[SupportsIndex]


class Stats(NamedTuple):
    """The counters of the whole process, from `tfcy.stats`.

    Attributes
    ----------
    bytes_copied : int
        The bytes copied so far between Python's memory and a model's. It only grows.
    live_tensors : int
        The tensors that tfcy owns now. Most of them hold results.
    pinned_arrays : int
        The arrays that are kept alive because a tensor uses their memory.
    live_handles : int
        The graphs, open sessions and other C objects that tfcy owns now.
    staging_bytes : int
        The memory that is kept for the next large input that needs a copy.

    Examples
    --------
    >>> tfcy.stats()
    Stats(bytes_copied=..., live_tensors=..., pinned_arrays=..., live_handles=..., ...)
    """

    bytes_copied: int
    live_tensors: int
    pinned_arrays: int
    live_handles: int
    staging_bytes: int


def stats() -> Stats:
    """Return the process's counters of copies and of live objects.

    Compare them before and after some code to find a copy or a leak.

    Returns
    -------
    named tuple
        It has the fields `bytes_copied`, `live_tensors`, `pinned_arrays`, `live_handles` and
        `staging_bytes`.

    Examples
    --------
    >>> array = tfcy.zeros(1000)
    >>> before = tfcy.stats().bytes_copied
    >>> shared = tfcy.Tensor(array)
    >>> tfcy.stats().bytes_copied - before
    0
    >>> copied = tfcy.Tensor(array, copy=True)
    >>> tfcy.stats().bytes_copied - before
    4000
    """
    ownership.release_arrays()
    return Stats(**_stats.read_counters())


@contextmanager
def aligned_allocator() -> Iterator[None]:
    """Make NumPy allocate aligned arrays in a `with` block, so that feeding them needs no copy.

    This affects only the current thread or asyncio task. The arrays stay valid after the block.

    Yields
    ------
    None
        The block needs no `as`.

    Examples
    --------
    >>> with tfcy.aligned_allocator():
    ...     batch = np.stack([np.ones((8, 8), np.float32)] * 32)
    >>> batch.ctypes.data % 64
    0
    """
    previous = memory.set_numpy_handler(memory.ALIGNED_HANDLER)
    try:
        yield
    finally:
        memory.set_numpy_handler(previous)


def empty(shape: _Shape, dtype: object = np.float32) -> np.ndarray[Any, Any]:
    """Return an uninitialized array that can be fed without a copy.

    Parameters
    ----------
    shape : int or sequence of int
        The array's shape.
    dtype : dtype-like, default float32
        The type of its elements. An array of strings starts with empty ones.

    Returns
    -------
    numpy.ndarray
        A C-contiguous array whose memory is aligned to 64 bytes.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If the shape is invalid, or TensorFlow has no such dtype.

    Examples
    --------
    >>> batch = tfcy.empty((32, 8, 8))
    >>> batch.dtype, batch.ctypes.data % 64
    (dtype('float32'), 0)
    """
    return _allocate(np.empty, shape, dtype)


def zeros(shape: _Shape, dtype: object = np.float32) -> np.ndarray[Any, Any]:
    """Return an array of zeros that can be fed without a copy.

    Parameters
    ----------
    shape : int or sequence of int
        The array's shape.
    dtype : dtype-like, default float32
        The type of its elements. An array of strings starts with empty ones.

    Returns
    -------
    numpy.ndarray
        A C-contiguous array whose memory is aligned to 64 bytes.

    Raises
    ------
    tfcy.errors.InvalidArgumentError
        If the shape is invalid, or TensorFlow has no such dtype.

    Examples
    --------
    >>> tfcy.zeros(3, np.int32)
    array([0, 0, 0], dtype=int32)
    """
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
