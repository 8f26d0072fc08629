"""`ModelDefinition`: everything that it takes to build a model, with no session yet."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfcy import protos
from tfcy._formats import checkpoints, sources
from tfcy._ir.constant import Array, Constant
from tfcy._ir.graph import Graph
from tfcy._ir.names import full_name, producer_name
from tfcy._ir.node import Node
from tfcy._ir.passes.assigning import add_assign, add_import
from tfcy._ir.passes.inlining import inline_calls

INIT_COLLECTION = "saved_model_main_op"
NOTED_SHAPES = "_output_shapes"  # The attribute in which exporters note each op's shapes.
ASSET_MARK = "_is_asset"  # The attribute that marks a constant which holds an asset's path.


def tensor_fields(info: Any) -> list[tuple[Any, str]]:
    """Return the message and field that name each tensor of a TensorInfo, in a fixed order."""
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return [(info.coo_sparse, f"{part}_tensor_name") for part in parts]
    if info.HasField("composite_tensor"):
        return [item for part in info.composite_tensor.components for item in tensor_fields(part)]
    return [(info, "name")]


def tensor_names(info: Any) -> list[str]:
    """Return the full name of each tensor of a TensorInfo."""
    return [full_name(getattr(message, name)) for message, name in tensor_fields(info)]


class Assignment(NamedTuple):
    """An op that gives a variable the value that is fed to `placeholder`."""

    op: str
    placeholder: str
    value: Constant


@dataclass
class ModelDefinition:
    """A graph, its signatures, and the two runs that set it up: `restore`, then `initialize`."""

    graph: Graph
    signatures: dict[str, Any] = field(default_factory=dict)
    restore: list[str] = field(default_factory=list)
    restore_feeds: dict[str, Any] = field(default_factory=dict)
    initialize: list[str] = field(default_factory=list)
    also_needed: list[str] = field(default_factory=list)
    """Ops and tensors that are meant to be run although no signature has them."""
    checkpoint: checkpoints.Pattern | None = None
    assignments: list[Assignment] = field(default_factory=list)
    """Further steps of restoring, whose values are read only when their turn comes."""
    hidden: set[str] = field(default_factory=set)
    """The ops that tfcy has added for restoring, which the graph's users do not see."""
    is_self_contained: bool = False
    """Whether it follows from its file and from a SavedModel's checkpoint alone."""

    def set_up_ops(self) -> list[str]:
        return [*self.restore, *(item.op for item in self.assignments), *self.initialize]

    def tensor_infos(self) -> Iterator[Any]:
        """Yield the TensorInfo of every input and output of every signature."""
        for signature in self.signatures.values():
            yield from signature.inputs.values()
            yield from signature.outputs.values()

    def rename_signature_tensors(self, rename: Callable[[str], str]) -> None:
        for info in self.tensor_infos():
            for message, name in tensor_fields(info):
                setattr(message, name, full_name(rename(full_name(getattr(message, name)))))

    def entry_points(self) -> list[str]:
        """Name the ops and tensors that callers are meant to feed or run."""
        names = [name for info in self.tensor_infos() for name in tensor_names(info)]
        return names + self.also_needed

    def fed_nodes(self) -> set[Node]:
        """Return the nodes whose values the signatures feed."""
        signatures = self.signatures.values()
        inputs = (info for signature in signatures for info in signature.inputs.values())
        return {self.graph.node(name) for info in inputs for name in tensor_names(info)}

    def roots(self) -> list[str]:
        """Name what pruning must keep: the entry points and the set-up."""
        return self.entry_points() + self.set_up_ops()

    def prune(self) -> None:
        """Drop the nodes and functions that no entry point and no set-up needs."""
        self.graph = self.graph.pruned(self.roots())
        self.restore_feeds = {
            name: value
            for name, value in self.restore_feeds.items()
            if producer_name(name) in self.graph.nodes
        }

    def forget_noted_shapes(self) -> None:
        for node in self.graph:
            node.drop_attrs(NOTED_SHAPES)

    def inline_calls(self) -> None:
        """Inline the graph's function calls, and update the signatures to match."""
        renamed = inline_calls(self.graph)
        self.rename_signature_tensors(lambda name: renamed.get(name, name))

    def assign(self, variable: Node, value: Constant) -> None:
        """Add hidden ops that give a variable a value, which does not go into the graph."""
        fed = self.graph.add_placeholder("tfcy_restore/value", value.dtype)
        assign = add_assign(self.graph, variable, fed, "tfcy_restore/Assign")
        self.assignments.append(Assignment(assign.name, fed.name, value))
        self.hidden |= {assign.name, fed.producer.name}

    def fill(self, table: Node, keys_and_values: list[Array]) -> None:
        """Add hidden ops that give a table its contents, which do not go into the graph."""
        fed = [self.graph.add_placeholder("tfcy_restore/value", x.dtype) for x in keys_and_values]
        step = add_import(self.graph, table, fed)
        self.restore.append(step.name)
        self.restore_feeds.update(zip((x.name for x in fed), keys_and_values, strict=True))
        self.hidden |= {step.name, *(x.producer.name for x in (*fed, *step.inputs[1:]))}

    def embed_description(self) -> None:
        """Put the signatures and the set-up into the graph, so that the GraphDef alone loads."""
        graph = self.graph
        meta = protos.MetaGraphDef(signature_def=self.signatures)

        if self.restore:
            steps = map(graph.node, self.restore)
            restore = graph.add(f"{sources.META_GRAPH_NODE}/restore", "NoOp", controls=steps)
            meta.saver_def.restore_op_name = restore.name
        meta.collection_def[INIT_COLLECTION].node_list.value.extend(self.initialize)
        description = meta.SerializeToString(deterministic=True)
        graph.add(sources.META_GRAPH_NODE, "NoOp").set_attr(sources.META_GRAPH_ATTR, s=description)
