"""Reads the `.index` file of a V2 checkpoint, which says where each tensor's bytes are."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, TypedDict

from tfcy._formats.sorted_table import MalformedError, read_table
from tfcy._formats.tensor_slices import Box, shape_of, whole
from tfcy.errors import DataLossError, InvalidArgumentError

Piece = tuple[Box, int, int, int, int]
"""A stored part of a tensor: its box, then its shard, offset, size and masked checksum."""
Entry = tuple[int, tuple[int, ...], tuple[Piece, ...]]
"""A tensor's dtype code, shape and pieces. A tensor that was saved whole has one piece."""

LFS_POINTER = b"version https://git-lfs"
LFS_ADVICE = "is a Git LFS pointer. Fetch the real file with `git lfs pull`."
_VERSION = 1  # of the format
_LAST_DTYPE_CODE = 99  # Higher ones are reference types, which no stored tensor has.


class Index(TypedDict):
    """All that is needed to read a checkpoint's data, in a form that `marshal` can store."""

    shards: int
    byte_order: str  # '<' or '>'
    tensors: dict[str, Entry]


def read_index(data: bytes, subject: str) -> Index:
    """Parse and check the bytes of an `.index` file. `subject` names the file in errors."""
    if data.startswith(LFS_POINTER):
        raise DataLossError(f"{subject} {LFS_ADVICE}")
    try:
        return _index_of(read_table(data), subject)
    except MalformedError as error:
        raise DataLossError(f"{subject} is corrupt: {error}; copy or save it again") from None


def _index_of(table: dict[bytes, bytes], subject: str) -> Index:
    from tfcy import protos  # Reading with an index that is at hand needs no protobuf.

    try:
        header = protos._parse(table.pop(b"", b""), "BundleHeaderProto")
        entries = {key: protos._parse(value, "BundleEntryProto") for key, value in table.items()}
    except InvalidArgumentError as error:
        raise MalformedError(error.message) from None
    if header.num_shards < bool(entries) or header.endianness not in (header.LITTLE, header.BIG):
        raise MalformedError("its header is missing or invalid")
    if header.version.min_consumer > _VERSION or _VERSION in header.version.bad_consumers:
        raise DataLossError(f"{subject} is in a newer format than tfcy reads, or is corrupt")
    tensors = {}
    slice_keys: set[bytes] = set()
    for key in entries:
        name = key.decode("utf-8", "surrogateescape")
        try:
            tensors[name] = _entry(key, entries, header.num_shards, slice_keys)
        except MalformedError as error:
            raise MalformedError(f"the tensor {name!r} {error}") from None
    for key in slice_keys:
        del tensors[key.decode("utf-8", "surrogateescape")]
    _check_apart(tensors)
    byte_order = ">" if header.endianness == header.BIG else "<"
    return Index(shards=header.num_shards, byte_order=byte_order, tensors=tensors)


def _entry(key: bytes, entries: dict[bytes, Any], shards: int, slice_keys: set[bytes]) -> Entry:
    """Describe a tensor, and add the keys under which its slices are stored to `slice_keys`."""
    entry = entries[key]
    shape = _shape(entry)
    if not 0 < entry.dtype <= _LAST_DTYPE_CODE:
        raise MalformedError(f"has the invalid dtype {entry.dtype}")
    if not entry.slices:
        return entry.dtype, shape, (_piece(entry, whole(shape), shards),)
    pieces = []
    for stored in entry.slices:
        extents = [(e.start, e.length if e.HasField("length") else -1) for e in stored.extent]
        if len(extents) != len(shape):
            raise MalformedError("has a slice of another rank")
        box = tuple(
            (0, size) if length == -1 else (start, start + length)
            for (start, length), size in zip(extents, shape, strict=True)
        )
        if not all(0 <= a <= b <= size for (a, b), size in zip(box, shape, strict=True)):
            raise MalformedError("has a slice that lies outside it")
        slice_key = _slice_key(key, extents)
        part = entries.get(slice_key)
        if part is None or slice_key in slice_keys:
            raise MalformedError("has a slice that is missing, or is listed twice")
        if part.slices or part.dtype != entry.dtype or _shape(part) != shape_of(box):
            raise MalformedError("has a slice of the wrong dtype or shape")
        slice_keys.add(slice_key)
        pieces.append(_piece(part, box, shards))
    return entry.dtype, shape, tuple(sorted(pieces))


def _shape(entry: Any) -> tuple[int, ...]:
    shape = tuple([dim.size for dim in entry.shape.dim])
    if entry.shape.unknown_rank or min(shape, default=0) < 0 or len(shape) > 254:
        raise MalformedError("has an invalid shape")
    return shape


def _piece(entry: Any, box: Box, shards: int) -> Piece:
    # A merge leaves out the data files that hold no bytes, and does not count them.
    if entry.offset < 0 or entry.size < 0 or (entry.size and not 0 <= entry.shard_id < shards):
        raise MalformedError("has an invalid shard, offset or size")
    return box, entry.shard_id, entry.offset, entry.size, entry.crc32c


def _check_apart(tensors: dict[str, Entry]) -> None:
    """Check that no bytes are used twice, so that the tensors are no larger than their files."""
    spans = sorted(
        (shard, offset, offset + size, name)
        for name, (_, _, pieces) in tensors.items()
        for _, shard, offset, size, _ in pieces
        if size
    )
    for (shard, _, end, name), (next_shard, start, _, next_name) in pairwise(spans):
        if shard == next_shard and start < end:
            raise MalformedError(f"the data of {name!r} overlaps that of {next_name!r}")


def _slice_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """Return the key of a slice's own entry, in TensorFlow's OrderedCode.

    It holds a zero, the tensor's name, its rank, and the start and length along each axis.
    """
    escaped = b"\xff\0".join(part.replace(b"\0", b"\0\xff") for part in name.split(b"\xff"))
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + escaped + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """Encode a signed number in N bytes, of which the first N bits are the opposite of its sign."""
    size = max(number, ~number).bit_length() // 7 + 1
    marks = ((1 << size) - 1) << 7 * size
    return ((number % (1 << 8 * size)) ^ marks).to_bytes(size, "big")
