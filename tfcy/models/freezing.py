"""The passes that turn a snapshot's variables into constants, in their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import suppress

from tfcy import dtypes, specs
from tfcy._formats import content
from tfcy._ir.constant import Array, Constant
from tfcy._ir.encoding import encoded_bytes
from tfcy._ir.graph import Graph
from tfcy._ir.node import VARIABLE_OPS, Node, Value, is_large
from tfcy._ir.passes.barriers import add_barrier
from tfcy._ir.passes.constants import Freezer
from tfcy._ir.passes.evaluating import PASSES_ON, derived_from, find_fixed, stop_waiting_for
from tfcy._ir.passes.folding import fold_batch_norm
from tfcy._ir.passes.pruning import prune
from tfcy._ir.resources import identity
from tfcy.errors import OpError
from tfcy.models.definition import ModelDefinition
from tfcy.models.evaluation import Evaluator

# A GraphDef holds at most 2 GiB, and TensorFlow needs some of that for the nodes that it adds.
GRAPH_DEF_BUDGET = content.MAX_PROTO_BYTES - (128 << 20)
# A computed weight may have twice the elements of its inputs, plus this many.
_MAX_GROWTH = 1 << 16
_BYTES_PER_NODE = 1024
_MIN_THAWED_BYTES = 4 << 20  # Below this, the copies cost less than reading variables.


MakeEvaluator = Callable[[list[str]], Evaluator]


class SizeBudget:
    """The bytes that are left for constants in the GraphDef of `graph`. None leaves no bytes."""

    def __init__(self, graph: Graph | None) -> None:
        self._left = 0 if graph is None else GRAPH_DEF_BUDGET - encoded_bytes(graph)

    def take(self, array: Array) -> bool:
        """Reserve the bytes for a constant of `array`, and tell whether there were enough."""
        needed = Constant.from_array(array).encoded_bytes() + _BYTES_PER_NODE
        if needed > self._left:
            return False
        self._left -= needed
        return True


def freeze(
    definition: ModelDefinition,
    values: dict[str, list[Array]],
    evaluator_for: MakeEvaluator,
    scales_filters: bool,
) -> None:
    """Turn the variables that are only read into constants, and remove those from `values`.

    With `scales_filters`, batch normalization is folded into the convolutions before it.
    """
    graph = definition.graph
    weights = _make_constants(graph, values)
    fed = definition.fed_nodes()
    stop_waiting_for(find_fixed(graph, fed))
    if scales_filters:
        with suppress(OpError):  # Only the evaluator raises this, before the graph has changed.
            fold_batch_norm(graph, definition.entry_points(), evaluator_for)
    sources = [*weights, *filter(is_large, graph)]
    weights += _compute_weights(definition, sources, find_fixed(graph, fed), evaluator_for)
    for node in weights:
        add_barrier(graph, node)
    prune(graph, map(graph.node, [*definition.roots(), *values]))
    graph.functions = graph.reachable_functions(graph)


def thaw_large_weights(definition: ModelDefinition, own_constants: Container[str]) -> None:
    """Turn the large weights that freezing has made into variables that nothing writes.

    A session keeps several copies of each constant, and makes more while it optimizes.
    """
    graph = definition.graph
    weights = [node for node in filter(is_large, graph) if node.name not in own_constants]
    if sum(node.constant.nbytes for node in weights) < _MIN_THAWED_BYTES:
        return
    for node in weights:
        value, code = node.constant, dtypes._to_code(node.constant.dtype)
        variable = graph.add(f"{node.name}/weight", "VarHandleOp", dtype=code)
        variable.set_attr("shared_name", s=variable.name.encode())
        specs.shape_to_proto(value.shape, variable.edit_attr("shape").shape)
        node.become("ReadVariableOp", [variable.output()], dtype=code)
        definition.assign(variable, value)


def _make_constants(graph: Graph, values: dict[str, list[Array]]) -> list[Node]:
    """Freeze the read-only variables that fit into a GraphDef, smallest first, and return them."""
    # Several nodes may be one variable, which any of them may write.
    handles = Counter(
        identity(node) for node in graph.with_bodies(graph) if node.op in VARIABLE_OPS
    )
    freezer = Freezer(graph)
    budget = SizeBudget(graph)
    variables = [
        node
        for node in map(graph.node, values)
        if node.op in VARIABLE_OPS and handles[identity(node)] == 1 and freezer.is_only_read(node)
    ]
    variables.sort(key=lambda node: values[node.name][0].nbytes)
    frozen = [node for node in variables if budget.take(values[node.name][0])]
    for node in frozen:
        freezer.freeze(node, Constant.from_array(values.pop(node.name)[0]))
    return frozen


def _compute_weights(
    definition: ModelDefinition,
    sources: list[Node],
    fixed: list[Node],
    evaluator_for: MakeEvaluator,
) -> list[Node]:
    """Compute what follows from `sources` alone, replace it by constants, and return those.

    `fixed` are the nodes that no input affects. A result that would be much larger than its
    inputs, or whose computation fails, is left to the calls.
    """
    graph = definition.graph
    derived = derived_from(sources, fixed)
    if not derived:
        return []
    try:
        evaluator = evaluator_for([node.name for node in derived])
        foldable = _find_foldable(evaluator, derived, fixed)
        entry_points = set(map(graph.node, definition.entry_points()))
        replaced = [
            node
            for node in derived
            if node in foldable and _is_used_outside(node, foldable, entry_points)
        ]
        results = [value for node in replaced for value in _all_outputs(node)]
        arrays = evaluator.compute([value.name for value in results])
    except OpError:
        return []
    if not all(map(SizeBudget(graph).take, arrays)):
        return []
    constants = {
        value: graph.add_constant(f"{value.producer.name}/value", array)
        for value, array in zip(results, arrays, strict=True)
    }
    for node in replaced:
        _become_identity(node, [constants[value] for value in _all_outputs(node)])
    return [value.producer for value in constants.values()]


def _become_identity(node: Node, constants: list[Value]) -> None:
    """Make `node` pass these constants on, so that its name and its users stay as they are."""
    codes = [value.producer.attr("dtype").type for value in constants]
    node.set_controls(())
    if len(constants) == 1:
        node.become("Identity", constants, T=codes[0])
    else:
        node.become("IdentityN", constants)
        node.set_attr("T", list={"type": codes})


def _all_outputs(node: Node) -> list[Value]:
    return [node.output(index) for index in range(len(node.output_types()))]


def _find_foldable(evaluator: Evaluator, derived: list[Node], fixed: list[Node]) -> set[Node]:
    """Return the fixed nodes, except those whose results are too large and all that follow them."""
    computed = set(derived)
    foldable: set[Node] = set()
    for node in fixed:
        if node in computed:
            input_size = sum(evaluator.elements(value.name) for value in node.inputs)
            output_size = sum(evaluator.elements(value.name) for value in _all_outputs(node))
            if not 0 < output_size < 2 * input_size + _MAX_GROWTH:
                continue
        if all(other in foldable for other in node.predecessors()):
            foldable.add(node)
    return foldable


def _is_used_outside(node: Node, foldable: set[Node], entry_points: set[Node]) -> bool:
    """Tell whether a caller, or an op that is not foldable, uses the value of `node`."""
    return any(
        alias in entry_points or not foldable.issuperset(alias.successors())
        for alias in _aliases(node)
    )


def _aliases(node: Node) -> Iterator[Node]:
    """Yield `node`, and the nodes that only pass its value on."""
    pending = [node]
    seen = {node}
    while pending:
        node = pending.pop()
        yield node

        following = {other for other in node.successors() if other.op in PASSES_ON} - seen
        seen |= following
        pending += following
