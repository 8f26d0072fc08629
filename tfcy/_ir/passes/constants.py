"""Rewrites the users of a variable so that a constant can stand in for it.

Every edge that carried the variable's handle then carries its value, also into the bodies of loops,
conditionals and calls.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tfcy._ir import graph_def as _graph_def
from tfcy._ir.op_effects import CALL_OPS

_Tensor = tuple[str, int]
_REFERENCE_FORMS = {"RefIdentity": "Identity", "RefEnter": "Enter", "RefSwitch": "Switch"}
_PASSES_ON = {"Identity": 1, "Enter": 1, "Switch": 2}  # the number of outputs
_READERS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_INT32 = 3


def _tensor(reference: str) -> _Tensor:
    """Read 'node', 'node:1' or a body's 'node:argument:1'. What passes handles has one argument."""
    name, *rest = reference.split(":")
    return name, int(rest[-1]) if rest and rest[-1].isdigit() else 0


class _Scope:
    """The nodes of a graph or of one function body."""

    def __init__(self, nodes: Any, function: Any = None) -> None:
        self.nodes = nodes
        self.function = function
        self.users: dict[_Tensor, list[tuple[Any, int]]] = defaultdict(list)
        for node in nodes:
            for position, reference in enumerate(node.input):
                if not reference.startswith("^"):
                    self.users[_tensor(reference)].append((node, position))

    def returned_at(self, tensor: _Tensor) -> set[int]:
        args = self.function.signature.output_arg if self.function else ()
        return {i for i, arg in enumerate(args) if _tensor(self.function.ret[arg.name]) == tensor}

    def follow(self, start: _Tensor) -> Iterator[tuple[_Tensor, list[tuple[Any, int]]]]:
        """Yield `start` and each tensor that is the same handle, with its users."""
        pending = [start]
        while pending:
            tensor = pending.pop()
            for node, position in self.users[tensor]:
                op = _REFERENCE_FORMS.get(node.op, node.op)
                if op in (*_LOOPS, "IdentityN"):
                    pending.append((node.name, position))
                elif position == 0:
                    pending += [(node.name, i) for i in range(_PASSES_ON.get(op, 0))]
            yield tensor, self.users[tensor]


class Rewriter:
    def __init__(self, graph_def: Any) -> None:
        self._graph_def = graph_def
        self._top = _Scope(graph_def.node)
        self._functions = _graph_def.functions_by_name(graph_def)
        self._scopes: dict[str, _Scope] = {}
        self._copies: set[str] = set()
        self._checked: dict[tuple[str, int, bool], bool] = {}

    def is_only_read(self, variable: Any) -> bool:
        if variable.op == "VarHandleOp":
            return self._only_reads(self._top, (variable.name, 0), set())
        return not any(
            node.op not in _REFERENCE_FORMS and _takes_reference(node, position)
            for _, users in self._top.follow((variable.name, 0))
            for node, position in users
        )

    def use_value_of(self, variable: Any) -> None:
        """Prepare the users of a variable that `is_only_read` for it to become a constant."""
        if variable.op == "VarHandleOp":
            self._retype(self._top, (variable.name, 0), variable)
            return
        for _, users in list(self._top.follow((variable.name, 0))):
            for node, _ in users:
                node.op = _REFERENCE_FORMS.get(node.op, node.op)

    def _scope(self, name: str) -> _Scope:
        if name not in self._scopes:
            self._scopes[name] = _Scope(self._functions[name].node_def, self._functions[name])
        return self._scopes[name]

    def _only_reads(self, scope: _Scope, start: _Tensor, returns: set[int]) -> bool:
        """Also require that the handle is returned at exactly the positions in `returns`."""
        returned = set()
        for tensor, users in scope.follow(start):
            returned |= scope.returned_at(tensor)
            for node, position in users:
                if node.op in (*_READERS, *_PASSES_ON, "IdentityN"):
                    continue
                entered = list(_entered(node, position))
                if not entered or not all(self._body_only_reads(*item) for item in entered):
                    return False
        return returned == returns

    def _body_only_reads(self, callee: Any, index: int, is_loop_body: bool) -> bool:
        key = callee.name, index, is_loop_body
        if key not in self._checked:
            self._checked[key] = False  # the answer for a recursive call
            if callee.name in self._functions:
                start = self._functions[callee.name].signature.input_arg[index].name, 0
                returns = {index} if is_loop_body else set()
                self._checked[key] = self._only_reads(self._scope(callee.name), start, returns)
        return self._checked[key]

    def _retype(self, scope: _Scope, start: _Tensor, variable: Any) -> None:
        dtype = variable.attr["dtype"].type
        for _, users in list(scope.follow(start)):
            for node, position in users:
                _forget(node, "_read_only_resource_inputs", "_output_shapes", "_class")
                node.ClearField("experimental_type")
                if node.op in _READERS:
                    _read_from_value(node, dtype, scope)
                elif node.op in _PASSES_ON:
                    node.attr["T"].type = dtype
                else:
                    types = node.attr["Tin" if "Tin" in node.attr else "T"].list.type
                    types[position - (node.op in _BRANCHES)] = dtype
                if node.op in _LOOPS and _graph_def.attr_of(node, "output_shapes").list.shape:
                    node.attr["output_shapes"].list.shape[position].CopyFrom(
                        variable.attr["shape"].shape
                    )
                for item in _entered(node, position):
                    self._retype_body(*item, variable)

    def _retype_body(self, callee: Any, index: int, is_loop_body: bool, variable: Any) -> None:
        if callee.name not in self._copies:  # other callers may pass other variables
            copy = self._graph_def.library.function.add()
            copy.CopyFrom(self._functions[callee.name])
            callee.name = copy.signature.name = f"{callee.name}_frozen_{len(self._functions)}"
            _forget(copy, "_input_shapes", "api_implements")
            self._functions[callee.name] = copy
            self._copies.add(callee.name)
        function = self._functions[callee.name]
        signature = function.signature
        for args in [signature.input_arg] + [signature.output_arg] * is_loop_body:
            args[index].type = variable.attr["dtype"].type
            args[index].ClearField("handle_data")
            args[index].ClearField("experimental_full_type")
        for per_argument in (function.arg_attr, function.resource_arg_unique_id):
            if index in per_argument:
                del per_argument[index]
        self._retype(self._scope(callee.name), (signature.input_arg[index].name, 0), variable)


def _entered(node: Any, position: int) -> Iterable[tuple[Any, int, bool]]:
    """List the functions that get an input: each with its argument, and if it is a loop's body."""
    if node.op in _LOOPS:
        return [(node.attr["cond"].func, position, False), (node.attr["body"].func, position, True)]
    if node.op not in (*_BRANCHES, *CALL_OPS):
        return []
    index = position - (node.op in _BRANCHES)
    return [(f, index, False) for f in _graph_def.function_references(node.attr.values())]


def _takes_reference(node: Any, position: int) -> bool:
    op_def = _graph_def.registered_op(node.op)
    args = op_def.input_arg if op_def else ()
    return bool(args) and bool(args[min(position, len(args) - 1)].is_ref)


def _forget(holder: Any, *attrs: str) -> None:
    for name in attrs:
        if name in holder.attr:
            del holder.attr[name]


def _read_from_value(node: Any, dtype: int, scope: _Scope) -> None:
    _forget(node, "dtype", "validate_indices", "bad_indices_policy")
    old_output = "value" if node.op == "ReadVariableOp" else "output"
    node.attr["Tparams" if "Gather" in node.op else "T"].type = dtype
    node.op = {
        "ReadVariableOp": "Identity",
        "ResourceGather": "GatherV2",
        "ResourceGatherNd": "GatherNd",
        "VariableShape": "Shape",
    }[node.op]
    if node.op == "GatherV2":
        axis = scope.nodes.add(name=f"{node.name}/frozen_axis", op="Const")
        axis.input.append(f"^{_tensor(node.input[1])[0]}")  # to be in the same TensorFlow 1 loop
        axis.attr["dtype"].type = axis.attr["value"].tensor.dtype = node.attr["Taxis"].type = _INT32
        axis.attr["value"].tensor.int_val.append(_graph_def.attr_of(node, "batch_dims").i)
        node.input.insert(2, f"{axis.name}:output:0" if scope.function else axis.name)
    if scope.function and old_output != "output":  # a body names the output that it uses
        old, new = f"{node.name}:{old_output}:0", f"{node.name}:output:0"
        for user, position in scope.users[node.name, 0]:
            user.input[position] = new
        for key in [key for key, value in scope.function.ret.items() if value == old]:
            scope.function.ret[key] = new
