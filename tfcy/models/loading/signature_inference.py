"""Works out a signature for a graph that came without one."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from typing import Any

from tfcy import dtypes, protos
from tfcy._ir.graph import Graph
from tfcy._ir.node import PLACEHOLDERS, VARIABLE_OPS, WITH_DEFAULT, Node, Value, upstream
from tfcy._ir.op_effects import MAY_WRITE, Effect, effects_of_type
from tfcy._ir.traits import effects_of_ops
from tfcy.models.outline import INFERRED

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
    that the model takes from an iterator or a queue is an input. Shapes are left open.
    """
    nodes = list(graph)
    effects = {node: _effects(graph, node) for node in nodes}
    types = {node: graph.output_codes(node) for node in nodes}
    finals = _final_nodes(nodes, effects, types, upstream(map(graph.node, set_up_ops)))
    signature_def = protos.SignatureDef(method_name=INFERRED)

    def describe(value: Value, infos: Any) -> None:
        code = types[value.producer][value.index]
        if dtypes._from_code(code) not in (dtypes.resource, dtypes.variant):
            info = infos[value.name.removesuffix(":0")]
            info.name, info.dtype = value.name, code

    for node in finals:
        for index in range(1 if node.op == "Merge" else len(types[node])):
            describe(node.output(index), signature_def.outputs)
    if not signature_def.outputs:
        return None

    needed, pending = set(finals), list(finals)
    while pending:
        node = pending.pop()
        has_default = node.op == WITH_DEFAULT and _is_constant(node.inputs[0].producer, effects)
        if has_default or node.op in PLACEHOLDERS:
            describe(node.output(), signature_def.inputs)
        before = set(node.controls)
        for value in node.inputs:
            if _PIPELINE_ENDS.fullmatch(value.producer.op):
                describe(value, signature_def.inputs)
            else:
                before.add(value.producer)
        pending += before - needed
        needed |= before
    return signature_def


def _effects(graph: Graph, node: Node) -> Effect:
    return effects_of_ops(graph, [node]) if graph.callees(node) else effects_of_type(node.op)


def _is_constant(node: Node, effects: dict[Node, Effect]) -> bool:
    return not any(
        effects[other] or other.op in (*PLACEHOLDERS, WITH_DEFAULT) for other in upstream([node])
    )


def _downstream(
    nodes: Iterable[Node], successors: dict[Node, list[Node]], stop_at: Container[str] = ()
) -> set[Node]:
    seen = set(nodes)
    pending = list(seen)
    while pending:
        for other in successors[pending.pop()]:
            if other not in seen and other.op not in stop_at:
                seen.add(other)
                pending.append(other)
    return seen


def _final_nodes(
    nodes: list[Node],
    effects: dict[Node, Effect],
    outputs: dict[Node, list[int]],
    set_up: set[Node],
) -> list[Node]:
    successors: dict[Node, list[Node]] = {node: [] for node in nodes}
    types = {node.op for node in nodes}
    pipeline_ends = set(filter(_PIPELINE_ENDS.fullmatch, types))
    batches = {node for node in nodes if node.op in pipeline_ends}
    for node in nodes:
        for before in () if node in batches else node.predecessors():
            successors[before].append(node)
    bookkeeping = set(filter(_BOOKKEEPING.fullmatch, types))
    writers = (node for node in nodes if effects[node] & MAY_WRITE and node not in batches)
    not_for_inference = [
        *writers,
        *(node for node in nodes if node.op in bookkeeping or _GRADIENT_SCOPE.search(node.name)),
    ]
    sources = {n for n in nodes if n.op in (*PLACEHOLDERS, WITH_DEFAULT) and n not in set_up}
    sources |= batches
    candidates = _downstream(sources, successors) if sources else set(nodes) - set_up
    if batches:  # what only fills the pipeline is no result
        candidates -= upstream(n for n in nodes if _FILLS_PIPELINE.fullmatch(n.op))
    if types.isdisjoint(VARIABLE_OPS):  # freezing leaves only what was wanted, such as labels
        candidates.update(n for n in nodes if n.op in ("Const", "Identity") and not successors[n])
    candidates -= sources | _downstream(not_for_inference, successors)
    # Nothing can be fetched from inside a TensorFlow 1 branch or loop.
    inside = _downstream((n for n in nodes if n.op in _OPENING), successors, _CLOSING)
    finals = [
        node
        for node in candidates - inside
        if outputs[node]
        and not any(other in candidates and outputs[other] for other in successors[node])
    ]
    # Every loop leaves exits unused, and every converted `cond` a node that is only waited for.
    proper = [
        node
        for node in finals
        if node.op not in _LOOP_EXITS
        and not any(other.op == "NoOp" and other in candidates for other in successors[node])
    ]
    return proper if _downstream(sources, successors).intersection(proper) else finals
