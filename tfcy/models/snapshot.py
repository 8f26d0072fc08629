"""Turns a loaded model, with its variables and tables as they are now, back into a definition."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfcy import dtypes
from tfcy._ir.constant import Array
from tfcy._ir.node import VARIABLE_OPS, Node, upstream
from tfcy._ir.op_effects import MAY_WRITE, effects_of_type
from tfcy._ir.passes.assigning import add_assign, add_import
from tfcy._ir.registry import registered_op
from tfcy._ir.resources import TABLE, identity, is_resource, resource_behind
from tfcy._ir.seeds import SEED_MARK
from tfcy.errors import (
    InvalidArgumentError,
    UnimplementedError,
)
from tfcy.models import freezing
from tfcy.models.context import ModelContext
from tfcy.models.definition import ModelDefinition
from tfcy.models.evaluation import evaluator_for
from tfcy.models.outline import Outline
from tfcy.models.seeds import unused_seeds

# These ops pass handles on, or make resources that last for one run or need no set-up.
_HOLDS_NO_STATE = re.compile(
    r"Identity(N)?|(Stateless)?While|Enter|Exit|Switch|Merge|NextIteration|TensorArray\w*|Stack\w*"
    r"|MutexV2"
)
_ITERATOR_OR_QUEUE = re.compile(r"(OneShot)?Iterator(V2)?|\w*Queue(V2)?")
_TAKES_NEXT = re.compile(r"IteratorGetNext\w*|QueueDequeue\w*")


class Snapshot(NamedTuple):
    """A model's graph with its functions inlined, and the contents of its variables and tables."""

    definition: ModelDefinition
    values: dict[str, list[Array]]
    options: dict[str, Any]
    has_session: bool
    """Whether the model's answers are TensorFlow's, whose kernels then compute its weights."""

    def finish(self, *, freeze: bool, scales_filters: bool = True) -> ModelDefinition:
        """Return the definition of a model that starts with this state.

        With `freeze`, the variables that nothing writes become constants, and the initial values of
        the other resources go into the graph as far as they fit. The rest are fed when it restores.
        """
        definition, values = self.definition, self.values
        if freeze:
            make_evaluator = partial(
                evaluator_for, definition.graph, self.options, in_tensorflow=self.has_session
            )
            freezing.freeze(definition, values, make_evaluator, scales_filters)
        _plan_restore(definition, values, freezing.SizeBudget(definition.graph if freeze else None))
        return definition

    def freeze_for_session(self) -> ModelDefinition:
        """Return the frozen definition, in the form that costs TensorFlow the least memory."""
        own_constants = {node.name for node in self.definition.graph if node.op == "Const"}
        # In a lower precision, a scaled filter would round to other values than the model's own.
        definition = self.finish(freeze=True, scales_filters="precision" not in self.options)
        definition.embed_description()
        freezing.thaw_large_weights(definition, own_constants)
        return definition


def snapshot(
    context: ModelContext, outlines: Sequence[Outline], *, freeze: bool
) -> ModelDefinition:
    """Return the definition of a model that has these signatures and their current state."""
    return read_snapshot(context, outlines, keep_names=freeze).finish(freeze=freeze)


def read_snapshot(
    context: ModelContext,
    outlines: Sequence[Outline],
    *,
    keep_names: bool,
    training: Iterable[str] = (),
) -> Snapshot:
    """Read the graph and the state that some signatures of one model, and its `training` ops, need.

    With `keep_names`, the signatures' tensors also stay under the names that they had before
    inlining.
    """
    if not outlines:
        raise InvalidArgumentError("a model without signatures cannot be frozen")
    with context.unchanging():
        return _read_snapshot(context, outlines, keep_names, training)


def _read_snapshot(
    context: ModelContext, outlines: Sequence[Outline], keep_names: bool, training: Iterable[str]
) -> Snapshot:
    definition = ModelDefinition(
        context.read_graph(),
        {item.name: item.signature_def() for item in outlines},
        also_needed=list(training),
    )
    definition.rename_signature_tensors(context.session_name)
    if keep_names:
        definition.also_needed = definition.entry_points()
    # Find these before inlining, which adds the resources that functions make for themselves.
    top_level = {node for node in definition.graph if is_resource(node)}
    seeds = {name for item in outlines for name in unused_seeds(context, item.run())}
    for node in top_level:
        if node.name in seeds:
            node.set_attr(SEED_MARK, b=True)
    definition.inline_calls()
    definition.initialize = _set_up_of_opaque_resources(definition, context.initialize, top_level)
    # A function may open a variable or a table by its shared name alone.
    graph = definition.graph
    needed = upstream(map(graph.node, definition.roots()))
    opened = set(map(identity, filter(is_resource, graph.with_bodies(needed))))
    names = [node.name for node in graph if node in top_level and identity(node) in opened]
    definition.graph = graph.pruned(definition.roots() + names)

    resources = list(map(definition.graph.node, names))
    _check_no_hidden_state(context, definition, resources)
    values = context.read_state([node.name for node in resources])
    return Snapshot(definition, values, context.options, context.has_session)


def _plan_restore(
    definition: ModelDefinition, values: dict[str, list[Array]], budget: freezing.SizeBudget
) -> None:
    """Add the ops that restore `values`: from constants while `budget` lasts, then from feeds."""
    graph = definition.graph
    for name in sorted(values, key=lambda name: values[name][0].nbytes):
        sources = []
        for array in values[name]:
            if budget.take(array):
                sources.append(graph.add_constant(f"{name}/initial_value", array))
            else:
                sources.append(graph.add_placeholder(f"{name}/initial_value", array.dtype))
                definition.restore_feeds[sources[-1].name] = array
        node = graph.node(name)
        if node.op in VARIABLE_OPS:
            definition.restore.append(add_assign(graph, node, sources[0]).name)
        else:
            definition.restore.append(add_import(graph, node, sources).name)


def _set_up_of_opaque_resources(
    definition: ModelDefinition, initializers: list[str], copied: set[Node]
) -> list[str]:
    """Name the initializer ops of the resources whose contents cannot be copied, such as iterators.

    Those ops must run again in the copy. The initializers' writes to the `copied` variables and
    tables are disabled, so that they cannot overwrite the restored values.
    """
    graph = definition.graph
    used = graph.with_bodies(upstream(map(graph.node, definition.entry_points())))
    opaque = {identity(node) for node in used if _makes_resource(node) and node not in copied}
    opaque -= set(map(identity, copied))
    if not opaque:
        return []
    steps = []
    for node in sorted(upstream(map(graph.node, initializers)), key=lambda node: node.name):
        targets = [resource_behind(value) for value in node.inputs]
        effects = effects_of_type(node.op)
        if targets and targets[0] in copied and effects & MAY_WRITE and not node.function_attrs():
            _disable_write(node)
        elif effects & MAY_WRITE or graph.callees(node):
            reached = [*targets, *graph.with_bodies([node])]
            if any(_makes_resource(other) and identity(other) in opaque for other in reached):
                steps.append(node.name)
    return steps


def _disable_write(node: Node) -> None:
    """Turn an op that writes a resource into one that does not, unless its results are used."""
    if node.op == "Assign":
        node.become("Identity", node.inputs[:1], T=node.attr("T").type)
    elif not any(value.users for value in node.outputs.values()):
        node.become("NoOp")


def _makes_resource(node: Node) -> bool:
    """Tell whether an op creates a resource that lasts from one run to the next."""
    op_def = registered_op(node.op)
    if op_def is None or _HOLDS_NO_STATE.fullmatch(node.op):
        return False
    makes = any(arg.type == dtypes._CODES["resource"] or arg.is_ref for arg in op_def.output_arg)
    return makes and not any(arg.is_ref for arg in op_def.input_arg)


def _check_no_hidden_state(
    context: ModelContext, definition: ModelDefinition, resources: list[Node]
) -> None:
    """Refuse a model whose calls may have changed state that a snapshot cannot read."""
    if not context.may_have_changed:
        return
    graph = definition.graph
    known = set(map(identity, resources))
    fed = definition.fed_nodes()
    has_iterator_or_queue = any(_ITERATOR_OR_QUEUE.fullmatch(node.op) for node in graph)
    for node in graph.with_bodies(graph):
        if has_iterator_or_queue and node not in fed and _TAKES_NEXT.fullmatch(node.op):
            raise UnimplementedError(
                f"how far {node.name!r} has read its iterator or queue cannot be copied; do this "
                "before the model's first call"
            )
        is_mutable = node.op.startswith("Mutable") and TABLE.fullmatch(node.op)
        if is_mutable and identity(node) not in known:
            raise UnimplementedError(
                f"the table {node.name!r} is made inside a function, so what calls have put into "
                "it cannot be copied; do this before the model's first call"
            )
