"""`tfcy inspect`, which describes a model.

It makes a session only for --explain and --profile, so it also describes what cannot be loaded.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import click

import tfcy
from tfcy import dtypes, specs
from tfcy._formats import sources
from tfcy._ir import graph as ir
from tfcy._ir.node import VARIABLE_OPS, Node
from tfcy._messages import format_shape
from tfcy._tensorflow import op_libraries as _op_libraries
from tfcy.cli import options
from tfcy.cli.drawing import to_dot
from tfcy.cli.explaining import describe_run, print_run
from tfcy.cli.output import echo_json, echo_table, printable
from tfcy.cli.samples import sample_inputs
from tfcy.models import composite
from tfcy.models.definition import tensor_fields, tensor_names
from tfcy.models.loading import reading
from tfcy.models.loading.missing_kernels import find_missing_kernels
from tfcy.models.loading.signature_inference import infer_signature
from tfcy.models.outline import DEFAULT_SIGNATURE


@click.command()
@options.model_file
@options.as_json
@click.option("--dot", is_flag=True, help="Print the graph for Graphviz, as in `| dot -Tsvg`.")
@click.option("--explain", is_flag=True, help="Load the model, and show which ops run where.")
@click.option("--profile", is_flag=True, help="Also time each op, on generated inputs.")
def inspect(
    path: str,
    tags: list[str] | None,
    op_libraries: tuple[str, ...],
    as_json: bool,
    dot: bool,
    explain: bool,
    profile: bool,
) -> None:
    """Show a model's tags, signatures, variables and ops, and the ops that cannot run."""
    if as_json and dot:
        raise click.UsageError("give only one of --json and --dot")
    if dot and (explain or profile):
        raise click.UsageError("--dot cannot go with --explain or --profile")
    source = sources.recognise(path).read()
    _op_libraries.load_all(op_libraries)
    if dot:
        click.echo(to_dot(ir.Graph(source.select(tags).graph_def)).encode())
        return
    metas = source.meta_graphs if tags is None else [source.select(tags)]
    graphs = [_describe_graph(meta) for meta in metas]
    if explain or profile:
        for graph in graphs:
            with tfcy.load(path, graph["tags"] if len(graphs) > 1 else tags, op_libraries) as model:
                for name, signature in model.signatures.items():
                    if name in graph["signatures"]:
                        graph["signatures"][name].update(_describe_run(signature, profile))
    if as_json:
        echo_json({"path": str(source.path), "format": source.kind, "graphs": graphs})
        return
    click.echo(printable(f"{source.kind} {source.path}"))
    for graph in graphs:
        _print_graph(graph)
    if not (explain or profile):
        click.echo("\n--explain shows which ops are compiled, and --profile the time of each.")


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


def _describe_graph(meta: Any) -> dict[str, Any]:
    described = ir.Graph(meta.graph_def)
    nodes = described.with_bodies(described)
    missing_ops = described.unregistered_ops()
    signatures = reading.public_signatures(meta)
    if not signatures and not missing_ops and not meta.HasField("object_graph_def"):
        inferred = infer_signature(described, [])
        signatures = {DEFAULT_SIGNATURE: inferred} if inferred else {}
    return {
        "tags": list(meta.meta_info_def.tags),
        "tensorflow_version": meta.meta_info_def.tensorflow_version,
        "signatures": {name: _describe_signature(signatures[name]) for name in sorted(signatures)},
        "variables": [_describe_variable(node) for node in nodes if node.op in VARIABLE_OPS],
        "ops": dict(Counter(n.op for n in nodes if n.op not in described.functions).most_common()),
        "missing_ops": missing_ops,
        "missing_kernels": sorted(set().union(*find_missing_kernels(described).values())),
    }


def _describe_signature(signature_def: Any) -> dict[str, Any]:
    inputs, outputs = (
        {key: _describe_tensor(infos[key]) for key in sorted(infos)}
        for infos in (signature_def.inputs, signature_def.outputs)
    )
    for key, described in inputs.items():
        described["optional"] = key in signature_def.defaults
    return {"method": signature_def.method_name, "inputs": inputs, "outputs": outputs}


def _describe_tensor(info: Any) -> dict[str, Any]:
    kind = composite.kind_of(info)
    code = info.dtype
    if info.HasField("composite_tensor") and kind in ("sparse", "ragged"):
        values_position = 1 if kind == "sparse" else 0  # A sparse value has its indices first.
        code = tensor_fields(info)[values_position][0].dtype
    return {
        "kind": kind,
        "dtype": _dtype_name(code),
        "shape": composite.declared_shape(info),
        "tensors": tensor_names(info),
    }


def _describe_variable(node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "dtype": _dtype_name(node.attr("dtype").type),
        "shape": specs.shape_from_proto(node.attr("shape").shape),
    }


def _dtype_name(code: int) -> str:
    return dtypes._NAMES.get(code % dtypes._REFERENCE_OFFSET, "unknown")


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
    click.echo(f"Missing kernels: {printable(', '.join(graph['missing_kernels'])) or 'none'}")


def _notes(item: dict[str, Any]) -> str:
    note: str = item["tensors"][0] if item["kind"] == "dense" else item["kind"]
    return f"{note}, optional" if item.get("optional") else note
