"""`tfcy run`, which runs a model on tables or arrays."""

from __future__ import annotations

import csv
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click

from tfcy._formats import files, sources
from tfcy._formats.identity import ModelIdentity
from tfcy._tables.formats import paths
from tfcy._tables.jobs.options import JobOptions
from tfcy._tables.scoring.scorer import ON_ERROR
from tfcy.cli import options, reading, tables, writing
from tfcy.cli.arrays import run_in_batches

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _by_input(name: str, metavar: str, help_text: str) -> Callable[[_Command], _Command]:
    return click.option(name, multiple=True, metavar=f"INPUT={metavar}", help=help_text)


def _new_names(_context: object, _parameter: object, pairs: Sequence[str]) -> dict[str, str]:
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{wrong[0]!r} must begin with OUTPUT=")
    return dict(pair.split("=", 1) for pair in pairs)


def _split_names(_context: object, _parameter: object, text: str | None) -> list[str] | None:
    return None if text is None else next(csv.reader([text], skipinitialspace=True), [])


@click.command()
@options.model_call
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    default="-",
    help="A .parquet, .csv, .tsv, .jsonl, .arrow, .npz or .json file, or a folder such as out/, "
    "which gets a file for each input.",
)
@click.option(
    "--output-format",
    type=click.Choice(paths.WRITTEN_FORMATS, case_sensitive=False),
    help="The format in an output folder, if not that of the inputs.",
)
@click.option("--resume", is_flag=True, help="Leave the finished files of an output folder alone.")
@click.option(
    "-b",
    "--batch-size",
    type=click.IntRange(0),
    help="The most rows in a run, or 0 for all.",
)
@click.option(
    "--assume-independent",
    is_flag=True,
    help="Split the rows into runs even if the graph does not show that this is safe.",
)
@click.option("--keep", multiple=True, metavar="COLUMN", help="A column to copy; repeatable.")
@_by_input("--column", "COLUMN", "The column for an input. Repeat it for a matrix's columns.")
@_by_input("--fill", "VALUE", "What stands in for a null; repeatable.")
@_by_input("--pad", "VALUE", "Pad shorter lists with this; repeatable.")
@click.option(
    "--on-error",
    type=click.Choice(ON_ERROR),
    default="raise",
    help="Whether a bad row ends the run, or gets null outputs and a reason.",
)
@click.option(
    "--max-bad-rows",
    type=click.IntRange(0),
    help="Set this many bad rows apart, as with --on-error null, and fail at the next.",
)
@click.option(
    "--rename",
    multiple=True,
    callback=_new_names,
    metavar="OUTPUT=NAME",
    help="Another name for an output; repeatable.",
)
@click.option("--source-column", metavar="NAME", help="Add a column with each row's file.")
@click.option("--row-column", metavar="NAME", help="Add a column with each row's number there.")
@click.option(
    "--format",
    type=click.Choice(paths.FORMATS, case_sensitive=False),
    help="The inputs' format, if their names do not show it.",
)
@click.option("--separator", help="What parts a CSV file's cells, if none of , ; | and tab.")
@click.option(
    "--names",
    callback=_split_names,
    metavar="A,B,...",
    help="The columns of CSV files that have no header.",
)
@click.option("--decimal", type=click.Choice([".", ","]), default=".", help="The decimal mark.")
@click.option("--encoding", default="utf-8", help="The encoding of CSV and JSON Lines files.")
@click.option("--raw-csv", is_flag=True, help="Do not guard text that looks like a formula.")
def run(inputs: Sequence[str], output: str, **given: Any) -> None:
    """Run a model on tables or arrays, and write its outputs.

    A table is a file, a pattern or a folder of Parquet, CSV, TSV, JSON Lines, Arrow IPC or
    TFRecord. Arrays come from .npy, .npz or JSON files, or from '-', which is standard input. A
    file without names, such as a .npy, needs NAME= if the model has several inputs.

    Rows are split into runs only if the graph shows that none affects another, or if you say so.
    """
    target = None if output == "-" else sources.as_path(output)
    is_folder = target is not None and paths.means_folder(output)
    is_document = not is_folder and (target is None or target.suffix.lower() in (".npz", ".json"))
    is_one_table = target and paths.format_by_name(target)[0] in paths.WRITTEN_FORMATS
    if not (is_folder or is_document or is_one_table):
        endings = ", ".join(f".{name}" for name in paths.WRITTEN_FORMATS)
        raise click.BadParameter(
            f"the name must end in {endings}, .npz or .json, or in / for a folder",
            param_hint="--output",
        )
    flags = _take_flags(given)
    choice = options.Choice(**given)
    if not is_document:
        model = ModelIdentity(choice.path, choice.weights, choice.tags)
        tables.write_tables(choice.load()[1], inputs, output, flags, model)
        return
    flags.job.check_for_one_file("one document")
    _, signature = choice.load()
    write = writing.write_npz if output.lower().endswith(".npz") else writing.write_json
    found = None
    if tables.are_streamed(inputs, signature, flags, flags.are_for_tables):
        found = paths.find(inputs, flags.job.format, target)
    # The output is opened first, so that a wrong path does not cost a long run.
    with files.replacing(target) if target else nullcontext(sys.stdout.buffer) as stream:
        if found:
            write(tables.score_files(signature, found, target, flags), stream)
        else:
            write(_score_whole_files(signature, inputs, target, flags), stream)
        stream.flush()
    if found and target:
        found.mark_output(target)


def _take_flags(given: dict[str, Any]) -> tables.Flags:
    """Take the options for rows and files out of the command's arguments."""
    given["progress"] = True
    if given["separator"] == "\\t":
        given["separator"] = "\t"
    given["job"] = JobOptions(**{item.name: given.pop(item.name) for item in fields(JobOptions)})
    return tables.Flags(**{name: given.pop(name) for name in tables.Flags._fields})


def _score_whole_files(
    signature: Any, inputs: Sequence[str], target: Path | None, flags: tables.Flags
) -> dict[str, Any]:
    """Run the model, and return everything that goes into a .npz or JSON document."""
    values = reading.read_files(inputs, signature, as_table=flags.are_for_tables, output=target)
    if isinstance(values, reading.Rows) or flags.are_for_tables:
        return tables.score_values(signature, values, target, flags)
    outputs = run_in_batches(signature, values, flags.batch_size, flags.assume_independent)
    return tables.renamed(signature, outputs, flags)
