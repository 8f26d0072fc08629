"""The folder in which compiled programs are kept from one process to the next.

Each entry is one file: a checksum of its key and its value, and then the value as `marshal` writes
it. Whatever goes wrong with the folder, a read misses and a write does nothing.
"""

from __future__ import annotations

import marshal
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from fastcrc import crc32

MAX_ENTRY_BYTES = 16 << 20
MAX_TOTAL_BYTES = 256 << 20
MAX_ENTRIES = 512

_CHECKSUM_BYTES = 4
_ABANDONED_AFTER_SECONDS = 600
# The user's folder may hold other files too. Only those with such a name are ever deleted.
_OWN_NAME = r"[0-9a-f]{64}\.tfcy(\.[0-9a-f]{16}\.partial)?"
_PACKAGE = Path(__file__).parent.parent
_CODE_ENDINGS = (".py", ".so", ".pb", ".bin")
_IMPORTED_AT = time.time_ns()


def key(*parts: bytes | str) -> str:
    """Return the digest of the parts, this build of tfcy and this version of Python."""
    import hashlib  # It loads OpenSSL, which a process that loads no model can do without.

    digest = hashlib.sha256(_build_at_first_use() or os.urandom(32))
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        digest.update(b"%d %d:" % (isinstance(part, str), len(data)))
        digest.update(data)
    return digest.hexdigest()


def read(key: str) -> object | None:
    """Return the value that was written under a key, or None."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # A pipe must not block.
    with (
        suppress(OSError, EOFError, ValueError, TypeError),
        _opened_folder(create=False) as folder,
        _opened(f"{key}.tfcy", flags, folder) as file,
    ):
        status = os.fstat(file)
        is_plausible = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_ENTRY_BYTES
        if not (is_plausible and _is_ours_alone(status)):
            return None
        checksum, data = os.read(file, _CHECKSUM_BYTES), os.read(file, status.st_size)
        if checksum == _checksum(key, data):
            with suppress(OSError):
                os.utime(file)  # The entries that were used least recently are deleted first.
            value: object = marshal.loads(data)
            return value
    return None


def write(key: str, value: Any) -> None:
    """Store plain data that `marshal` can write, unless it is too large."""
    data = marshal.dumps(value)
    if _CHECKSUM_BYTES + len(data) > MAX_ENTRY_BYTES or not _build_at_first_use():
        return
    name = f"{key}.tfcy"
    partial = f"{name}.{os.urandom(8).hex()}.partial"
    with suppress(OSError), _opened_folder(create=True) as folder:
        if _build() != _build_at_first_use():
            return  # tfcy has been replaced, and newer code may have made a part of the value.
        try:
            with (
                _opened(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as file,
                open(file, "wb", closefd=False) as stream,
            ):
                stream.writelines([_checksum(key, data), data])
            os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _delete(partial, folder)
            _trim(folder)


def _checksum(key: str, data: bytes) -> bytes:
    return crc32.iscsi(data, crc32.iscsi(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")


def _folder() -> Path | None:
    """Return the cache's folder, or None if it is turned off or the user has no home."""
    if (given := os.environ.get("TFCY_CACHE_DIR")) is not None:
        return Path(os.path.expanduser(given)) if given else None  # noqa: PTH111 (Path's may raise)
    bases = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")  # noqa: PTH111
    return next((Path(base, "tfcy") for base in bases if base.startswith("/")), None)


@contextmanager
def _opened_folder(*, create: bool) -> Iterator[int]:
    """Open the folder, or raise OSError if there is none that can be trusted.

    Files are reached through this descriptor, so the folder cannot be swapped after the check.
    """
    if (path := _folder()) is None:
        raise FileNotFoundError
    if create:
        _make_folders(path, is_default="TFCY_CACHE_DIR" not in os.environ)
    with _opened(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as folder:
        if not _is_ours_alone(os.fstat(folder)):
            raise PermissionError
        yield folder


def _make_folders(path: Path, *, is_default: bool) -> None:
    if path.exists() or path == path.parent:
        return
    _make_folders(path.parent, is_default=is_default)
    # Under sudo, HOME may be another user's, who could not use a ~/.cache that root had made.
    if not is_default or os.geteuid() != 0 or path.parent.stat().st_uid == 0:
        path.mkdir(0o700, exist_ok=True)


@contextmanager
def _opened(path: str | Path, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_ours_alone(status: os.stat_result) -> bool:
    """Tell whether no other user can have written to a file. A program is trusted as code is."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(folder: int) -> None:
    """Delete what killed writers have left, and the oldest entries beyond the limits."""
    entries = []
    for name in os.listdir(folder):
        if own := re.fullmatch(_OWN_NAME, name):
            with suppress(OSError):  # Another process may be deleting it.
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                if not own[1]:
                    entries.append((status.st_mtime_ns, status.st_size, name))
                elif abs(time.time() - status.st_mtime) > _ABANDONED_AFTER_SECONDS:
                    _delete(name, folder)
    total = 0
    for count, (_, size, name) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if count > MAX_ENTRIES or total > MAX_TOTAL_BYTES:
            _delete(name, folder)


def _delete(name: str, folder: int) -> None:
    with suppress(OSError):
        os.unlink(name, dir_fd=folder)


@cache
def _build_at_first_use() -> bytes | None:
    return _build()


def _build() -> bytes | None:
    """Describe tfcy's code without reading it. None: the files may not be the code that runs.

    An installed wheel has a RECORD with the hash of each file. Sizes and times in whole seconds
    show later edits, and survive the copy into a container's image. A checkout has only its times.
    """
    try:
        records = b"".join(
            (_PACKAGE.parent / name / "RECORD").read_bytes()
            for name in sorted(os.listdir(_PACKAGE.parent))  # noqa: PTH208 (Paths are slower)
            if name.startswith("tfcy-") and name.endswith(".dist-info")
        )
        files = _code_files(str(_PACKAGE), "")
    except OSError:
        return None
    if any(status.st_ctime_ns > _IMPORTED_AT for _, status in files):
        return None
    if records:
        stamps = [(name, s.st_size, s.st_mtime_ns // 10**9) for name, s in files]
    else:
        stamps = [(name, s.st_size, s.st_mtime_ns << 64 | s.st_ctime_ns) for name, s in files]
    # Version 2 of marshal gives equal bytes for equal values, which later ones do not.
    return marshal.dumps((sys.version, marshal.version, records, sorted(stamps)), 2)


def _code_files(folder: str, prefix: str) -> list[tuple[str, os.stat_result]]:
    files = []
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            if name.endswith(_CODE_ENDINGS):
                if name[0] != ".":  # An editor's lock file may be a link to nowhere.
                    files.append((prefix + name, entry.stat()))
            elif "." not in name and name != "__pycache__" and entry.is_dir():
                files += _code_files(entry.path, f"{prefix}{name}/")
    return files
