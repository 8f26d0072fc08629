"""Reads TFRecord files without TensorFlow.

A record is its length, the checksum of that, its bytes, and the checksum of those.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from tfcy._formats.checksums import extend, masked
from tfcy.errors import DataLossError

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_CHUNK_BYTES = 1 << 20
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def read_records(path: Path) -> Generator[bytes, None, None]:
    """Yield the records of a plain, GZIP or ZLIB file. Raise where it is cut or damaged."""
    with path.open("rb") as stream:
        start = stream.read(_HEADER.size)
        chunks: Iterator[bytes] = chain([start], iter(partial(stream.read, _CHUNK_BYTES), b""))
        yield from _split(_inflate(chunks) if _is_compressed(start) else chunks)


def _is_compressed(start: bytes) -> bool:
    if len(start) == _HEADER.size and _HEADER.unpack(start)[1] == masked(extend(0, start[:8])):
        return False
    is_zlib = len(start) > 1 and start[0] % 16 == 8 and (start[0] << 8 | start[1]) % 31 == 0
    return is_zlib or start.startswith(b"\x1f\x8b")


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unpack one compressed stream, or several that were joined."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        for packed in chunks:
            while packed:
                if inflater.eof:
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                yield inflater.decompress(packed, _CHUNK_BYTES)
                packed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error as error:
        raise DataLossError(f"its compressed data is damaged: {error}") from None
    if not inflater.eof:
        raise DataLossError("its compressed data is truncated")


def _split(chunks: Iterator[bytes]) -> Iterator[bytes]:
    parts, missing, number = [], _HEADER.size, 0
    checksums: dict[int, int] = {}  # Those of the lengths, which often repeat.
    for chunk in chunks:
        parts.append(chunk)
        if (missing := missing - len(chunk)) > 0:
            continue
        data, at = b"".join(parts), 0
        size = len(data)
        checksums.clear()
        while (missing := (start := at + _HEADER.size) - size) <= 0:
            length, stored = _HEADER.unpack_from(data, at)
            if length not in checksums:
                checksums[length] = masked(extend(0, data[at : at + 8]))
            if stored != checksums[length]:
                raise DataLossError(f"record {number} is corrupted: its length has been changed")
            end = start + length
            if (missing := end + _FOOTER.size - size) > 0:
                break
            record = data[start:end]
            if _FOOTER.unpack_from(data, end)[0] != masked(extend(0, record)):
                raise DataLossError(f"record {number} is corrupted: it does not match its checksum")
            yield record
            at, number = end + _FOOTER.size, number + 1
        parts = [data[at:]]
    if any(parts):
        raise DataLossError(f"record {number} is truncated")
