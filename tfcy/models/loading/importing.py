"""The third step of loading: gives a definition's graph to TensorFlow, and opens a session."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tfcy import protos
from tfcy._tensorflow import op_libraries
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Graph
from tfcy.models.definition import ModelDefinition
from tfcy.models.loading.defaults import add_defaults
from tfcy.models.loading.missing_kernels import MissingKernels, find_missing_kernels
from tfcy.models.loading.signature_inference import infer_signature
from tfcy.models.model import DEFAULT_SIGNATURE
from tfcy.session import Session


@dataclass
class ImportedModel:
    """A model whose graph is in a session, and whose variables and tables have no values yet."""

    definition: ModelDefinition
    session: Session
    options: dict[str, Any]
    missing_kernels: MissingKernels

    def reopen_placing_only_needed_ops(self) -> None:
        self.session.close()
        self.session = _open_session(self.session.graph, self.options, place_pruned=True)


def import_model(
    definition: ModelDefinition, options: dict[str, Any], *, for_freezing: bool = False
) -> ImportedModel:
    """Import the graph into a new session with these options, and complete the signatures.

    With `for_freezing`, TensorFlow need not see the large constants, since freezing computes all
    that follows from them.
    """
    op_libraries.check_registered(definition.graph)
    missing = find_missing_kernels(definition.graph)
    if missing:
        # Only in a flat graph does an output depend on no more than it needs.
        definition.inline_calls()
        missing = find_missing_kernels(definition.graph)
    session = _open_session(Graph(), options, place_pruned=bool(missing))
    try:
        _import_graph(session.graph, definition)
        if definition.may_infer_signature and not definition.signatures:
            inferred = infer_signature(definition.graph, definition.restore + definition.initialize)
            definition.signatures = {DEFAULT_SIGNATURE: inferred} if inferred else {}
        add_defaults(definition, options)
    except BaseException:
        session.close()
        raise
    return ImportedModel(definition, session, options, missing)


def _open_session(graph: Graph, options: dict[str, Any], *, place_pruned: bool) -> Session:
    config = protos._parse(options.get("config"), "ConfigProto")
    config.allow_soft_placement = True
    if place_pruned:  # which also turns Grappler off, so only when there is no other way
        config.graph_options.place_pruned_graph = True
    return Session(graph, **{**options, "config": config})


def _import_graph(graph: Graph, definition: ModelDefinition) -> None:
    try:
        graph.import_graph_def(definition.graph.to_proto())
    except InvalidArgumentError:  # perhaps only the shapes that are noted on its ops do not fit
        definition.forget_noted_shapes()
        graph.import_graph_def(definition.graph.to_proto())
