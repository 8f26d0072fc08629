"""The versions of a GraphDef: which of them can be read, and what an old one means."""

from __future__ import annotations

from tfcy._ir.graph import Graph
from tfcy.errors import InvalidArgumentError

CONSUMER_VERSION = 2474
"""The GraphDef version of TensorFlow 2.22, whose ops tfcy follows."""
_FLAT_AXES_SINCE = 21
_SCALAR_PLACEHOLDERS_SINCE = 22
_REDUCTIONS = ("Sum", "Mean", "Prod", "Min", "Max", "All", "Any", "EuclideanNorm")


def check_versions(graph: Graph) -> None:
    versions = graph.header.versions
    if versions.producer < 0:
        raise InvalidArgumentError(f"the graph has the invalid version {versions.producer}")
    if versions.min_consumer > CONSUMER_VERSION:
        raise InvalidArgumentError(
            f"the graph needs a reader of GraphDef version {versions.min_consumer} or later, and "
            f"this one has version {CONSUMER_VERSION}"
        )
    if CONSUMER_VERSION in versions.bad_consumers:
        raise InvalidArgumentError(
            f"the graph rules out readers of GraphDef version {CONSUMER_VERSION}, such as this one"
        )


def upgrade(graph: Graph) -> None:
    """Rewrite an old graph in place, so that it means the same whatever its version says.

    The version stays, since TensorFlow accepts the ops that it has retired only in an old graph.
    A GraphDef without versions counts as version 0. The graph need not have been checked.
    """
    version = graph.header.versions.producer
    if version >= _SCALAR_PLACEHOLDERS_SINCE:
        return
    for node in graph:
        if node.op == "Placeholder":
            shape = node.attr("shape")
            if shape.HasField("shape") and not shape.shape.dim:  # this once meant any shape
                node.set_attr("shape", shape={"unknown_rank": True})
        elif node.op in _REDUCTIONS and version < _FLAT_AXES_SINCE and len(node.inputs) == 2:
            axes = node.inputs[1].producer
            if axes.op == "Const" and len(axes.constant.shape) > 1:
                flat = graph.add_constant(f"{node.name}/axes", axes.constant.read().reshape(-1))
                flat.producer.set_controls(axes.controls)
                node.set_input(1, flat)
