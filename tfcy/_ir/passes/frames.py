"""Rewrites TensorFlow 1's control flow for the compiler. The result cannot be exported."""

from __future__ import annotations

from collections import defaultdict

from tfcy._ir.graph import Graph, Region
from tfcy._ir.node import Node, Value, in_order

_ENTERS = ("Enter", "RefEnter")


def resolve_switches(graph: Graph) -> None:
    """Cut off the branches that a constant rules out, as a frozen flag for training does.

    Needs calls to have been inlined, so that it sees their constants. Ensures that no result needs
    a `Switch` on a constant, or a `Merge` of which only one input can arrive.
    """
    if not graph.has_frames():
        return
    dead: set[Value | Node] = set()
    for node in in_order(graph):
        living = [x for x in node.inputs if x not in dead and x.producer not in dead]
        if node.op == "Merge" and any(x.producer.op != "NextIteration" for x in living):
            if len(living) == 1 and len(node.inputs) > 1 and not node.output(1).users:
                node.become("Identity", living, T=node.attr("T").type)
                node.set_controls(control for control in node.controls if control not in dead)
        elif living != node.inputs or not dead.isdisjoint(node.controls):
            dead.add(node)
        elif node.op == "Switch" and (taken := _constant_flag(node.inputs[1])) is not None:
            dead.add(node.output(1 - taken))
            code = node.attr("T").type
            chosen = graph.add(
                f"{node.name}/taken", "Identity", node.inputs[:1], node.controls, T=code
            )
            node.output(taken).replace_with(chosen.output())
            node.hand_dependents_to(chosen)


def _constant_flag(value: Value) -> int | None:
    """Return the value of a `Switch`'s condition if it is a constant scalar."""
    node = value.producer
    while node.op in ("Identity", "PlaceholderWithDefault"):
        node = node.inputs[0].producer
    return int(node.constant.read()) if node.op == "Const" and not node.constant.shape else None


def fold_loops(graph: Graph) -> None:
    """Make each frame a `While`, whose `params` are the regions of its condition and its body.

    Needs to come after the passes that look at frames. Ensures that no result needs a cycle, if
    each loop has the usual form.
    """
    constants: dict[bytes, list[Node]] = defaultdict(list)
    for node in graph:
        if node.op in _ENTERS and node.attr("is_constant").b:
            constants[node.attr("frame_name").s].append(node)
    for node in graph:
        if node.op == "LoopCond" and (variables := _find_variables(node)):
            frame = variables[0][0].attr("frame_name").s
            _fold(graph, node, variables, constants[frame], frame.decode(errors="replace"))


def _find_variables(condition: Node) -> list[tuple[Node, Node, Node, Node]]:
    """Return the Enter, Merge, Switch and NextIteration of each variable of a loop.

    The list is empty if the loop does not have the usual form.
    """
    variables = []
    for switch, position in condition.output().users:
        merge = switch.inputs[0].producer
        sources = sorted((x.producer for x in merge.inputs), key=lambda source: source.op)
        ops = [node.op for node in (*sources, merge, switch)]
        if position != 1 or ops != ["Enter", "NextIteration", "Merge", "Switch"]:
            return []
        if any(user.op != "Exit" for user, _ in switch.output(0).users) or merge.output(1).users:
            return []
        variables.append((sources[0], merge, switch, sources[1]))
    return variables


def _fold(
    graph: Graph,
    condition: Node,
    variables: list[tuple[Node, Node, Node, Node]],
    constants: list[Node],
    frame: str,
) -> None:
    """Replace one frame by a `While`."""
    enters, merges, switches, nexts = zip(*variables, strict=True)
    enters += tuple(constants)
    controls = (control for enter in enters for control in enter.controls)
    name = frame.removesuffix("while_context").rstrip("/") or "while"
    loop = graph.add(name, "While", [enter.inputs[0] for enter in enters], controls)
    for position, (merge, switch) in enumerate(zip(merges, switches, strict=True)):
        loop.output(position).dtype = merge.output().dtype
        switch.output(1).replace_with(merge.output())
        for user, _ in list(switch.output(0).users):
            user.become("Identity", [loop.output(position)], T=merge.attr("T").type)
    for node in (condition, *nexts):
        node.op = "Identity"
    arguments = [node.output() for node in (*merges, *constants)]
    results = [node.output() for node in (*nexts, *constants)]
    loop.params = Region(arguments, [condition.output()], []), Region(arguments, results, [])
