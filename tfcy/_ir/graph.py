"""`Graph` and `Function`: nodes by name, read from a GraphDef and written back unchanged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tfcy import dtypes, protos
from tfcy._ir import names
from tfcy._ir.constant import Array, Constant
from tfcy._ir.node import Node, Value, in_order, upstream
from tfcy._ir.registry import registered_op
from tfcy._platform.locks import cached_property
from tfcy._values import tensor_protos
from tfcy.errors import InvalidArgumentError, UnknownNameError

ARGUMENT, RESULT = "_Arg", "_Retval"
_OPEN_FRAMES = ("Switch", "RefSwitch", "_SwitchN", "Enter", "RefEnter")


class Scope:
    """Nodes with distinct names: those of a graph, or of a function's body.

    Keep the scope alive for as long as its nodes are used. Deleting it removes their edges, so that
    their weights are freed at once and need not wait for the garbage collector.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.missing: dict[str, Node] = {}  # stand-ins for ops that are used but not defined
        self._unlisted: list[Node] = []  # nodes that it owns, but that are not in `nodes`
        self._name_counts: dict[str, int] = {}

    def __del__(self) -> None:
        if not hasattr(self, "_unlisted"):  # Ctrl-C has cut `__init__` short.
            return
        for node in (*self.nodes.values(), *self.missing.values(), *self._unlisted):
            node.inputs, node.controls, node.outputs, node.dependents = [], [], {}, {}

    def __iter__(self) -> Iterator[Node]:
        """Iterate over a snapshot of the nodes, so that the loop may add and remove some."""
        return iter(list(self.nodes.values()))

    def node(self, name: str) -> Node:
        """Return the op that has this name, or that computes the tensor of this name."""
        found = self.nodes.get(names.producer_name(name))
        if found is None:
            raise UnknownNameError(f"the graph has no op named {names.producer_name(name)!r}")
        return found

    def has_frames(self) -> bool:
        """Tell whether it has TensorFlow 1 control flow."""
        return any(node.op in _OPEN_FRAMES for node in self.nodes.values())

    def value(self, name: str) -> Value:
        return self.node(name).output(names.parse(name).output or 0)

    def insert(self, node: Node) -> Node:
        """Add a node. If its name is taken, it gets a suffix."""
        wanted = node.name
        while node.name in self.nodes:
            self._name_counts[wanted] = count = self._name_counts.get(wanted, 0) + 1
            node.name = f"{wanted}_{count}"
        self.nodes[node.name] = node
        return node

    def add(
        self,
        name: str,
        op: str,
        inputs: Iterable[Value] = (),
        controls: Iterable[Node] = (),
        **types: int,
    ) -> Node:
        """Add an op. `types` gives its type attributes, as the codes of dtypes."""
        node = self.insert(Node(name, op))
        node.become(op, inputs, **types)
        node.set_controls(controls)
        return node

    def add_constant(self, name: str, array: Array) -> Value:
        node = self.add(name, "Const")
        node.become_constant(Constant.from_array(array))
        return node.output()

    def add_placeholder(self, name: str, dtype: object) -> Value:
        return self.add(name, "Placeholder", dtype=dtypes._to_code(dtype)).output()

    def rename_all(self, rename: Callable[[str], str]) -> None:
        for node in self:
            node.name = rename(node.name)
        self.nodes = {node.name: node for node in self}

    def insert_copies(self, nodes: list[Node], prefix: str = "") -> dict[Node, Node]:
        """Copy nodes of another scope with the edges among them. Return the copy of each."""
        copies = self._copy_nodes(nodes, prefix)
        for copy in copies.values():
            copy.drop_attrs("_class")  # it names nodes, which may be gone or have new names
        return copies

    def _copy_nodes(self, nodes: list[Node], prefix: str) -> dict[Node, Node]:
        copies = {node: self.insert(node.copy(prefix + node.name)) for node in nodes}
        for node, copy in copies.items():
            if lost := [other.name for other in node.predecessors() if other not in copies]:
                raise InvalidArgumentError(f"the op {node.name!r} uses {lost[0]!r}, which is gone")
            copy.set_inputs(copies[value.producer].output(value.index) for value in node.inputs)
            copy.set_controls(copies[control] for control in node.controls)
        return copies

    def _read_nodes(self, node_defs: Iterable[Any]) -> None:
        nodes = [Node(proto.name, proto.op, proto) for proto in node_defs]
        for node in nodes:
            if self.nodes.setdefault(node.name, node) is not node:
                raise InvalidArgumentError(f"the op name {node.name!r} is not unique")
        for node in nodes:
            references = list(map(names.parse, node.proto.input))
            node.set_inputs(self._resolve(item) for item in references if not item.is_control)
            node.set_controls(self._named(item.node) for item in references if item.is_control)

    def _named(self, name: str) -> Node:
        """Return the node of this name, or a stand-in that is recorded in `missing`."""
        return self.nodes.get(name) or self.missing.setdefault(name, Node(name, ""))

    def _resolve(self, reference: names.Reference) -> Value:
        return self._named(reference.node).output(reference.output or 0)

    def _spell(self, value: Value) -> str:
        """Return how a NodeDef of this scope names `value` as an input."""
        return value.name if value.index else value.producer.name

    def _write_nodes(self, node_defs: Any) -> None:
        for node in self.nodes.values():
            if node.op != ARGUMENT or isinstance(self, Graph):
                self._write_node(node, node_defs.add())

    def _write_node(self, node: Node, proto: Any) -> None:
        if node.proto is not None:
            proto.CopyFrom(node.proto)
        proto.name, proto.op, proto.device = node.name, node.op, node.device
        inputs = [*map(self._spell, node.inputs), *(f"^{other.name}" for other in node.controls)]
        for position, old in enumerate(proto.input[: len(node.inputs)]):
            if old == f"{inputs[position]}:0":  # keep the original's explicit ':0'
                inputs[position] = old
        proto.input[:] = inputs
        for name, attr in node.changed_attrs.items():
            if name in proto.attr:
                del proto.attr[name]
            if isinstance(attr, Constant):
                tensor_protos.encode(attr.read(), proto.attr[name].tensor)
            elif attr is not None:
                proto.attr[name].CopyFrom(attr)


class Body(Scope):
    """The nodes of a function. Its `arguments` are among them, and its `results` are not."""

    def __init__(self, proto: Any) -> None:
        super().__init__()
        self._positions: dict[Node, dict[tuple[str, int], int]] = {}
        self.arguments = [self.add(arg.name, ARGUMENT) for arg in proto.signature.input_arg]
        for node, arg in zip(self.arguments, proto.signature.input_arg, strict=True):
            node.output().label = arg.name
        self._read_nodes(proto.node_def)
        for node in self.nodes.values():
            node.key = proto.signature.name, node.name
        self.results = self._unlisted = [Node(key, RESULT) for key in _result_names(proto)]
        for node in self.results:
            node.set_inputs([self._resolve(names.parse(proto.ret.get(node.name, "")))])
        self.control_results = [self._named(name) for name in proto.control_ret.values()]

    def _resolve(self, reference: names.Reference) -> Value:
        node = self._named(reference.node)
        if not reference.argument:
            return node.output(reference.output or 0)
        if node not in self._positions:
            listed = enumerate(node.output_types())
            self._positions[node] = {(name, i): index for index, (name, i, _) in listed}
        positions = self._positions[node]
        index = positions.setdefault((reference.argument, reference.output or 0), len(positions))
        position = "" if reference.output is None else f":{reference.output}"
        node.output(index).label = reference.argument + position
        return node.output(index)

    def _spell(self, value: Value) -> str:
        node = value.producer
        if node.op == ARGUMENT:
            return super()._spell(value)
        if node.proto is None or node.op != node.proto.op or not value.label:
            outputs = node.output_types()
            if value.index < len(outputs):
                name, position, _ = outputs[value.index]
                return f"{node.name}:{name}:{position}"
        return f"{node.name}:{value.label}" if value.label else super()._spell(value)


def _result_names(function_def: Any) -> list[str]:
    return [arg.name for arg in function_def.signature.output_arg]


class Region(NamedTuple):
    """The ops between some arguments and some results, with those that run for their `effects`."""

    arguments: list[Value]
    results: list[Value]
    effects: list[Node]

    def needed_ops(self) -> list[Node]:
        """Return the ops that the results and the effects need, in order."""
        given = {value.producer for value in self.arguments}
        roots = [value.producer for value in self.results] + self.effects
        return [node for node in in_order(roots, given) if node not in given]


class Function:
    """A FunctionDef. Its body is read on first use, since a model needs few of its functions."""

    def __init__(self, proto: Any) -> None:
        self._proto = proto

    @cached_property
    def header(self) -> Any:
        """The FunctionDef without its nodes. The caller may change it."""
        return _without(self._proto, "node_def")

    @cached_property
    def body(self) -> Body:
        return Body(self._proto)

    @property
    def region(self) -> Region:
        body = self.body
        stateful = [node for node in body if getattr(registered_op(node.op), "is_stateful", False)]
        results = [result.inputs[0] for result in body.results]
        return Region(
            [x.output() for x in body.arguments], results, body.control_results + stateful
        )

    @cached_property
    def has_frames(self) -> bool:
        return self.body.has_frames()

    def copy(self) -> Function:
        return Function(self.to_proto(protos.FunctionDef()))

    def to_proto(self, proto: Any) -> Any:
        """Write the function into the empty FunctionDef `proto`, and return that."""
        # Nothing can have changed unless one of the cached properties has been read.
        if "header" not in vars(self) and "body" not in vars(self):
            proto.CopyFrom(self._proto)
            return proto
        proto.CopyFrom(self.header)
        self.body._write_nodes(proto.node_def)
        for result in self.body.results:
            if result.name in proto.ret:
                proto.ret[result.name] = self.body._spell(result.inputs[0])
        return proto


class Graph(Scope):
    """A GraphDef as nodes and functions that can be edited.

    It refers to the `graph_def` that it is given, which must not change afterwards.
    """

    def __init__(self, graph_def: Any = None) -> None:
        super().__init__()
        graph_def = protos.GraphDef() if graph_def is None else graph_def
        self.header = _without(graph_def, "node", "library")
        """The GraphDef without its nodes and functions."""
        if graph_def.HasField("library"):
            self.header.library.CopyFrom(_without(graph_def.library, "function"))
            self.header.library.SetInParent()
        self.functions = {f.signature.name: Function(f) for f in graph_def.library.function}
        self._read_nodes(graph_def.node)

    def to_proto(self) -> Any:
        graph_def = self.without_nodes()
        self._write_nodes(graph_def.node)
        return graph_def

    def node_def(self, node: Node) -> Any:
        proto = protos.NodeDef()
        self._write_node(node, proto)
        return proto

    def without_nodes(self) -> Any:
        """Return the GraphDef with its functions and versions alone."""
        graph_def = protos._parse(self.header, "GraphDef")
        for function in self.functions.values():
            function.to_proto(graph_def.library.function.add())
        return graph_def

    def copy(self) -> Graph:
        """Return a copy of all nodes. Functions are shared."""
        graph = Graph(self.header)
        graph.functions = dict(self.functions)
        graph._copy_nodes(list(self), "")
        return graph

    def renew_keys(self) -> None:
        """Give each constant the key of its own node, after graphs have been edited or joined."""
        self.functions = {name: function.copy() for name, function in self.functions.items()}
        for node in self:
            if isinstance(constant := node.changed_attrs.get("value"), Constant):
                node.changed_attrs["value"] = replace(constant, key=node.name)

    def pruned(self, roots: Iterable[str]) -> Graph:
        """Return a copy of what the ops or tensors of these names need. Functions are shared."""
        needed = upstream(map(self.node, roots))
        graph = Graph(protos.GraphDef(versions=self.header.versions))
        graph.insert_copies([node for node in self if node in needed])
        graph.functions = self.reachable_functions(graph)
        return graph

    def output_codes(self, node: Node) -> list[int]:
        """Return the code of each output's dtype, also if a function is used as the op."""
        if node.op in self.functions:
            codes = [arg.type for arg in self.functions[node.op].header.signature.output_arg]
        else:
            codes = [code for _, _, code in node.output_types()]
        return [code % 100 for code in codes]  # A reference has its dtype's code plus 100.

    def callees(self, node: Node) -> list[str]:
        """Return the names of the graph's functions that `node` calls."""
        if not self.functions:
            return []
        return [name for name in (node.op, *node.called_names()) if name in self.functions]

    def reachable_functions(
        self, nodes: Iterable[Node], enters: Callable[[Function], bool] | None = None
    ) -> dict[str, Function]:
        """Return the functions that `nodes` call, directly or through other functions.

        With `enters`, only those that it accepts are returned and followed.
        """
        found: dict[str, Function] = {}
        pending = [nodes]
        while pending:
            for name in (name for node in pending.pop() for name in self.callees(node)):
                if name not in found and (enters is None or enters(self.functions[name])):
                    found[name] = self.functions[name]
                    pending.append(found[name].body)
        return found

    def with_bodies(self, nodes: Iterable[Node]) -> list[Node]:
        """Return `nodes`, and those of each function that they can call."""
        nodes = list(nodes)
        bodies = (function.body for function in self.reachable_functions(nodes).values())
        return nodes + [node for body in bodies for node in body if node.op != ARGUMENT]

    def unregistered_ops(self) -> list[str]:
        op_types = {node.op for node in self.with_bodies(self)} - self.functions.keys()
        return sorted(op_type for op_type in op_types if registered_op(op_type) is None)


def _without(message: Any, *left_out: str) -> Any:
    """Return a copy of a message without some of its fields."""
    fields = {field.name: value for field, value in message.ListFields()}
    return type(message)(**{name: fields[name] for name in fields.keys() - left_out})
