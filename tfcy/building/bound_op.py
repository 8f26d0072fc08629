"""`BoundOp`: an op with its attributes and input types, worked out once for many calls."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tfcy import dtypes, protos
from tfcy._ir import names as _names
from tfcy._ir.op_effects import Effect, effects_of, function_attrs
from tfcy._tensor import Tensor
from tfcy._tensorflow import attrs as _attrs
from tfcy._tensorflow import guards, registry
from tfcy._tensorflow.eager import Handle, Kernel
from tfcy._values.feed import FeedSpec
from tfcy.building import scopes
from tfcy.building.type_inference import Argument, is_list
from tfcy.errors import InvalidArgumentError, NotFoundError, _in_context
from tfcy.graph import Graph, Operation, Output

_MAX_OUTPUTS = 1 << 20
_OPAQUE = dtypes._CODES["resource"], dtypes._CODES["variant"]
_TYPE_ATTRS = {code: protos.AttrValue(type=code).SerializeToString() for code in dtypes._NAMES}
declared_only: set[str] = set()  # the ops that `register_op` made, which may get a kernel later


class BoundOp:
    """An op whose attributes and input types are fixed. It runs eagerly, or joins a graph.

    It takes its inputs as one flat list, in which each list argument is spread out.
    """

    def __init__(self, op_def: Any, arguments: list[list[Argument]], attrs: dict[str, Any]) -> None:
        self._op_def = op_def
        self.op_type = str(op_def.name)
        self._inputs = [(item.label, item.code) for group in arguments for item in group]
        # Here and in `_output_lengths`, None stands for an argument that is a single tensor.
        self._input_lengths = [
            len(group) if is_list(arg) else None
            for arg, group in zip(op_def.input_arg, arguments, strict=True)
        ]
        self._is_flat = set(self._input_lengths) <= {None}
        self._attrs = _attrs.encode_all(op_def, attrs)
        self._output_lengths = [
            self._output_length(arg) if is_list(arg) else None for arg in op_def.output_arg
        ]
        self._kernels: dict[str, Kernel] = {}
        self._can_run_in_graph = False

    def run(self, inputs: Sequence[Any]) -> Any:
        device = scopes.current.get().device
        kernel = self._kernels.get(device) or self._make_kernel(device)
        outputs = kernel.run(inputs)
        return outputs[0] if self._output_lengths == [None] else self._arrange(outputs)

    def add_to(self, graph: Graph, inputs: list[Any], name: str | None) -> Any:
        scope = scopes.current.get()
        if name is not None:
            _names.check_op_name(name)
        if not self._can_run_in_graph:
            self._check_kernel()
        ports: list[Any] = []
        for value, (label, code) in zip(inputs, self._inputs, strict=True):
            if type(value) is not Output or value._graph is not graph:
                value = _as_output(graph, value, label, code)
            ports.append(value._port)
        controls = [_control_op(graph, item)._node for item in scope.controls]
        node = graph._add_node(
            self.op_type,
            scope.prefix + (name or self.op_type.lstrip("_")),
            ports if self._is_flat else _grouped(ports, self._input_lengths),
            controls,
            self._attrs,
            scope.device,
        )
        if self._output_lengths == [None]:
            return graph._output(node, 0)
        operation = graph._operation(node)
        return self._arrange(operation.outputs) if self._output_lengths else operation

    @cached_property
    def _result_type(self) -> Any:
        """The named tuple that holds the results of an op with several output arguments."""
        names = [arg.name for arg in self._op_def.output_arg]
        return collections.namedtuple(
            re.sub(r"\W", "", self.op_type).lstrip("_"), names, rename=True
        )

    def _arrange(self, outputs: list[Any]) -> Any:
        """Turn flat outputs into what the caller gets: None, one argument, or a named tuple."""
        results = _grouped(outputs, self._output_lengths)
        if len(results) > 1:
            return self._result_type(*results)
        return results[0] if results else None

    def _attr(self, name: str) -> Any:
        """Return an attribute's AttrValue: the given one, or else its default."""
        if isinstance(value := self._attrs.get(name), bytes):
            return protos.AttrValue.FromString(value)
        return next(attr.default_value for attr in self._op_def.attr if attr.name == name)

    def _output_length(self, arg: Any) -> int:
        name = arg.number_attr or arg.type_list_attr
        length: int = self._attr(name).i if arg.number_attr else len(self._attr(name).list.type)
        minimum = next(attr.minimum for attr in self._op_def.attr if attr.name == name)
        if not minimum <= length <= _MAX_OUTPUTS:
            raise InvalidArgumentError(
                f"attribute {name!r}: expected {minimum} to {_MAX_OUTPUTS} outputs, got {length}"
            )
        return length

    def _make_kernel(self, device: str) -> Kernel:
        op_def = self._op_def
        if any(arg.is_ref for arg in (*op_def.input_arg, *op_def.output_arg)):
            raise InvalidArgumentError("it uses reference edges, so it runs only in a graph")
        self._check_kernel()
        guards.check_explicit_padding(self._attrs)
        # A dataset or a tensor list outlives the call, and holds the tensors that it was made of.
        copies_inputs = bool(
            Effect.KEEPS_INPUT in effects_of(op_def)
            or function_attrs(op_def)
            or any(arg.type in _OPAQUE for arg in op_def.output_arg)
        )
        specs = [
            None if code in _OPAQUE else FeedSpec(label, code, None, copies_inputs)
            for label, code in self._inputs
        ]
        attrs = {
            name: _attrs.encode(value, "tensor").SerializeToString()
            if isinstance(value, Tensor)
            else value
            for name, value in self._attrs.items()
        }
        count = sum(1 if length is None else length for length in self._output_lengths)
        kernel = Kernel(scopes.eager_context(), self.op_type, specs, attrs, count, device)
        return self._kernels.setdefault(device, kernel)

    def _check_kernel(self) -> None:
        """Raise if TensorFlow has no kernel for these types.

        In a graph, such an op would fail every run, even those that do not need it.
        """
        if self.op_type not in declared_only and not self.op_type.startswith("Xla"):
            kernels = protos.KernelList.FromString(registry.kernels(self.op_type)).kernel
            kernels = [kernel for kernel in kernels if not kernel.device_type.startswith("XLA_")]
            if not any(all(map(self._satisfies, kernel.constraint)) for kernel in kernels):
                raise self._no_kernel_error(kernels)
        self._can_run_in_graph = True

    def _no_kernel_error(self, kernels: Sequence[Any]) -> NotFoundError:
        message = "TensorFlow has no kernel for it"
        if names := sorted({item.name for kernel in kernels for item in kernel.constraint}):
            types = (f"{name}={dtypes._NAMES.get(self._attr(name).type, '?')}" for name in names)
            message += f" with {', '.join(types)}"
        return NotFoundError(message)

    def _satisfies(self, constraint: Any) -> bool:
        allowed = constraint.allowed_values.list.type
        if not allowed or all(attr.name != constraint.name for attr in self._op_def.attr):
            return True
        attr = self._attr(constraint.name)
        return set(attr.list.type if attr.HasField("list") else [attr.type]) <= set(allowed)


def _grouped(items: list[Any], sizes: list[int | None]) -> list[Any]:
    """Cut a flat list into an op's arguments: a list for each size, and one item for None."""
    remaining = iter(items)
    return [
        next(remaining) if size is None else [next(remaining) for _ in range(size)]
        for size in sizes
    ]


def _control_op(graph: Graph, item: Operation | Output) -> Operation:
    if isinstance(item, Output):
        return graph._adopt(item, "a control dependency").op
    return graph._check_member(item, Operation, "a control dependency")


def _as_output(graph: Graph, value: Any, label: str, code: int) -> Output:
    """Return the output of `graph` for an op's input. A plain value becomes a constant."""
    if isinstance(value, Output):
        return graph._adopt(value, label)
    if isinstance(value, Handle):
        return graph._capture(value, label)
    try:
        return add_constant(graph, Tensor(value, dtypes._from_code(code)))
    except InvalidArgumentError as error:
        raise _in_context(error, label) from None


def add_constant(graph: Graph, tensor: Tensor, name: str | None = None, **marks: bytes) -> Output:
    """Add a Const op. `marks` are further attributes, serialized."""
    attrs = {"value": tensor, "dtype": _TYPE_ATTRS[dtypes._to_code(tensor.dtype)], **marks}
    name = scopes.current.get().prefix + (name or "Const")
    return graph._output(graph._add_node("Const", name, [], [], attrs, ""), 0)
