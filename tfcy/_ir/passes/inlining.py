"""Replaces calls of a graph's functions by their bodies."""

from __future__ import annotations

from collections.abc import Iterable

from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.graph import ARGUMENT, Function, Graph
from tfcy._ir.names import parse
from tfcy._ir.node import Node
from tfcy._ir.op_effects import CALL_OPS
from tfcy._ir.registry import registered_op
from tfcy.errors import InvalidArgumentError, ResourceExhaustedError

MAX_NODES = 5_000_000  # nested calls can multiply without bound
_MAX_DEPTH = 100
_STAYS_A_CALL = ("_noinline", "_XlaMustCompile")


@full_collections_postponed()
def inline_calls(graph: Graph) -> dict[str, str]:
    """Inline in place. Return the new name of each output of a call, by its old one.

    The old names still work, but wait for all of the call's outputs and not only their own. Loops,
    conditionals and compiled functions keep their bodies. So do functions with TensorFlow 1 control
    flow, since nothing could wait for the ops of a branch that is not taken.

    Needs nothing. Ensures that an output waits only for its own ops and its call's side effects.
    """
    check_size(graph)
    # In a TensorFlow 1 loop or branch, even a constant needs a control edge from inside it.
    has_frames = graph.has_frames()
    renamed = {}
    ends: dict[Node, Node] = {}
    pending: list[tuple[Node, tuple[Function, ...]]] = [(node, ()) for node in graph]
    while pending:
        call, stack = pending.pop()
        function = _callee(graph, call)
        if function and function not in stack and len(stack) < _MAX_DEPTH:
            copies, ends[call] = _expand(graph, call, function, has_frames)
            pending += [(node, (*stack, function)) for node in copies]
            renamed.update({call.output(i).name: v.name for i, v in enumerate(call.inputs)})
    # An op may wait for many calls, so its control edges are rewritten only once.
    for node in dict.fromkeys(node for call in ends for node in call.dependents):
        node.set_controls(ends.get(control, control) for control in node.controls)
    return renamed


def check_size(graph: Graph) -> None:
    """Raise if inlining would make too many ops.

    `inline_calls` would raise the same, and TensorFlow would take as long to import such a graph.
    """
    if _count(graph, graph, {}, 0) > MAX_NODES:
        raise ResourceExhaustedError(f"inlining the functions takes over {MAX_NODES} ops")


def _count(
    graph: Graph, nodes: Iterable[Node], known: dict[tuple[Function, int], int], depth: int
) -> int:
    """Return how many ops these become, without making any."""
    total = 0
    for node in nodes:
        total += 1
        if depth < _MAX_DEPTH and (function := _callee(graph, node)):
            if (function, depth) not in known:
                inner = _count(graph, function.body, known, depth + 1)
                known[function, depth] = inner + len(function.body.results) + 1
            total += known[function, depth]
    return total


def _callee(graph: Graph, node: Node) -> Function | None:
    """Return the function that `node` calls, if that may be inlined."""
    function = graph.functions.get(node.attr("f").func.name if node.op in CALL_OPS else node.op)
    if function is None or function.header.signature.attr:
        return None
    attrs = function.header.attr
    pinned = any(
        (node.has_attr(key) and node.attr(key).b) or (key in attrs and attrs[key].b)
        for key in _STAYS_A_CALL
    )
    return None if pinned or function.has_frames else function


def _expand(
    graph: Graph, call: Node, function: Function, has_frames: bool
) -> tuple[list[Node], Node]:
    """Copy the body, and turn `call` into a stand-in for its results.

    Return the copies, and the op that is to be waited for in place of the call.
    """
    body, signature = function.body, function.header.signature
    if len(call.inputs) != len(body.arguments) or body.missing:
        raise InvalidArgumentError(f"the call {call.name!r} or its function is malformed")
    copies = graph.insert_copies(list(body), f"{call.name}/")
    for node, value, arg in zip(body.arguments, call.inputs, signature.input_arg, strict=True):
        copies[node].become("Identity", [value], T=arg.type)
        copies[node].set_controls(call.controls)
    returned = [copies[r.inputs[0].producer].output(r.inputs[0].index) for r in body.results]
    controls = list(call.controls)
    if has_frames:
        controls += [copies[node] for node in body.arguments]
    for node, copy in copies.items():
        _number_outputs(graph, copy)
        if node.op != ARGUMENT:
            copy.device = node.device or call.device
        if node.op != ARGUMENT and not node.predecessors():
            copy.set_controls(controls)

    # Whoever uses an output, or waits for the call, also waits for its side effects.
    effects = {*body.control_results, *(node for node in body if _is_stateful(graph, node))}
    waits = sorted((copies[node] for node in effects), key=lambda node: node.name) + controls
    done = graph.add(f"{call.name}/done", "NoOp", controls=waits)
    outputs = []
    for index, (value, arg) in enumerate(zip(returned, signature.output_arg, strict=True)):
        name = f"{call.name}/output_{index}"
        outputs.append(graph.add(name, "Identity", [value], [done] if waits else [], T=arg.type))
        call.output(index).replace_with(outputs[-1].output())
    if outputs:
        call.become("IdentityN", [node.output() for node in outputs])
        call.set_controls([])
        call.set_attr("T", list={"type": [arg.type for arg in signature.output_arg]})
    else:
        call.become("NoOp")
        call.set_controls([done])
    return list(copies.values()), done


def _number_outputs(graph: Graph, node: Node) -> None:
    """Give the outputs of a function that is used as an op their positions.

    A function's body refers to them by name, but a graph refers to them by number.
    """
    if node.op in graph.functions:
        results = [result.name for result in graph.functions[node.op].body.results]
        for value in node.outputs.values():
            value.index = results.index(parse(f":{value.label}").argument)
        node.outputs = {value.index: value for value in node.outputs.values()}


def _is_stateful(graph: Graph, node: Node) -> bool:
    if node.op in graph.functions:
        return bool(graph.functions[node.op].header.signature.is_stateful)
    return node.op != ARGUMENT and getattr(registered_op(node.op), "is_stateful", True)
