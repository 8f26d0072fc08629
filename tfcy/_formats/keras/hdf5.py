"""Reads HDF5 with h5py, and never anything outside the file."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from tfcy import dtypes
from tfcy._core import memory
from tfcy._formats.keras import limits
from tfcy._ir.constant import Array
from tfcy.errors import DataLossError, InvalidArgumentError, NotFoundError, OpError

_BUILT_IN_FILTERS = (1, 2, 3, 32000)  # gzip, shuffle, fletcher32 and lzf. Others are plugins.
_HEAP = b"GCOL\x01\0\0\0"
_HEAP_ENTRY = struct.Struct("<H6xQ")  # A heap's own header has its size in the same place.
_H5PY_ERRORS = OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError


def _h5py() -> Any:
    try:
        import h5py  # type: ignore[import-untyped]
    except ImportError:
        raise NotFoundError(
            "Keras's files need h5py, which is not installed. Install it with: "
            "pip install 'tfcy[keras]'"
        ) from None
    return h5py


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OpError:
        raise
    except _H5PY_ERRORS as error:
        raise DataLossError(f"its HDF5 data is truncated or corrupt ({error!s:.200})") from None


class _CheckedStream:
    """Checks each heap of strings as HDF5 reads it, since a damaged one makes HDF5 loop forever."""

    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size = stream, size
        self.seek, self.tell, self.read = stream.seek, stream.tell, stream.read

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        if count >= _HEAP_ENTRY.size and memoryview(buffer)[: len(_HEAP)] == _HEAP:
            end = self.tell()
            self._check_heap(end - count)
            self.seek(end)
        return count

    def _check_heap(self, start: int) -> None:
        self.seek(start)
        _, size = _HEAP_ENTRY.unpack(self.read(_HEAP_ENTRY.size))
        entries, at = self.read(min(max(size - _HEAP_ENTRY.size, 0), self._size)), 0
        while at + _HEAP_ENTRY.size <= len(entries):
            number, size = _HEAP_ENTRY.unpack_from(entries, at)
            # Entry 0 is the free space, whose size includes its header.
            step = _HEAP_ENTRY.size + size + -size % 8 if number else size
            if not 0 < step <= len(entries) - at:
                raise OSError("a heap of strings is malformed")
            at += step


class File:
    """An open HDF5 file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.h5py = _h5py()
        self._size = stream.seek(0, os.SEEK_END)
        self._entries = self._bytes_read = 0
        with _reading():
            self._file = self.h5py.File(_CheckedStream(stream, self._size), "r")
            self.root = Group(self, self.h5py.h5g.open(self._file.id, b"/"), "")

    def close(self) -> None:
        self._file.close()

    def count_entry(self, path: str) -> None:
        self._entries += 1
        if self._entries > limits.MAX_ENTRIES or path.count("/") > limits.MAX_DEPTH:
            raise DataLossError(
                f"it has more than {limits.MAX_ENTRIES:,} entries, or nests them more than "
                f"{limits.MAX_DEPTH} deep"
            )

    def count_bytes(self, count: int) -> None:
        self._bytes_read += count
        limits.check_expansion(self._bytes_read, self._size)


class Group:
    def __init__(self, file: File, handle: Any, path: str) -> None:
        self._file, self._handle, self.path = file, handle, path

    def names(self) -> list[str]:
        names: list[bytes] = []
        with _reading():
            self._handle.links.iterate(names.append)
        return list(map(_text, names))

    def find(self, path: str) -> Group | Dataset | None:
        """Return what a path leads to. Each step must be a hard link."""
        found: Group | Dataset | None = self
        for name in filter(None, path.split("/")):
            found = found.child(name) if isinstance(found, Group) else None
        return found

    def child(self, name: str) -> Group | Dataset | None:
        h5py, path = self._file.h5py, f"{self.path}/{name}"
        self._file.count_entry(path)
        with _reading():
            key = name.encode("utf-8", "surrogateescape")
            if not self._handle.links.exists(key):
                return None
            if self._handle.links.get_info(key).type != h5py.h5l.TYPE_HARD:
                raise InvalidArgumentError(
                    f"{path!r:.200} is an external or a soft link, which tfcy never follows"
                )
            handle = h5py.h5o.open(self._handle, key)
            if isinstance(handle, h5py.h5d.DatasetID):
                return Dataset(self._file, handle, path)
        return Group(self._file, handle, path) if isinstance(handle, h5py.h5g.GroupID) else None

    def text(self, name: str) -> str | None:
        """Return an attribute that is one string."""
        value = self._attribute(name)
        return None if value is None else _text(value)

    def texts(self, name: str) -> list[str] | None:
        """Return an attribute that lists strings. Keras splits a long one into numbered parts."""
        parts = [self._attribute(name)]
        if parts[0] is None:
            parts = []
            while (part := self._attribute(f"{name}{len(parts)}")) is not None:
                parts.append(part)
        return [_text(item) for part in parts for item in np.ravel(part)] if parts else None

    def _attribute(self, name: str) -> Any:
        h5py = self._file.h5py
        with _reading():
            if not h5py.h5a.exists(self._handle, name.encode()):
                return None
            # HDF5 crashes as it converts a damaged type of variable length.
            kind = h5py.h5a.open(self._handle, name.encode()).get_type().get_class()
            if kind not in (h5py.h5t.STRING, h5py.h5t.FLOAT):  # An empty list is one of floats.
                raise TypeError(f"the attribute {name} holds no strings")
            value = h5py.Group(self._handle).attrs[name]
        return [] if isinstance(value, h5py.Empty) else value


class Dataset:
    def __init__(self, file: File, handle: Any, path: str) -> None:
        self._file, self._handle, self.path = file, handle, path
        self._check_storage()
        self.shape: tuple[int, ...] = handle.shape

    def read(self) -> Array:
        h5py = self._file.h5py
        with _reading():
            stored = self._handle.dtype
            is_bfloat16 = stored.kind == "V" and stored.itemsize == 2 and not stored.names
            is_text = h5py.check_string_dtype(stored) is not None
            if stored.kind not in "biufc" and not is_bfloat16 and not is_text:
                raise DataLossError(f"{self.path!r:.200} holds neither numbers nor strings")
            self._file.count_bytes(math.prod(self.shape) * stored.itemsize)
            if math.prod(self.shape) and not self._handle.get_storage_size():
                raise DataLossError(f"the values of {self.path!r:.200} were never written")
            if is_text:
                return np.array(h5py.Dataset(self._handle)[()], object)
            previous = memory.set_numpy_handler(memory.ALIGNED_HANDLER)
            try:
                array = np.empty(self.shape, stored.newbyteorder("="))
            finally:
                memory.set_numpy_handler(previous)
            if array.size:
                self._handle.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
        return array.view(dtypes.as_dtype("bfloat16")) if is_bfloat16 else array

    def _check_storage(self) -> None:
        """Refuse data in other files. HDF5 may open those even to tell the shape."""
        plist = self._handle.get_create_plist()
        if plist.get_layout() == self._file.h5py.h5d.VIRTUAL or plist.get_external_count():
            raise InvalidArgumentError(
                f"{self.path!r:.200} is stored in an external file, which tfcy never opens"
            )
        for i in range(plist.get_nfilters()):
            if (code := plist.get_filter(i)[0]) not in _BUILT_IN_FILTERS:
                raise InvalidArgumentError(
                    f"{self.path!r:.200} needs the HDF5 plugin {code}, which tfcy never loads"
                )


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    if not isinstance(value, str):
        raise DataLossError(f"it has {value!r:.100} in place of a string")
    return value
