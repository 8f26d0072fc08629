"""Reads LevelDB's table format, in which a checkpoint's index is stored.

A table is a series of blocks of sorted keys and values. One more block lists those blocks, and a
footer points to that one.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfcy._formats import checksums

_MAGIC = b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # After a block come its kind of compression and its checksum.
_PLAIN, _SNAPPY = 0, 1
# A key is stored as its difference from the last one. TensorFlow stores every 16th key whole.
_MAX_KEY_BYTES_PER_BYTE = 32


class MalformedError(Exception):
    """The bytes break a rule of their format. Whoever knows the file's name reports it."""


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Return the number that is stored at `at` in groups of seven bits, and where it ends."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise MalformedError("a number has no end")


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Return a table's keys and values, in order, after checking every block's checksum."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise MalformedError("it does not end as an index does, so it may be truncated")
    footer = data[-_FOOTER_BYTES:]
    metadata, at = _read_place(footer, 0)
    _read_block(data, metadata)  # TensorFlow leaves it empty, but damage to it is still damage.
    listing, _ = _read_place(footer, at)
    table: dict[bytes, bytes] = {}
    last_key, last_end = None, 0
    for _, pointer in _entries(_read_block(data, listing)):
        place, _ = _read_place(pointer, 0)
        if place.start < last_end:
            raise MalformedError("its blocks overlap")
        last_end = place.stop + _TRAILER_BYTES
        for key, value in _entries(_read_block(data, place)):
            if last_key is not None and key <= last_key:
                raise MalformedError("its names are out of order")
            table[key], last_key = value, key
    return table


def _read_place(data: bytes, at: int) -> tuple[slice, int]:
    """Read the offset and the size of a block."""
    offset, at = read_varint(data, at)
    size, at = read_varint(data, at)
    return slice(offset, offset + size), at


def _read_block(data: bytes, place: slice) -> bytes:
    end = place.stop
    if end + _TRAILER_BYTES > len(data) - _FOOTER_BYTES:
        raise MalformedError("a block lies outside the file")
    block, compression = data[place], data[end : end + 1]
    crc = checksums.extend(checksums.extend(0, block), compression)
    if checksums.masked(crc) != int.from_bytes(data[end + 1 : end + _TRAILER_BYTES], "little"):
        raise MalformedError("a block does not match its checksum")
    if compression[0] not in (_PLAIN, _SNAPPY):
        raise MalformedError(f"a block has the unknown compression {compression[0]}")
    return _decompress(block) if compression[0] == _SNAPPY else block


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # A block ends with the offsets of its whole keys and their count, which only a search needs.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    allowance = _MAX_KEY_BYTES_PER_BYTE * len(block)
    key, at = b"", 0
    while at < end:
        shared, at = read_varint(block, at)
        own, at = read_varint(block, at)
        size, at = read_varint(block, at)
        allowance -= shared
        if shared > len(key) or allowance < 0 or at + own + size > end:
            raise MalformedError("an entry does not fit its block")
        key = key[:shared] + block[at : at + own]
        at += own + size
        yield key, block[at - size : at]
    if end < 0:
        raise MalformedError("a block is too short")


def _decompress(data: bytes) -> bytes:
    """Decode Snappy, with which TensorFlow 1 compressed its indexes at first.

    Each piece is literal bytes, or a copy of at most 64 earlier ones. So the result is at most 22
    times as large as `data`, whatever size it claims.
    """
    size, at = read_varint(data, 0)
    result = bytearray()
    while at < len(data):
        kind, length = data[at] & 3, (data[at] >> 2) + 1
        width = (max(length - 60, 0), 1, 2, 4)[kind]
        number = int.from_bytes(data[at + 1 : at + 1 + width], "little")
        at += 1 + width
        if kind == 0:
            length = number + 1 if width else length
            result += data[at : at + length]
            at += length
            continue
        if kind == 1:  # The first byte also holds the high bits of the distance.
            high, low = divmod(length - 1, 8)
            length, number = low + 4, high << 8 | number
        if not 0 < number <= len(result):
            raise MalformedError("a compressed block refers to bytes before its start")
        start = len(result) - number
        result += (result[start : start + length] * -(-length // number))[:length]
    if at != len(data) or len(result) != size:
        raise MalformedError("a compressed block has the wrong size")
    return bytes(result)
