"""Finds the files of a checkpoint, in both of TensorFlow's formats."""

from __future__ import annotations

import os
import re
import weakref
from dataclasses import dataclass
from pathlib import Path

from tfcy._formats import content

_V1_SHARD = r"-(?:\d{5}|\?{5})-of-\d{5}"
_ENDING = rf"\.index|\.meta|\.data-\d+-of-\d+|{_V1_SHARD}"


@dataclass(frozen=True)
class Prefix:
    """The start that the paths of a checkpoint's files share.

    It is not a `Path`, because its name may be empty.
    """

    folder: Path
    name: str

    @classmethod
    def of(cls, path: Path) -> Prefix:
        return cls(path.parent, path.name)

    @classmethod
    def of_file(cls, file: Path) -> Prefix:
        """Return the prefix of the checkpoint that a file is a part of."""
        return cls(file.parent, re.sub(f"({_ENDING})$", "", file.name))

    def __str__(self) -> str:
        return os.path.join(self.folder, self.name)  # noqa: PTH118 (the name may be empty)

    def file(self, ending: str) -> Path:
        """Return the path that is this prefix followed by `ending`."""
        return self.folder / (self.name + ending)

    def files(self, ending: str = f"({_ENDING})?") -> list[Path]:
        """List the existing files whose names are this prefix and a match of the regex `ending`."""
        pattern = re.escape(self.name) + ending
        files = self.folder.iterdir() if self.folder.is_dir() else ()
        return [file for file in files if re.fullmatch(pattern, file.name) and file.is_file()]

    def exists(self) -> bool:
        """Tell whether the checkpoint exists. A V1 checkpoint is one file or several shards."""
        return self.file(".index").is_file() or self.file("").is_file() or bool(self.v1_shards())

    def v1_shards(self) -> list[Path]:
        """List the numbered files of a checkpoint in the V1 format, or none for any other kind."""
        is_other_kind = self.file(".index").is_file() or self.file("").is_file()
        return [] if is_other_kind else self.files(_V1_SHARD)

    def meta_file(self) -> Path:
        """Return the checkpoint's .meta file, or else the newest one of its training run.

        A run often writes only one for all its checkpoints. The file that is returned may not
        exist.
        """
        own = self.file(".meta")
        if own.is_file():
            return own
        others = Prefix(self.folder, re.sub(r"-\d+$", "", self.name)).files(r"(-\d+)?\.meta")
        return max(others, key=lambda file: (len(file.name), file), default=own)

    def as_path(self) -> Path:
        """Return a path that stands for this checkpoint, even after others are saved beside it."""
        return self.file("" if self.name else ".meta")


class Pattern(os.PathLike[str]):
    """A glob pattern that matches only one checkpoint, which is what TensorFlow's readers take.

    If the path has characters that are special in a pattern, this points to links in a temporary
    folder, which lasts as long as this object.
    """

    def __init__(self, prefix: Prefix) -> None:
        self.prefix = prefix
        self._pattern = str(prefix)
        for file in prefix.files():
            content.refuse_lfs_pointer(file)
        if re.search(r"[][*?\\]", self._pattern):
            import shutil
            import tempfile

            folder = Path(tempfile.mkdtemp(prefix="tfcy"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._pattern = str(folder / "checkpoint")
            for file in prefix.files():
                Path(self._pattern + file.name[len(prefix.name) :]).symlink_to(file)
        if shards := prefix.v1_shards():
            newest = max(shards, key=lambda file: file.stat().st_mtime_ns)
            self._pattern += f"-?????{newest.name[-len('-of-00000') :]}"

    def __fspath__(self) -> str:
        return self._pattern


def of_graph(file: Path, asked_for: Prefix | None) -> Prefix:
    """Return the checkpoint for a graph's file: its own, or else the latest one without a graph."""
    name = file.name.rpartition(".")[0] if "." in file.name else file.name
    beside = asked_for or Prefix(file.parent, name)
    if beside.exists():
        return beside
    newest = latest(file.parent)
    return newest if newest and not newest.file(".meta").exists() and newest.exists() else beside


def latest(folder: Path) -> Prefix | None:
    """Return the prefix that the folder's `checkpoint` file names."""
    state_file = folder / "checkpoint"
    if not state_file.is_file():
        return None
    text = content.as_text(content.read_bytes(state_file)) or ""
    named = content.parse_text(text, "CheckpointState", repr(str(state_file))).model_checkpoint_path
    # The file often holds a path on the machine that wrote it.
    name = re.sub(f"{_V1_SHARD}$", "", named.rpartition("/")[2])
    if not Prefix(folder, name).files():
        name = name.rpartition("\\")[2]
    if not Prefix(folder, name).files() and Prefix(folder, "").exists():
        name = ""  # the file writes a prefix with an empty name as '.'
    return Prefix(folder, name) if named else None
