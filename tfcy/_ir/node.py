"""`Node` and `Value`: an op, and one of its outputs."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy._ir.constant import LARGE_BYTES, Constant
from tfcy._ir.registry import registered_op
from tfcy._ir.symbols import Shape

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
WITH_DEFAULT = "PlaceholderWithDefault"
VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
_MAX_OUTPUTS = 1 << 20  # a damaged file may claim any number


class Value:
    """One output of a node. `users` has each node that takes it, with the input's position."""

    __slots__ = ("_dtype", "index", "known", "label", "producer", "shape", "users")

    def __init__(self, producer: Node, index: int) -> None:
        self.producer, self.index = producer, index
        self.users: dict[tuple[Node, int], None] = {}
        self.label = ""  # its name in a function's body, needed if the op is not registered
        self._dtype: np.dtype[Any] | None = None
        self.shape: Shape  # only primitives have `shape` and `known`: see `_compiler.builder`
        self.known: np.ndarray[Any, Any] | None = None

    @property
    def name(self) -> str:
        return f"{self.producer.name}:{self.index}"

    @property
    def dtype(self) -> np.dtype[Any]:
        if self._dtype is not None:
            return self._dtype
        return dtypes._from_code(self.producer.output_types()[self.index][2])

    @dtype.setter
    def dtype(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype

    def replace_with(self, other: Value) -> None:
        """Make all its users take `other`."""
        for node, position in list(self.users):
            node.set_input(position, other)

    def __repr__(self) -> str:
        return f"<Value {self.name}>"


class Node:
    """An op. It refers to the NodeDef that it came from, and records its changes separately.

    Edges change only through its methods, which keep both of their ends in step.
    """

    __slots__ = (
        *("changed_attrs", "controls", "dependents", "device", "inputs", "key"),
        *("loop", "name", "op", "outputs", "params", "primitive", "proto", "written_in"),
    )

    def __init__(self, name: str, op: str, proto: Any = None) -> None:
        self.name, self.op, self.proto = name, op, proto
        self.device: str = "" if proto is None else proto.device
        self.inputs: list[Value] = []
        self.controls: list[Node] = []
        self.dependents: dict[Node, None] = {}  # the nodes that have it among their controls
        self.outputs: dict[int, Value] = {}  # created on first use
        self.changed_attrs: dict[str, Any] = {}  # an AttrValue, a Constant, or None if removed
        self.key: Hashable = None  # what identifies it across copies: see `Excerpt`
        self.params: Any = None  # the regions from `fold_loops` or `fold_conditionals`
        self.primitive: object = None  # the compiler's nodes have this in place of attributes
        self.loop: Node | None = None  # the `Iteration` of a primitive's innermost loop
        self.written_in: Node | None = None  # the same for the op that it first came from

    def output(self, index: int = 0) -> Value:
        if index not in self.outputs:
            self.outputs[index] = Value(self, index)
        return self.outputs[index]

    def set_input(self, position: int, value: Value) -> None:
        del self.inputs[position].users[self, position]
        self.inputs[position] = value
        value.users[self, position] = None

    def set_inputs(self, values: Iterable[Value]) -> None:
        values = list(values)
        for position, old in enumerate(self.inputs):
            del old.users[self, position]
        self.inputs = values
        for position, value in enumerate(values):
            value.users[self, position] = None

    def set_controls(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        for old in self.controls:
            old.dependents.pop(self, None)
        self.controls = nodes
        for node in nodes:
            node.dependents[self] = None

    def hand_dependents_to(self, other: Node) -> None:
        """Make the nodes that have a control edge from this one wait for `other` instead."""
        for node in list(self.dependents):
            node.set_controls(other if control is self else control for control in node.controls)

    def predecessors(self) -> list[Node]:
        return [value.producer for value in self.inputs] + self.controls

    def successors(self) -> list[Node]:
        users = (user for value in self.outputs.values() for user, _ in value.users)
        return [*users, *self.dependents]

    def has_attr(self, name: str) -> bool:
        if name in self.changed_attrs:
            return self.changed_attrs[name] is not None
        return self.proto is not None and name in self.proto.attr

    def attr(self, name: str) -> Any:
        """Return an AttrValue, which is not to be changed, or the default if it is not set."""
        if self.has_attr(name):
            changed = self.changed_attrs.get(name)
            return self.proto.attr[name] if changed is None else changed
        defined = getattr(registered_op(self.op), "attr", ())
        return next((a.default_value for a in defined if a.name == name), protos.AttrValue())

    def attr_names(self) -> list[str]:
        names = set(self.changed_attrs)
        if self.proto is not None:
            names.update(self.proto.attr)
        return sorted(filter(self.has_attr, names))

    def set_attr(self, name: str, **fields: Any) -> None:
        """Set an attribute from the fields of an AttrValue, as in `set_attr("T", type=1)`."""
        self.changed_attrs[name] = protos.AttrValue(**fields)

    def edit_attr(self, name: str) -> Any:
        """Replace an attribute by a private copy, and return that for changing in place."""
        self.changed_attrs[name] = own = protos._parse(self.attr(name), "AttrValue")
        return own

    def drop_attrs(self, *names: str) -> None:
        self.changed_attrs.update(dict.fromkeys(filter(self.has_attr, names)))

    def drop_full_type(self) -> None:
        """Forget what TensorFlow has inferred about the outputs' types."""
        if self.proto is not None and self.proto.HasField("experimental_type"):
            self.proto = protos._parse(self.proto, "NodeDef")
            self.proto.ClearField("experimental_type")

    @property
    def constant(self) -> Constant:
        """The value of a `Const`."""
        value = self.attr("value")
        return value if isinstance(value, Constant) else Constant.from_proto(value.tensor, self.key)

    def become(self, op: str, inputs: Iterable[Value] = (), **types: int) -> None:
        """Turn into another op, with the same name, users and controls, and no other attributes."""
        self.op, self.proto, self.changed_attrs = op, None, {}
        self.set_inputs(inputs)
        for name, code in types.items():
            self.set_attr(name, type=code)

    def become_constant(self, constant: Constant) -> None:
        self.become("Const", dtype=dtypes._to_code(constant.dtype))
        self.changed_attrs["value"] = constant

    def become_placeholder(self, dtype: Any, shape: specs.Shape) -> None:
        self.become("Placeholder", dtype=dtypes._to_code(dtype))
        specs.shape_to_proto(shape, self.edit_attr("shape").shape)

    def copy(self, name: str) -> Node:
        """Return the same op without edges."""
        node = Node(name, self.op, self.proto)
        node.device, node.changed_attrs, node.key = self.device, dict(self.changed_attrs), self.key
        node.params, node.primitive = self.params, self.primitive
        for index, value in self.outputs.items():
            node.output(index).label = value.label
        return node

    def function_attrs(self) -> list[str]:
        """Return the names of the attributes that refer to functions."""
        return [name for name in self.attr_names() if any(function_references(self.attr(name)))]

    def called_names(self) -> Iterator[str]:
        """Yield the name of each function that its attributes refer to."""
        for name in self.attr_names():
            yield from (function.name for function in function_references(self.attr(name)))

    def output_types(self) -> list[tuple[str, int, int]]:
        """List each output as its argument's name, its position there and its dtype's code.

        The list is empty if the op is not registered.
        """
        return self._types_of(getattr(registered_op(self.op), "output_arg", ()))

    def input_types(self) -> list[tuple[str, int, int]]:
        return self._types_of(getattr(registered_op(self.op), "input_arg", ()))

    def _types_of(self, args: Iterable[Any]) -> list[tuple[str, int, int]]:
        found: list[tuple[str, int, int]] = []
        for arg in args:
            if arg.type_list_attr:
                codes = list(self.attr(arg.type_list_attr).list.type)
            else:
                code = self.attr(arg.type_attr).type if arg.type_attr else arg.type
                count = self.attr(arg.number_attr).i if arg.number_attr else 1
                codes = [code] * min(count, _MAX_OUTPUTS)
            found += [(arg.name, position, code) for position, code in enumerate(codes)]
        return found

    def __repr__(self) -> str:
        return f"<Node {self.name} = {self.op}>"


def is_large(node: Node) -> bool:
    """Tell whether `node` is a large numeric constant that a placeholder could stand for."""
    if node.op != "Const" or node.controls:  # controls tie it to a TensorFlow 1 branch or loop
        return False
    return node.constant.dtype.kind in "biufcV" and node.constant.nbytes >= LARGE_BYTES


def function_references(attr: Any) -> Iterator[Any]:
    """Yield the NameAttrList of each function that an attribute names."""
    kind = None if isinstance(attr, Constant) else attr.WhichOneof("value")
    if kind not in ("func", "list"):
        return
    functions = [attr.func] if kind == "func" else attr.list.func
    for function in functions:
        yield function
        for inner in function.attr.values():
            yield from function_references(inner)


def upstream(roots: Iterable[Node]) -> set[Node]:
    """Return `roots` and all that must run before them."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for node in pending.pop().predecessors():
            if node not in seen:
                seen.add(node)
                pending.append(node)
    return seen


def in_order(roots: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """Return `upstream(roots)`, with each node after its predecessors unless they form a cycle.

    The search stops at the nodes in `given`: they are listed, but not followed to their inputs.
    """
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                stack.append((node, iter(() if node in given else node.predecessors())))
                break
        else:
            if (done := stack.pop()[0]) is not None:
                ordered.append(done)
    return ordered
