"""Writes checkpoints: sound ones through TensorFlow, and unusual indexes by hand."""

import os
import struct

from tfcy import protos, raw_ops
from tfcy._formats import checksums
from tfcy._formats.bundle import Bundle, read_index
from tfcy._formats.checkpoints import Prefix
from tfcy._formats.sorted_table import read_table


def save(path, *shards):
    """Save each list of (name, array, shape and slice) as a shard. Return the prefix."""
    parts = [os.fsencode(f"{path}_part{i}") for i in range(len(shards))]
    for part, shard in zip(parts, shards, strict=True):
        names, arrays, slices = map(list, zip(*shard, strict=True))
        raw_ops.SaveV2(part, names, slices, arrays)
    raw_ops.MergeV2Checkpoints(parts, os.fsencode(path), delete_old_dirs=False)
    return Prefix.of(path)


def restore(prefix, name, dtype, part=""):
    """Return what TensorFlow reads."""
    [tensor] = raw_ops.RestoreV2(os.fsencode(str(prefix)), [name], [part], dtypes=[dtype])
    return tensor.numpy()


def opened(prefix):
    return Bundle(prefix, read_index(prefix.file(".index").read_bytes(), "the index"))


def spec(shape, index):
    """Spell a tuple of slices as SaveV2 and RestoreV2 take it."""
    extents = ["-" if s == slice(None) else f"{s.start},{s.stop - s.start}" for s in index]
    return " ".join([*map(str, shape), ":".join(extents)])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def masked_crc(data):
    return checksums.masked(checksums.extend(0, data))


def block(entries):
    body = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in entries)
    return body + struct.pack("<II", 0, 1)


def table(data_block, compression=0):
    """Return a table with right checksums around one block, whatever that block holds."""
    data = bytearray()

    def add(content, kind=0):
        place = varint(len(data)) + varint(len(content))
        content += bytes([kind])
        data.extend(content + struct.pack("<I", masked_crc(content)))
        return place

    listing = block([(b"\xff", add(data_block, compression))])
    footer = add(block([])) + add(listing)
    return bytes(data) + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def messages(prefix):
    """Return the messages of an index by key. The header has the empty key."""
    return {
        key: (protos.BundleEntryProto if key else protos.BundleHeaderProto).FromString(value)
        for key, value in read_table(prefix.file(".index").read_bytes()).items()
    }


def block_of(messages):
    return block([(key, message.SerializeToString()) for key, message in messages.items()])


def write_index(prefix, messages):
    prefix.file(".index").write_bytes(table(block_of(messages)))
