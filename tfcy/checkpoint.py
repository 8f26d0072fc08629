"""Reading checkpoints, one tensor at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._formats import checkpoints, sources
from tfcy._formats.bundle import Bundle, Index, read_index
from tfcy._formats.checkpoints import Prefix
from tfcy._messages import NamedItems
from tfcy.errors import NotFoundError, OpError, PermissionDeniedError, _in_context
from tfcy.lazy import LazyTensor

_Listed = tuple[str, int, tuple[int, ...], Callable[[], np.ndarray[Any, Any]]]


def load_checkpoint(prefix: str | os.PathLike[str]) -> Mapping[str, LazyTensor]:
    """List the tensors of a checkpoint, without reading their data yet.

    This needs TensorFlow only for the V1 format, which has no `.index` file.

    Parameters
    ----------
    prefix : str or path-like
        The checkpoint's prefix, one of its files, a training folder or a SavedModel. A training
        folder gives its latest checkpoint.

    Returns
    -------
    mapping of str to LazyTensor
        The tensors, sorted by name. Each is read from disk whenever its data is needed.

    Raises
    ------
    tfcy.errors.NotFoundError
        If there is no checkpoint at `prefix`.
    tfcy.errors.DataLossError
        If the checkpoint's index is corrupt. Corrupt data raises this when its tensor is read.

    Examples
    --------
    >>> weights = tfcy.load_checkpoint("examples/digits/model")
    >>> kernel = weights["variables/2/.ATTRIBUTES/VARIABLE_VALUE"]
    >>> kernel.shape, kernel.dtype
    ((64, 10), dtype('float32'))
    >>> kernel.numpy()[0].shape  # only this reads the data
    (10,)
    """
    path = _find_prefix(sources.as_path(prefix))
    listed = _list_v2(path) if path.file(".index").is_file() else _list_v1(path)
    tensors = {
        name: LazyTensor(read, dtypes._from_code(code), shape, name=name)
        for name, code, shape, read in listed
    }
    return NamedItems(tensors, "the checkpoint has no tensor")


def _find_prefix(path: Path) -> Prefix:
    if path.is_dir():
        candidates = [Prefix(path / "variables", "variables"), checkpoints.latest(path)]
        indexes = list(path.glob("*.index"))
        if len(indexes) == 1:
            candidates.append(Prefix.of_file(indexes[0]))
    else:
        candidates = [Prefix.of_file(path), Prefix.of(path)]
    for candidate in candidates:
        if candidate and candidate.exists():
            return candidate
    raise NotFoundError(
        f"there is no checkpoint at {str(path)!r}; give the path of its .index file"
    )


def _list_v2(prefix: Prefix) -> Iterator[_Listed]:
    file = prefix.file(".index")
    try:
        index = read_index(file.read_bytes(), repr(str(file)))
    except OpError as error:
        raise _in_context(error, "cannot read the checkpoint") from None
    except PermissionError as error:
        raise PermissionDeniedError(f"cannot read the checkpoint: {error}") from None
    for name, (code, shape, _) in index["tensors"].items():
        yield name, code, shape, partial(_read_v2, prefix, index, name)


def _read_v2(prefix: Prefix, index: Index, name: str) -> np.ndarray[Any, Any]:
    with Bundle(prefix, index) as bundle:
        return bundle.read(name)


def _list_v1(prefix: Prefix) -> Iterator[_Listed]:
    pattern = checkpoints.Pattern(prefix)
    # These are imported here so that a V2 checkpoint loads nothing of TensorFlow's side.
    from tfcy._tensorflow import runtime
    from tfcy._tensorflow.checkpoint import CheckpointReader
    from tfcy._values.fetch import take_array

    def read(name: str) -> np.ndarray[Any, Any]:
        try:
            return take_array(reader.read(name))
        except OpError as error:
            raise _in_context(error, f"cannot read {name!r} from {str(pattern.prefix)!r}") from None

    runtime.load_for(f"the checkpoint {str(prefix)!r} has no .index file, so reading it as V1")
    try:
        reader = CheckpointReader(pattern)
    except OpError as error:
        raise _in_context(error, f"cannot read the checkpoint {str(prefix)!r}") from None
    for name, code, shape in reader.entries():
        yield name, code, shape, partial(read, name)
