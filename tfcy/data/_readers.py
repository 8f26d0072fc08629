"""Datasets of the records in files."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfcy import raw_ops as raw
from tfcy._tensor import Tensor
from tfcy._values.operators import Operand
from tfcy.building import scopes
from tfcy.building.values import Like
from tfcy.data import _damage
from tfcy.data._dataset import Dataset, count_of
from tfcy.data._elements import Element
from tfcy.errors import InvalidArgumentError

MAX_BUFFER_BYTES = 2**31 - 1
_DEFAULT_BUFFER_BYTES = 256 * 1024
_RECORD = Element.scalar("string")


class _FileDataset(Dataset):
    def __init__(
        self,
        filenames: Any,
        compression_type: str | None,
        buffer_size: Like,
        op: Callable[..., Any],
        is_whole: _damage.FramingCheck | None,
    ) -> None:
        compression = compression_type or ""
        if compression not in _damage.WINDOW_BITS:
            raise InvalidArgumentError(
                f"compression_type must be 'GZIP', 'ZLIB' or None, got {compression_type!r}"
            )
        size = (
            buffer_size
            if isinstance(buffer_size, Operand) or buffer_size
            else _DEFAULT_BUFFER_BYTES
        )
        size = count_of("buffer_size", size, 1, MAX_BUFFER_BYTES)
        open_files = partial(op, compression_type=compression, buffer_size=size)

        def read_through(name: bytes) -> None:
            next(iter(Dataset(open_files(name), _RECORD).filter(lambda _: False)), None)

        listed: Callable[[], list[bytes]] = list
        if isinstance(filenames, Dataset):
            source, listed = _open_each(filenames, open_files)
        else:
            if not isinstance(filenames, Operand) or type(filenames) is Tensor:
                filenames = _as_names(filenames)
                listed = filenames.copy
            with scopes.in_graph(scopes.graph_for([filenames, size])):
                source = Dataset(open_files(filenames), _RECORD)
        files = _damage.Files(listed, compression, read_through, is_whole)
        super().__init__(source._variant, _RECORD, [files])


def _open_each(
    names: Dataset, open_files: Callable[..., Any]
) -> tuple[Dataset, Callable[[], list[bytes]]]:
    """Return the records, and what lists the files opened so far.

    A table notes those, since another pass over `names` could give others.
    """
    if names._element != _RECORD:
        raise InvalidArgumentError(f"filenames must hold scalar strings, got {names}")
    opened = None if names._graph() else raw.AnonymousMutableHashTable("string", "float64")

    def open_one(name: Any) -> Any:
        if opened is not None:
            raw.LookupTableInsertV2(opened, name, raw.Timestamp())
        return open_files(name)

    def listed() -> list[bytes]:
        if opened is None:
            return []
        keys, times = raw.LookupTableExportV2(opened, "string", "float64")
        return keys.numpy()[np.argsort(times.numpy())].tolist()

    function = names._trace("open", open_one)
    return names._then(raw.FlatMapDataset, function.captured, f=function.definition), listed


def _as_names(filenames: Any) -> list[bytes]:
    if isinstance(filenames, Tensor | np.ndarray):
        filenames = np.asarray(filenames).ravel().tolist()
    try:
        is_one = isinstance(filenames, str | bytes | os.PathLike)
        names = list(map(os.fsencode, [filenames] if is_one else filenames))
    except TypeError:
        raise InvalidArgumentError(
            "filenames must be a path, a list of paths or a dataset of them"
        ) from None
    if any(b"\0" in name for name in names):
        raise InvalidArgumentError("filenames: a path cannot hold a NUL")
    return names


class TFRecordDataset(_FileDataset):
    """The records of TFRecord files, one file after the other.

    `filenames` is a path, a list or a dataset of them. `compression_type` may be 'GZIP' or 'ZLIB'.
    """

    def __init__(
        self, filenames: Any, compression_type: str | None = None, buffer_size: Like = None
    ) -> None:
        super().__init__(
            filenames, compression_type, buffer_size, raw.TFRecordDataset, _damage.whole_tf_records
        )


class TextLineDataset(_FileDataset):
    """The lines of text files, without their line ends. The arguments are `TFRecordDataset`'s."""

    def __init__(
        self, filenames: Any, compression_type: str | None = None, buffer_size: Like = None
    ) -> None:
        super().__init__(filenames, compression_type, buffer_size, raw.TextLineDataset, None)


class FixedLengthRecordDataset(_FileDataset):
    """The records of `record_bytes` each that stand between each file's header and footer."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: Like = None,
        compression_type: str | None = None,
    ) -> None:
        sizes = {
            "record_bytes": count_of("record_bytes", record_bytes, 1, MAX_BUFFER_BYTES),
            "header_bytes": count_of("header_bytes", header_bytes or 0, 0, MAX_BUFFER_BYTES),
            "footer_bytes": count_of("footer_bytes", footer_bytes or 0, 0, MAX_BUFFER_BYTES),
        }
        are_known = all(isinstance(size, int) for size in sizes.values())
        super().__init__(
            filenames,
            compression_type,
            buffer_size,
            partial(raw.FixedLengthRecordDatasetV2, **sizes),
            partial(_damage.whole_fixed_records, **sizes) if are_known else None,
        )
