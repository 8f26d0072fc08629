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
from tfcy._libtf.checkpoint import CheckpointReader
from tfcy._messages import NamedItems
from tfcy._values.fetch import take_array
from tfcy.errors import InvalidArgumentError, NotFoundError, OpError, _in_context
from tfcy.lazy import LazyTensor


def load_checkpoint(prefix: str | os.PathLike[str]) -> Mapping[str, LazyTensor]:
    """List a checkpoint's tensors by name. Each is read from disk when its data is needed.

    `prefix` may also be one of the checkpoint's files, a training folder or a SavedModel.
    """
    path = _find_prefix(sources.as_path(prefix))
    pattern = checkpoints.Pattern(path)
    try:
        reader = CheckpointReader(pattern)
    except OpError as error:
        raise _in_context(error, f"cannot read the checkpoint {str(path)!r}") from None
    tensors = {
        name: LazyTensor(partial(_read, reader, pattern, name, dtype), dtype, shape, name=name)
        for name, code, shape in reader.entries()
        for dtype in [dtypes._from_code(code)]
    }
    return NamedItems(tensors, "the checkpoint has no tensor")


def _find_prefix(path: Path) -> Prefix:
    if path.is_dir():
        indexes = list(map(Prefix.behind, path.glob("*.index")))
        candidates = [
            Prefix(path / "variables", "variables"),
            checkpoints.latest(path),
            *(indexes if len(indexes) == 1 else ()),
        ]
    else:
        candidates = [Prefix.behind(path), Prefix.of(path)]
    for candidate in candidates:
        if candidate and candidate.exists():
            return candidate
    raise NotFoundError(
        f"there is no checkpoint at {str(path)!r}; give the path of its .index file"
    )


def _read(
    reader: CheckpointReader, path: checkpoints.Pattern, name: str, dtype: np.dtype[Any]
) -> np.ndarray[Any, Any]:
    if dtype in (dtypes.resource, dtypes.variant):
        raise InvalidArgumentError(f"{name!r} is a {dtypes._name(dtype)}, which no array can hold")
    try:
        return take_array(reader.read(name))
    except OpError as error:
        raise _in_context(error, f"cannot read {name!r} from {str(path.prefix)!r}") from None
