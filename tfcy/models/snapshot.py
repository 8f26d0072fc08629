"""Turns a loaded model, with its variables and tables as they are now, back into a blueprint."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from tfcy import dtypes, protos
from tfcy._formats import content
from tfcy._ir.constant import Array, Constant
from tfcy._ir.graph import Graph
from tfcy._ir.live import read_ports
from tfcy._ir.node import VARIABLE_OPS, Node, upstream
from tfcy._ir.passes.assigning import add_assign, add_import
from tfcy._ir.passes.constants import Freezer
from tfcy._ir.passes.folding import fold_batch_norm
from tfcy._ir.registry import registered_op
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.graph import Output
from tfcy.models.blueprint import Blueprint
from tfcy.models.signature import Signature
from tfcy.session import Session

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
        session._as_ir(),
        {s.name: protos._parse(s._definition, "SignatureDef") for s in signatures},
        also_needed=list(training),
    )
    if freeze:  # the signatures' tensors stay under their old names too
        blueprint.also_needed = blueprint.entry_points()
    blueprint.inline_calls()
    if _has_opaque_state(blueprint):
        blueprint.initialize = list(origin.initialize)
    blueprint.prune()

    graph = blueprint.graph
    set_up = upstream(map(graph.node, blueprint.initialize))
    variables = [node for node in graph if node.op in VARIABLE_OPS]
    tables = [
        node
        for node in graph
        if _TABLE.fullmatch(node.op) and (node.op.startswith("Mutable") or node not in set_up)
    ]
    values = _read_state(session, variables + tables) if variables or tables else {}
    room = _Room(GRAPH_DEF_BUDGET - graph.to_proto().ByteSize() if freeze else 0)
    variables.sort(key=lambda node: values[node.name][0].nbytes)
    if freeze:
        variables = _freeze(graph, variables, values, room)
        fold_batch_norm(graph, blueprint.entry_points())

    for node in variables + tables:
        sources = []
        for array in values[node.name]:
            if room.take(array):
                sources.append(graph.add_constant(f"{node.name}/initial_value", array))
            else:
                sources.append(graph.add_placeholder(f"{node.name}/initial_value", array.dtype))
                blueprint.restore_feeds[sources[-1].name] = array
        if node.op in VARIABLE_OPS:
            blueprint.restore.append(add_assign(graph, node, sources[0]).name)
        else:
            blueprint.restore.append(add_import(graph, node, sources).name)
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
    graph = blueprint.graph
    used = upstream(map(graph.node, blueprint.entry_points()))
    others = [node for node in used if not (node.op in VARIABLE_OPS or _TABLE.fullmatch(node.op))]
    resource = dtypes._CODES["resource"]
    for op_type in {node.op for node in graph.with_bodies(others)}:
        op_def = registered_op(op_type)
        if op_def and not _HOLDS_NO_STATE.fullmatch(op_type):
            makes = any(arg.type == resource or arg.is_ref for arg in op_def.output_arg)
            if makes and not any(arg.is_ref for arg in op_def.input_arg):
                return True
    return False


def _read_state(session: Session, nodes: list[Node]) -> dict[str, list[Array]]:
    fetches: dict[str, list[Output]] = {
        node.name: [
            session._graph._output(*port) for port in read_ports(session._graph._find(node.name))
        ]
        for node in nodes
    }
    try:
        return session._run_untimed(fetches, {})  # type: ignore[no-any-return]
    except OpError as error:
        raise _in_context(error, "cannot read the model's variables and tables") from None


def _freeze(
    graph: Graph, variables: list[Node], values: dict[str, list[Array]], room: _Room
) -> list[Node]:
    """Make constants of the variables that allow it, and return the others."""
    # Nodes with one shared name are one variable, which any of them may write.
    handles = (node for node in graph.with_bodies(graph) if node.op in VARIABLE_OPS)
    sharing = Counter(node.attr("shared_name").s for node in handles)
    freezer = Freezer(graph)
    readable = [freezer.is_only_read(node) for node in variables]
    remaining = []
    for node, is_only_read in zip(variables, readable, strict=True):
        name, [value] = node.attr("shared_name").s, values[node.name]
        if is_only_read and (not name or sharing[name] == 1) and room.take(value):
            freezer.freeze(node, Constant.from_array(value))
        else:
            remaining.append(node)
    return remaining
