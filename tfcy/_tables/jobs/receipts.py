"""`Receipt`, which says what a file in an output folder was computed from.

A receipt is a hidden, empty file beside the result, whose name holds all its fields. pandas and
Spark pass over hidden files, but Polars passes over only empty ones.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tfcy._formats import files, identity

_NAME = re.compile(r"\.tfcy((?:-[0-9a-f]{16}){9})-(\d+)-(\d+)")


class Receipt(NamedTuple):
    """The digests of a result and of all that went into it, and its numbers of rows."""

    name: str
    output_stamp: str
    output_checksum: str
    input_name: str
    input_stamp: str
    input_checksum: str
    model: str
    options: str
    columns: str
    """The digest of the columns, which depend on the job's other inputs too."""
    rows: int
    bad_rows: int

    @property
    def file_name(self) -> str:
        return "-".join([".tfcy", *map(str, self)])

    @property
    def has_good_rows(self) -> bool:
        return self.rows > self.bad_rows

    def describes(self, result: Path) -> bool:
        """Tell whether a result is still as it was written. It is read only if it looks changed."""
        is_untouched = output_stamp(result.stat()) == self.output_stamp
        return is_untouched or identity.checksum(result) == self.output_checksum

    def has_input(self, path: Path, stamp: str) -> bool:
        """Tell whether a file has the content that the result was computed from."""
        return stamp == self.input_stamp or identity.checksum(path) == self.input_checksum


def output_stamp(status: os.stat_result) -> str:
    """Return a digest of what a result keeps when it gets its name, after its receipt is made."""
    return identity.digest(status.st_size, status.st_mtime_ns)


def find(root: Path, more: Iterable[Path]) -> Iterator[tuple[Path, list[Receipt]]]:
    """Yield each file in a folder, below it, or in `more` folders, with its receipts, if any.

    A receipt is made before its result appears, so a result may have several.
    """
    folders = {folder for folder in more if folder.is_dir()}
    for folder, subfolders, _ in os.walk(root):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        folders.add(Path(folder))
    for path in sorted(folders):
        yield from _in_folder(path)


def _in_folder(folder: Path) -> Iterator[tuple[Path, list[Receipt]]]:
    """Yield the files in one folder, and tidy up after killed jobs and deleted results."""
    files.remove_abandoned(folder)
    entries = sorted(folder.iterdir())
    by_name = defaultdict(list)
    for match in filter(None, (_NAME.fullmatch(entry.name) for entry in entries)):
        fields = *match[1].split("-")[1:], int(match[2]), int(match[3])
        by_name[fields[0]].append(Receipt._make(fields))
    for entry in entries:
        if entry.is_file() and not _NAME.fullmatch(entry.name):
            yield entry, by_name.pop(identity.digest(entry.name), [])
    for receipt in chain.from_iterable(by_name.values()):
        (folder / receipt.file_name).unlink(missing_ok=True)
