"""Turns a loaded model, with its variables and tables as they are now, back into a blueprint."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcy import dtypes, protos
from tfcy._formats import content
from tfcy._ir import graph_def as _graph_def
from tfcy._ir.passes.constants import Rewriter
from tfcy._ir.passes.editing import Editor, make_constant
from tfcy._ir.passes.folding import fold_batch_norm
from tfcy._ir.passes.inlining import inline_calls
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.graph import Output
from tfcy.models.blueprint import VARIABLE_OPS, Blueprint
from tfcy.models.signature import Signature
from tfcy.session import Session

Array = np.ndarray[Any, Any]

# A GraphDef ends at 2 GiB, and TensorFlow needs some room for the nodes that it adds.
GRAPH_DEF_BUDGET = content.MAX_PROTO_BYTES - (128 << 20)
_TABLE = re.compile("(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?")
# These pass handles on, or make ones that last for one run.
_HOLDS_NO_STATE = re.compile(
    r"Identity(N)?|(Stateless)?While|Enter|Exit|Switch|Merge|NextIteration|TensorArray\w*|Stack\w*"
)


def snapshot(
    signatures: Iterable[Signature], *, freeze: bool, training: Iterable[str] = ()
) -> Blueprint:
    """Describe what signatures of one model need, with their functions inlined.

    With `freeze`, the variables that neither they nor the `training` ops write become constants,
    and all other state is in the graph too, as far as it has room. What is not becomes a feed.
    """
    signatures = list(signatures)
    if not signatures:
        raise InvalidArgumentError("a model without signatures cannot be frozen")
    origin = signatures[0]._origin
    session = origin.session
    blueprint = Blueprint(
        session.graph.as_graph_def(),
        {s.name: protos._parse(s._definition, "SignatureDef") for s in signatures},
        also_needed=list(training),
    )
    if freeze:  # the signatures' tensors stay under their old names too
        blueprint.also_needed = blueprint.entry_points()
    renamed = inline_calls(blueprint.graph_def)
    blueprint.rename_signature_tensors(lambda name: renamed.get(name, name))
    if _has_opaque_state(blueprint):
        blueprint.initialize = list(origin.initialize)
    blueprint.prune()

    nodes = {node.name: node for node in blueprint.graph_def.node}
    set_up = _graph_def.upstream_names(nodes, blueprint.initialize)
    variables = [node for node in nodes.values() if node.op in VARIABLE_OPS]
    tables = [
        node
        for node in nodes.values()
        if _TABLE.fullmatch(node.op) and (node.op.startswith("Mutable") or node.name not in set_up)
    ]
    values = _read_state(session, variables + tables)
    room = _Room(GRAPH_DEF_BUDGET - blueprint.graph_def.ByteSize() if freeze else 0)
    variables.sort(key=lambda node: values[node.name][0].nbytes)
    if freeze:
        variables = _freeze(blueprint.graph_def, variables, values, room)
        fold_batch_norm(blueprint.graph_def, blueprint.entry_points())

    editor = Editor(blueprint.graph_def)
    for node in variables + tables:
        sources = []
        for array in values[node.name]:
            if room.take(array):
                sources.append(editor.add_constant(f"{node.name}/initial_value", array))
            else:
                sources.append(editor.add_placeholder(f"{node.name}/initial_value", array.dtype))
                blueprint.restore_feeds[sources[-1]] = array
        if node.op in VARIABLE_OPS:
            blueprint.restore.append(editor.add_assign(node, sources[0]))
        else:
            blueprint.restore.append(_add_import(editor, node, sources))
    if freeze:
        blueprint.prune()  # the functions from before freezing
    return blueprint


class _Room:
    def __init__(self, nbytes: int) -> None:
        self._left = nbytes

    def take(self, array: Array) -> bool:
        strings = sum(map(len, array.flat)) if array.dtype == dtypes.string else 0
        needed = array.nbytes + strings + 1024  # the last for the node around it
        fits = needed <= self._left
        self._left -= needed * fits
        return fits


def _has_opaque_state(blueprint: Blueprint) -> bool:
    """Tell whether the model uses resources that only its own initializers can set up."""
    nodes = {node.name: node for node in blueprint.graph_def.node}
    used = [nodes[name] for name in _graph_def.upstream_names(nodes, blueprint.entry_points())]
    functions = _graph_def.functions_by_name(blueprint.graph_def)
    bodies = _graph_def.reachable_functions(used, functions).values()
    top = {
        node.op for node in used if node.op not in VARIABLE_OPS and not _TABLE.fullmatch(node.op)
    }
    resource = dtypes._CODES["resource"]
    for op_type in top.union(node.op for body in bodies for node in body.node_def):
        op_def = _graph_def.registered_op(op_type)
        if op_def and not _HOLDS_NO_STATE.fullmatch(op_type):
            makes = any(arg.type == resource or arg.is_ref for arg in op_def.output_arg)
            if makes and not any(arg.is_ref for arg in op_def.input_arg):
                return True
    return False


def _read_state(session: Session, nodes: list[Any]) -> dict[str, list[Array]]:
    graph = session.graph
    fetches: dict[str, list[Output]] = {}
    with graph._handle.lock:
        for node in nodes:
            handle = graph.get_tensor_by_name(f"{node.name}:0")
            name = f"{node.name}/tfcy_snapshot"
            if node.op in ("VariableV2", "Variable"):
                fetches[node.name] = [handle]
            elif graph._handle.find(name):
                fetches[node.name] = graph.get_operation_by_name(name).outputs
            else:
                op_type, attrs = _reader(node)
                fetches[node.name] = graph.add_op(op_type, [handle], attrs, name).outputs
    try:
        return session._run_untimed(fetches, {})  # type: ignore[no-any-return]
    except OpError as error:
        raise _in_context(error, "cannot read the model's variables and tables") from None


def _reader(node: Any) -> tuple[str, dict[str, Any]]:
    if node.op == "VarHandleOp":
        return "ReadVariableOp", {"dtype": node.attr["dtype"]}
    attrs = {"Tkeys": node.attr["key_dtype"], "Tvalues": node.attr["value_dtype"]}
    return "LookupTableExport" + "V2" * node.op.endswith("V2"), attrs


def _add_import(editor: Editor, table: Any, sources: list[str]) -> str:
    types = {"Tin": table.attr["key_dtype"].type, "Tout": table.attr["value_dtype"].type}
    # The op's shape check wants vectors, which a dense table's keys and values are not.
    hidden = []
    for source, code in zip(sources, types.values(), strict=True):
        node = editor.add(f"{table.name}/contents", "PlaceholderWithDefault", [source], dtype=code)
        node.attr["shape"].shape.unknown_rank = True
        hidden.append(node.name)
    op_type = "LookupTableImport" + "V2" * table.op.endswith("V2")
    return str(editor.add(f"{table.name}/import", op_type, [table.name, *hidden], **types).name)


def _freeze(
    graph_def: Any, variables: list[Any], values: dict[str, list[Array]], room: _Room
) -> list[Any]:
    """Make constants of the variables that allow it, and return the others."""
    # Nodes with one shared name are one variable, which any of them may write.
    handles = (node for node in _graph_def.nodes_in_use(graph_def) if node.op in VARIABLE_OPS)
    sharing = Counter(_graph_def.attr_of(node, "shared_name").s for node in handles)
    rewriter = Rewriter(graph_def)
    readable = [rewriter.is_only_read(node) for node in variables]
    remaining = []
    for node, is_only_read in zip(variables, readable, strict=True):
        name, [value] = _graph_def.attr_of(node, "shared_name").s, values[node.name]
        if is_only_read and (not name or sharing[name] == 1) and room.take(value):
            rewriter.use_value_of(node)
            make_constant(node, value)
            del values[node.name]
        else:
            remaining.append(node)
    return remaining
