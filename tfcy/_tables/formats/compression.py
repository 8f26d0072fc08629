"""Opens compressed files. Reading one raises where its data is cut or damaged."""

from __future__ import annotations

import io
import lzma
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from tfcy._tables.formats.paths import TableFile
from tfcy.errors import DataLossError, InvalidArgumentError


class _WatchedFile(io.FileIO):
    """A file that knows whether its reader has come to its end."""

    has_ended = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.has_ended = not data
        return data


@contextmanager
def open_bytes(file: TableFile) -> Iterator[Any]:
    """Yield a stream of a file's unpacked content."""
    if file.compression == "zip":
        with zipfile.ZipFile(file.path) as archive, archive.open(_only_member(archive)) as member:
            yield member
    elif file.compression == "xz":
        with _WatchedFile(file.path) as packed, lzma.open(packed) as stream:
            yield stream
            # Python takes a part that does not begin as it should for the end of the file.
            if not stream.peek(1) and not packed.has_ended:
                raise DataLossError("its compressed data is damaged where a later part begins")
    else:
        with pa.input_stream(file.path, file.compression) as stream:
            yield stream


@contextmanager
def open_text(file: TableFile, encoding: str) -> Iterator[IO[str]]:
    """Yield a file's text, with its line ends as they are and without a byte order mark."""
    with open_bytes(file) as stream:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")


@contextmanager
def unpacked(
    file: TableFile, readable: Sequence[str] = (), encoding: str = "utf-8"
) -> Iterator[tuple[Path, str | None]]:
    """Yield a path and its compression, for a library that reads the `readable` compressions.

    A file with another compression, or one that is not UTF-8, is first converted to a temporary
    copy.
    """
    is_utf8 = encoding == "utf-8"
    if is_utf8 and file.compression in (None, *readable):
        yield file.path, file.compression
        return
    with tempfile.NamedTemporaryFile(prefix="tfcy-") as copy, open_bytes(file) as stream:
        if not is_utf8:
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name), None


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """Return the one file in an archive. macOS adds a hidden one beside it."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        raise InvalidArgumentError(f"it holds {len(members)} files, and not one; unpack it first")
    if members[0].flag_bits & 1:
        raise InvalidArgumentError("it is encrypted; unpack it first")
    return members[0]
