"""Recognises TensorFlow's model files by their content, and says what any other file is."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path
from typing import Any

from tfcy import protos
from tfcy.errors import DataLossError, InvalidArgumentError, OpError

MAX_PROTO_BYTES = 2**31 - 1  # protobuf's own limit
_HEAD_BYTES = 4096
_TEXT_FIELDS = {
    "SavedModel": ("saved_model_schema_version", "meta_graphs"),
    "GraphDef": ("node", "library", "versions", "version", "debug_info"),
    "MetaGraphDef": ("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def"),
}
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

WEIGHTS_NEED_JSON = "a separate file of weights goes only with a Keras architecture in JSON"
_HDF5 = b"\x89HDF\r\n\x1a\n"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_UNPACK = "Unpack it and load the model inside"
_LFS_POINTER = b"version https://git-lfs"
_TABLE_END = b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"
# Each has an offset, the magic bytes there, what the file is, and what to do.
_FOREIGN: list[tuple[int, bytes | tuple[bytes, ...], str, str]] = [
    (0, _HDF5, "an HDF5 file", "Give the path of a Keras model to tfcy.load"),
    (0, _ZIP, "a zip archive", _UNPACK),
    (4, b"TFL3", "a TensorFlow Lite model", "Run it with LiteRT, or load its source SavedModel"),
    (0, _LFS_POINTER, "a Git LFS pointer", "Fetch the real file with `git lfs pull`"),
    (0, b"\x1f\x8b", "a gzip archive", _UNPACK),
    (0, b"BZh", "a bzip2 archive", _UNPACK),
    (0, b"\xfd7zXZ\0", "an xz archive", _UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "a Zstandard archive", _UNPACK),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (257, b"ustar", "a tar archive", _UNPACK),
    (0, b"\x93NUMPY", "a NumPy array", "Give the path of a model"),
]


def keras_form(path: Path) -> str | None:
    """Return 'hdf5', 'zip', 'folder' or 'json' for what only Keras's reader may be able to read."""
    if path.is_dir():
        weights = (path / f"model.weights.{suffix}" for suffix in ("h5", "json", "npz"))
        is_keras = path.suffix == ".keras" or any(map(Path.is_file, weights))
        return "folder" if is_keras and (path / "config.json").is_file() else None
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if head.startswith(_ZIP):
        return "zip"
    if any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048)):
        return "hdf5"
    # A binary graph may begin with a line feed and a brace too, but not with a quote after them.
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), "utf-8")
    return "json" if re.match(r'\s*\{\s*"', head.decode(encoding, "replace")) else None


def refuse_lfs_pointer(file: Path) -> None:
    """Raise if a file is a Git LFS pointer in place of the real file."""
    with file.open("rb") as stream:
        if (head := stream.read(len(_LFS_POINTER))) == _LFS_POINTER:
            _refuse_foreign(head, repr(str(file)))


def is_checkpoint_table(file: Path) -> bool:
    """Tell whether a file is a checkpoint's index, or a checkpoint in the V1 format."""
    if not file.is_file() or file.stat().st_size < len(_TABLE_END):
        return False
    with file.open("rb") as stream:
        stream.seek(-len(_TABLE_END), os.SEEK_END)
        return stream.read() == _TABLE_END


def not_a_graph_def(data: bytes) -> OpError:
    """Return the error for bytes that were given as a binary GraphDef and are something else."""
    try:
        kind, _ = parse(data, "graph_def")
    except OpError as error:
        return InvalidArgumentError(str(error))
    what = f"a {kind} in text form" if as_text(data) else f"a {kind}"
    return InvalidArgumentError(
        f"graph_def is {what}, not a binary GraphDef; open its file with Graph.load or tfcy.load"
    )


def read_bytes(file: Path) -> bytes:
    """Read a protobuf file, after refusing one that is too large or of another known format."""
    with file.open("rb") as stream:
        _refuse_foreign(stream.read(_HEAD_BYTES), repr(str(file)))
        if file.stat().st_size > MAX_PROTO_BYTES:
            raise InvalidArgumentError(f"{str(file)!r} is above 2 GiB, which no protobuf file is")
    return file.read_bytes()


def _refuse_foreign(head: bytes, subject: str) -> None:
    """Raise if these first bytes show a known format that tfcy does not read."""
    for offset, magic, what, advice in _FOREIGN:
        if head.startswith(magic, offset):
            raise InvalidArgumentError(f"{subject} is {what}. {advice}.")


def as_text(data: bytes) -> str | None:
    """Decode `data` if it is text, and return None if it is binary."""
    encoding = next((name for bom, name in _BOMS.items() if data.startswith(bom)), None)
    if encoding is None and re.search(rb"[\x00-\x08\x0e-\x1a]", data[:_HEAD_BYTES]):
        return None
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        return None


def parse(data: bytes, subject: str) -> tuple[str, Any]:
    """Return the kind and the message of a model file, in binary or in text form.

    The kind is 'SavedModel', 'MetaGraphDef' or 'GraphDef'. `subject` names the file in errors.
    """
    if not data:
        raise DataLossError(f"{subject} is empty; copy or export the model again")
    _refuse_foreign(data[:_HEAD_BYTES], subject)
    text = as_text(data)
    return _parse_binary(data, subject) if text is None else _parse_any_text(text, subject)


def _parse_any_text(text: str, subject: str) -> tuple[str, Any]:
    """Parse a model in text form, whose first field shows its kind."""
    lines = (line.strip() for line in text.splitlines())
    first = next((line for line in lines if line and not line.startswith("#")), "")
    first_field = re.split(r"\W", first, maxsplit=1)[0]
    for kind, fields in _TEXT_FIELDS.items():
        if first_field in fields:
            message = parse_text(text, kind, subject)
            if not _has_ops(kind, message):
                raise DataLossError(f"{subject} is a {kind} without ops")
            return kind, message
    raise InvalidArgumentError(
        f"{subject} is text, but no GraphDef, MetaGraphDef or SavedModel: it begins with "
        f"{first[:60]!r}"
    )


def parse_text(text: str, kind: str, subject: str) -> Any:
    """Parse the text form of the message type `kind`."""
    from google.protobuf import text_format

    message = getattr(protos, kind)()
    try:
        return text_format.Parse(text, message, descriptor_pool=protos._pool())
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise DataLossError(
            f"{subject} is a {kind} in text form, but truncated or malformed: {str(error)[:300]}"
        ) from None


def _parse_binary(data: bytes, subject: str) -> tuple[str, Any]:
    # A SavedModel begins with its schema version, 1. So does ONNX, with a version from 3 up.
    versioned = data[:1] == b"\x08"
    if versioned and data[1:2] > b"\x02" and data[2:3] in (b"\x12", b"\x1a", b"\x22", b"\x3a"):
        raise InvalidArgumentError(
            f"{subject} is an ONNX model. Run it with ONNX Runtime, or load the SavedModel that it "
            "came from."
        )
    kinds = ["SavedModel"] if versioned else ["GraphDef", "MetaGraphDef", "SavedModel"]
    for kind in kinds:
        try:
            message = protos._parse(data, kind)
        except InvalidArgumentError:
            continue
        if _has_ops(kind, message):
            return kind, message
    if data.endswith(_TABLE_END):
        raise InvalidArgumentError(
            f"{subject} is a checkpoint's index, which has no graph; load its .meta file or its "
            "SavedModel folder"
        )
    raise DataLossError(
        f"{subject} is truncated or corrupt, or is no GraphDef, MetaGraphDef or SavedModel; copy "
        "or export the model again"
    )


def _has_ops(kind: str, message: Any) -> bool:
    """Tell whether a message has ops. One of another kind may happen to parse, but has none."""
    if kind == "SavedModel":
        metas = message.meta_graphs
        return bool(metas) and all(_has_ops("MetaGraphDef", meta) for meta in metas)
    nodes = (message if kind == "GraphDef" else message.graph_def).node
    return bool(nodes) and bool(nodes[0].name and nodes[0].op and nodes[-1].name)
