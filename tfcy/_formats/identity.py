"""Tells whether a file or a model is the same as before."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tfcy._formats import checkpoints, content, sources
from tfcy.errors import OpError

_BLOCK_BYTES = 1 << 20
_DIGITS = 16  # These guard against accidents, and several must fit into a file's name.


def digest(*values: object) -> str:
    """Return a short digest of values whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:_DIGITS]


def stamp(path: Path) -> str:
    """Return a digest that changes whenever a file is written or replaced, without reading it."""
    status = path.stat()
    return digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def checksum(path: Path) -> str:
    """Return a digest of a file's content."""
    with path.open("rb") as stream:
        return checksum_of_open(stream.fileno())


def checksum_of_open(descriptor: int) -> str:
    hasher, offset = hashlib.sha256(), 0
    while block := os.pread(descriptor, _BLOCK_BYTES, offset):
        hasher.update(block)
        offset += len(block)
    return hasher.hexdigest()[:_DIGITS]


class ModelIdentity:
    """Identifies a model by the content of its files. Make it just before loading the model."""

    def __init__(self, path: str, weights: str | None, tags: Iterable[str] | None) -> None:
        self._tags = None if tags is None else sorted(set(tags))
        self._stamps: dict[Path, str] = {}
        with suppress(OSError):  # Loading says what is wrong.
            files = _files_of(sources.recognise(path, weights))
            self._stamps = {file: stamp(file) for file in files if file.is_file()}

    @cached_property
    def digest(self) -> str:
        """A digest that copies of the model share, unless its files have changed since loading."""
        checksums = [checksum(path) for path in self._stamps if path.is_file()]
        now = {path: stamp(path) for path in self._stamps if path.is_file()}
        return digest(self._tags, checksums if now and now == self._stamps else os.urandom(16))


def _files_of(file: sources.ModelFile) -> list[Path]:
    """List the paths that loading a model may read."""
    folder = file.path.parent
    if file.path.is_dir():  # It is an unpacked Keras model.
        return sorted(file.path.rglob("*"))
    found = [file.path, *filter(None, [file.weights])]
    if file.path == sources.saved_model_in(folder):
        return [*found, *sorted(file.variables.files()), *sorted((folder / "assets").rglob("*"))]
    if not content.keras_form(file.path):
        with suppress(OpError):  # Loading reports a damaged `checkpoint` file, if it needs that.
            found += sorted(checkpoints.of_graph(file.path, file.checkpoint).files())
    return found
