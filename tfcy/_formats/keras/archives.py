"""The files of a .keras model, which are in a zip archive or in a folder."""

from __future__ import annotations

import io
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from tfcy._formats import content
from tfcy._formats.keras import limits
from tfcy.errors import DataLossError, InvalidArgumentError, NotFoundError, OpError

_CHUNK_BYTES = 1 << 18
_HEADER = struct.Struct("<26xHH")  # A member's header ends with the sizes of two fields.
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError


class Folder:
    """Files by their paths in a folder. Those that are opened are closed with `resources`."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self._path, self._resources = path, resources

    def __contains__(self, name: str) -> bool:
        return (self._path / _checked(name)).is_file()

    def assets(self) -> list[str]:
        found = (self._path / "assets").rglob("*")
        return [str(file.relative_to(self._path)) for file in found if file.is_file()]

    def open(self, name: str) -> IO[bytes]:
        if name not in self:
            raise NotFoundError(f"its file {name!r:.200} is missing")
        file = self._path / name
        if not _is_inside(file.resolve(), self._path.resolve()):
            raise InvalidArgumentError(f"{name!r:.200} is a link that leads out of its folder")
        content.refuse_lfs_pointer(file)
        return self._resources.enter_context(file.open("rb"))


def _is_inside(file: Path, folder: Path) -> bool:
    # The cache of Hugging Face's Hub makes each file of a snapshot a link to one of its blobs.
    snapshots = (parent for parent in folder.parents if parent.name == "snapshots")
    return file.is_relative_to(folder) or any(file.parent == x.parent / "blobs" for x in snapshots)


class Zip:
    """Files by their paths in an archive. Nothing is unpacked under its own name."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self._resources = resources
        self._file = resources.enter_context(path.open("rb"))
        with _unpacking():
            self._zip = zipfile.ZipFile(self._file)
        members = [member for member in self._zip.infolist() if not member.is_dir()]
        limits.check_expansion(sum(member.file_size for member in members), path.stat().st_size)
        self._members = {_checked(member.filename): member for member in members}

    def __contains__(self, name: str) -> bool:
        return _checked(name) in self._members

    def assets(self) -> list[str]:
        return [name for name in self._members if name.startswith("assets/")]

    def open(self, name: str) -> IO[bytes]:
        if name not in self:
            raise DataLossError(f"its file {name!r:.200} is missing")
        member = self._members[_checked(name)]
        # Python unpacks the other methods without a bound on the size.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidArgumentError(f"{name!r:.200} is not compressed with deflate; unpack it")
        with _unpacking(), self._zip.open(member) as packed:
            if member.compress_type == zipfile.ZIP_STORED:
                return self._in_place(member)
            unpacked = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(packed, unpacked, _CHUNK_BYTES)
        return unpacked

    def _in_place(self, member: zipfile.ZipInfo) -> IO[bytes]:
        header = os.pread(self._file.fileno(), _HEADER.size, member.header_offset)
        start = member.header_offset + _HEADER.size + sum(_HEADER.unpack(header))
        window = _Window(self._file.fileno(), start, member.file_size)
        crc, chunk = 0, memoryview(bytearray(_CHUNK_BYTES))
        while count := window.readinto(chunk):
            crc = zlib.crc32(chunk[:count], crc)
        if crc != member.CRC:
            raise zipfile.BadZipFile(f"{member.filename!r} does not match its checksum")
        return cast("IO[bytes]", window)


Archive = Folder | Zip


def read_text_file(stream: IO[bytes], name: str) -> bytes:
    if (size := stream.seek(0, os.SEEK_END)) > limits.MAX_TEXT_BYTES:
        raise DataLossError(
            f"{name!r:.200} is above the limit of {limits.MAX_TEXT_BYTES >> 20} MiB"
        )
    stream.seek(0)
    return stream.read(size)


def _checked(name: str) -> str:
    """Return a path with forward slashes, if it stays inside its archive."""
    path = name.replace("\\", "/")
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise InvalidArgumentError(f"the path {name!r:.200} leads out of the archive")
    return path.removeprefix("./")


@contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except OpError:
        raise
    except (*_ZIP_ERRORS, OSError, OverflowError) as error:
        raise DataLossError(f"the archive is truncated or corrupt ({error!s:.200})") from None


class _Window(io.RawIOBase):
    """A range of a file's bytes, as a file. That of `zipfile` starts over to seek backwards."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor, self._start, self._size, self._at = descriptor, start, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        target, done = memoryview(buffer)[: max(self._size - self._at, 0)], 0
        while done < len(target):
            count = os.preadv(self._descriptor, [target[done:]], self._start + self._at + done)
            if not count:
                break
            done += count
        self._at += done
        return done
