"""Recognises TensorFlow's model files by their content, and reads them."""

from __future__ import annotations

import codecs
import os
import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfcy import protos
from tfcy._messages import list_names
from tfcy.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnknownNameError,
)

MAX_PROTO_BYTES = 2**31 - 1  # protobuf's own limit
# A GraphDef has no place for signatures. A frozen model keeps them, and what to run at load, as a
# MetaGraphDef without a graph in this attribute of this NoOp, which TensorFlow ignores.
META_GRAPH_NODE, META_GRAPH_ATTR = "tfcy/meta_graph", "_meta_graph"
GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")
_HEAD_BYTES = 4096
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_TEXT_FIELDS = {
    "SavedModel": ("saved_model_schema_version", "meta_graphs"),
    "GraphDef": ("node", "library", "versions", "version", "debug_info"),
    "MetaGraphDef": ("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def"),
}
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

_EXPORT = "Export it as a SavedModel with keras.saving.load_model(path).export(folder)"
_UNPACK = "Unpack it and load the model inside"
_ONNX = "an ONNX model", "Run it with ONNX Runtime, or load the SavedModel that it came from"
_LFS_POINTER = b"version https://git-lfs"
_FOREIGN = [  # offset, magic, what it is, what to do
    (0, b"\x89HDF\r\n\x1a\n", "a Keras HDF5 (.h5) file", _EXPORT),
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


@dataclass
class Source:
    """What was read. Every format becomes MetaGraphDefs."""

    path: Path
    kind: str  # 'SavedModel', 'MetaGraphDef' or 'GraphDef'
    meta_graphs: list[Any]
    checkpoint: Path | None = None  # the prefix that was asked for, if it is not the file's own

    def tag_sets(self) -> list[list[str]]:
        return [sorted(meta.meta_info_def.tags) for meta in self.meta_graphs]

    def select(self, tags: str | Iterable[str] | None) -> Any:
        """Return the graph with exactly these tags: by default the only one, or 'serve'."""
        if tags is None and len(self.meta_graphs) == 1:
            return self.meta_graphs[0]
        if tags is None and ["serve"] not in self.tag_sets() and [] in self.tag_sets():
            tags = []  # a Hub module's default
        wanted = sorted({"serve"} if tags is None else {tags} if isinstance(tags, str) else {*tags})
        for meta, tag_set in zip(self.meta_graphs, self.tag_sets(), strict=True):
            if tag_set == wanted:
                return meta
        raise UnknownNameError(
            f"{str(self.path)!r} has no graph with the tags {wanted}; its tag sets are "
            f"{list_names(self.tag_sets())}"
        )


class LiteralPath(os.PathLike[str]):
    """A checkpoint's prefix in a form that TensorFlow will not take for a glob pattern."""

    def __init__(self, original: Path) -> None:
        self.original = self._literal = original
        for file in checkpoint_files(original):
            refuse_lfs_pointer(file)
        if re.search(r"[][*?\\]", str(original)):
            import shutil
            import tempfile

            self._literal = Path(tempfile.mkdtemp(prefix="tfcy"), "checkpoint")
            weakref.finalize(self, shutil.rmtree, self._literal.parent, ignore_errors=True)
            for file in checkpoint_files(original):
                Path(f"{self._literal}{file.name[len(original.name) :]}").symlink_to(file)

    def __fspath__(self) -> str:
        return str(self._literal)


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"expected a path, got {type(path).__name__}")
    given = os.fsdecode(path)
    if not given or "\0" in given:
        raise InvalidArgumentError(f"{given[:100]!r} is not a path")
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 (that raises for ~nobody)


def read(path: str | os.PathLike[str]) -> Source:
    given = as_path(path)
    try:
        prefix = _training_prefix(given)
        file = _meta_file(prefix) if prefix else _model_file(given)
        kind, message = _parse(_read_bytes(file), repr(str(file)))
    except PermissionError as error:
        raise PermissionDeniedError(f"cannot read {error.filename!r}: {error.strerror}") from None
    except OSError as error:
        raise NotFoundError(f"cannot read {str(given)!r}: {error.strerror}") from None
    if kind == "SavedModel":
        return Source(file, kind, list(message.meta_graphs))
    return Source(file, kind, [message if kind != "GraphDef" else _as_meta_graph(message)], prefix)


def pin(path: str | os.PathLike[str]) -> Path:
    """Return the version or checkpoint that `path` stands for now, or `path` if there is none."""
    given = as_path(path)
    try:
        return _training_prefix(given) or _model_file(given)
    except (OpError, OSError):
        return given


def not_a_graph_def(data: bytes) -> OpError:
    """Explain bytes that were given as a binary GraphDef and are none."""
    try:
        kind, _ = _parse(data, "graph_def")
    except OpError as error:
        return InvalidArgumentError(str(error))
    what = f"a {kind} in text form" if _as_text(data) else f"a {kind}"
    return InvalidArgumentError(
        f"graph_def is {what}, not a binary GraphDef; open its file with Graph.load or tfcy.load"
    )


def _as_meta_graph(graph_def: Any) -> Any:
    meta = protos.MetaGraphDef()
    for node in graph_def.node:
        if node.name == META_GRAPH_NODE and META_GRAPH_ATTR in node.attr:
            meta = protos._parse(node.attr[META_GRAPH_ATTR].s, "MetaGraphDef")
    meta.graph_def.CopyFrom(graph_def)
    return meta


def _training_prefix(path: Path) -> Path | None:
    """Return the checkpoint that a prefix or a training folder stands for, if it has a graph."""
    if not path.is_dir():
        prefix = None if path.exists() else path
    else:
        prefix = None if _saved_model_in(path) else latest_checkpoint(path)
    return prefix if prefix and checkpoint_files(prefix) and _meta_file(prefix).is_file() else None


def _meta_file(prefix: Path) -> Path:
    """One .meta file often serves all the checkpoints of a training run."""
    own = prefix.with_name(prefix.name + ".meta")
    pattern = re.escape(re.sub(r"-\d+$", "", prefix.name)) + r"(-\d+)?\.meta"
    others = [file for file in prefix.parent.iterdir() if re.fullmatch(pattern, file.name)]
    return own if own.is_file() else max(others, key=lambda f: (len(f.name), f), default=own)


def checkpoint_files(prefix: Path) -> list[Path]:
    pattern = re.escape(prefix.name) + r"(\.index|\.meta|\.data-\d+-of-\d+)?"
    files = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
    return [file for file in files if re.fullmatch(pattern, file.name) and file.is_file()]


def refuse_lfs_pointer(file: Path) -> None:
    with file.open("rb") as stream:
        if (head := stream.read(len(_LFS_POINTER))) == _LFS_POINTER:
            _refuse_foreign(head, repr(str(file)))


def _model_file(path: Path) -> Path:
    if path.is_dir():
        return _file_in(path)
    if not path.exists():
        raise NotFoundError(f"there is no file or folder {str(path)!r}")
    if not path.is_file():
        raise InvalidArgumentError(f"{str(path)!r} is not a regular file or a folder")
    return path


def _saved_model_in(folder: Path) -> Path | None:
    return next((folder / name for name in _SAVED_MODEL_FILES if (folder / name).is_file()), None)


def version_folders(entries: Iterable[Path]) -> list[Path]:
    return [e for e in entries if e.name.isascii() and e.name.isdigit() and e.is_dir()]


def _file_in(folder: Path) -> Path:
    if found := _saved_model_in(folder):
        return found
    entries = sorted(folder.iterdir())
    if versions := version_folders(entries):
        return _file_in(max(versions, key=lambda version: int(version.name)))
    if (folder / "config.json").is_file() and any(folder.glob("*.h5")):
        raise InvalidArgumentError(f"{str(folder)!r} is an unpacked Keras model. {_EXPORT}.")
    files = [e for e in entries if e.suffix in GRAPH_SUFFIXES and e.is_file()]
    if len(files) == 1:
        return files[0]
    nested = [e for e in entries if e.is_dir() and _saved_model_in(e)]
    if files or nested:
        raise InvalidArgumentError(
            f"{str(folder)!r} is not a model itself; load one of "
            f"{list_names(entry.name for entry in files + nested)} in it"
        )
    raise NotFoundError(
        f"the folder {str(folder)!r} holds no saved_model.pb, numbered version, GraphDef or .meta "
        f"file; it has {list_names(entry.name for entry in entries)}"
    )


def latest_checkpoint(folder: Path) -> Path | None:
    """Return the prefix that the folder's `checkpoint` file names."""
    state_file = folder / "checkpoint"
    if not state_file.is_file():
        return None
    text = _as_text(_read_bytes(state_file)) or ""
    named = _parse_text(text, "CheckpointState", repr(str(state_file))).model_checkpoint_path
    # The file often holds a path on the machine that wrote it.
    return folder / re.split(r"[/\\]", named)[-1] if named else None


def _read_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        _refuse_foreign(stream.read(_HEAD_BYTES), repr(str(file)))
        if file.stat().st_size > MAX_PROTO_BYTES:
            raise InvalidArgumentError(f"{str(file)!r} is above 2 GiB, which no protobuf file is")
    return file.read_bytes()


def _refuse_foreign(head: bytes, subject: str) -> None:
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        if b"metadata.json" in head and b"keras_version" in head:
            raise InvalidArgumentError(f"{subject} is a Keras (.keras) model. {_EXPORT}.")
        raise InvalidArgumentError(
            f"{subject} is a zip archive. {_UNPACK}. If it is a .keras file: {_EXPORT}."
        )
    for offset, magic, what, advice in _FOREIGN:
        if head.startswith(magic, offset):
            raise InvalidArgumentError(f"{subject} is {what}. {advice}.")


def _as_text(data: bytes) -> str | None:
    encoding = next((name for bom, name in _BOMS.items() if data.startswith(bom)), None)
    if encoding is None and re.search(rb"[\x00-\x08\x0e-\x1a]", data[:_HEAD_BYTES]):
        return None
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        return None


def _parse(data: bytes, subject: str) -> tuple[str, Any]:
    if not data:
        raise DataLossError(f"{subject} is empty; copy or export the model again")
    _refuse_foreign(data[:_HEAD_BYTES], subject)
    text = _as_text(data)
    if text is not None:
        lines = (line.strip() for line in text.splitlines())
        first = next((line for line in lines if line and not line.startswith("#")), "")
        for kind, fields in _TEXT_FIELDS.items():
            if re.split(r"\W", first, maxsplit=1)[0] in fields:
                message = _parse_text(text, kind, subject)
                if not _has_ops(kind, message):
                    raise DataLossError(f"{subject} is a {kind} without ops")
                return kind, message
        raise InvalidArgumentError(
            f"{subject} is text, but no GraphDef, MetaGraphDef or SavedModel: it begins with "
            f"{first[:60]!r}"
        )
    return _parse_binary(data, subject)


def _parse_text(text: str, kind: str, subject: str) -> Any:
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
        raise InvalidArgumentError(f"{subject} is {_ONNX[0]}. {_ONNX[1]}.")
    for kind in ("SavedModel",) if versioned else ("GraphDef", "MetaGraphDef", "SavedModel"):
        try:
            message = protos._parse(data, kind)
        except InvalidArgumentError:
            continue
        if _has_ops(kind, message):
            return kind, message
    if data.endswith(b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"):
        raise InvalidArgumentError(
            f"{subject} is a checkpoint's index, which has no graph; load its .meta file or its "
            "SavedModel folder"
        )
    raise DataLossError(
        f"{subject} is truncated or corrupt, or is no GraphDef, MetaGraphDef or SavedModel; copy "
        "or export the model again"
    )


def _has_ops(kind: str, message: Any) -> bool:
    """Tell a real message from another that happens to parse as this kind."""
    if kind == "SavedModel":
        metas = message.meta_graphs
        return bool(metas) and all(_has_ops("MetaGraphDef", meta) for meta in metas)
    nodes = (message if kind == "GraphDef" else message.graph_def).node
    return bool(nodes) and bool(nodes[0].name and nodes[0].op and nodes[-1].name)
