"""The third step of loading: gives a definition's graph to TensorFlow, and opens a session."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfcy import protos
from tfcy._compiler.rules.driver import is_covered
from tfcy._ir.node import Node, upstream
from tfcy._ir.op_effects import Effect, effects_of_type
from tfcy._tensorflow import op_libraries, reading
from tfcy.errors import InvalidArgumentError
from tfcy.graph import Graph
from tfcy.models.definition import ModelDefinition
from tfcy.models.evaluation import import_withholding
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
        # On any other device, each run would copy the constants that it is fed.
        may_withhold = session._router.is_one_plain_device
        withhold = may_withhold and (for_freezing or _may_compile(definition, session))
        _import_graph(session.graph, definition, withhold)
        if definition.may_infer_signature and not definition.signatures:
            inferred = infer_signature(session.graph, definition.restore + definition.initialize)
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


def _may_compile(definition: ModelDefinition, session: Session) -> bool:
    """Tell whether the compiled back end will hold the large constants in TensorFlow's place."""
    graph = definition.graph
    if session.backend == "tensorflow" or session.executor != "auto":
        return False
    used = upstream(map(graph.node, definition.entry_points())) if definition.signatures else graph
    large = list(filter(reading.is_large, used))
    effects = (effects_of_type(node.op) for node in graph.with_bodies(used))
    is_known = not any(Effect.UNKNOWN in own for own in effects)
    return bool(large) and is_known and all(map(is_covered, _users_of(large)))


def _users_of(nodes: list[Node]) -> Iterator[Node]:
    while nodes:
        for user in nodes.pop().successors():
            if user.op in ("Identity", "Enter"):
                nodes.append(user)
            else:
                yield user


def _import_graph(graph: Graph, definition: ModelDefinition, withhold: bool) -> None:
    def attempt() -> None:
        if withhold:
            import_withholding(graph, definition.graph)
        else:
            graph.import_graph_def(definition.graph.to_proto())

    try:
        attempt()
    except InvalidArgumentError:  # perhaps only the shapes that are noted on its ops do not fit
        definition.forget_noted_shapes()
        attempt()
