"""`tfcy bench`, which measures a model's latency and throughput."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import tfcy
from tfcy._formats import sources
from tfcy._messages import list_names
from tfcy._run.options import EXECUTORS, MAX_THREADS
from tfcy._run.precisions import FULL
from tfcy.cli import accuracy, options, timing
from tfcy.cli.explaining import describe_run, print_run
from tfcy.cli.output import echo_json, echo_table
from tfcy.cli.reading import read_inputs
from tfcy.cli.samples import has_rows, sample_inputs
from tfcy.cli.tracing import write_trace
from tfcy.errors import InvalidArgumentError, OpError, _in_context

if TYPE_CHECKING:
    from tfcy.cli.peer import Peer

_MAX_ROWS = 1 << 30


def _parse_counts(
    highest: int, context: click.Context, option: click.Parameter, text: str
) -> list[int]:
    count: Any = click.IntRange(1, highest)
    return [count.convert(part, option, context) for part in text.split(",")]


def _parse_shapes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    pairs = (text.rpartition("=") for text in texts)
    return {name: tuple(_parse_counts(_MAX_ROWS, context, option, dims)) for name, _, dims in pairs}


@click.command()
@options.model_call
@click.option("-b", "--batch-sizes", default="1,32", callback=partial(_parse_counts, _MAX_ROWS))
@click.option(
    "-t",
    "--threads",
    default="1",
    callback=partial(_parse_counts, MAX_THREADS),
    help="Numbers of calling threads, with commas.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=D1,D2",
    callback=_parse_shapes,
    help="The shape of one row of a generated input. Unknown dimensions are otherwise 1.",
)
@click.option("--seconds", type=click.FloatRange(0, 3600), default=1.0, help="For each figure.")
@click.option("--compare", is_flag=True, help="Also time TensorFlow's Python package.")
@click.option("--trace", type=click.Path(), help="Write a Chrome trace of one call's ops here.")
@options.as_json
def bench(
    inputs: tuple[str, ...],
    batch_sizes: list[int],
    threads: list[int],
    shapes: dict[str, tuple[int, ...]],
    seconds: float,
    compare: bool,
    trace: str | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Measure a model's latency and throughput, on the given inputs or on generated ones.

    With --precision, also measure the gain and the error against float32.
    """
    from tfcy.cli import peer  # It is slow to import.

    if compare:
        peer.check_installed()
    if trace:
        options.check_installed("--trace")
    choice = options.Choice(**chosen)
    _, signature = choice.load()
    if unknown := shapes.keys() - signature.inputs.keys():
        raise InvalidArgumentError(
            f"--shape names {list_names(unknown)}; the inputs are {list_names(signature.inputs)}"
        )
    given = read_inputs(inputs, signature)
    sample = partial(sample_inputs, signature, given, shapes)
    if not any(map(has_rows, signature.inputs.values())):
        batch_sizes = [1]
    first = sample(batch_sizes[0])
    signature._check_available()
    try:
        signature(first)
    except OpError as error:
        if inputs:
            raise
        raise _in_context(error, "generated inputs do not work; give files or --shape") from None
    exact = errors = None
    if signature.precision != FULL:
        _, exact = replace(choice, precision=FULL).load()
        exact(first)  # Both models have now had the same calls, in case those change them.
        errors = accuracy.measure(signature, exact, given, shapes, max(batch_sizes))
    if trace:
        model, traced = choice.load("pool" if signature.executor == "pool" else "inline")
        with model:
            write_trace(traced, first, sources.as_path(trace))

    with peer.started(choice, signature) if compare else nullcontext() as tensorflow_peer:
        results = [
            _measure(signature, exact, tensorflow_peer, sample(rows), rows, count, seconds)
            for rows in batch_sizes
            for count in threads
        ]
    skipped = _why_skip_executors(signature)
    medians = {} if skipped else _time_executors(choice, first, seconds)
    report = {
        "signature": signature.name,
        "results": results,
        "backend": signature.backend,
        **describe_run(signature, first),
        "errors": errors,
        "executor": signature.executor,
        "executors_p50_us": medians,
        "best_executor": min(medians, key=medians.__getitem__, default=None),
        "executors_skipped": skipped or None,
    }
    (echo_json if as_json else _print_report)(report)


def _measure(
    signature: tfcy.Signature,
    exact: tfcy.Signature | None,
    tensorflow_peer: Peer | None,
    inputs: Mapping[str, Any],
    rows: int,
    threads: int,
    seconds: float,
) -> dict[str, Any]:
    """Time one batch size and number of threads, also in float32 and in the peer, if given."""
    before = tfcy.stats().bytes_copied
    signature(inputs)
    result: dict[str, Any] = {"batch_size": rows, "threads": threads}
    result["bytes_copied"] = tfcy.stats().bytes_copied - before
    timers = {"tfcy": partial(timing.time_round, partial(signature, inputs), threads)}
    if exact:
        exact(inputs)
        timers[FULL] = partial(timing.time_round, partial(exact, inputs), threads)
    if tensorflow_peer:
        tensorflow_peer.prepare(inputs)
        timers["tensorflow"] = partial(tensorflow_peer.time_round, threads)
    figures = timing.compare(list(timers.values()), seconds)
    for figure in figures:
        figure["rows_per_second"] = figure["calls_per_second"] * rows
    result.update(zip(timers, figures, strict=True))
    if exact:
        result["gain"] = result["tfcy"]["rows_per_second"] / result[FULL]["rows_per_second"]
    return result


def _why_skip_executors(signature: tfcy.Signature) -> str:
    """Return why TensorFlow's executors are not timed, or ''."""
    if not options.has_tensorflow():
        return "TensorFlow is not installed (`pip install tensorflow`)"
    if not signature._context.has_session:
        return "this signature runs without TensorFlow; `--backend tensorflow` times them"
    return ""


def _time_executors(
    choice: options.Choice, inputs: Mapping[str, Any], seconds: float
) -> dict[str, float]:
    """Return the median time of a call with each of TensorFlow's executors."""
    timers = {}
    with ExitStack() as models:
        for executor in EXECUTORS[1:]:
            try:
                model, signature = choice.load(executor)
                models.enter_context(model)
                signature(inputs)
            except InvalidArgumentError:
                if executor != "single":  # Only this executor refuses some graphs.
                    raise
            else:
                timers[executor] = partial(timing.time_round, partial(signature, inputs), 1)
        figures = timing.compare(list(timers.values()), seconds / len(timers))
    return {name: figure["p50_us"] for name, figure in zip(timers, figures, strict=True)}


def _print_report(report: Any) -> None:
    rows = [["", "batch", "threads", "p50 us", "p90 us", "p99 us", "rows/s", "bytes copied", ""]]
    for result in report["results"]:
        names = [name for name in ("tfcy", FULL, "tensorflow") if name in result]
        rows += [_row(result, name, report["precision"]) for name in names]
    echo_table(rows)
    if report["errors"]:
        accuracy.print_errors(report["errors"], report["precision"])
    print_run(report)
    if skipped := report["executors_skipped"]:
        click.echo(f"\nBack end: {report['backend']}.")
        click.echo(f"TensorFlow's executors are not timed, since {skipped}.")
        return
    medians = ", ".join(f"{name} {us:,.1f} us" for name, us in report["executors_p50_us"].items())
    click.echo(f"\nBack end: {report['backend']}. The executors are those of TensorFlow's.")
    click.echo(f"Executor used: {report['executor']}. Best: {report['best_executor']} ({medians})")


def _row(result: Mapping[str, Any], name: str, precision: str) -> list[str]:
    figure, own_label = result[name], "tfcy" if precision == FULL else precision
    if name == "tfcy":
        bytes_copied, remark = f"{result['bytes_copied']:,}", ""
    else:
        speed_up = result["tfcy"]["rows_per_second"] / figure["rows_per_second"]
        bytes_copied, remark = "", f"{own_label} is {speed_up:.2f}x as fast"
    return [
        own_label if name == "tfcy" else name,
        str(result["batch_size"]),
        str(result["threads"]),
        *(f"{figure[f'p{p}_us']:,.1f}" for p in (50, 90, 99)),
        f"{figure['rows_per_second']:,.0f}",
        bytes_copied,
        remark,
    ]
