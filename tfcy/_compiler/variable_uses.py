"""Finds what a run does with its variables."""

from __future__ import annotations

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from tfcy._compiler.rules.driver import is_covered, needed_ops
from tfcy._compiler.rules.tables.writes import WRITE_OPS, takes_patch
from tfcy._ir.calls import callee_arguments
from tfcy._ir.excerpt import Excerpt
from tfcy._ir.graph import RESULT, Graph
from tfcy._ir.node import VARIABLE_OPS, Node, upstream
from tfcy._ir.op_effects import LOOP_OPS, Effect, effects_of_type
from tfcy._ir.passes.frames import resolve_switches
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.resources import identity, is_in_function

PASS_ON = ("Identity", "IdentityN", "RefIdentity")
ASK = ("VarIsInitializedOp", "IsVariableInitialized")
_READ_LITTLE = (
    *("StridedSlice", "Slice", "Shape", "Gather", "GatherV2", "GatherNd"),
    *("ResourceGather", "ResourceGatherNd"),
)


class Uses(NamedTuple):
    """The `ops` that stand for one variable, and the covered ops that write it."""

    ops: list[Node]
    writes: list[Node]
    reads_all: bool
    """Some op may read all of its elements, which then costs as much as copying them."""
    suits_patch: bool
    """Each write sets whole rows or parts of them, and only gathers of rows come after one."""


def has_only_covered_ops(excerpt: Excerpt) -> bool:
    """Tell, from the types of its ops alone, whether an excerpt could compile. This inlines it."""
    needed = _flatten(excerpt)
    regions = [function.region for function in excerpt.graph.reachable_functions(needed).values()]
    needed += (node for region in regions for node in region.needed_ops())
    return all(is_covered(node) or Effect.SWITCH in effects_of_type(node.op) for node in needed)


def _flatten(excerpt: Excerpt) -> list[Node]:
    inline_calls(excerpt.graph)
    resolve_switches(excerpt.graph)
    return needed_ops(excerpt)


def find_uses(excerpt: Excerpt) -> dict[Hashable, Uses]:
    """Inline an excerpt's calls, and return the uses of each variable by its identity."""
    needed = _flatten(excerpt)
    found: dict[Hashable, list[Node]] = {}
    for node in needed:
        if node.op in VARIABLE_OPS and not is_in_function(node):
            found.setdefault(identity(node), []).append(node)
    members, fetcher = set(needed), Node("", "tfcy/Fetch")
    fetcher.set_inputs(excerpt.fetches)  # so that being fetched is a use like any other
    uses = {key: _uses(excerpt.graph, ops, members) for key, ops in found.items()}
    fetcher.set_inputs(())
    return uses


def _uses(graph: Graph, ops: list[Node], needed: Container[Node]) -> Uses:
    users = _users(graph, ops, needed)
    writes = [node for node, position in users if node.op in WRITE_OPS and position == 0]
    if not writes:
        return Uses(ops, writes, False, False)
    # The ops that see the elements, for each one that gets them. A read may have none.
    readers = {
        node: [user for user, _ in _users(graph, [node], needed)]
        if node.op == "ReadVariableOp"
        else [node]
        for node, _ in users
        if node not in writes and node.op not in (*ASK, "VariableShape", RESULT)
    }
    reads = [node for node in readers if readers[node]]
    reads_all = any(user.op not in _READ_LITTLE for node in reads for user in readers[node])
    suits_patch = (
        ops[0].op == "VarHandleOp"
        and all(node in needed for node in (*writes, *reads))
        and all(map(takes_patch, writes))
        and upstream(node for node in reads if not takes_patch(node)).isdisjoint(writes)
    )
    return Uses(ops, writes, reads_all, suits_patch)


def _users(
    graph: Graph, sources: Sequence[Node], needed: Container[Node]
) -> list[tuple[Node, int]]:
    """Return the ops that do more with some values than to pass them on, also in functions."""
    users = []
    pending = [node.output() for node in sources]
    seen = set(pending)
    while pending:
        for node, position in pending.pop().users:
            if graph.nodes.get(node.name) is node and node not in needed:
                continue
            following = [node.output(position)] if node.op in (*PASS_ON, *LOOP_OPS) else []
            for entry in callee_arguments(node, position):
                if function := graph.functions.get(entry.function_name(node)):
                    arguments = function.body.arguments[entry.argument : entry.argument + 1]
                    following += (argument.output() for argument in arguments)
            if not following:
                users.append((node, position))
            pending += (x for x in following if x not in seen)
            seen.update(following)
    return users
