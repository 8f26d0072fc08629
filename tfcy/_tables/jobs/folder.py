"""`OutputFolder`, which holds a result for each input, all from one model and set of options."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from tfcy._formats import files, identity
from tfcy._tables.formats import paths
from tfcy._tables.formats.paths import TableFile
from tfcy._tables.jobs import receipts
from tfcy._tables.jobs.receipts import Receipt
from tfcy._tables.jobs.targets import Targets
from tfcy._tables.scoring.scores import Summary
from tfcy.errors import AbortedError, FailedPreconditionError


@dataclass(slots=True)
class Result:
    """The file that a job writes for one input, which may exist already."""

    path: Path
    input: TableFile
    input_stamp: str
    """The input's stamp before the job read any of it."""
    receipts: list[Receipt] = field(default_factory=list)
    finished: Receipt | None = None
    """The receipt, if the result need not be computed again."""


class OutputFolder:
    """Finds what earlier jobs have left in a folder, and adds results to it.

    `model` and `options` are digests. A job without `resume` replaces the results of another model
    or other options, but only once it has a first result of its own.
    """

    def __init__(
        self,
        path: Path,
        inputs: Sequence[TableFile],
        targets: Targets,
        model: str,
        options: str,
        resume: bool,
    ) -> None:
        self._path, self._source, self._format = path, targets.source, targets.format
        self._model, self._options, self._resume = model, options, resume
        self.results = [
            Result(target, file, identity.stamp(file.path))
            for file, target in zip(inputs, targets.paths, strict=True)
        ]
        self._has_other_results = False
        self.staying: dict[Path, Receipt] = {}
        """The earlier results of this model and these options that the job does not write."""
        self.without_input: list[Path] = []
        """Those of them whose inputs are no longer there."""
        self.unknown: list[Path] = []
        """The files that look like results, but that no receipt describes."""
        self._read_receipts()
        self._check_none_is_doubled()
        self._check_none_has_moved()

    def _read_receipts(self) -> None:
        by_path = {result.path: result for result in self.results}
        inputs = {paths.normal(result.input.path) for result in self.results}
        input_names: dict[Path, set[str]] = {}
        for path, found in receipts.find(self._path, {path.parent for path in by_path}):
            valid = [receipt for receipt in found if receipt.describes(path)]
            own = [r for r in valid if (r.model, r.options) == (self._model, self._options)]
            result = by_path.get(path)
            if valid and not own:
                self._check_replaceable(path, valid[0], is_target=result is not None)
                self._has_other_results = True
            # A damaged result needs no word if it is about to be computed again.
            is_known = valid or (found and result) or paths.normal(path) in inputs
            if not is_known and path.name[0] != "." and self._has_format(path):
                self.unknown.append(path)
            if result is not None:
                result.receipts = found
                if self._resume:
                    is_fresh = (
                        r for r in own if r.has_input(result.input.path, result.input_stamp)
                    )
                    result.finished = next(is_fresh, None)
            elif own:
                self.staying[path] = own[0]
                folder = self._source / path.parent.relative_to(self._path)
                if folder not in input_names:
                    input_names[folder] = {identity.digest(p.name) for p in folder.glob("*")}
                if own[0].input_name not in input_names[folder]:
                    self.without_input.append(path)

    def _has_format(self, path: Path) -> bool:
        return paths.format_by_name(path)[0] == self._format

    def _check_replaceable(self, path: Path, receipt: Receipt, is_target: bool) -> None:
        """Raise unless this job may replace a result of another model or of other options."""
        other = "another model" if receipt.model != self._model else "other options"
        if receipt.model == self._model and not self._has_format(path):
            # The default format follows the inputs, so it can change although no option has.
            other += f" (this job writes {self._format}; see `output_format`, --output-format)"
        if self._resume:
            raise FailedPreconditionError(
                f"cannot resume, since {path} was computed with {other}; to score all files anew, "
                "leave out `resume` (--resume), or write to another folder"
            )
        if not is_target:
            raise FailedPreconditionError(
                f"{path} was computed with {other}, and this job would not replace it; delete it, "
                "or write to another folder"
            )

    def _check_none_has_moved(self) -> None:
        """Raise if an input has a result under another path, as after a job on a subfolder."""
        by_name = {(r.path.parent, identity.digest(r.input.path.name)): r for r in self.results}
        by_stamp = {result.input_stamp: result for result in self.results}
        gone = set(self.without_input)
        for path, receipt in self.staying.items():
            result = by_name.get((path.parent, receipt.input_name))
            if path in gone:  # Otherwise the same stamp means that two inputs link to one file.
                result = by_stamp.get(receipt.input_stamp)
            if result is not None and receipt.rows:
                raise FailedPreconditionError(
                    f"{result.input.path} already has the result {path}, and {result.path} would "
                    "repeat its rows; give the source as before, or delete that result"
                )

    def _check_none_is_doubled(self) -> None:
        """Raise if an input has gone and a new one is beside it, as when Spark writes anew."""
        new = {r.path.parent: r.input.path for r in self.results if not r.receipts}
        for path in self.without_input:
            if path.parent in new:
                raise FailedPreconditionError(
                    f"the input of {path} is gone, and {new[path.parent]} is new and may have the "
                    "same rows; delete that result or move it away"
                )

    def add(self, result: Result, columns: str, write: Callable[[IO[bytes]], Summary]) -> None:
        """Write a result, which appears only when it is whole, and never without its receipt."""
        path, source = result.path, result.input.path
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path, tidies=False) as stream:
            summary = write(stream)
            input_checksum = identity.checksum(source)
            if identity.stamp(source) != result.input_stamp:
                raise AbortedError(f"{source} changed while the job ran; run or resume it again")
            receipt = Receipt(
                identity.digest(path.name),
                receipts.output_stamp(os.fstat(stream.fileno())),
                identity.checksum_of_open(stream.fileno()),
                identity.digest(source.name),
                result.input_stamp,
                input_checksum,
                self._model,
                self._options,
                columns,
                *summary,
            )
            self._remove_other_results()
            path.with_name(receipt.file_name).touch()
        for old in {*result.receipts} - {receipt}:
            path.with_name(old.file_name).unlink(missing_ok=True)

    def _remove_other_results(self) -> None:
        """Remove the results that this job replaces, so that a failure cannot leave a mixture."""
        if not self._has_other_results:
            return
        self._has_other_results = False
        for result in self.results:
            result.path.unlink(missing_ok=True)
            for receipt in result.receipts:
                result.path.with_name(receipt.file_name).unlink(missing_ok=True)
