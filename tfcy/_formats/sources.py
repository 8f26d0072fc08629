"""Finds the model file or the checkpoint that a path stands for, and reads the model."""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfcy import protos
from tfcy._formats import content
from tfcy._messages import list_names
from tfcy.errors import (
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnknownNameError,
)

# A GraphDef has no place for signatures. A frozen model keeps them, and what to run at load, as a
# MetaGraphDef without a graph in this attribute of this NoOp, which TensorFlow ignores.
META_GRAPH_NODE, META_GRAPH_ATTR = "tfcy/meta_graph", "_meta_graph"
GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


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
            content.refuse_lfs_pointer(file)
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
        kind, message = content.parse(content.read_bytes(file), repr(str(file)))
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
        prefix = None if saved_model_in(path) else latest_checkpoint(path)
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


def _model_file(path: Path) -> Path:
    if path.is_dir():
        return _file_in(path)
    if not path.exists():
        raise NotFoundError(f"there is no file or folder {str(path)!r}")
    if not path.is_file():
        raise InvalidArgumentError(f"{str(path)!r} is not a regular file or a folder")
    return path


def saved_model_in(folder: Path) -> Path | None:
    return next((folder / name for name in _SAVED_MODEL_FILES if (folder / name).is_file()), None)


def version_folders(entries: Iterable[Path]) -> list[Path]:
    return [e for e in entries if e.name.isascii() and e.name.isdigit() and e.is_dir()]


def _file_in(folder: Path) -> Path:
    if found := saved_model_in(folder):
        return found
    entries = sorted(folder.iterdir())
    if versions := version_folders(entries):
        return _file_in(max(versions, key=lambda version: int(version.name)))
    if (folder / "config.json").is_file() and any(folder.glob("*.h5")):
        raise InvalidArgumentError(
            f"{str(folder)!r} is an unpacked Keras model. {content.EXPORT_ADVICE}."
        )
    files = [e for e in entries if e.suffix in GRAPH_SUFFIXES and e.is_file()]
    if len(files) == 1:
        return files[0]
    nested = [e for e in entries if e.is_dir() and saved_model_in(e)]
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
    text = content.as_text(content.read_bytes(state_file)) or ""
    named = content.parse_text(text, "CheckpointState", repr(str(state_file))).model_checkpoint_path
    # The file often holds a path on the machine that wrote it.
    name = named.rpartition("/")[2]
    if not checkpoint_files(folder / name):
        name = name.rpartition("\\")[2]
    return folder / name if named else None
