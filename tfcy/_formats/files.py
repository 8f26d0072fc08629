"""Writing files so that a failure, or the end of the process, leaves what was there."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tfcy.errors import _LACKS_OF_ROOM


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device can only be written to
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    _remove_abandoned(path)
    partial = _beside(path, "partial")
    try:
        with _create(partial) as stream:
            _hold(stream.fileno())
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if not partial.exists():
                _give_name(stream.fileno(), partial)
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)
    except OSError as error:
        if error.filename == str(partial) or (error.errno in _LACKS_OF_ROOM and not error.filename):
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
        for entry in path.iterdir() if path.exists() else ():
            if entry.name in own_entries:
                continue
            if entry.is_dir() and not entry.is_symlink():
                shutil.copytree(entry, partial / entry.name, symlinks=True)
            else:
                shutil.copy2(entry, partial / entry.name, follow_symlinks=False)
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
    _remove_abandoned(beside)
    partial = _beside(beside, "partial")
    partial.mkdir()
    try:
        with _opened(partial) as descriptor:
            _hold(descriptor)
            yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def flush(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.{suffix}")


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _create(path: Path) -> IO[bytes]:
    """Where the system can, the file has no name yet, so that it goes with the process."""
    if Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return path.open("xb")


def _give_name(descriptor: int, path: Path) -> None:
    with _opened(Path("/proc/self/fd")) as descriptors:  # only so does Python follow the link
        os.link(str(descriptor), path, src_dir_fd=descriptors)


def _hold(descriptor: int) -> None:
    """Show that a write is under way, for as long as this process has the file open."""
    with suppress(OSError):  # where there are no locks, nothing is taken to be abandoned
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _remove_abandoned(path: Path) -> None:
    """Remove what killed writes to `path` have left."""
    pattern = rf"\.{re.escape(path.name[:100])}\.[0-9a-f]{{8}}\.partial"
    for entry in path.parent.glob(".*.partial"):
        if re.fullmatch(pattern, entry.name):
            with suppress(OSError), _opened(entry) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if entry.is_file():
                    entry.unlink()
                elif any(entry.iterdir()):  # an empty one may be about to be locked
                    shutil.rmtree(entry)


def _exchange(new: Path, old: Path) -> None:
    """Swap two folders: in one step where the file system can, and else so that both survive."""
    import ctypes

    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap is None or swap(here, bytes(new), here, bytes(old), exchange):
        aside = _beside(old, "previous")
        try:
            old.rename(aside)
            new.rename(old)
        finally:
            if aside.exists():
                aside.rename(new if old.exists() else old)
