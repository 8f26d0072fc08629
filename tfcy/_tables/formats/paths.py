"""Finds the files behind a path, a glob or a folder, and the format of each."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tfcy._formats import sources
from tfcy._messages import list_names
from tfcy._tables.formats import earlier_outputs
from tfcy.errors import InvalidArgumentError, NotFoundError

Location = str | os.PathLike[str]

FORMATS = ("parquet", "csv", "tsv", "jsonl", "arrow", "tfrecord")
WRITTEN_FORMATS = FORMATS[:-1]
COMPRESSIONS = {
    **dict.fromkeys((".gz", ".gzip"), "gzip"),
    **dict.fromkeys((".zst", ".zstd"), "zstd"),
    ".bz2": "bz2",
    ".lz4": "lz4",
    ".xz": "xz",
    ".zip": "zip",
}
_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    ".csv": "csv",
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec"), "tfrecord"),
}
_BY_START = {b"PAR1": "parquet", b"ARRO": "arrow"}
_SHARD = re.compile(r"-\d+-of-\d+")
# Hidden files, the marks that Spark, Dask and Databricks leave, and checksums. None holds rows.
_PASSED_OVER = re.compile(
    r"\..*|_success|_(common_)?metadata|_(started|committed)_(\d+|vacuum\d+)"
    r"|.*\.(crc(32c?)?|md5|sha\d*)(sums?)?|((md5|sha\d+)sums?|checksums?)(\.txt)?",
    re.IGNORECASE | re.DOTALL,
)
_PARTITION = re.compile(r"\w[\w.%-]*=.*", re.DOTALL)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class TableFile(NamedTuple):
    """A file to read, and how it is stored."""

    path: Path
    format: str
    compression: str | None
    partition: dict[str, str | None]
    """The columns that the names of its folders give, as in `day=2024-01-02`."""
    label: str = ""
    """Its path as text, which is relative if its source was given so."""


def format_by_name(path: Path) -> tuple[str | None, str | None]:
    """Return the format and the compression that a file's name shows.

    A shard's number, which TensorFlow's pipelines put after the ending, is ignored.
    """
    name = Path(_SHARD.sub("", path.name.lower()) or "shard")
    compression = COMPRESSIONS.get(name.suffix)
    if compression or name.suffix in (".zlib", ".zz"):
        name = Path(name.stem)
    found = _BY_SUFFIX.get(name.suffix)
    if "tfrecord" in name.name and not name.suffix:
        found = "tfrecord"
    return found, compression


def format_of(path: Path) -> tuple[str | None, str | None]:
    """Return a file's format and compression, from its first bytes or else from its name.

    The bytes come first because a file such as 'a.parquet.gzip' is compressed only inside.
    """
    with path.open("rb") as stream:
        start = stream.read(8)
    if start[:4] in _BY_START and (start[4:5] == b"\x15" or start[4:6] == b"W1"):
        return _BY_START[start[:4]], None
    return format_by_name(path)


def is_pattern(text: str) -> bool:
    return glob.escape(text) != text and not Path(text).exists()


class Found(NamedTuple):
    """The files that a job reads."""

    files: list[TableFile]
    locations: list[Path]
    """The files, patterns and folders that were given."""
    beside_output: Path | None
    """The input that lies nearest to the output, if a later job could take that for an input."""

    def mark_output(self, output: Path) -> None:
        """Note that the output is complete, so that the next job does not take it for an input."""
        if self.beside_output and output.is_file():
            earlier_outputs.record(output, self.beside_output)


def find(source: Location | Iterable[Location], format: str | None, output: Path | None) -> Found:
    """List the files in the order in which they are read, and check that none is the output."""
    if format is not None and format.lower() not in FORMATS:
        raise InvalidArgumentError(f"format must be one of {list_names(FORMATS)}, got {format!r}")
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    locations = list(map(sources.as_path, given))
    listed = [(file, location) for location in locations for file in _expand(location)]
    real = {real_folder(file) for file, _ in listed}
    roots = {location: table_root(location) for location in locations}
    relative = {
        location
        for location, typed in zip(locations, given, strict=True)
        if not os.fsdecode(typed).startswith(("/", "~"))
    }
    files = []
    for file, location in listed:
        made_from = earlier_outputs.source_of(file)
        if not made_from or not (made_from in real or takes_in(location, made_from)):
            check_not_replaced(file, output)
            files.append(_table_file(file, roots[location], format, location in relative))
    if not listed:
        raise InvalidArgumentError("no file is given to read")
    if not files:
        raise InvalidArgumentError("no file is given to read, but earlier outputs")
    by_kind = {file.format == "tfrecord": str(file.path) for file in files}
    if len(by_kind) > 1:
        raise InvalidArgumentError(
            f"TFRecord cannot be mixed with other formats, as in {list_names(by_kind.values())}; "
            "choose the files with a pattern such as '*.parquet'"
        )
    return Found(files, locations, output and _beside(real_folder(output), locations, files))


def means_folder(output: Location) -> bool:
    """Tell whether an output is a folder, or is new and has a final slash or no ending."""
    path = sources.as_path(output)
    return os.fsdecode(output).endswith("/") or (
        path.is_dir() if path.exists() else not path.suffix
    )


def _beside(output: Path, locations: list[Path], files: list[TableFile]) -> Path | None:
    """Return the input that lies nearest to an output, if that lies among the inputs."""
    inputs = [real_folder(file.path) for file in files]
    is_one_file = locations == [files[0].path]
    if (
        any(takes_in(location, output) for location in locations)
        or (not is_one_file and any(path.parent == output.parent for path in inputs))
        or earlier_outputs.source_of(output)
    ):
        return max(inputs, key=lambda path: len(os.path.commonpath([path, output])))
    return None


def check_not_replaced(path: Path, output: Path | None) -> None:
    if output is not None and output.is_file() and path.exists() and path.samefile(output):
        raise InvalidArgumentError(f"{path}: the output would replace the input")


def _expand(location: Path) -> list[Path]:
    """List the files of a pattern, a folder or a file."""
    if is_pattern(str(location)):
        root = _root(location)
        matches = glob.glob(str(location.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
        files = [file for match in sorted(matches, key=_order) for file in _match(root, match)]
    else:
        files = list(_walk(location))
    if not files:
        raise NotFoundError(f"{str(location)!r} has no file to score")
    return list(dict.fromkeys(files))


def _root(location: Path) -> Path:
    """Return the folder at which a pattern, a folder or a file begins."""
    if location.is_dir():
        return location
    return next(parent for parent in location.parents if not is_pattern(str(parent)))


def table_root(location: Path) -> Path:
    """Return the folder at which a source begins, or its table's if that is one partition."""
    return above_partitions(_root(location))


def above_partitions(folder: Path) -> Path:
    """Return a folder's path without the names such as `day=3` at its end."""
    folder = normal(folder)
    while _PARTITION.fullmatch(folder.name):
        folder = folder.parent
    return folder


def normal(path: Path) -> Path:
    """Take '..' out of a path, and leave its links, whose names may be those of partitions."""
    return Path(os.path.normpath(path))


def real_folder(path: Path) -> Path:
    """Resolve the links above a file. The file itself may be a link to another place."""
    return path.parent.resolve() / path.name


def takes_in(location: Path, file: Path) -> bool:
    """Tell whether a folder or a pattern would list a file, which need not exist."""
    if not is_pattern(str(location)):
        return location.resolve() in file.parents
    root = _root(location)
    pattern = str(Path(glob.escape(str(root.resolve())), location.relative_to(root)))
    if "**" not in pattern:
        return any(path.match(pattern) for path in (file, *file.parents))
    return any(
        fnmatchcase(str(path), pattern.replace("**/", "*")) for path in (file, *file.parents)
    )


def _table_file(path: Path, root: Path, format: str | None, is_relative: bool) -> TableFile:
    if not path.exists():
        raise NotFoundError(f"{path}: No such file or directory")
    if not path.is_file():
        raise InvalidArgumentError(f"{path}: a table is read from a file, not a pipe or a device")
    own_format, compression = format_of(path)
    if not (format := format.lower() if format else own_format):
        raise _unknown_format(path)
    label = os.fsencode(os.path.relpath(path) if is_relative else path)
    partition = partition_of(path, root)
    return TableFile(path, format, compression, partition, label.decode(errors="backslashreplace"))


def _unknown_format(path: Path) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{path}: its name does not show its format; give that as one of {list_names(FORMATS)}, "
        "or leave the file out with a pattern such as '*.parquet'"
    )


def _match(root: Path, match: str) -> Iterator[Path]:
    """Yield the files of a pattern's match. A pattern finds a hidden one only by naming the dot."""
    path = root / match
    inside = (root / part for part in (Path(match), *Path(match).parents[:-1]))
    if not any(not part.name.startswith(".") and _is_passed_over(part) for part in inside):
        yield from _walk(path)


def _walk(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield what stands at or below a path, without the folders themselves."""
    if not path.is_dir():
        yield path
        return
    if (path / "_delta_log").is_dir():
        raise InvalidArgumentError(
            f"{path} is a Delta Lake table, whose files also hold deleted rows; export it first"
        )
    if (real := path.resolve()) in above:  # It is a link to a folder above.
        return
    for entry in sorted(path.iterdir(), key=_order):
        if not _is_passed_over(entry):
            yield from _walk(entry, above | {real})


def _is_passed_over(path: Path) -> bool:
    if path.name == "_temporary" and path.is_dir():  # It holds the attempts of Spark's tasks.
        if not path.with_name("_SUCCESS").exists() and (attempt := next(_walk(path), None)):
            raise InvalidArgumentError(f"{attempt} belongs to a job that has not finished writing")
        return True
    is_match = _PASSED_OVER.fullmatch(path.name)
    return bool(is_match) and (path.name.startswith(".") or not path.is_dir())


def _order(path: Location) -> tuple[str, str]:
    """Return a sort key that puts part-2 before part-10, as Dask, DuckDB and pyarrow need."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(path)), str(path)


def partition_of(file: Path, root: Path) -> dict[str, str | None]:
    """Return the columns that the folders between `root` and a file stand for."""
    folders = Path(os.path.relpath(file.parent, root)).parts
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, v in pairs}
