"""Works out a signature for a graph that came without one."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from tfcy import dtypes
from tfcy._analysis import upstream
from tfcy._graph import Node
from tfcy._op_effects import Effect
from tfcy.graph import Output
from tfcy.models.model import DEFAULT_SIGNATURE
from tfcy.models.signature import Endpoint, Signature
from tfcy.session import Session
from tfcy.specs import TensorSpec

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_WITH_DEFAULT = "PlaceholderWithDefault"
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
_BOOKKEEPING = re.compile(r"\w*Summary(V2)?|Restore\w*|ShardedFilename|(Var)?Is\w*Initialized(Op)?")
_OPENING = ("Switch", "RefSwitch", "Enter", "RefEnter")
_LOOP_EXITS = ("Exit", "RefExit")  # unused ones are left over from every loop
_CLOSING = ("Merge", "RefMerge", *_LOOP_EXITS)


def infer_signature(session: Session, set_up: set[Node]) -> Signature | None:
    """Take the placeholders as inputs and the final results as outputs.

    What trains, saves or sets up the model (the nodes in `set_up`) is no part of the signature.
    """
    graph = session.graph
    finals = _final_nodes(session, set_up)
    outputs = {}
    for node in finals:
        tensors = [t for t in graph._operation(node).outputs if _has_value(t)]
        for tensor in tensors[:1] if node.type == "Merge" else tensors:
            outputs[tensor.name if tensor.value_index else node.name] = _endpoint(tensor)
    if not outputs:
        return None

    used = upstream(finals)
    inputs = {n.name: graph._output(n, 0) for n in used if n.type in PLACEHOLDERS}
    optional = {
        node.name: graph._output(node, 0)
        for node in used
        if node.type == _WITH_DEFAULT and _is_constant(session, node.inputs()[0][0])
    }
    endpoints = {key: _endpoint(tensor) for key, tensor in sorted((inputs | optional).items())}
    defaults = session.run(optional)
    return Signature(session, DEFAULT_SIGNATURE, endpoints, dict(sorted(outputs.items())), defaults)


def _endpoint(tensor: Output) -> Endpoint:
    return Endpoint(TensorSpec(tensor.shape, tensor.dtype), (tensor,))


def _has_value(tensor: Output) -> bool:
    return tensor.dtype not in (dtypes.resource, dtypes.variant)


def _is_constant(session: Session, node: Node) -> bool:
    nodes = upstream([node])
    fed = any(other.type in (*PLACEHOLDERS, _WITH_DEFAULT) for other in nodes)
    return not fed and not any(session._analyser.effects(nodes).values())


def _downstream(
    nodes: Iterable[Node], successors: dict[Node, list[Node]], stop_at: Container[str] = ()
) -> set[Node]:
    seen = set(nodes)
    pending = list(seen)
    while pending:
        for other in successors[pending.pop()]:
            if other not in seen and other.type not in stop_at:
                seen.add(other)
                pending.append(other)
    return seen


def _final_nodes(session: Session, set_up: set[Node]) -> list[Node]:
    nodes = session.graph._handle.nodes()
    successors: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for before in [port[0] for port in node.inputs()] + node.control_inputs():
            successors[before].append(node)
    effects = session._analyser.effects(nodes)
    types = {node.type for node in nodes}
    bookkeeping = set(filter(_BOOKKEEPING.fullmatch, types))
    writes = int(Effect.WRITES)
    excluded = _downstream(
        (
            node
            for node in nodes
            if effects[node] & writes
            or node.type in bookkeeping
            or _GRADIENT_SCOPE.search(node.name)
        ),
        successors,
    )
    sources = [node for node in nodes if node.type in (*PLACEHOLDERS, _WITH_DEFAULT)]
    sources = [node for node in sources if node not in set_up]
    candidates = (_downstream(sources, successors) if sources else set(nodes) - set_up) - excluded
    candidates.difference_update(sources)
    # Nothing can be fetched from inside a TensorFlow 1 branch or loop.
    inside = _downstream((n for n in nodes if n.type in _OPENING), successors, _CLOSING)
    return [
        node
        for node in candidates - inside
        if node.type not in _LOOP_EXITS
        and not any(n in candidates and n.output_count for n in successors[node])
    ]
