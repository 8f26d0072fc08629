"""`tfcy inspect`, which describes a model.

It loads the model only for --explain and --profile, so it also describes what cannot be loaded.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import tfcy
from tfcy._formats import sources
from tfcy._messages import format_shape
from tfcy._run.precisions import FULL
from tfcy._tensorflow import locate
from tfcy.cli import options
from tfcy.cli.explaining import describe_run, print_run
from tfcy.cli.output import echo_json, echo_table, printable
from tfcy.cli.samples import sample_inputs


@click.command()
@options.model_file
@options.as_json
@click.option("--dot", is_flag=True, help="Print the graph for Graphviz, as in `| dot -Tsvg`.")
@click.option("--explain", is_flag=True, help="Load the model, and show which ops run where.")
@click.option("--profile", is_flag=True, help="Also time each op, on generated inputs.")
@options.precision
def inspect(
    path: str,
    weights: str | None,
    tags: list[str] | None,
    op_libraries: tuple[str, ...],
    as_json: bool,
    dot: bool,
    explain: bool,
    profile: bool,
    precision: str,
) -> None:
    """Show a model's tags, signatures, variables and ops, and the ops that cannot run."""
    if as_json and dot:
        raise click.UsageError("give only one of --json and --dot")
    explain = explain or precision != FULL
    if dot and (explain or profile):
        raise click.UsageError("--dot cannot go with --explain or --profile, or with --precision")
    # These import the compiler, which the other commands can often do without.
    from tfcy._ir.graph import Graph
    from tfcy.cli.describing import describe_graph
    from tfcy.cli.drawing import to_dot

    source = sources.recognise(path, weights).read()
    options.load_op_libraries(op_libraries)
    if dot:
        click.echo(to_dot(Graph(source.select(tags).graph_def)).encode())
        return
    metas = source.meta_graphs if tags is None else [source.select(tags)]
    graphs = [describe_graph(meta) for meta in metas]
    if explain or profile:
        for graph in graphs:
            own_tags = graph["tags"] if len(graphs) > 1 else tags
            load = partial(tfcy.load, path, own_tags, weights=weights, precision=precision)
            _add_runs(graph, load, profile)
    if as_json:
        echo_json({"path": str(source.path), "format": source.kind, "graphs": graphs})
        return
    click.echo(printable(f"{source.kind} {source.path}"))
    for graph in graphs:
        _print_graph(graph)
    if not (explain or profile):
        click.echo("\n--explain shows which ops are compiled, and --profile the time of each.")


def _add_runs(graph: dict[str, Any], load: Callable[[], tfcy.Model], profile: bool) -> None:
    """Load a graph, and add to its description how each signature runs."""
    try:
        model = load()
    except tfcy.errors.NotFoundError as error:
        if locate._NONE_FOUND not in error.message:
            raise
        need = error.message.partition(f", but {locate._NONE_FOUND}")[0]
        graph["unchecked"].append(f"how it runs: {need}")
        return
    with model:
        for name, signature in model.signatures.items():
            if name in graph["signatures"]:
                graph["signatures"][name].update(_describe_run(signature, profile))


def _describe_run(signature: tfcy.Signature, profile: bool) -> dict[str, Any]:
    """Describe how a signature runs. An error becomes part of the description."""
    try:
        described = {"backend": signature.backend, **describe_run(signature, None)}
    except tfcy.errors.OpError as error:
        return {"error": str(error)}
    if profile:
        try:
            described |= describe_run(signature, sample_inputs(signature, {}, {}, 1))
        except tfcy.errors.OpError as error:
            described["error"] = (
                f"generated inputs do not work: {error}; `tfcy bench` takes files and shapes"
            )
    return described


def _print_graph(graph: dict[str, Any]) -> None:
    click.echo(f"\nTags: {printable(', '.join(graph['tags'])) or 'none'}")
    if graph["tensorflow_version"]:
        click.echo(f"Saved by TensorFlow {printable(graph['tensorflow_version'])}")
    for name, signature in graph["signatures"].items():
        click.echo(f"\nSignature {printable(name)}")
        rows = [
            (side.removesuffix("s"), key, item["dtype"], format_shape(item["shape"]), _notes(item))
            for side in ("inputs", "outputs")
            for key, item in signature[side].items()
        ]
        echo_table(rows, 2)
        print_run(signature)
    variables = graph["variables"]
    shapes = [v["shape"] for v in variables if v["shape"] is not None and None not in v["shape"]]
    click.echo(f"\nVariables: {len(variables)}, with {sum(map(math.prod, shapes)):,} elements")
    echo_table(((v["name"], v["dtype"], format_shape(v["shape"])) for v in variables), 2)
    click.echo(f"\nOps, with those in functions: {sum(graph['ops'].values()):,}")
    echo_table(graph["ops"].items(), 2)
    hint = " (load their library with --op-library)" if graph["missing_ops"] else "none"
    click.echo(f"\nMissing ops: {printable(', '.join(graph['missing_ops']))}{hint}")
    if not graph["unchecked"]:
        click.echo(f"Missing kernels: {printable(', '.join(graph['missing_kernels'])) or 'none'}")
        return
    click.echo("Not checked, since TensorFlow is not installed (`pip install tensorflow`):")
    for item in graph["unchecked"]:
        click.echo(f"  {printable(item)}")


def _notes(item: dict[str, Any]) -> str:
    note: str = item["tensors"][0] if item["kind"] == "dense" else item["kind"]
    return f"{note}, optional" if item.get("optional") else note
