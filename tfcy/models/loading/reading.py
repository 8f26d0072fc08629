"""Reads a model file's graph, signatures and set-up ops."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcy import protos
from tfcy._formats import content, sources
from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.constant import Constant
from tfcy._ir.detaching import attach_constants, detach_constants
from tfcy._ir.graph import Graph
from tfcy._ir.names import parse, producer_name
from tfcy._ir.node import PLACEHOLDERS, Node
from tfcy._ir.passes.pool_gradients import guard_pool_gradients
from tfcy._ir.versions import upgrade
from tfcy.errors import DataLossError, NotFoundError
from tfcy.models.definition import ASSET_MARK, NOTED_SHAPES, ModelDefinition
from tfcy.models.loading import init_ops, restore_ops
from tfcy.models.loading.defaults import add_defaults
from tfcy.models.loading.signature_inference import infer_signature
from tfcy.models.outline import DEFAULT_SIGNATURE


@full_collections_postponed()
def read_definition(
    contents: sources.ModelBytes, tags: str | Iterable[str] | None, options: dict[str, Any]
) -> ModelDefinition:
    """Read the graph with these tags, its signatures and its set-up, for these session options."""
    source = contents.parse()
    meta, definition = _read(source, tags)
    graph = definition.graph
    has_assets = _bind_assets(source, meta, graph)
    definition.is_self_contained = source.kind != "MetaGraphDef" and not has_assets
    if not definition.signatures:
        definition.also_needed = init_ops.node_list(meta, "train_op")
    own_ops = set(graph.nodes)
    _plan_set_up(source, meta, definition)
    definition.hidden = graph.nodes.keys() - own_ops
    _adapt(graph, is_local=not options.get("target"))
    if not definition.signatures and not meta.HasField("object_graph_def"):
        inferred = not graph.unregistered_ops() and infer_signature(graph, definition.set_up_ops())
        definition.signatures = {DEFAULT_SIGNATURE: inferred} if inferred else {}
    add_defaults(definition, options)
    return definition


@full_collections_postponed()
def read_graph(contents: sources.ModelBytes, tags: str | Iterable[str] | None) -> Graph:
    """Read the graph of a self-contained model again, without looking at any file."""
    graph = _read(contents.parse(), tags)[1].graph
    _adapt(graph, is_local=True)
    return graph


def _read(source: sources.Source, tags: str | Iterable[str] | None) -> tuple[Any, ModelDefinition]:
    """Return the chosen MetaGraphDef, and its graph and signatures."""
    meta = source.select(tags)
    source.meta_graphs = []
    if constants := detach_constants(meta.graph_def):
        meta = protos._parse(meta, "MetaGraphDef")  # Only a new message lets the old bytes go.
    graph = Graph(meta.graph_def)
    attach_constants(graph, constants)
    _check_references(source, graph)
    upgrade(graph)
    if meta.HasField("object_graph_def"):
        _name_anonymous_tables(graph)
    definition = ModelDefinition(graph, public_signatures(meta))
    if _has_stale_shapes(definition):
        definition.forget_noted_shapes()
    return meta, definition


def _adapt(graph: Graph, *, is_local: bool) -> None:
    """Make a graph safe to run. `is_local` says that it will not run on a session's `target`."""
    guard_pool_gradients(graph)
    if is_local:
        _localize_devices(graph)


def _plan_set_up(source: sources.Source, meta: Any, definition: ModelDefinition) -> None:
    """Choose the ops that restore the model's variables, and those that initialize the rest."""
    definition.initialize = init_ops.main_ops(meta, definition.graph)
    if source.kind == sources.KERAS:
        restore_ops.plan_values(source.values, definition)
    elif source.kind != "GraphDef":
        start_up = definition.initialize + init_ops.listed_initializers(meta, definition.graph)
        restore_ops.plan_restore(source, meta, definition, start_up)
    elif meta.saver_def.restore_op_name:  # a frozen model that still has variables
        definition.restore = [meta.saver_def.restore_op_name]
    definition.initialize += init_ops.other_initializers(meta, definition)


def _has_stale_shapes(definition: ModelDefinition) -> bool:
    """Tell whether the shapes noted on the ops contradict the inputs' or the signatures'.

    Tools that open a graph's batch size often leave the old size in those notes.
    """
    graph = definition.graph
    declared = [(n, 0, n.attr("shape").shape) for n in graph if n.op in PLACEHOLDERS]
    for info in definition.tensor_infos():
        if info.HasField("tensor_shape") and (node := graph.nodes.get(producer_name(info.name))):
            declared.append((node, parse(info.name).output or 0, info.tensor_shape))
    return any(_notes_other_sizes(*item) for item in declared)


def _notes_other_sizes(node: Node, index: int, declared: Any) -> bool:
    noted = node.attr(NOTED_SHAPES).list.shape[index : index + 1]
    pairs = (pair for shape in noted for pair in zip(shape.dim, declared.dim, strict=False))
    return any(own.size not in (-1, other.size) for own, other in pairs)


def public_signatures(meta: Any) -> dict[str, Any]:
    return {k: v for k, v in meta.signature_def.items() if not k.startswith("__saved_model_")}


def _localize_devices(graph: Graph) -> None:
    """Drop the job and task from each op's device. Soft placement does not forgive those."""
    for node in graph.with_bodies(graph):
        if node.device:
            parts = node.device.split("/")
            local = [p for p in parts if not p.startswith(("job:", "task:", "replica:"))]
            node.device = "/".join(local)


def _check_references(source: sources.Source, graph: Graph) -> None:
    if graph.missing:
        name, absent = next(iter(graph.missing.items()))
        raise DataLossError(
            f"{str(source.path)!r} is incomplete: its op {absent.successors()[0].name!r} uses "
            f"{name!r}, which is not there"
        )


def _bind_assets(source: sources.Source, meta: Any, graph: Graph) -> bool:
    """Make each asset tensor a constant that holds the file's path. Tell whether there is one."""
    assets = list(meta.asset_file_def)
    if not assets and "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        assets = [protos._parse(item.value, "AssetFileDef") for item in packed]
    names = {producer_name(asset.tensor_info.name): asset.filename for asset in assets}
    if not names:
        return False
    for node in graph:
        if node.name in names:
            path = source.path.parent / "assets" / names[node.name]
            if not path.exists():
                raise NotFoundError(f"the model's asset {str(path)!r} is missing")
            if path.is_file():
                content.refuse_lfs_pointer(path)
            node.become_constant(Constant.from_array(np.array(os.fsencode(path), object)))
            node.set_controls(())
            node.set_attr(ASSET_MARK, b=True)
    return True


def _name_anonymous_tables(graph: Graph) -> None:
    """Turn each anonymous table into one with a shared name, so that it outlasts a run.

    In Python such a table lives as long as its object. In a graph, each run would make a new one.
    """
    for node in graph:
        if re.fullmatch(r"Anonymous\w*HashTable\w*", node.op):
            node.op = node.op.removeprefix("Anonymous") + "V2"
            node.set_attr("shared_name", s=node.name.encode())
