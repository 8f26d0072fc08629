"""Reads from a model file what must happen between importing its graph and its first call."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tfcy import checkpoint, protos
from tfcy._formats import content, sources
from tfcy._ir.constant import Constant
from tfcy._ir.graph import Graph
from tfcy._ir.names import producer_name
from tfcy._ir.node import PLACEHOLDERS, VARIABLE_OPS, Node, Value, upstream
from tfcy._ir.passes.assigning import add_assign
from tfcy.errors import DataLossError, NotFoundError
from tfcy.models.blueprint import ASSET_MARK, INIT_COLLECTION, Blueprint

_INIT_SIGNATURE = "__saved_model_init_op"
_TABLE_INITIALIZER = re.compile(
    "(InitializeTable(FromTextFile|FromDataset)?|LookupTableImport)(V2)?"
)


def read_blueprint(source: sources.Source, meta: Any) -> Blueprint:
    graph = Graph(meta.graph_def)
    _check_references(source, graph)
    _bind_assets(source, meta, graph)
    if meta.HasField("object_graph_def"):
        _name_anonymous_tables(graph)
    signatures = public_signatures(meta)
    blueprint = Blueprint(graph, signatures)
    blueprint.initialize = _initializers(source, meta, graph)
    if not signatures:
        blueprint.also_needed = _node_list(meta, "train_op")
    if source.kind != "GraphDef":
        _plan_restore(source, meta, blueprint)
    elif meta.saver_def.restore_op_name:  # a frozen model that still has variables
        blueprint.restore = [meta.saver_def.restore_op_name]
    return blueprint


def public_signatures(meta: Any) -> dict[str, Any]:
    return {k: v for k, v in meta.signature_def.items() if not k.startswith("__saved_model_")}


def localize_devices(graph: Graph) -> None:
    """Drop the job and task from each op's device. Soft placement does not forgive those."""
    for node in graph.with_bodies(graph):
        if node.device:
            parts = node.device.split("/")
            local = [p for p in parts if not p.startswith(("job:", "task:", "replica:"))]
            node.device = "/".join(local)


def _check_references(source: sources.Source, graph: Graph) -> None:
    for name, absent in graph.missing.items():
        raise DataLossError(
            f"{str(source.path)!r} is incomplete: its op {absent.successors()[0].name!r} uses "
            f"{name!r}, which is not there"
        )


def _node_list(meta: Any, collection: str) -> list[str]:
    if collection not in meta.collection_def:
        return []
    return [producer_name(name) for name in meta.collection_def[collection].node_list.value]


def _variable_defs(meta: Any, collection: str) -> list[Any]:
    if collection not in meta.collection_def:
        return []
    items = meta.collection_def[collection].bytes_list.value
    return [protos._parse(item, "VariableDef") for item in items]


def _bind_assets(source: sources.Source, meta: Any, graph: Graph) -> None:
    """Make each asset tensor a constant that holds the file's path, for runs as for set-up."""
    assets = list(meta.asset_file_def)
    if not assets and "saved_model_assets" in meta.collection_def:
        packed = meta.collection_def["saved_model_assets"].any_list.value
        assets = [protos._parse(item.value, "AssetFileDef") for item in packed]
    names = {producer_name(asset.tensor_info.name): asset.filename for asset in assets}
    for node in graph if names else ():
        if node.name in names:
            path = source.path.parent / "assets" / names[node.name]
            if not path.exists():
                raise NotFoundError(f"the model's asset {str(path)!r} is missing")
            if path.is_file():
                content.refuse_lfs_pointer(path)
            node.become_constant(Constant.from_array(np.array(os.fsencode(path), object)))
            node.set_controls(())
            node.set_attr(ASSET_MARK, b=True)


def _name_anonymous_tables(graph: Graph) -> None:
    """In Python such a table lives as long as its object. In a graph, each run makes a new one."""
    for node in graph:
        if re.fullmatch(r"Anonymous\w*HashTable\w*", node.op):
            node.op = node.op.removeprefix("Anonymous") + "V2"
            node.set_attr("shared_name", s=node.name.encode())


def _initializers(source: sources.Source, meta: Any, graph: Graph) -> list[str]:
    nodes = graph.nodes
    names = _node_list(meta, INIT_COLLECTION) or _node_list(meta, "legacy_init_op")
    if _INIT_SIGNATURE in meta.signature_def:
        names = [producer_name(meta.signature_def[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name)]
    if not names:
        local = _variable_defs(meta, "local_variables")
        names = [producer_name(v.initializer_name) for v in local if v.initializer_name]
    # In one run with the main op, a table that it initializes too is still initialized once.
    names += _node_list(meta, "table_initializer")
    if source.kind == "GraphDef" and not meta.signature_def:  # it has no collections to say
        names = [
            name
            for name, node in nodes.items()
            if _TABLE_INITIALIZER.fullmatch(node.op) and _needs_no_input(node)
        ]
    # Stripping a graph for export often leaves names behind in its collections.
    return [n for n in names if n in nodes and (nodes[n].op != "NoOp" or nodes[n].controls)]


def _needs_no_input(node: Node) -> bool:
    return {other.op for other in upstream([node])}.isdisjoint((*PLACEHOLDERS, "RestoreV2"))


def _plan_restore(source: sources.Source, meta: Any, blueprint: Blueprint) -> None:
    graph, nodes = blueprint.graph, blueprint.graph.nodes
    saver = meta.saver_def
    has_saver = producer_name(saver.restore_op_name) in nodes
    variables = [
        v for v in _variable_defs(meta, "variables") if producer_name(v.variable_name) in nodes
    ]
    if not has_saver and not variables:
        return
    prefix = _checkpoint_prefix(source)
    if not checkpoint.exists(prefix):
        initialized = upstream(map(graph.node, blueprint.initialize))
        saved_state = (*VARIABLE_OPS, "MutableHashTableV2", "MutableDenseHashTableV2")
        if any(node.op in saved_state and node not in initialized for node in graph):
            raise NotFoundError(
                f"the model has variables, but their checkpoint {str(prefix) + '.index'!r} is "
                "missing; copy it, with its .data files, from where the model was saved"
            )
        return
    blueprint.checkpoint = sources.LiteralPath(prefix)
    path = os.fsencode(blueprint.checkpoint)
    if has_saver:
        blueprint.restore = [producer_name(saver.restore_op_name)]
        blueprint.restore_feeds = {saver.filename_tensor_name: path}
        return
    filename = graph.add_placeholder("restore/prefix", np.dtype(object))
    blueprint.restore_feeds = {filename.name: path}
    for variable in variables:
        node = nodes[producer_name(variable.variable_name)]
        if node.op in VARIABLE_OPS:
            blueprint.restore.append(_add_restore(graph, filename, node, variable))


def _checkpoint_prefix(source: sources.Source) -> Path:
    if source.kind == "SavedModel":
        return source.path.parent / "variables" / "variables"
    beside = source.checkpoint or source.path.with_suffix("")
    if checkpoint.exists(beside):
        return beside
    latest = sources.latest_checkpoint(source.path.parent)
    is_own = latest and not latest.with_name(latest.name + ".meta").exists()
    return latest if latest and is_own and checkpoint.exists(latest) else beside


def _add_restore(graph: Graph, filename: Value, node: Node, variable: Any) -> str:
    """Restore one variable of a model that has no saver, such as a TensorFlow 1 Hub module."""
    part = variable.save_slice_info_def
    ranges = ":".join(f"{a},{b}" for a, b in zip(part.var_offset, part.var_shape, strict=True))
    spec = " ".join([*map(str, part.full_shape), ranges]) if part.full_name else ""
    key, piece = (
        graph.add_constant("restore/Const", np.array([text.encode()], object))
        for text in (part.full_name or node.name, spec)
    )
    value = graph.add("restore/RestoreV2", "RestoreV2", [filename, key, piece])
    value.set_attr("dtypes", list={"type": [node.attr("dtype").type]})
    return add_assign(graph, node, value.output()).name
