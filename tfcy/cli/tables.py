"""The part of `tfcy run` that scores tables."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np

from tfcy import _tables
from tfcy._formats import sources
from tfcy._formats.identity import ModelIdentity
from tfcy._tables.columns import containers
from tfcy._tables.columns.containers import Table
from tfcy._tables.formats import exact_json, paths
from tfcy._tables.jobs.options import JobOptions
from tfcy._tables.jobs.tally import Tally
from tfcy._tables.matching import json_values
from tfcy._tables.matching.column_rule import Match
from tfcy._tables.scoring import frames, in_memory, scores
from tfcy._tables.scoring.scorer import Scorer
from tfcy._tables.scoring.scores import Scores
from tfcy._tables.scoring.splitting import ALL_AT_ONCE
from tfcy.cli import reading
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.models.signature import Signature
from tfcy.specs import TensorSpec

if TYPE_CHECKING:
    from tfcy._tables.jobs.job import Job

_LONGEST_FIRST_LINE = 16 << 20


class Flags(NamedTuple):
    """The options of `tfcy run` that say how rows are read, scored and written."""

    batch_size: int | None
    assume_independent: bool
    keep: tuple[str, ...]
    column: tuple[str, ...]
    fill: tuple[str, ...]
    pad: tuple[str, ...]
    on_error: str
    job: JobOptions

    @property
    def are_for_tables(self) -> bool:
        """Whether an option is set that only the scoring of a table can honour."""
        has_names = self.keep or self.column or self.fill or self.pad or self.job.added_columns
        allows_bad_rows = self.on_error != "raise" or self.job.max_bad_rows is not None
        return bool(has_names) or allows_bad_rows or self.job.encoding != "utf-8"


def are_streamed(
    inputs: Sequence[str], signature: Signature, flags: Flags, prefers_table: bool
) -> bool:
    """Tell whether the inputs are table files, or else files that `reading` takes whole.

    An uncompressed JSON Lines file could be either, and `prefers_table` then decides.
    """
    for argument in inputs:
        name, _ = reading.split_name(argument, signature)
        if argument == "-" or name in signature.inputs or (name and not paths.is_pattern(argument)):
            continue
        path = sources.as_path(argument)
        if flags.job.format or path.is_dir() or paths.is_pattern(argument):
            return True
        kind, compression = paths.format_of(path) if path.is_file() else (None, None)
        if kind not in (None, "jsonl") or (kind and compression):
            return compression == "zip" or not _is_numpy(path)
        if kind and (prefers_table or len(inputs) > 1) and _has_named_lines(path):
            return prefers_table or _have_same_keys(inputs)
    return False


def _is_numpy(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(6).startswith((b"\x93NUMPY", b"PK\x03\x04"))


def _first_row(path: Path) -> tuple[Any, bool]:
    """Return the first line's value, and whether another line follows."""
    with path.open("rb") as stream:
        lines = (
            line for line in iter(lambda: stream.readline(_LONGEST_FIRST_LINE), b"") if line.strip()
        )
        try:
            return json.loads(next(lines, b"{}")), next(lines, None) is not None
        except (ValueError, RecursionError):
            return None, False


def _has_named_lines(path: Path) -> bool:
    """Tell whether a file may be JSON Lines with an object on each line."""
    row, has_more = _first_row(path)
    if path.suffix.lower() == ".json":
        return json_values.is_named(row) and has_more
    return row is None or json_values.is_named(row)


def _have_same_keys(inputs: Sequence[str]) -> bool:
    """Tell whether JSON Lines files are parts of one table, and not separate inputs."""
    rows: list[Any] = [
        _first_row(Path(name))[0] if Path(name).is_file() else None for name in inputs
    ]
    return all(isinstance(row, dict) for row in rows) and bool(rows[0].keys() & rows[-1].keys())


def write_tables(
    signature: Signature, inputs: Sequence[str], output: str, flags: Flags, model: ModelIdentity
) -> None:
    """Score the inputs, and write the results to a folder or to one file, as tables."""
    job = _job(signature, flags, list(flags.keep) or None)
    from tfcy._tables.jobs.streaming import Scored

    if are_streamed(inputs, signature, flags, prefers_table=True):
        _report_bad_rows(*job.run(inputs, output, model))
        return
    if paths.means_folder(output):
        raise InvalidArgumentError(
            f"{output!r} is a folder, which takes the results of table files; for arrays or "
            "standard input, give a file such as 'scores.parquet'"
        )
    target = sources.as_path(output)
    kind = job.format_of_file(target)
    values = reading.read_files(inputs, signature, as_table=True, output=target)
    kept, result = _score(job.scorer, values, flags)
    batch = _kept_batch(kept, kind)
    job.write([Scored(result, batch.columns), None], batch.schema, target)
    _report_bad_rows(result.rows, len(result.reasons))


def _kept_batch(kept: dict[str, Any], output_format: str) -> Any:
    """Convert arrays, and lists from JSON. Those are text if no other type holds them unchanged."""
    import pyarrow as pa

    from tfcy._tables.formats import text

    def convert(name: str, values: Any) -> tuple[Any, Any]:
        if isinstance(values, np.ndarray):
            return frames.record_batch({name: values}, {}).column(0), None
        if not isinstance(values, list):
            raise InvalidArgumentError(f"{name!r} cannot be kept, since it is no list of rows")
        if output_format == "jsonl":
            return pa.array(map(exact_json.dumps, values), pa.string()), text.HOLDS_JSON
        with suppress(pa.ArrowException, OverflowError):
            array = pa.array(values)
            if "double" not in str(array.type) or not json_values.holds_bools(values):
                return array, None
        return pa.array(map(exact_json.as_text, values), pa.string()), None

    columns = {name: convert(name, values) for name, values in kept.items()}
    fields = (pa.field(name, c.type, metadata=metadata) for name, (c, metadata) in columns.items())
    return pa.record_batch([column for column, _ in columns.values()], pa.schema(fields))


def score_files(
    signature: Signature, found: paths.Found, target: Path | None, flags: Flags
) -> dict[str, Any]:
    """Return the results of all rows, for a .npz or a JSON document."""
    job = _job(signature, flags, list(flags.keep))
    import pyarrow as pa

    dataset = job.open(found.files, None)
    parts = list(filter(None, job.score_together(dataset)))
    kept = {
        field.name: pa.chunked_array([part.kept[i] for part in parts], field.type)
        for i, field in enumerate(dataset.kept_schema)
    }
    return _document(job.scorer, kept, scores.join([part.scores for part in parts]), target)


def score_values(
    signature: Signature, values: dict[str, Any], target: Path | None, flags: Flags
) -> dict[str, Any]:
    """Score values that have been read whole, for a .npz or a JSON document."""
    has_composite = any(type(spec) is not TensorSpec for spec in signature.outputs.values())
    if flags.batch_size is None and has_composite:
        # Joining batches would turn sparse and ragged outputs into lists.
        flags = flags._replace(batch_size=ALL_AT_ONCE)
    scorer = flags.job.adapt(_scorer(signature, flags, list(flags.keep)))
    return _document(scorer, *_score(scorer, values, flags), target)


def renamed(signature: Signature, outputs: dict[str, Any], flags: Flags) -> dict[str, Any]:
    """Give the outputs of a plain call the names from --rename."""
    if not flags.job.rename:
        return outputs
    scorer = flags.job.adapt(Scorer(signature))
    return {scorer.column_name(key): value for key, value in outputs.items()}


def _score(scorer: Scorer, values: dict[str, Any], flags: Flags) -> tuple[dict[str, Any], Scores]:
    """Return the kept columns and the scores of values that have been read whole."""
    if flags.job.added_columns:
        raise InvalidArgumentError(
            "--source-column and --row-column need table files, and not arrays or standard input"
        )
    table = Table(values)
    match = scorer.rule.match_table(table, is_named=not isinstance(values, reading.Rows))
    kept = {name: values[name] for name in scorer.kept_names(table.names, match)}
    if isinstance(values, reading.Rows):
        table = Table({**values, **dict(_decoded(table, match))})
    result = in_memory.score(scorer, table, match, splits=True)
    tally = Tally(flags.job.max_bad_rows)
    tally.add(result)
    tally.finish()
    return kept, result


def _decoded(table: Table, match: Match) -> Iterator[tuple[str, Any]]:
    """Yield each column of strings from JSON, with its base64 decoded, and check the numbers."""
    for source in match.sources:
        if source.spec.dtype.hasobject:
            for position in source.positions:
                try:
                    yield table.names[position], json_values.with_bytes(table[position])
                except InvalidArgumentError as error:
                    raise _in_context(error, f"input {source.key!r}") from None
        takes_numbers = source.spec.dtype.kind not in "Ob" and not source.is_matrix
        if takes_numbers and json_values.holds_bools(table[source.positions[0]]):
            raise InvalidArgumentError(f"input {source.key!r}: expected numbers, got true or false")


def _document(
    scorer: Scorer, kept: dict[str, Any], result: Scores, target: Path | None
) -> dict[str, Any]:
    """Return the kept columns, the outputs and the reasons in the form that `target` takes."""
    is_archive = target is not None and target.suffix.lower() == ".npz"
    document = {name: _kept_values(name, column, is_archive) for name, column in kept.items()}
    outputs = result.arrays(scorer.outputs)
    document.update({scorer.column_name(key): value for key, value in outputs.items()})
    if not scorer.raises and not is_archive:
        document[scores.reason_name(list(document))] = result.reason_column().tolist()
    _report_bad_rows(result.rows, len(result.reasons))
    return document


def _kept_values(name: str, column: Any, as_array: bool) -> Any:
    def as_objects() -> Any:
        return column.to_pylist() if containers.is_column(column) else column

    try:
        if not as_array:
            return as_objects()
        read = containers.read(column)
    except (InvalidArgumentError, OverflowError):
        raise InvalidArgumentError(
            f"the column {name!r} has values that {'.npz' if as_array else 'JSON'} cannot hold; "
            "write Parquet"
        ) from None
    if read.leaves.values.dtype.kind == "f" and exact_json.exceeds_floats(as_objects()):
        raise InvalidArgumentError(f".npz would round the numbers of {name!r}; write Parquet")
    values = scores.as_array(read)
    if values.dtype == object:
        values[...] = np.frompyfunc(_as_bytes, 1, 1)(values)
    return values


def _as_bytes(item: Any) -> Any:
    return item.encode() if isinstance(item, str) else item


def _scorer(signature: Signature, flags: Flags, keep: list[str] | None) -> Scorer:
    columns: dict[str, Any] = {}
    for key, name in _pairs("--column", flags.column, signature):
        columns[key] = [*columns.get(key, ()), name]
    return Scorer(
        signature,
        columns={key: names if len(names) > 1 else names[0] for key, names in columns.items()},
        fill=_values("--fill", flags.fill, signature),
        pad=_values("--pad", flags.pad, signature),
        keep=keep,
        on_error=flags.on_error,
        batch_size=flags.batch_size,
        assume_independent=flags.assume_independent,
    )


def _pairs(flag: str, arguments: Sequence[str], signature: Signature) -> Iterator[tuple[str, str]]:
    """Split each INPUT=VALUE, in which both parts may hold '='."""
    for argument in arguments:
        if "=" not in argument:
            raise click.BadParameter(f"{argument!r} must begin with INPUT=", param_hint=flag)
        known = (name for name in signature.inputs if argument.startswith(f"{name}="))
        key = max(known, key=len, default=argument.partition("=")[0])
        yield key, argument[len(key) + 1 :]


def _values(flag: str, arguments: Sequence[str], signature: Signature) -> dict[str, Any]:
    rule = signature._column_rule()
    texts = rule.by_input(flag, dict(_pairs(flag, arguments, signature)))
    return {key: _parse_value(text, rule.spec_of(key)) for key, text in texts.items()}


def _parse_value(text: str, spec: TensorSpec) -> Any:
    """Parse a number, a bool or a JSON list. Other text is left for the cast to check."""
    takes_lists = type(spec) is not TensorSpec or (spec.shape or ())[1:] not in ((), (1,))
    if spec.dtype.hasobject and not (takes_lists and text.startswith("[")):
        return text
    for parse in (json.loads, lambda text: json.loads(text.lower()), float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


def _job(signature: Signature, flags: Flags, keep: list[str] | None) -> Job:
    _tables.require("pyarrow")
    from tfcy._tables.jobs.job import Job

    return Job(_scorer(signature, flags, keep), flags.job, _warn, _warn)


def _warn(message: str) -> None:
    click.echo(message, err=True)


def _report_bad_rows(rows: int, bad_rows: int) -> None:
    if bad_rows:
        _warn(f"{bad_rows} of {rows} rows are bad, and have null outputs and a reason")
