"""Gives a definition's graph to TensorFlow, opens a session, and sets the model's state up."""

from __future__ import annotations

from typing import Any

from tfcy import protos
from tfcy._run.options import with_precision
from tfcy._run.precisions import FULL
from tfcy._tensorflow import op_libraries
from tfcy.errors import InvalidArgumentError, _is_placement_failure
from tfcy.graph import Graph
from tfcy.models.definition import ModelDefinition
from tfcy.models.in_session import InSession
from tfcy.models.loading.init_ops import check_nothing_lacks_values
from tfcy.models.loading.missing_kernels import find_missing_kernels, unavailable_outputs
from tfcy.models.loading.restoring import run_set_up
from tfcy.session import Session


def open_in_session(
    definition: ModelDefinition, options: dict[str, Any], *, check_values: bool = True
) -> InSession:
    """Return the model in a new session with these options, with its variables and tables set.

    With `check_values`, refuse a model that uses a variable or a table which nothing fills.
    """
    op_libraries.check_registered(definition.graph)
    missing = find_missing_kernels(definition.graph)
    if missing:
        # Only in a flat graph does an output depend on no more than it needs.
        definition.inline_calls()
        missing = find_missing_kernels(definition.graph)
    unavailable = unavailable_outputs(definition, missing)
    graph = _import_graph(definition)

    for_session = with_precision(options, FULL)  # Only signatures run in a lower precision.

    def open_session(*, place_pruned: bool) -> InSession:
        session = Session(graph, **_with_placement(for_session, place_pruned=place_pruned))
        try:
            context = InSession(session, definition, options, unavailable)
            _check_some_output_can_run(context)
            if check_values:
                check_nothing_lacks_values(definition)
            context.declare_graph_complete()
            run_set_up(session, definition)
        except BaseException:
            session.close()
            raise
        return context

    try:
        return open_session(place_pruned=bool(missing))
    except InvalidArgumentError as error:
        if missing or not _is_placement_failure(error):
            raise
    # An op has kernels, but none for its dtype or device. It may be one that nothing needs.
    return open_session(place_pruned=True)


def _import_graph(definition: ModelDefinition) -> Graph:
    graph = Graph()
    try:
        graph.import_graph_def(definition.graph.to_proto())
    except InvalidArgumentError:  # perhaps only the shapes that are noted on its ops do not fit
        definition.forget_noted_shapes()
        graph.import_graph_def(definition.graph.to_proto())
    graph._handle.hidden.update(definition.hidden)
    return graph


def _with_placement(options: dict[str, Any], *, place_pruned: bool) -> dict[str, Any]:
    config = protos._parse(options.get("config"), "ConfigProto")
    config.allow_soft_placement = True
    if place_pruned:  # which also turns Grappler off, so only when there is no other way
        config.graph_options.place_pruned_graph = True
    return {**options, "config": config}


def _check_some_output_can_run(context: InSession) -> None:
    outputs = [item for outline in context.outlines for item in outline.outputs.values()]
    if outputs and all(context.missing_kernels(item.names) for item in outputs):
        context.check_available(context.outlines[0])
