"""Writing files so that a failure leaves what was there."""

from __future__ import annotations

import os
import shutil
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of `path` only once it is whole."""
    if path.exists() and not path.is_file():  # a pipe or a device can only be written to
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    partial = _beside(path, "partial")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path, own_entries: Container[str]) -> Iterator[Path]:
    """Yield a new folder, which takes the place of `path` only once it is whole.

    What the old one has besides `own_entries` is carried over.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _beside(path, "partial")
    try:
        partial.mkdir()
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
                _flush(entry)
        if path.exists():
            shutil.copymode(path, partial)
            _exchange(partial, path)
        else:
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.{suffix}")


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
