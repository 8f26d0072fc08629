"""`Blueprint`: everything that it takes to build a model, with no session yet."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tfcy import protos
from tfcy._formats import sources
from tfcy._ir import graph_def as _graph_def
from tfcy._ir.names import producer_name

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
INIT_COLLECTION = "saved_model_main_op"
ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # the shared name that means "none"
ASSET_MARK = "_is_asset"  # an attribute of the constants that hold an asset's path
INFERRED = "tfcy/inferred"  # the method name of a signature that was worked out from the graph


def tensor_fields(info: Any) -> list[tuple[Any, str]]:
    """Return the message and field that name each tensor of a TensorInfo, in a fixed order."""
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return [(info.coo_sparse, f"{part}_tensor_name") for part in parts]
    if info.HasField("composite_tensor"):
        return [item for part in info.composite_tensor.components for item in tensor_fields(part)]
    return [(info, "name")]


def full_name(tensor: str) -> str:
    return tensor if ":" in tensor else f"{tensor}:0"


def tensor_names(info: Any) -> list[str]:
    return [full_name(getattr(message, name)) for message, name in tensor_fields(info)]


@dataclass
class Blueprint:
    """A graph, its signatures, and the two runs that set it up: `restore`, then `initialize`."""

    graph_def: Any
    signatures: dict[str, Any] = field(default_factory=dict)
    restore: list[str] = field(default_factory=list)
    restore_feeds: dict[str, Any] = field(default_factory=dict)
    initialize: list[str] = field(default_factory=list)
    also_needed: list[str] = field(default_factory=list)
    """Ops and tensors that are meant to be run although no signature has them."""
    checkpoint: sources.LiteralPath | None = None

    def tensor_infos(self) -> Iterator[Any]:
        for signature in self.signatures.values():
            yield from signature.inputs.values()
            yield from signature.outputs.values()

    def rename_signature_tensors(self, rename: Callable[[str], str]) -> None:
        for info in self.tensor_infos():
            for message, name in tensor_fields(info):
                setattr(message, name, full_name(rename(full_name(getattr(message, name)))))

    def entry_points(self) -> list[str]:
        names = [name for info in self.tensor_infos() for name in tensor_names(info)]
        return names + self.also_needed

    def prune(self) -> None:
        """Drop the nodes and functions that no entry point and no set-up needs."""
        nodes = {node.name: node for node in self.graph_def.node}
        roots = self.entry_points() + self.restore + self.initialize
        needed = _graph_def.upstream_names(nodes, roots)
        kept = [node for name, node in nodes.items() if name in needed]
        functions = _graph_def.reachable_functions(
            kept, _graph_def.functions_by_name(self.graph_def)
        )
        pruned = protos.GraphDef(node=kept, versions=self.graph_def.versions)
        pruned.library.function.extend(functions.values())
        for node in pruned.node:
            if "_class" in node.attr:  # it may name a node that is gone
                del node.attr["_class"]
        self.graph_def = pruned
        self.restore_feeds = {
            name: value
            for name, value in self.restore_feeds.items()
            if producer_name(name) in needed
        }

    def embed_description(self) -> None:
        """Put the signatures and the set-up into the graph, so that the GraphDef alone loads."""
        meta = protos.MetaGraphDef(signature_def=self.signatures)
        if self.restore:
            self.graph_def.node.add(
                name=f"{sources.META_GRAPH_NODE}/restore",
                op="NoOp",
                input=[f"^{name}" for name in self.restore],
            )
            meta.saver_def.restore_op_name = self.graph_def.node[-1].name
        meta.collection_def[INIT_COLLECTION].node_list.value.extend(self.initialize)
        node = self.graph_def.node.add(name=sources.META_GRAPH_NODE, op="NoOp")
        node.attr[sources.META_GRAPH_ATTR].s = meta.SerializeToString(deterministic=True)
