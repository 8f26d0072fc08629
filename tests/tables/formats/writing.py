"""Writes tables in each format and compression that tfcy reads."""

import bz2
import gzip
import io
import json
import lzma
import struct
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tfcy import protos


def write_records(path, records):
    def checksum(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    parts = (part for record in records for part in (struct.pack("<Q", len(record)), record))
    Path(path).write_bytes(b"".join(part + checksum(part) for part in parts))


def example(row):
    message = protos.Example()
    for name, value in row.items():
        for item in [] if value is None else value if isinstance(value, list) else [value]:
            kind = {int: "int64_list", float: "float_list"}.get(type(item), "bytes_list")
            item = item.encode() if isinstance(item, str) else item
            getattr(message.features.feature[name], kind).value.append(item)
    return message.SerializeToString()


def write_ipc(new, table, path):
    with new(path, table.schema) as writer:
        writer.write_table(table, max(len(table) // 50, 2))


def zipped(data):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table", data)
    return stream.getvalue()


WRITERS = {
    "parquet": pq.write_table,
    "csv": pyarrow.csv.write_csv,
    "tsv": lambda table, path: table.to_pandas().to_csv(path, sep="\t", index=False),
    "jsonl": lambda table, path: Path(path).write_text(
        "\n".join(map(json.dumps, table.to_pylist()))
    ),
    "arrow": lambda table, path: write_ipc(pa.ipc.new_file, table, path),
    "arrows": lambda table, path: write_ipc(pa.ipc.new_stream, table, path),
    "tfrecord": lambda table, path: write_records(path, map(example, table.to_pylist())),
}
PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    ".zip": zipped,
}
each_format = pytest.mark.parametrize("kind", WRITERS)


def written(kind, columns, name="in"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    WRITERS[kind](pa.table(columns), path := f"{name}.{kind}")
    return path
