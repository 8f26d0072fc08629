"""Writes files and folders atomically, so that a failure or a kill leaves the old ones intact."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tfcy.errors import _NO_SPACE_ERRNOS

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def replacing(path: Path, tidies: bool = True) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of `path` only once it is whole.

    A writer of many files calls `remove_abandoned` once for their folder, and turns `tidies` off.
    """
    if path.exists() and not path.is_file():  # a pipe or a device can only be written to
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    if tidies:
        remove_abandoned(path.parent, path.name)
    partial = _hidden_sibling(path, "partial")
    try:
        with _create(partial) as stream:
            _lock(stream.fileno())
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if not partial.exists():
                _give_name(stream.fileno(), partial)
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)
    except OSError as error:
        if error.filename == str(partial) or (
            error.errno in _NO_SPACE_ERRNOS and not error.filename
        ):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path, own_entries: Container[str]) -> Iterator[Path]:
    """Yield a new folder, which takes the place of `path` only once it is whole.

    What the old one has besides `own_entries` is carried over.
    """
    with scratch_folder(path) as partial:
        yield partial
        if path.exists():
            _copy_entries(path, partial, excluded=own_entries)
        for entry in (partial, *partial.rglob("*")):
            if not entry.is_symlink():
                flush(entry)
        if path.exists():
            shutil.copymode(path, partial)
            _exchange(partial, path)
        else:
            partial.rename(path)


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yield a hidden folder. If the process is killed, the next write to `beside` removes it."""
    beside.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(beside.parent, beside.name)
    partial = _hidden_sibling(beside, "partial")
    partial.mkdir()
    try:
        with _opened(partial) as descriptor:
            _lock(descriptor)
            yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def flush(path: Path) -> None:
    """Wait until a file or a folder has reached the disk."""
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def _copy_entries(source: Path, target: Path, excluded: Container[str]) -> None:
    for entry in source.iterdir():
        if entry.name in excluded:
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, target / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, target / entry.name, follow_symlinks=False)


def _hidden_sibling(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.{suffix}")


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _create(path: Path) -> IO[bytes]:
    """Open a new file for `path`. If possible it has no name yet, so a kill leaves nothing.

    Its descriptor can be read too.
    """
    if Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o666), "wb")
    return path.open("x+b")


def _give_name(descriptor: int, path: Path) -> None:
    """Link an unnamed file into its folder."""
    # Python follows the link in /proc only if it is given `src_dir_fd`.
    with _opened(Path("/proc/self/fd")) as descriptors:
        os.link(str(descriptor), path, src_dir_fd=descriptors)


def _lock(descriptor: int) -> None:
    """Lock a file or a folder while it is open, so that `remove_abandoned` leaves it alone."""
    with suppress(OSError):  # where there are no locks, nothing is taken to be abandoned
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def remove_abandoned(folder: Path, name: str | None = None) -> None:
    """Remove what killed writes have left in a folder: those to `name`, or else all."""
    written = ".+" if name is None else re.escape(name[:100])
    pattern = rf"\.{written}\.[0-9a-f]{{8}}\.partial"
    for entry in folder.glob(".*.partial"):
        if re.fullmatch(pattern, entry.name):
            with suppress(OSError), _opened(entry) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if entry.is_file():
                    entry.unlink()
                elif any(entry.iterdir()):  # an empty one may be about to be locked
                    shutil.rmtree(entry)


def _exchange(new: Path, old: Path) -> None:
    """Swap two folders, atomically if the file system can. A failure loses neither of them."""
    import ctypes

    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap is None or swap(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(old), _RENAME_EXCHANGE):
        aside = _hidden_sibling(old, "previous")
        try:
            old.rename(aside)
            new.rename(old)
        finally:
            if aside.exists():
                aside.rename(new if old.exists() else old)
