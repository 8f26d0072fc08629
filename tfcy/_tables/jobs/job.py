"""`Job`, which scores files into one file or into a folder."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, Any

from tfcy._formats import files, identity, sources
from tfcy._tables.columns import nested
from tfcy._tables.formats import paths, writers
from tfcy._tables.formats.opening import open_reader
from tfcy._tables.formats.paths import Location, TableFile
from tfcy._tables.formats.readers import BATCH_BYTES, BATCH_ROWS, Settings
from tfcy._tables.jobs import streaming, targets, turns, writing
from tfcy._tables.jobs.dataset import Dataset
from tfcy._tables.jobs.folder import OutputFolder, Result
from tfcy._tables.jobs.options import JobOptions
from tfcy._tables.jobs.receipts import Receipt
from tfcy._tables.jobs.streaming import Scored
from tfcy._tables.jobs.tally import Tally
from tfcy._tables.jobs.writing import Piece
from tfcy._tables.scoring import batches
from tfcy._tables.scoring.scorer import Scorer
from tfcy._tables.scoring.scores import Summary


class Job:
    """One pass of a scorer over some files. `warn` and `inform` each take a message."""

    def __init__(
        self,
        scorer: Scorer,
        options: JobOptions,
        warn: Callable[[str], None],
        inform: Callable[[str], None],
    ) -> None:
        self.scorer = options.adapt(scorer)
        self._tally = Tally(options.max_bad_rows)
        self._options, self._warn, self._inform = options, warn, inform

    def run(
        self, source: Location | Iterable[Location], output: Location, model: identity.ModelIdentity
    ) -> Summary:
        """Score the source into a folder, if `output` stands for one, and else into a file."""
        target = sources.as_path(output)
        if paths.means_folder(output):
            found = paths.find(source, self._options.format, None)
            chosen = targets.choose(found, target, self._options.output_format)
            with turns.taking_turn(target, self._warn):
                self._into_folder(found, chosen, target, model)
            return self._tally.finish()
        kind = self.format_of_file(target)
        found = paths.find(source, self._options.format, target)
        dataset = self.open(found.files, kind, self._partitions_above(target, found.files))
        with closing(self.score_together(dataset)) as scored:
            self.write(scored, dataset.kept_schema, target)
        found.mark_output(target)
        return self._tally.finish()

    def format_of_file(self, target: Path) -> str:
        """Return the format of an output that is one file, and check the options against it."""
        kind, _ = writers.format_for(target)
        self._options.check_for_one_file(kind)
        return kind

    def open(
        self,
        found: Sequence[TableFile],
        output_format: str | None,
        implied: Collection[str] = (),
        beside: Any = None,
    ) -> Dataset:
        """Open the files with a batch size that suits the outputs."""
        settings = self._settings(found, output_format)
        return Dataset(found, self.scorer, settings, self._options, implied, beside)

    def score_together(self, dataset: Dataset) -> Generator[Scored | None]:
        """Yield the scores of each batch of all files, and then None."""
        return streaming.score_together(self.scorer, dataset, self._tally, self._options.progress)

    def write(self, scored: Iterable[Scored | None], kept_schema: Any, target: Path) -> None:
        """Write one file, which appears only when it is whole."""
        with files.replacing(target) as stream:
            pieces = writing.typed_pieces(self.scorer, scored, kept_schema)
            writing.write_file(pieces, target, stream, self._options.raw_csv, self._warn)

    def _partitions_above(self, target: Path, found: Sequence[TableFile]) -> list[str]:
        """Name the partition columns that the output's own path gives, and that `keep` omits."""
        own = paths.partition_of(target, paths.above_partitions(target.parent))
        return [
            name
            for name, value in own.items()
            if name not in (self.scorer.keep or ())
            and all((name, value) in file.partition.items() for file in found)
        ]

    def _settings(self, found: Sequence[TableFile], output_format: str | None) -> Settings:
        scorer, options = self.scorer, self._options
        output_bytes = sum(
            (nested.row_size((spec.shape or ())[1:]) or 1) * spec.dtype.itemsize
            for spec in scorer.outputs.values()
        )
        takes_records = found[0].format == "tfrecord" and scorer.signature._parses_examples()
        return Settings(
            expected=scorer.rule.column_names(),
            raises=scorer.raises,
            scores_empty_rows=bool(scorer.rule.fill) or not scorer.raises,
            keep=scorer.keep,
            writes_text=output_format in ("csv", "tsv"),
            copies_json={output_format, *(file.format for file in found)} == {"jsonl"},
            warn=self._warn,
            max_rows=min(BATCH_ROWS, max(BATCH_BYTES // (output_bytes or 1), batches.FEWEST_ROWS)),
            separator=options.separator,
            decimal=options.decimal,
            encoding=options.encoding,
            names=options.names,
            record_input=scorer.signature._required_inputs()[0] if takes_records else None,
        )

    def _into_folder(
        self, found: paths.Found, chosen: targets.Targets, path: Path, model: identity.ModelIdentity
    ) -> None:
        options = self._digest_options(chosen.format)
        folder = OutputFolder(
            path, found.files, chosen, model.digest, options, self._options.resume
        )
        # The results' paths have these columns, and pandas would refuse to find them twice.
        implied = {name for file in found.files for name in file.partition}
        beside = self._schema_of(folder.staying, chosen.format)
        dataset = self.open(found.files, chosen.format, implied, beside)
        self._warn_of_other_files(folder, dataset)
        finished, to_do = self._divide(folder.results, dataset)
        inputs = [result.input for result in to_do]
        scoring = streaming.score_apart(
            self.scorer, dataset, inputs, self._tally, self._options.progress
        )
        with closing(scoring) as scored:
            receipts = {result.path: result.finished for result in finished if result.finished}
            earlier = self._schema_of(receipts, chosen.format)
            pieces = writing.typed_pieces(self.scorer, scored, dataset.kept_schema, earlier)
            for count, result in enumerate(to_do, len(finished)):
                write = partial(self._write_result, pieces, result.path)
                try:
                    folder.add(result, dataset.digest_columns(result.input), write)
                except BaseException:
                    if count:
                        self._inform(
                            f"{count} of {len(found.files)} files are finished, and `resume` "
                            "(--resume) goes on from there"
                        )
                    raise

    def _warn_of_other_files(self, folder: OutputFolder, dataset: Dataset) -> None:
        """Name the files that a reader of the folder may get with this job's results."""
        if gone := folder.without_input:
            self._warn(f"{len(gone)} result(s) stay although their inputs are gone, as {gone[0]}")
        if unknown := folder.unknown:
            self._warn(
                f"{len(unknown)} file(s) such as {unknown[0]} have changed or lack their .tfcy-* "
                "file, so they may be from another model; they stay unless this job replaces them"
            )
        staying = folder.staying.items()
        if unlike := [path for path, old in staying if not dataset.has_columns(old.columns)]:
            self._warn(
                f"{len(unlike)} result(s) such as {unlike[0]} have other columns or types than "
                "this job's, so the folder may not be readable as one table; score all of its "
                "inputs in one job, with `resume` (--resume)"
            )

    def _write_result(self, pieces: Iterator[Piece], path: Path, stream: IO[bytes]) -> Summary:
        def warn(message: str) -> None:
            self._warn(f"{path}: {message}")

        return writing.write_file(pieces, path, stream, self._options.raw_csv, warn)

    def _divide(
        self, results: Sequence[Result], dataset: Dataset
    ) -> tuple[list[Result], list[Result]]:
        """Return the finished results, which are counted now, and those to compute."""
        fresh = {
            result.path: receipt
            for result in results
            if (receipt := result.finished)
            and receipt.columns == dataset.digest_columns(result.input)
        }
        outdated = sum(result.finished is not None for result in results) - len(fresh)
        if len(fresh) < len(results) and not any(r.has_good_rows for r in fresh.values()):
            fresh = {}  # Only a good row shows the outputs' types, so theirs were a guess.
        for receipt in fresh.values():
            self._tally.add_counts(receipt.rows, receipt.bad_rows)
        finished = [result for result in results if result.path in fresh]
        to_do = [result for result in results if result.path not in fresh]
        if finished and to_do:
            self.scorer.check_resumable()
        if finished:
            self._inform(f"{len(finished)} of {len(results)} files are already finished")
        changed = [result.path for result in to_do if result.receipts and not result.finished]
        if changed and self._options.resume:
            self._inform(
                f"{len(changed)} result(s) such as {changed[0]} are replaced, since they are "
                "damaged or their inputs differ"
            )
        if outdated:
            self._warn(
                f"{outdated} finished file(s) are scored again, since the columns have changed"
            )
        return finished, to_do

    def _schema_of(self, results: Mapping[Path, Receipt], format: str) -> Any:
        """Return the schema of a result that has good rows, if its format has types."""
        path = next((path for path, receipt in results.items() if receipt.has_good_rows), None)
        if path is None or format not in ("parquet", "arrow"):
            return None
        file = TableFile(path, format, paths.format_of(path)[1], {})
        return open_reader(file, self._settings([file], None)).schema

    def _digest_options(self, output_format: str) -> str:
        """Return a digest of the options that bear on what a result holds."""
        fields = vars(self._options) | {"output_format": output_format}
        for name in ("max_bad_rows", "resume", "progress", "rename"):  # The scorer has the last.
            del fields[name]
        return identity.digest(sorted(fields.items()), self.scorer.describe_options())
