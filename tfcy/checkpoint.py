"""Reading checkpoints, one tensor at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._formats import checkpoints, sources
from tfcy._formats.checkpoints import Prefix
from tfcy._messages import NamedItems
from tfcy._tensorflow.checkpoint import CheckpointReader
from tfcy._values.fetch import take_array
from tfcy.errors import InvalidArgumentError, NotFoundError, OpError, _in_context
from tfcy.lazy import LazyTensor


def load_checkpoint(prefix: str | os.PathLike[str]) -> Mapping[str, LazyTensor]:
    """List the tensors of a checkpoint, without reading their data yet.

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
    pattern = checkpoints.Pattern(path)
    try:
        reader = CheckpointReader(pattern)
    except OpError as error:
        raise _in_context(error, f"cannot read the checkpoint {str(path)!r}") from None
    tensors = {}
    for name, code, shape in reader.entries():
        dtype = dtypes._from_code(code)
        read = partial(_read, reader, pattern, name, dtype)
        tensors[name] = LazyTensor(read, dtype, shape, name=name)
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


def _read(
    reader: CheckpointReader, pattern: checkpoints.Pattern, name: str, dtype: np.dtype[Any]
) -> np.ndarray[Any, Any]:
    if dtype in (dtypes.resource, dtypes.variant):
        raise InvalidArgumentError(f"{name!r} is a {dtypes._name(dtype)}, which no array can hold")
    try:
        return take_array(reader.read(name))
    except OpError as error:
        raise _in_context(error, f"cannot read {name!r} from {str(pattern.prefix)!r}") from None
