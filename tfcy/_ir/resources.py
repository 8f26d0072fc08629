"""Variables and tables: the ops that hold a model's state, and those that fill them."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable

from tfcy import dtypes, specs
from tfcy._ir.calls import callee_arguments
from tfcy._ir.graph import Graph
from tfcy._ir.node import VARIABLE_OPS, Node, Value
from tfcy._ir.passes.scoping import ANONYMOUS

TABLE = re.compile("(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?")
_FILLS = re.compile(r"Assign(VariableOp)?|InitializeTable\w*|LookupTableImport(V2)?")
_USES_ROWS = re.compile(r"Resource(Gather|Scatter|SparseApply)\w*")
_DEFAULT_CONTAINER = b"localhost"
_PASSES_ON = ("Identity", "RefIdentity", "Enter", "RefEnter", "Switch", "RefSwitch")


def is_resource(node: Node) -> bool:
    return node.op in VARIABLE_OPS or bool(TABLE.fullmatch(node.op))


def identity(node: Node) -> Hashable:
    """Return a key that is equal for all the ops that refer to the same resource."""
    name = node.attr("shared_name").s
    is_handle = node.op == "VarHandleOp"  # Only for this op is an empty name a name like any other.
    if name == ANONYMOUS:
        return node.name
    # Tables, reference variables and resource variables of one name are three resources.
    kind = "table" if "Table" in node.op else "handle" if is_handle else "reference"
    container = node.attr("container").s or _DEFAULT_CONTAINER
    return kind, container, name if name or is_handle else node.name.encode()


def is_plain_array(variable: Node) -> bool:
    """Tell whether a variable declares numbers in a fixed shape, which is not empty."""
    shape = specs.shape_from_proto(variable.attr("shape").shape)
    has_strings = variable.attr("dtype").type == dtypes._CODES["string"]
    return shape is not None and all(shape) and not has_strings


def is_in_function(node: Node) -> bool:
    """Tell whether an op is in a function's body, or was before inlining."""
    return isinstance(node.key, tuple)


def resource_behind(handle: Value) -> Node:
    """Return the op that a handle comes from, past the ops that only pass it on."""
    while handle.producer.op in _PASSES_ON and handle.producer.inputs:
        handle = handle.producer.inputs[0]
    return handle.producer


def expose_tables(graph: Graph, identities: Iterable[Hashable]) -> dict[Hashable, Node]:
    """Return an op of the graph itself for each of these tables.

    One is added for a table that only functions open, by its shared name.
    """
    wanted = set(identities)
    tables: dict[Hashable, Node] = {}
    for node in graph.with_bodies(graph) if wanted else ():
        if TABLE.fullmatch(node.op) and (key := identity(node)) in wanted and key not in tables:
            if graph.nodes.get(node.name) is not node:
                node = graph.insert(node.copy("tfcy_table"))
                node.key = node.name
            tables[key] = node
    return tables


def uses_rows(op_type: str) -> bool:
    """Tell whether an op gathers or scatters the rows of a resource variable."""
    return bool(_USES_ROWS.fullmatch(op_type))


def touched_by(
    graph: Graph, nodes: Iterable[Node], is_chosen: Callable[[str], bool]
) -> list[Hashable] | None:
    """Return the identities of the resources that the ops of some types may get, also in calls.

    Return None if that is not evident.
    """
    touched: dict[Hashable, None] = {}
    for node in nodes:
        _, *inner = ops = graph.with_bodies([node])
        if any(is_chosen(op.op) for op in ops if op.op not in graph.functions):
            handles = [resource_behind(x) for x in node.inputs if x.dtype == dtypes.resource]
            if any(map(is_resource, inner)) or not all(map(_is_top_level_resource, handles)):
                return None
            touched.update(dict.fromkeys(map(identity, handles)))
    return list(touched)


def _is_top_level_resource(node: Node) -> bool:
    return is_resource(node) and isinstance(node.key, str)


def filled_by(graph: Graph, nodes: Iterable[Node]) -> set[object]:
    """Return the identities of the variables and tables to which these ops give their contents."""
    known: dict[tuple[str, int], bool] = {}

    def fills(node: Node, position: int) -> bool:
        if _FILLS.fullmatch(node.op):
            return position == 0
        if node.op in _PASSES_ON:
            return position == 0 and any(map(is_filled, node.outputs.values()))
        for entry in callee_arguments(node, position):
            name, argument = entry.function_name(node), entry.argument
            key = name, argument
            if key not in known and name in graph.functions:
                known[key] = False  # the answer for a recursive call
                arguments = graph.functions[name].body.arguments[argument : argument + 1]
                known[key] = any(is_filled(given.output()) for given in arguments)
            if known.get(key):
                return True
        return False

    def is_filled(handle: Value) -> bool:
        return any(fills(user, position) for user, position in handle.users)

    return {
        identity(resource)
        for node in graph.with_bodies(nodes)
        if node.op not in _PASSES_ON
        for position, resource in enumerate(map(resource_behind, node.inputs))
        if is_resource(resource) and fills(node, position)
    }
