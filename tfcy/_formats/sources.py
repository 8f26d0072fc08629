"""Finds the model file or the checkpoint that a path stands for, and reads the model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfcy import protos
from tfcy._formats import checkpoints, content
from tfcy._formats.checkpoints import Prefix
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
KERAS = "Keras model"
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


@dataclass
class Source:
    """The contents of a model file, as MetaGraphDefs whatever its format."""

    path: Path
    kind: str  # 'SavedModel', 'MetaGraphDef', 'GraphDef' or KERAS
    meta_graphs: list[Any]
    checkpoint: Prefix | None = None  # the prefix that was asked for, if it is not the file's own
    values: dict[str, Any] = field(default_factory=dict)  # a Keras model's variables, by their ops

    def tag_sets(self) -> list[list[str]]:
        return [sorted(meta.meta_info_def.tags) for meta in self.meta_graphs]

    def select(self, tags: str | Iterable[str] | None) -> Any:
        """Return the graph with exactly these tags: by default the only one, or 'serve'."""
        if tags is None and len(self.meta_graphs) == 1:
            return self.meta_graphs[0]
        if tags is None and ["serve"] not in self.tag_sets() and [] in self.tag_sets():
            tags = []  # a Hub module's default
        elif tags is None:
            tags = ["serve"]
        elif isinstance(tags, str):
            tags = [tags]
        wanted = sorted(set(tags))
        for meta, tag_set in zip(self.meta_graphs, self.tag_sets(), strict=True):
            if tag_set == wanted:
                return meta
        raise UnknownNameError(
            f"{str(self.path)!r} has no graph with the tags {wanted}; its tag sets are "
            f"{list_names(self.tag_sets())}"
        )


def as_path(path: str | os.PathLike[str]) -> Path:
    """Check a path from the caller, and make it absolute."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidArgumentError(f"expected a path, got {type(path).__name__}")
    given = os.fsdecode(path)
    if not given or "\0" in given:
        raise InvalidArgumentError(f"{given[:100]!r} is not a path")
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 (Path's raises for an unknown user)


@dataclass(frozen=True)
class ModelFile:
    """The file that holds a model's graph."""

    path: Path
    checkpoint: Prefix | None = None  # the prefix that was asked for, if it is not the file's own
    weights: Path | None = None  # the weights of a Keras architecture

    @property
    def pinned_path(self) -> Path:
        """A path that still stands for this model after a newer version or checkpoint appears."""
        return self.checkpoint.as_path() if self.checkpoint else self.path

    @property
    def variables(self) -> Prefix:
        """The prefix of the checkpoint, if the file is a SavedModel's."""
        return Prefix(self.path.parent / "variables", "variables")

    def read_bytes(self) -> ModelBytes:
        index = self.variables.file(".index")
        with _translating_os_errors(self.path):
            if content.keras_form(self.path):
                from tfcy._formats.keras.reader import read_model

                data, values = read_model(self.path, self.weights)
                return ModelBytes(self, data, None, values)
            if self.weights is not None:
                raise InvalidArgumentError(
                    f"{content.WEIGHTS_NEED_JSON}, and {str(self.path)!r} does not begin as one"
                )
            data = content.read_bytes(self.path)
            return ModelBytes(self, data, read_file(index) if index.is_file() else None)

    def read(self) -> Source:
        return self.read_bytes().parse()


class ModelBytes:
    """A model file's `data`, and the `index` of the checkpoint in 'variables' beside it, if any.

    The data of a Keras model is a MetaGraphDef that was written for it. Only it has `values`.
    """

    def __init__(
        self,
        file: ModelFile,
        data: bytes,
        index: bytes | None,
        values: dict[str, Any] | None = None,
    ) -> None:
        self.file, self.data, self.index, self.values = file, data, index, values

    def parse(self) -> Source:
        """Parse the data and let go of it, since it may hold all of the model's weights."""
        path = self.file.path
        kind, message = content.parse(self.data, repr(str(path)))
        self.data = b""
        if self.values is not None:
            return Source(path, KERAS, [message], values=self.values)
        if kind == "SavedModel":
            return Source(path, kind, list(message.meta_graphs))
        meta = _as_meta_graph(message) if kind == "GraphDef" else message
        return Source(path, kind, [meta], self.file.checkpoint)


def read_file(path: Path) -> bytes:
    with _translating_os_errors(path):
        return path.read_bytes()


def recognise(
    path: str | os.PathLike[str], weights: str | os.PathLike[str] | None = None
) -> ModelFile:
    """Find the model that a file, a folder or a checkpoint's prefix stands for."""
    given = as_path(path)
    with _translating_os_errors(given):
        prefix = _training_prefix(given)
        file = prefix.meta_file() if prefix else _model_file(given)
        return ModelFile(file, prefix, None if weights is None else _existing(as_path(weights)))


def pin(path: str | os.PathLike[str]) -> Path:
    """Return the version or checkpoint that `path` stands for now, or `path` if there is none."""
    given = as_path(path)
    try:
        return recognise(given).pinned_path
    except OpError:
        return given


@contextmanager
def _translating_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise PermissionDeniedError(f"cannot read {error.filename!r}: {error.strerror}") from None
    except OSError as error:
        raise NotFoundError(f"cannot read {str(path)!r}: {error.strerror}") from None


def _as_meta_graph(graph_def: Any) -> Any:
    """Wrap a GraphDef in a MetaGraphDef, with the signatures that a frozen model keeps in it."""
    meta = protos.MetaGraphDef()
    for node in graph_def.node:
        if node.name == META_GRAPH_NODE and META_GRAPH_ATTR in node.attr:
            meta = protos._parse(node.attr[META_GRAPH_ATTR].s, "MetaGraphDef")
    meta.graph_def.CopyFrom(graph_def)
    return meta


def _training_prefix(path: Path) -> Prefix | None:
    """Return the checkpoint that a prefix, a file or a folder stands for, if it has a graph."""
    if path.is_dir():
        prefix = None if saved_model_in(path) else checkpoints.latest(path)
    elif not path.exists():
        prefix = Prefix.of(path)
    else:
        is_data = re.search(r"\.data-\d+-of-\d+$", path.name) or content.is_checkpoint_table(path)
        prefix = Prefix.of_file(path) if is_data else None
    return prefix if prefix and prefix.files() and prefix.meta_file().is_file() else None


def _model_file(path: Path) -> Path:
    return _file_in(path) if path.is_dir() else _existing(path)


def _existing(path: Path) -> Path:
    if not path.exists():
        raise NotFoundError(f"there is no file or folder {str(path)!r}")
    if not path.is_file() and not path.is_dir():
        raise InvalidArgumentError(f"{str(path)!r} is not a regular file or a folder")
    return path


def saved_model_in(folder: Path) -> Path | None:
    """Return the folder's saved_model.pb or saved_model.pbtxt, or None."""
    return next((folder / name for name in _SAVED_MODEL_FILES if (folder / name).is_file()), None)


def version_folders(entries: Iterable[Path]) -> list[Path]:
    """Return the entries that are folders with a number as their name."""
    return [e for e in entries if e.name.isascii() and e.name.isdigit() and e.is_dir()]


def keras_models_in(entries: Iterable[Path]) -> list[Path]:
    """Return the entries whose names are those of whole Keras models."""
    named = (e for e in entries if e.name.endswith(_KERAS_SUFFIXES) and e.name[0] != ".")
    return [e for e in named if not e.name.endswith(".weights.h5") and e.exists()]


def _file_in(folder: Path) -> Path:
    """Return a folder's model file: its SavedModel, its newest version's, or its only graph."""
    if found := saved_model_in(folder):
        return found
    if content.keras_form(folder):
        return folder
    entries = sorted(folder.iterdir())
    if versions := version_folders(entries):
        return _file_in(max(versions, key=lambda version: int(version.name)))
    files = [e for e in entries if e.name.endswith(GRAPH_SUFFIXES) and e.is_file()]
    files = [e for e in files if e.name != "batching_params.pbtxt"]  # a server reads that one
    files = files or keras_models_in(entries)
    if len(files) == 1:
        return files[0]
    nested = [e for e in entries if e.is_dir() and saved_model_in(e)]
    if files or nested:
        raise InvalidArgumentError(
            f"{str(folder)!r} is not a model itself; load one of "
            f"{list_names(entry.name for entry in files + nested)} in it"
        )
    raise NotFoundError(
        f"the folder {str(folder)!r} holds no saved_model.pb, numbered version, Keras model, "
        f"GraphDef or .meta file; it has {list_names(entry.name for entry in entries)}"
    )
