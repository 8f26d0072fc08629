"""Unpacks the body of a request that has a Content-Encoding."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

from tfcy.errors import InvalidArgumentError

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
_PART_BYTES = 1 << 20


def coding_of(content_encoding: str) -> str | None:
    """Return the coding that a header names, or None if the body is not compressed."""
    codings = [name.strip() for name in content_encoding.lower().split(",")]
    codings = [name for name in codings if name not in ("", "identity")]
    if len(codings) > 1 or (codings and codings[0] not in _WINDOW_BITS):
        raise InvalidArgumentError("the Content-Encoding must be gzip or deflate")
    return codings[0] if codings else None


def unpack(body: bytes, coding: str) -> Iterator[bytes]:
    """Yield a body's content in parts, so that the caller can stop at its limits."""
    stream = zlib.decompressobj(_WINDOW_BITS[coding])
    used = 0
    while not stream.eof:
        # zlib copies the input that it leaves over, so it gets little at a time.
        given = memoryview(body)[used : used + _PART_BYTES]
        try:
            part = stream.decompress(given, _PART_BYTES)
        except zlib.error as error:
            raise InvalidArgumentError(f"the body is not {coding}: {error}") from None
        if not given and not part:
            break
        used += len(given) - len(stream.unused_data or stream.unconsumed_tail)
        yield part
    if not stream.eof or used < len(body):
        raise InvalidArgumentError(f"the body is not one whole {coding} stream")
