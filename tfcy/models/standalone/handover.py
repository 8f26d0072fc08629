"""Opens the session of a model that has run without one, and gives it the model's state."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from tfcy._ir.constant import Array, Constant
from tfcy._ir.node import VARIABLE_OPS
from tfcy._ir.resources import expose_tables, identity
from tfcy.errors import FailedPreconditionError
from tfcy.models.context import ModelContext
from tfcy.models.definition import ModelDefinition
from tfcy.models.in_session import InSession
from tfcy.models.loading.importing import open_in_session
from tfcy.models.snapshot import read_snapshot
from tfcy.models.standalone.blueprint import Blueprint
from tfcy.models.standalone.graph import OwnGraph


def open_session(
    context: ModelContext,
    own: OwnGraph,
    blueprint: Blueprint,
    values: Mapping[Hashable, Constant],
    tables: Mapping[Hashable, Callable[[], list[Array]]],
    freeze: bool,
) -> InSession:
    """Return the context of a session that has the model's graph and its variables' `values`.

    `tables` has a function for each table, which returns its keys and values.
    """
    if blueprint.set_up_needs:
        raise FailedPreconditionError(
            f"the model was loaded before TensorFlow was available, and {blueprint.set_up_needs}; "
            "load it again"
        )
    outlines = blueprint.outlines
    if freeze:
        state = read_snapshot(context, outlines, keep_names=True, training=blueprint.also_needed)
        definition = state.freeze_for_session()
    else:
        signatures = {outline.name: outline.signature_def() for outline in outlines}
        definition = ModelDefinition(own.graph.copy(), signatures, hidden=set(own.hidden))
        definition.also_needed = blueprint.also_needed
        _plan_assignments(definition, values)
        for key, node in expose_tables(definition.graph, tables).items():
            definition.fill(node, tables[key]())
    successor = open_in_session(definition, context.options, check_values=False)
    successor.session._may_have_changed = context.may_have_changed
    successor.session._backends.has_taken_over = True
    successor.take_names_of(outlines)
    return successor


def _plan_assignments(definition: ModelDefinition, values: Mapping[Hashable, Constant]) -> None:
    """Add hidden ops that give the variables their values."""
    graph, unassigned = definition.graph, dict(values)
    for node in graph.with_bodies(graph):
        if node.op in VARIABLE_OPS and (value := unassigned.pop(identity(node), None)):
            if graph.nodes.get(node.name) is not node:  # a function opens it by its shared name
                node = graph.insert(node.copy("tfcy_restore/variable"))
                definition.hidden.add(node.name)
            definition.assign(node, value)
