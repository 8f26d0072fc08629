"""Reads the tensors of a V2 checkpoint, which TensorFlow calls a bundle, without TensorFlow.

Files are read and never mapped, because reading the mapping of a file that was cut raises a signal.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfcy import dtypes
from tfcy._core import memory
from tfcy._formats import checksums, tensor_slices
from tfcy._formats.bundle_index import LFS_ADVICE, LFS_POINTER, Entry, Index, Piece, read_index
from tfcy._formats.sorted_table import MalformedError, read_varint
from tfcy._formats.tensor_slices import Box, common, count, shape_of, within
from tfcy.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    _in_context,
)

if TYPE_CHECKING:
    from tfcy._formats.checkpoints import Prefix

__all__ = ["Bundle", "Index", "read_index"]

Array = np.ndarray[Any, Any]

_CHUNK_BYTES = 4 << 20
_MAX_OPEN_FILES = 32
_CHECKSUM_BYTES = 4
_OPAQUE = dtypes._CODES["resource"], dtypes._CODES["variant"]
_NATIVE_ORDER = "<" if sys.byteorder == "little" else ">"


class Bundle:
    """The tensors that an index describes. Threads may share it.

    Every read is checked against the index's checksums. So if the files were replaced after the
    index was read, a read gives the old value or an error.
    """

    def __init__(self, prefix: Prefix, index: Index) -> None:
        self._prefix = prefix
        self._index = index
        self._files: dict[int, _DataFile] | None = {}

    def __enter__(self) -> Bundle:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the data files. One that another thread is reading closes after that read."""
        self._files = None

    def __contains__(self, name: object) -> bool:
        return name in self._index["tensors"]

    def names(self) -> list[str]:
        return list(self._index["tensors"])

    def describe(self, name: str) -> tuple[int, tuple[int, ...]]:
        """Return a tensor's dtype code and its whole shape."""
        return self._entry(name)[:2]

    def fingerprint(self, name: str) -> Hashable:
        """Return a value that is the same for equal tensors that are stored in the same slices.

        It rests on 32-bit checksums, so tensors that share one are not proven to be equal.
        """
        code, shape, pieces = self._entry(name)
        return code, shape, tuple([(box, checksum) for box, _, _, _, checksum in pieces])

    def read(self, name: str, part: str = "") -> Array:
        """Return a tensor as a new, aligned array, or the slice that RestoreV2 calls `part`."""
        code, shape, pieces = self._entry(name)
        try:
            dtype, wanted = dtypes._from_code(code), tensor_slices.parse(part, shape)
            if code in _OPAQUE:
                raise InvalidArgumentError(
                    f"it is a {dtypes._name(dtype)}, which no array can hold"
                )
            if len(pieces) == 1 and pieces[0][0] == wanted and 0 not in shape:
                result = self._read_piece(pieces[0], dtype)
            else:
                result = self._assemble(wanted, pieces, dtype)
        except OpError as error:
            raise _in_context(error, f"cannot read {name!r} from {str(self._prefix)!r}") from None
        _make_native(result, self._index["byte_order"])
        return result

    def _entry(self, name: str) -> Entry:
        if name not in self:
            raise NotFoundError(f"the checkpoint {str(self._prefix)!r} has no tensor {name!r}")
        return self._index["tensors"][name]

    def _read_piece(self, piece: Piece, dtype: np.dtype[Any]) -> Array:
        file = self._file_holding(piece, dtype)
        result = _empty(shape_of(piece[0]), dtype)
        if dtype.hasobject:
            result.reshape(-1)[:] = _read_strings(file, piece, self._index["byte_order"])
        else:
            _read_numbers(file, piece, piece[0], result)
        return result

    def _assemble(self, wanted: Box, pieces: tuple[Piece, ...], dtype: np.dtype[Any]) -> Array:
        needed = [piece for piece in pieces if count(common(piece[0], wanted))]
        for piece in needed:  # Only then is the array known to be no larger than its files.
            self._file_holding(piece, dtype)
        parts = [common(piece[0], wanted) for piece in needed]
        if sum(map(count, parts)) < count(wanted):
            raise DataLossError("some of its slices are missing")
        result = _empty(shape_of(wanted), dtype)
        if not tensor_slices.is_tiled(wanted, parts):
            raise DataLossError("its slices overlap")
        for piece, part in zip(needed, parts, strict=True):
            target = result[within(part, wanted)]
            if dtype.hasobject:
                target[...] = self._read_piece(piece, dtype)[within(part, piece[0])]
            else:
                _read_numbers(self._file(piece[1]), piece, part, target)
        return result

    def _file_holding(self, piece: Piece, dtype: np.dtype[Any]) -> _DataFile:
        """Return a piece's file, after checking that it has enough bytes for the piece's shape."""
        box, shard, offset, size, _ = piece
        if dtype.hasobject:
            fits = size >= count(box) + _CHECKSUM_BYTES
        else:
            fits = size == count(box) * dtype.itemsize
        if not fits:
            raise DataLossError(f"the index gives {size} bytes for the shape {shape_of(box)}")
        file = self._file(shard)
        file.check_reaches(offset + size)
        return file

    def _file(self, shard: int) -> _DataFile:
        files = self._files
        if files is None:
            raise FailedPreconditionError("the checkpoint is closed")
        if (file := files.get(shard)) is None:
            if len(files) >= _MAX_OPEN_FILES:
                files.clear()
            path = f"{self._prefix}.data-{shard:05}-of-{self._index['shards']:05}"
            file = files[shard] = _DataFile(path)
        return file


class _DataFile:
    """An open data file, which closes when its last user lets go of it."""

    _descriptor = -1

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not block.
            status = os.fstat(self._descriptor)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(f"the data file {path!r} is missing") from None
        except OSError as error:
            raise self._unreadable(error) from None
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else 0

    def __del__(self, close: Any = os.close) -> None:  # `os` may be gone when Python exits.
        if self._descriptor >= 0:
            close(self._descriptor)

    def check_reaches(self, end: int) -> None:
        if end > self._size:
            raise self.damaged(f"it has {self._size} bytes, and the tensor ends at byte {end}")

    def read_into(self, target: Array, offset: int, crc: int = 0) -> int:
        """Fill a vector of bytes from `offset` on, and return `crc` extended by them."""
        done = 0
        while done < len(target):
            chunk = target[done : done + _CHUNK_BYTES]
            try:
                size = os.preadv(self._descriptor, [chunk.data], offset + done)
            except OSError as error:
                raise self._unreadable(error) from None
            if not size:
                raise self.damaged(f"it ends before byte {offset + len(target)}")
            crc = checksums.extend(crc, chunk[:size])
            done += size
        return crc

    def check_sum(self, crc: int, stored: int) -> None:
        if checksums.masked(crc) != stored:
            raise self.damaged("the tensor does not match its checksum")

    def damaged(self, reason: str) -> DataLossError:
        try:
            head = os.pread(self._descriptor, len(LFS_POINTER), 0)
        except OSError:
            head = b""
        if head == LFS_POINTER:
            return DataLossError(f"{self._path!r} {LFS_ADVICE}")
        return DataLossError(f"{self._path!r} is truncated, corrupt or was replaced: {reason}")

    def _unreadable(self, error: OSError) -> OpError:
        kind = PermissionDeniedError if isinstance(error, PermissionError) else DataLossError
        return kind(f"{self._path!r} cannot be read: {error.strerror}")


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    previous = memory.set_numpy_handler(memory.ALIGNED_HANDLER)
    try:
        return np.empty(shape, dtype)
    except ValueError:
        raise DataLossError(f"no array can have its shape, {shape}") from None
    finally:
        memory.set_numpy_handler(previous)


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _read_numbers(file: _DataFile, piece: Piece, part: Box, target: Array) -> None:
    """Read `part` of a piece into `target`. The checksum needs the rest to be read too."""
    box, _, offset, _, checksum = piece
    if part == box and target.flags.c_contiguous:
        file.check_sum(file.read_into(_bytes_of(target), offset), checksum)
        return
    scratch = np.empty(min(count(box), _CHUNK_BYTES // target.itemsize), target.dtype)
    crc = 0
    for run in tensor_slices.runs(box, len(scratch)):
        values = scratch[: count(run)].reshape(shape_of(run))
        crc = file.read_into(_bytes_of(values), offset, crc)
        offset += values.nbytes
        if count(shared := common(run, part)):
            target[within(shared, part)] = values[within(shared, run)]
    file.check_sum(crc, checksum)


def _read_strings(file: _DataFile, piece: Piece, byte_order: str) -> list[bytes]:
    """Read a piece that holds each string's length, a checksum of the lengths, and the strings."""
    box, _, offset, size, checksum = piece
    stored = np.empty(size, np.uint8)
    file.read_into(stored, offset)
    data = stored.tobytes()
    del stored
    total = count(box)
    lengths, at = list(data[:total]), total
    if not data[:total].isascii():
        at = 0
        try:
            for i in range(total):
                lengths[i], at = read_varint(data, at)
        except MalformedError as error:
            raise file.damaged(str(error)) from None
    if at + _CHECKSUM_BYTES + sum(lengths) != size:
        raise file.damaged("the strings' lengths do not add up")
    crc = checksums.extend(0, _as_checksummed(lengths, byte_order))
    file.check_sum(checksums.extend(crc, memoryview(data)[at:]), checksum)
    at += _CHECKSUM_BYTES
    return [data[at : (at := at + length)] for length in lengths]


def _as_checksummed(lengths: list[int], byte_order: str) -> bytes:
    """Return the lengths as the checksum covers them: in four bytes each, or eight if need be."""
    if max(lengths) < 1 << 32:
        return np.array(lengths, f"{byte_order}u4").tobytes()
    return b"".join(np.array(n, f"{byte_order}u{8 if n >> 32 else 4}").tobytes() for n in lengths)


def _make_native(array: Array, byte_order: str) -> None:
    """Turn stored values into valid ones of this machine, in place."""
    if array.dtype.kind == "b":
        np.minimum(_bytes_of(array), 1, out=_bytes_of(array))
    elif byte_order != _NATIVE_ORDER and not array.dtype.hasobject:
        width = array.itemsize // 2 if array.dtype.kind == "c" else array.itemsize
        _bytes_of(array).view(f"u{width}").byteswap(inplace=True)
