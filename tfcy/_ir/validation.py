"""Refuses the graphs that TensorFlow would refuse, so that later stages can rely on their form.

Only the definitions of the ops are used. Shapes are left to the compiler's rules.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from tfcy import dtypes
from tfcy._ir.attributes import REFERENCE, check_attribute, check_constant, type_name
from tfcy._ir.excerpt import FEED
from tfcy._ir.graph import Graph
from tfcy._ir.names import check_op_name, parse
from tfcy._ir.node import _MAX_OUTPUTS, Node, Value, function_references
from tfcy._ir.op_effects import BRANCH_OPS, CALL_OPS, LOOP_OPS
from tfcy._ir.registry import registered_op
from tfcy._ir.versions import check_versions
from tfcy.errors import InvalidArgumentError

_MERGES = ("Merge", "RefMerge")
_NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")


class _Types(NamedTuple):
    """The codes of the dtypes that an op or a function takes and gives, one in each byte."""

    inputs: bytes
    outputs: bytes


def check_graph(graph: Graph, nodes: Iterable[Node]) -> None:
    """Raise `InvalidArgumentError` if `nodes`, or the functions that they reach, are malformed."""
    check_versions(graph)
    checker = _Checker(graph)
    nodes = list(nodes)
    for node in nodes:
        check_op_name(node.name)
    checker.check_nodes(nodes)
    while checker.unchecked_functions:
        name = checker.unchecked_functions.pop()
        try:
            checker.check_function(name)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"in the function {name!r}, {error}") from None


class _Checker:
    """Checks ops, and each combination of an op type and attributes only once."""

    def __init__(self, graph: Graph) -> None:
        self.unchecked_functions: list[str] = []
        self._graph = graph
        self._reached: set[str] = set()
        self._attr_names: dict[str, list[str]] = {}
        self._by_attrs: dict[Hashable, _Types | None] = {}
        # None stands for dtypes that a function leaves to its caller.
        self._types: dict[Node, _Types | None] = {}
        self._in_template = False

    def check_function(self, name: str) -> None:
        function = self._graph.functions[name]
        body, signature = function.body, function.header.signature
        self._in_template = bool(signature.attr)
        types = _declared_types(signature)
        for i, argument in enumerate(body.arguments):
            self._types[argument] = types and _Types(b"", types.inputs[i : i + 1])
        if body.missing:
            raise InvalidArgumentError(f"{next(iter(body.missing))!r} is used, but not defined")
        self.check_nodes(list(body))
        for i, result in enumerate(body.results if types else ()):
            assert types is not None
            if problem := self._mismatch(result.inputs[0], types.outputs[i]):
                raise InvalidArgumentError(f"the result {result.name!r} {problem}")

    def check_nodes(self, nodes: list[Node]) -> None:
        waiting = set(nodes)
        is_in_order = True
        for node in nodes:
            if types := self._types_of(node):
                self._check_inputs(node, types.inputs)
            for other in node.predecessors():
                if other in waiting:
                    is_in_order = False
                elif not other.op:
                    raise _fault(node, f"it uses {other.name!r}, which is not defined")
            waiting.discard(node)
        if not is_in_order:
            _check_cycles(nodes)

    def _check_inputs(self, node: Node, wanted: bytes) -> None:
        if len(node.inputs) != len(wanted):
            raise _fault(node, f"it has {len(node.inputs)} inputs, but takes {len(wanted)}")
        for position, value in enumerate(node.inputs):
            if problem := self._mismatch(value, wanted[position]):
                raise _fault(node, f"its input {position} {problem}")

    def _mismatch(self, value: Value, wanted: int) -> str:
        """Say why a value cannot be used as this dtype, or return '' if it can."""
        source, index = value.producer, value.index
        if not source.op:
            return f"is {source.name!r}, which is not defined"
        types = self._types.get(source) or self._types_of(source)
        if types is None:
            return ""
        if value.label and source.op in self._graph.functions:
            index = self._result_position(source.op, value.label)
        if index >= len(types.outputs):
            label = f"{source.name}:{value.label or index}"
            return f"is {label!r}, which is none of that op's {len(types.outputs)} outputs"
        if (found := types.outputs[index]) not in (wanted, wanted + REFERENCE):
            return f"must be {type_name(wanted)}, but {value.name!r} is {type_name(found)}"
        return ""

    def _result_position(self, function: str, label: str) -> int:
        """Find a result by the label with which a function's body refers to it."""
        results = [arg.name for arg in self._graph.functions[function].header.signature.output_arg]
        _, name, position, _ = parse(f":{label}")
        return results.index(name) if name in results and not position else len(results)

    def _types_of(self, node: Node) -> _Types | None:
        """Check a node's attributes, and return the dtypes that follow from them."""
        if node not in self._types:
            try:
                self._types[node] = self._find_types(node)
            except InvalidArgumentError as error:
                raise _fault(node, str(error)) from None
        return self._types[node]

    def _find_types(self, node: Node) -> _Types | None:
        op = node.op
        if op == FEED and node.proto is None:
            return _Types(b"", bytes([dtypes._to_code(node.output().dtype)]))
        if op in self._graph.functions:
            if registered_op(op) is not None:
                raise InvalidArgumentError("a function has the name of this type of op")
            return self._reach(op)
        if op not in self._attr_names:
            if (op_def := registered_op(op)) is None:
                raise InvalidArgumentError("no op or function of this type is known")
            self._attr_names[op] = [attr.name for attr in op_def.attr if attr.type != "tensor"]
        attrs = {} if node.proto is None else node.proto.attr
        if node.changed_attrs:
            attrs = {**attrs, **node.changed_attrs}
        values = list(map(attrs.get, self._attr_names[op]))
        if self._in_template and any(getattr(x, "placeholder", "") for x in attrs.values()):
            return None
        key = op, *[None if x is None else x.SerializeToString() for x in values]
        types = self._by_attrs.get(key)
        if types is None:
            types = self._by_attrs[key] = self._check_attributes(node)
        if op == "Const":
            check_constant(attrs.get("value"), types.outputs[0])
        return types

    def _check_attributes(self, node: Node) -> _Types:
        """Check the attributes that the op's definition names. TensorFlow ignores any others."""
        op_def = registered_op(node.op)
        version = self._graph.header.versions.producer
        if op_def.HasField("deprecation") and version >= op_def.deprecation.version:
            raise InvalidArgumentError(
                f"it was removed in GraphDef version {op_def.deprecation.version}, and the graph "
                f"has version {version}"
            )
        for definition in op_def.attr:
            if node.has_attr(definition.name):
                check_attribute(definition, node.attr(definition.name))
            elif not definition.HasField("default_value"):
                raise InvalidArgumentError(f"its attribute {definition.name!r} is missing")
            for function in function_references(node.attr(definition.name)):
                if function.name in self._graph.functions:
                    self._reach(function.name)
        types = _Types(_codes(node, op_def.input_arg), _codes(node, op_def.output_arg))
        for attr, wanted in _calls(node, types):
            for function in function_references(node.attr(attr)):
                self._check_call(function.name, wanted, gives_flag=attr == "cond")
        return types

    def _reach(self, name: str) -> _Types | None:
        """Note that a function's body must be checked, and return its dtypes."""
        if name not in self._reached:
            self._reached.add(name)
            self.unchecked_functions.append(name)
        return _declared_types(self._graph.functions[name].header.signature)

    def _check_call(self, name: str, wanted: _Types, *, gives_flag: bool) -> None:
        if name not in self._graph.functions:
            if registered_op(name) is None:
                raise InvalidArgumentError(f"it calls {name!r}, which is not defined")
            return
        if (types := self._reach(name)) is None:
            return
        if types.inputs != wanted.inputs:
            raise InvalidArgumentError(
                f"it passes {_listed(wanted.inputs)} to {name!r}, which takes "
                f"{_listed(types.inputs)}"
            )
        # A loop's condition may be of any dtype.
        if len(types.outputs) != 1 if gives_flag else types.outputs != wanted.outputs:
            expected = "one result" if gives_flag else _listed(wanted.outputs)
            raise InvalidArgumentError(
                f"it expects {expected} from {name!r}, which gives {_listed(types.outputs)}"
            )


def _fault(node: Node, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"the op {node.name!r} of type {node.op!r} is malformed: {cause}")


def _listed(codes: bytes) -> str:
    return f"({', '.join(map(type_name, codes))})"


def _codes(node: Node, args: Iterable[Any]) -> bytes:
    """Return the dtype of each tensor that these arguments of a node's definition stand for."""
    found = b""
    for arg in args:
        if arg.type_list_attr:
            codes, count = list(node.attr(arg.type_list_attr).list.type), 1
        else:
            codes = [node.attr(arg.type_attr).type if arg.type_attr else arg.type]
            count = node.attr(arg.number_attr).i if arg.number_attr else 1
        if not 0 <= count <= _MAX_OUTPUTS:
            raise InvalidArgumentError(
                f"its attribute {arg.number_attr!r} is {count}, not from 0 to {_MAX_OUTPUTS}"
            )
        found += bytes(code + REFERENCE * arg.is_ref for code in codes) * count
    return found


def _declared_types(signature: Any) -> _Types | None:
    """Return a function's dtypes, or None if they depend on its attributes."""
    args = [*signature.input_arg, *signature.output_arg]
    if signature.attr and any(a.type_attr or a.number_attr or a.type_list_attr for a in args):
        return None
    for arg in args:
        if not 0 < arg.type < 2 * REFERENCE or arg.type % REFERENCE not in dtypes._NAMES:
            raise InvalidArgumentError(f"{arg.name!r} of {signature.name!r} has no valid dtype")
    codes = bytes(arg.type % REFERENCE for arg in args)
    return _Types(codes[: len(signature.input_arg)], codes[len(signature.input_arg) :])


def _calls(node: Node, types: _Types) -> list[tuple[str, _Types]]:
    """List the attributes that name the functions a node runs, with the dtypes those must have."""
    if node.op in CALL_OPS:
        return [("f", types)]
    if node.op in LOOP_OPS:
        return [("cond", types), ("body", types)]
    if node.op in BRANCH_OPS:
        attrs = ("then_branch", "else_branch") if node.op.endswith("If") else ("branches",)
        return [(attr, _Types(types.inputs[1:], types.outputs)) for attr in attrs]
    return []


def _awaited(node: Node) -> list[Node]:
    """Return a node's predecessors, without the edges that close a TensorFlow 1 loop."""
    if node.op in _MERGES:
        entries = [x.producer for x in node.inputs if x.producer.op not in _NEXT_ITERATIONS]
        if entries:
            return entries + node.controls
    return node.predecessors()


def _check_cycles(nodes: Sequence[Node]) -> None:
    unvisited = set(nodes)
    path: set[Node] = set()
    stack: list[tuple[Node | None, Any]] = [(None, iter(nodes))]
    while stack:
        for node in stack[-1][1]:
            if node in path:
                raise _fault(node, "it depends on itself, and is not in a TensorFlow 1 loop")
            if node in unvisited:
                unvisited.remove(node)
                path.add(node)
                stack.append((node, iter(_awaited(node))))
                break
        else:
            path.discard(stack.pop()[0])
