"""Finds the damaged file behind a reader's error, or behind its early end.

TensorFlow's readers do not say in which file a record is corrupt. They also take a file that is cut
inside a record's header, or inside compressed data, for one that ends there.
"""

from __future__ import annotations

import dataclasses
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tfcy.building import scopes
from tfcy.errors import DataLossError, OpError, OutOfRangeError

WINDOW_BITS = {"": 0, "ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
_CHUNK_BYTES = 1 << 20
_LENGTH = struct.Struct("<Q")
_FRAME_BYTES = 16  # a TFRecord's length and its two checksums
_MOST_BYTES = 2**62
_MOST_REPEATS = 100_000  # a dataset of names may repeat them for ever

FramingCheck = Callable[["_Plain | _Inflated"], bool]
"""It tells whether a file's content ends where a record does."""


@dataclasses.dataclass(eq=False)
class Files:
    """The files of one reader. `read_through` reads one with TensorFlow's own checks."""

    names: Callable[[], Iterable[bytes]]
    compression: str
    read_through: Callable[[bytes], None]
    is_whole: FramingCheck | None
    checks_ends: bool = True
    checked: set[tuple[bytes, int]] = dataclasses.field(default_factory=set)

    def partly_read(self) -> Files:
        """Return them for a dataset that may end before it has read them all."""
        return dataclasses.replace(self, checks_ends=False)

    def explain(self, error: OpError) -> OpError:
        has_ends = self.checks_ends and bool(self.compression or self.is_whole)
        with scopes.lifted():
            if isinstance(error, DataLossError):
                return self._first_fault(self.read_through) or error
            if isinstance(error, OutOfRangeError) and has_ends:
                return self._first_fault(self._check_end) or error
        return error

    def _first_fault(self, check: Callable[[bytes], None]) -> DataLossError | None:
        for name in self._regular_files():
            try:
                check(name)
            except DataLossError as error:
                cause = error.message.rpartition("}} ")[2].partition("\n")[0]
                return DataLossError(f"cannot read {os.fsdecode(name)!r}: {cause}")
            except (OpError, OSError):  # it has gone, or the reader has reported that already
                continue
        return None

    def _regular_files(self) -> Iterator[bytes]:
        """A pipe cannot be read a second time."""
        seen: set[bytes] = set()
        for count, name in enumerate(self.names()):
            if count - len(seen) > _MOST_REPEATS:
                return
            if name not in seen and Path(os.fsdecode(name)).is_file():
                yield name
            seen.add(name)

    def _check_end(self, name: bytes) -> None:
        with Path(os.fsdecode(name)).open("rb") as stream:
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
            return  # TensorFlow ignores the rest too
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
