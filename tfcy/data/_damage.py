"""Finds the damaged file behind a reader's error, or behind its early end.

TensorFlow's readers do not say in which file a record is corrupt. They also take a file that is cut
inside a record's header, or inside compressed data, for one that ends there.
"""

from __future__ import annotations

import dataclasses
import itertools
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfcy.building import scopes
from tfcy.errors import DataLossError, Explainer, InternalError, OpError, OutOfRangeError

WINDOW_BITS = {"": 0, "ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
MOST_BYTES_CHECKED_FIRST = 256 << 20
_CHUNK_BYTES = 1 << 20
_LENGTH = struct.Struct("<Q")
_FRAME_BYTES = 16  # a TFRecord's length and its two checksums
_MOST_BYTES = 2**62

FramingCheck = Callable[["_Plain | _Inflated"], bool]
"""It tells whether a file's content ends where a record does."""


@dataclasses.dataclass(frozen=True)
class Files:
    """The files of one reader. `read_through` reads one with TensorFlow's own checks."""

    names: Callable[[], list[bytes]]
    compression: str
    read_through: Callable[[bytes], None]
    is_whole: FramingCheck | None
    checks_first: bool = False  # the end of a pass comes too late, or never
    checks_last: bool = True  # the end of a pass has read them all
    checked: set[tuple[bytes, int]] = dataclasses.field(default_factory=set)

    def changed(self, **changes: Any) -> Files:
        return dataclasses.replace(self, **changes)

    def begin_pass(self) -> Explainer:
        """Return what explains the errors of one iterator."""
        can_hide_cuts = bool(self.compression or self.is_whole)
        if self.checks_first and can_hide_cuts:
            sizes = itertools.accumulate(map(_size, names := self._regular_files()))
            count = sum(total <= MOST_BYTES_CHECKED_FIRST for total in sizes)
            if fault := next(_faults(names[:count], self._check_end), None):
                raise fault.error
        blamed: list[bytes] = []

        def explain(error: OpError) -> OpError:
            # A compressed file that is shorter than its header gives an InternalError.
            has_ended = isinstance(error, OutOfRangeError | InternalError)
            if isinstance(error, DataLossError):
                # After an error, a reader goes on with the next file.
                names = self._regular_files()
                start = names.index(blamed[-1]) + 1 if blamed and blamed[-1] in names else 0
                found = _faults(names[start:] + names[:start], self.read_through)
                fault = next((item for item in found if item.cause in error.message), None)
            elif has_ended and self.checks_last and can_hide_cuts:
                names = [name for name in self._regular_files() if name not in blamed]
                fault = next(_faults(names, self._check_end), None)
            else:
                return error
            if fault is None:
                return error
            blamed[:] = [*(name for name in blamed if name != fault.name), fault.name]
            return fault.error

        return explain

    def _regular_files(self) -> list[bytes]:
        """A pipe cannot be read a second time."""
        with scopes.lifted():
            return [name for name in dict.fromkeys(self.names()) if _path(name).is_file()]

    def _check_end(self, name: bytes) -> None:
        with _path(name).open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            if (name, size) in self.checked or not size:
                return
            bits = WINDOW_BITS[self.compression]
            content = _Inflated(stream, bits) if self.compression else _Plain(stream)
            if self.is_whole is None:
                content.size()
            elif not self.is_whole(content):
                raise DataLossError("its last record is truncated")
        self.checked.add((name, size))


class _Fault(NamedTuple):
    name: bytes
    cause: str

    @property
    def error(self) -> DataLossError:
        return DataLossError(f"cannot read {os.fsdecode(self.name)!r}: {self.cause}")


def _faults(names: list[bytes], check: Callable[[bytes], None]) -> Iterator[_Fault]:
    for name in names:
        try:
            with scopes.lifted():
                check(name)
        except DataLossError as error:
            yield _Fault(name, error.message.rpartition("}} ")[2].partition("\n")[0])
        except (OpError, OSError):  # it has gone, or the reader has reported that already
            continue


def _path(name: bytes) -> Path:
    return Path(os.fsdecode(name))


def _size(name: bytes) -> int:
    return _path(name).stat().st_size


class _Plain:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def read_at(self, position: int, count: int) -> bytes:
        self._stream.seek(position)
        return self._stream.read(count)

    def size(self) -> int:
        return os.fstat(self._stream.fileno()).st_size


class _Inflated:
    """It only goes forwards."""

    def __init__(self, stream: Any, window_bits: int) -> None:
        self._pieces = _inflated(stream, window_bits)
        self._held, self._end = b"", 0

    def read_at(self, position: int, count: int) -> bytes:
        while self._end < position + count and (piece := next(self._pieces, None)):
            self._held, self._end = self._held[-count:] + piece, self._end + len(piece)
        start = position - (self._end - len(self._held))
        return self._held[start : start + count]

    def size(self) -> int:
        return self._end + sum(map(len, self._pieces))


def _inflated(stream: Any, window_bits: int) -> Iterator[bytes]:
    """Yield pieces that are not empty. A GZIP file may hold several streams."""
    inflater, data = zlib.decompressobj(window_bits), b""
    while data := data or stream.read(_CHUNK_BYTES):
        if inflater.eof and (window_bits == zlib.MAX_WBITS or not data.strip(b"\0")):
            return  # what follows the data is for TensorFlow to judge
        if inflater.eof:
            inflater = zlib.decompressobj(window_bits)
        try:
            piece = inflater.decompress(data, _CHUNK_BYTES)
        except zlib.error as error:
            raise DataLossError(str(error)) from None
        data = inflater.unused_data or inflater.unconsumed_tail
        if piece:
            yield piece
    if not inflater.eof and (piece := inflater.flush()):
        yield piece
    if not inflater.eof:
        raise DataLossError("its compressed data is truncated")


def whole_tf_records(content: _Plain | _Inflated) -> bool:
    """Hop from length to length. The byte before each shows that the last record was all there."""
    found, start = b"\0" + content.read_at(0, _LENGTH.size), 0
    while len(found) > _LENGTH.size:
        start += _LENGTH.unpack_from(found, 1)[0] + _FRAME_BYTES
        found = content.read_at(start - 1, 1 + _LENGTH.size) if start < _MOST_BYTES else b""
    return len(found) == 1


def whole_fixed_records(
    content: _Plain | _Inflated, record_bytes: int, header_bytes: int, footer_bytes: int
) -> bool:
    body = content.size() - header_bytes - footer_bytes
    return body >= 0 and not body % record_bytes
