"""Works out a signature for a graph that came without one."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import Any

from tfcy import dtypes, protos, specs
from tfcy._ir.node import PLACEHOLDERS, VARIABLE_OPS, WITH_DEFAULT
from tfcy._ir.op_effects import MAY_WRITE
from tfcy._tensorflow.analysis import Analyser, upstream
from tfcy._tensorflow.graph import Node
from tfcy.graph import Graph, Output
from tfcy.models.definition import INFERRED

_PIPELINE_ENDS = re.compile(r"IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
_FILLS_PIPELINE = re.compile(r"MakeIterator|QueueEnqueue\w*")
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
_BOOKKEEPING = re.compile(r"\w*Summary(V2)?|Restore\w*|ShardedFilename|(Var)?Is\w*Initialized(Op)?")
_OPENING = ("Switch", "RefSwitch", "Enter", "RefEnter")
_LOOP_EXITS = ("Exit", "RefExit")
_CLOSING = ("Merge", "RefMerge", *_LOOP_EXITS)


def infer_signature(graph: Graph, set_up_ops: list[str]) -> Any:
    """Return a SignatureDef from the placeholders to the final results, or None if there are none.

    What trains, saves or sets up the model is no part of it. Nor is an input pipeline: each batch
    that the model takes from an iterator or a queue is an input.
    """
    nodes = graph._handle.nodes()
    effects = Analyser(graph._handle).effects(nodes)
    finals = _final_nodes(nodes, effects, upstream(map(graph._find, set_up_ops)))
    signature_def = protos.SignatureDef(method_name=INFERRED)
    for node in finals:
        tensors = graph._operation(node).outputs
        for tensor in tensors[:1] if node.type == "Merge" else tensors:
            if tensor.dtype not in (dtypes.resource, dtypes.variant):
                _describe(tensor, signature_def.outputs[tensor.name.removesuffix(":0")])
    if not signature_def.outputs:
        return None

    batches = {
        (node, index)
        for node in nodes
        if _PIPELINE_ENDS.fullmatch(node.type)
        for index in range(node.output_count)
    }
    needed = upstream(finals, frozenset(batches))
    for node in needed:
        has_default = node.type == WITH_DEFAULT and _is_constant(node.inputs()[0][0], effects)
        if has_default or node.type in PLACEHOLDERS:
            _describe(graph._output(node, 0), signature_def.inputs[node.name])
        for tensor in (graph._output(*port) for port in batches.intersection(node.inputs())):
            _describe(tensor, signature_def.inputs[tensor.name.removesuffix(":0")])
    return signature_def


def _describe(tensor: Output, info: Any) -> None:
    info.name, info.dtype = tensor.name, dtypes._to_code(tensor.dtype)
    specs.shape_to_proto(tensor.shape, info.tensor_shape)


def _is_constant(node: Node, effects: dict[Node, int]) -> bool:
    return not any(
        effects[other] or other.type in (*PLACEHOLDERS, WITH_DEFAULT) for other in upstream([node])
    )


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


def _final_nodes(nodes: list[Node], effects: dict[Node, int], set_up: set[Node]) -> list[Node]:
    successors: dict[Node, list[Node]] = {node: [] for node in nodes}
    types = {node.type for node in nodes}
    pipeline_ends = set(filter(_PIPELINE_ENDS.fullmatch, types))
    batches = {node for node in nodes if node.type in pipeline_ends}
    for node in nodes:
        for before in (
            () if node in batches else [x for x, _ in node.inputs()] + node.control_inputs()
        ):
            successors[before].append(node)
    bookkeeping = set(filter(_BOOKKEEPING.fullmatch, types))
    may_write = int(MAY_WRITE)
    writers = (node for node in nodes if effects[node] & may_write and node not in batches)
    not_for_inference = [
        *writers,
        *(node for node in nodes if node.type in bookkeeping or _GRADIENT_SCOPE.search(node.name)),
    ]
    sources = {n for n in nodes if n.type in (*PLACEHOLDERS, WITH_DEFAULT) and n not in set_up}
    sources |= batches
    candidates = _downstream(sources, successors) if sources else set(nodes) - set_up
    if batches:  # what only fills the pipeline is no result
        candidates -= upstream(n for n in nodes if _FILLS_PIPELINE.fullmatch(n.type))
    if types.isdisjoint(VARIABLE_OPS):  # freezing leaves only what was wanted, such as labels
        candidates.update(n for n in nodes if n.type in ("Const", "Identity") and not successors[n])
    candidates -= sources | _downstream(not_for_inference, successors)
    # Nothing can be fetched from inside a TensorFlow 1 branch or loop.
    inside = _downstream((n for n in nodes if n.type in _OPENING), successors, _CLOSING)
    finals = [
        node
        for node in candidates - inside
        if node.output_count
        and not any(other in candidates and other.output_count for other in successors[node])
    ]
    # Every loop leaves exits unused, and every converted `cond` a node that is only waited for.
    proper = [
        node
        for node in finals
        if node.type not in _LOOP_EXITS
        and not any(other.type == "NoOp" and other in candidates for other in successors[node])
    ]
    return proper if _downstream(sources, successors).intersection(proper) else finals
