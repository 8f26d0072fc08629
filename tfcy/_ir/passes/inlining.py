"""Replaces calls of a graph's functions by their bodies."""

from __future__ import annotations

from typing import Any

from tfcy import protos
from tfcy._ir import graph_def as _graph_def
from tfcy._ir.op_effects import CALL_OPS
from tfcy._ir.passes.editing import Editor
from tfcy.errors import ResourceExhaustedError

MAX_NODES = 5_000_000  # nested calls can multiply without bound
_MAX_DEPTH = 100
_STAYS_A_CALL = ("_noinline", "_XlaMustCompile")


def inline_calls(graph_def: Any) -> dict[str, str]:
    """Inline in place. Return the new name of each output of a call, by its old one.

    The old names still work, but wait for all of the call's outputs and not only their own. Loops,
    conditionals and compiled functions keep their bodies.
    """
    return _Inliner(graph_def).run()


def check_size(graph_def: Any) -> None:
    """Raise now if `inline_calls` would. TensorFlow takes as long just to import such a graph."""
    _Inliner(graph_def).check_size()


class _Inliner:
    def __init__(self, graph_def: Any) -> None:
        self._nodes = graph_def.node
        self._functions = _graph_def.functions_by_name(graph_def)
        self._editor = Editor(graph_def)
        # In a TensorFlow 1 loop or branch, even a constant must hang on something inside it.
        self._has_frames = any(node.op in ("Switch", "Enter") for node in self._nodes)
        self._renamed: dict[str, str] = {}

    def check_size(self) -> None:
        if self._count(self._nodes, {}, 0) > MAX_NODES:
            raise ResourceExhaustedError(f"inlining the functions takes over {MAX_NODES} ops")

    def run(self) -> dict[str, str]:
        self.check_size()
        pending: list[tuple[Any, tuple[str, ...]]] = [(node, ()) for node in self._nodes]
        while pending:
            node, stack = pending.pop()
            function = self._callee(node)
            if function and function.signature.name not in stack and len(stack) < _MAX_DEPTH:
                stack = (*stack, function.signature.name)
                pending += [(inner, stack) for inner in self._expand(node, function)]
        for node in self._nodes if self._renamed else ():
            node.input[:] = [self._renamed.get(item, item) for item in node.input]
        return {old: new for old, new in self._renamed.items() if not old.startswith("^")}

    def _count(self, nodes: Any, known: dict[tuple[str, int], int], depth: int) -> int:
        """Return how many ops these become, without making any."""
        total = len(nodes)
        for function in filter(None, map(self._callee, nodes if depth < _MAX_DEPTH else ())):
            signature = function.signature
            if (key := (signature.name, depth)) not in known:
                joints = len(signature.input_arg) + len(signature.output_arg) + 1
                known[key] = joints + self._count(function.node_def, known, depth + 1)
            total += known[key]
        return total

    def _callee(self, node: Any) -> Any:
        name = _graph_def.attr_of(node, "f").func.name if node.op in CALL_OPS else node.op
        function = self._functions.get(name)
        if function is None or function.signature.attr:
            return None
        holders = (holder.attr for holder in (node, function))
        pinned = any(key in attr and attr[key].b for attr in holders for key in _STAYS_A_CALL)
        return None if pinned else function

    def _identity(self, name: str, inputs: list[str], dtype: int) -> str:
        return str(self._editor.add(name, "Identity", inputs, T=dtype).name)

    def _expand(self, call: Any, function: Any) -> list[Any]:
        scope, device, signature = call.name, call.device, function.signature
        controls = [item for item in call.input if item.startswith("^")]
        data = call.input[: len(call.input) - len(controls)]
        names = {
            arg.name: self._identity(f"{scope}/{arg.name}", [x, *controls], arg.type)
            for arg, x in zip(signature.input_arg, data, strict=True)
        }
        if self._has_frames:
            controls += [f"^{name}" for name in names.values()]
        body = {node.name: node for node in function.node_def}
        names.update((name, self._editor.reserve(f"{scope}/{name}")) for name in body)

        def translate(reference: str) -> str:
            if reference.startswith("^"):
                return f"^{names[reference[1:]]}"
            name, _, output = reference.partition(":")
            index = self._flat_index(body[name], output) if name in body and output else 0
            return f"{names[name]}:{index}" if index else names[name]

        copies = []
        for node in function.node_def:
            copy = self._nodes.add()
            copy.CopyFrom(node)
            copy.name, copy.device = names[node.name], node.device or device
            copy.input[:] = [translate(item) for item in node.input] or controls
            if "_class" in copy.attr:  # it names nodes of the function
                del copy.attr["_class"]
            copies.append(copy)

        # Whoever uses an output, or waits for the call, also waits for its side effects.
        effects = {*function.control_ret.values()}
        effects.update(node.name for node in function.node_def if self._is_stateful(node))
        waits = sorted(f"^{names[name]}" for name in effects) + controls
        done = self._editor.add(f"{scope}/done", "NoOp", waits).name
        outputs = []
        for index, arg in enumerate(signature.output_arg):
            inputs = [translate(function.ret[arg.name]), *([f"^{done}"] if waits else [])]
            outputs.append(self._identity(f"{scope}/output_{index}", inputs, arg.type))
            self._renamed[f"{scope}:{index}"] = outputs[-1]
        if outputs:
            self._renamed[scope] = outputs[0]
        self._renamed[f"^{scope}"] = f"^{done}"

        stand_in = protos.NodeDef(name=scope, op="NoOp", input=[f"^{done}"], device=device)
        if outputs:
            stand_in.op, stand_in.input[:] = "IdentityN", outputs
            stand_in.attr["T"].list.type.extend(arg.type for arg in signature.output_arg)
        call.CopyFrom(stand_in)
        return copies

    def _op_def(self, op_type: str) -> Any:
        function = self._functions.get(op_type)
        return function.signature if function else _graph_def.registered_op(op_type)

    def _is_stateful(self, node: Any) -> bool:
        return bool(self._op_def(node.op).is_stateful)

    def _flat_index(self, node: Any, output: str) -> int:
        """Turn a function body's 'argument:position' into a position among all outputs."""
        arg_name, _, position = output.partition(":")
        index = int(position or 0)
        for arg in self._op_def(node.op).output_arg:
            if arg.name == arg_name:
                break
            if arg.number_attr:
                index += _graph_def.attr_of(node, arg.number_attr).i
            elif arg.type_list_attr:
                index += len(_graph_def.attr_of(node, arg.type_list_attr).list.type)
            else:
                index += 1
        return index
