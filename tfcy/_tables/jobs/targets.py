"""Chooses the path of each input's result in an output folder."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfcy._tables.formats import paths
from tfcy._tables.formats.paths import Found, TableFile
from tfcy.errors import InvalidArgumentError


class Targets(NamedTuple):
    """Where the results of a job go."""

    paths: list[Path]
    """The result of each input, in their order."""
    format: str
    source: Path
    """The folder of inputs that the output folder mirrors."""


def choose(found: Found, output: Path, format: str | None) -> Targets:
    """Give each result its input's relative path, and check that none would touch an input."""
    if output.exists() and not output.is_dir():
        raise InvalidArgumentError(f"the output {str(output)!r} is a file, and not a folder")
    format = format or _default_format(found.files, output)
    source = _mirrored_folder(found, output)
    inputs = [paths.normal(file.path).relative_to(source) for file in found.files]
    if repeated := [path for path, count in Counter(inputs).items() if count > 1]:
        raise InvalidArgumentError(f"{source / repeated[0]} is given twice, but has one result")
    usual = [_with_format(path, format) for path in inputs]
    counts = Counter(usual)
    # Where two inputs differ only in their endings, one that changes its format keeps both.
    relative = [
        name if counts[name] == 1 or name == path else Path(f"{path}.{format}")
        for path, name in zip(inputs, usual, strict=True)
    ]
    if repeated := [path for path, count in Counter(relative).items() if count > 1]:
        raise InvalidArgumentError(
            f"two inputs would have the result {output / repeated[0]}; rename one of them"
        )
    targets = [output / path for path in relative]
    _check_inputs_are_safe(found, output, targets)
    return Targets(targets, format, source)


def _default_format(files: Sequence[TableFile], output: Path) -> str:
    """Take the format in the folder's name, or else that of all inputs, or else Parquet."""
    of_inputs = {file.format for file in files}
    candidates = paths.format_by_name(output)[0], of_inputs.pop() if len(of_inputs) == 1 else None
    return next((name for name in candidates if name in paths.WRITTEN_FORMATS), None) or "parquet"


def _mirrored_folder(found: Found, output: Path) -> Path:
    """Return the folder above all sources and their partitions, but for those in `output`."""
    folders = {paths.normal(file.path).parent for file in found.files}
    source = Path(os.path.commonpath([*map(paths.table_root, found.locations), *folders]))
    inner = source / paths.normal(output).relative_to(paths.above_partitions(output))
    return inner if all(folder.is_relative_to(inner) for folder in folders) else source


def _with_format(path: Path, format: str) -> Path:
    """Return the path itself if its name shows the format, or else with another ending."""
    own, compression = paths.format_by_name(path)
    if own == format and compression != "zip":
        return path
    if compression:
        path = path.with_suffix("")
    if paths.format_by_name(Path(f"name{path.suffix}"))[0] and "-of-" not in path.suffix:
        path = path.with_suffix("")
    return Path(f"{path}.{format}")


def _check_inputs_are_safe(found: Found, output: Path, targets: Sequence[Path]) -> None:
    inputs = {_inode(file.path): file.path for file in found.files}
    for target in targets:
        if target.is_dir():
            raise InvalidArgumentError(f"the result {str(target)!r} would replace a folder")
        if target.exists() and _inode(target) in inputs:
            paths.check_not_replaced(inputs[_inode(target)], target)
    real = [paths.real_folder(target) for target in targets]
    for location in found.locations:
        if not location.is_file() and any(paths.takes_in(location, path) for path in real):
            raise InvalidArgumentError(
                f"the output folder {str(output)!r} lies in the source {str(location)!r}, so the "
                "next job would score its results; choose a folder outside it"
            )


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
