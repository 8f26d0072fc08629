"""`BoundOp`: an op with its attributes and input types, worked out once for many calls."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tfcy import dtypes, protos
from tfcy._backends.tensorflow.eager import Handle, Kernel
from tfcy._ir import attrs as _attrs
from tfcy._ir import names as _names
from tfcy._ir.op_effects import Effect, effects_of, function_attrs
from tfcy._libtf import registry
from tfcy._tensor import Tensor
from tfcy._values.feed import FeedSpec
from tfcy.building import scopes
from tfcy.building.type_inference import Argument, is_list
from tfcy.errors import InvalidArgumentError, NotFoundError, _in_context
from tfcy.graph import Graph, Operation, Output

_MAX_OUTPUTS = 1 << 20
_OPAQUE = dtypes._CODES["resource"], dtypes._CODES["variant"]
_TYPE_ATTRS = {code: protos.AttrValue(type=code).SerializeToString() for code in dtypes._NAMES}
declared_only: set[str] = set()  # the ops that were registered from Python


class BoundOp:
    """It takes its inputs as one flat list."""

    def __init__(self, op_def: Any, arguments: list[list[Argument]], attrs: dict[str, Any]) -> None:
        self._op_def, self.op_type = op_def, str(op_def.name)
        self._inputs = [(item.label, item.code) for group in arguments for item in group]
        self._group_sizes = [
            len(group) if is_list(arg) else None
            for arg, group in zip(op_def.input_arg, arguments, strict=True)
        ]
        self._is_flat = set(self._group_sizes) <= {None}
        self._attrs = _attrs.encode_all(op_def, attrs)
        self._lengths = [self._length(arg) if is_list(arg) else None for arg in op_def.output_arg]
        self._kernels: dict[str, Kernel] = {}
        self._can_run_in_graph = False

    def run(self, inputs: Sequence[Any]) -> Any:
        device = scopes.current.get().device
        kernel = self._kernels.get(device) or self._make_kernel(device)
        outputs = kernel.run(inputs)
        return outputs[0] if self._lengths == [None] else self._structure(outputs)

    def add_to(self, graph: Graph, inputs: list[Any], name: str | None) -> Any:
        scope = scopes.current.get()
        if name is not None:
            _names.check_op_name(name)
        if not self._can_run_in_graph:
            self._check_kernel()
        ports: list[Any] = [
            (
                value
                if type(value) is Output and value._graph is graph
                else _in_graph(graph, value, *described)
            )._port
            for value, described in zip(inputs, self._inputs, strict=True)
        ]
        controls = [_control(graph, item)._node for item in scope.controls]
        node = graph._add_node(
            self.op_type,
            scope.prefix + (name or self.op_type.lstrip("_")),
            ports if self._is_flat else _grouped(ports, self._group_sizes),
            controls,
            self._attrs,
            scope.device,
        )
        if self._lengths == [None]:
            return graph._output(node, 0)
        operation = graph._operation(node)
        return self._structure(operation.outputs) if self._lengths else operation

    @cached_property
    def _results(self) -> Any:
        names = [arg.name for arg in self._op_def.output_arg]
        return collections.namedtuple(
            re.sub(r"\W", "", self.op_type).lstrip("_"), names, rename=True
        )

    def _structure(self, outputs: list[Any]) -> Any:
        results = _grouped(outputs, self._lengths)
        return self._results(*results) if len(results) > 1 else results[0] if results else None

    def _attr(self, name: str) -> Any:
        if isinstance(value := self._attrs.get(name), bytes):
            return protos.AttrValue.FromString(value)
        return next(attr.default_value for attr in self._op_def.attr if attr.name == name)

    def _length(self, arg: Any) -> int:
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
        # A dataset or a tensor list outlives the call, and holds the tensors that it was made of.
        private = bool(
            Effect.KEEPS_INPUT in effects_of(op_def)
            or function_attrs(op_def)
            or any(arg.type in _OPAQUE for arg in op_def.output_arg)
        )
        specs = [
            None if code in _OPAQUE else FeedSpec(label, code, None, private)
            for label, code in self._inputs
        ]
        attrs = {
            name: _attrs.encode(value, "tensor").SerializeToString()
            if isinstance(value, Tensor)
            else value
            for name, value in self._attrs.items()
        }
        count = sum(1 if length is None else length for length in self._lengths)
        kernel = Kernel(scopes.eager_context(), self.op_type, specs, attrs, count, device)
        return self._kernels.setdefault(device, kernel)

    def _check_kernel(self) -> None:
        """An op that cannot run would fail every run of its graph, needed or not."""
        if self.op_type not in declared_only and not self.op_type.startswith("Xla"):
            kernels = protos.KernelList.FromString(registry.kernels(self.op_type)).kernel
            kernels = [kernel for kernel in kernels if not kernel.device_type.startswith("XLA_")]
            if not any(all(map(self._satisfies, kernel.constraint)) for kernel in kernels):
                names = sorted({item.name for kernel in kernels for item in kernel.constraint})
                types = (f"{n}={dtypes._NAMES.get(self._attr(n).type, '?')}" for n in names)
                raise NotFoundError(
                    "TensorFlow has no kernel for it" + f" with {', '.join(types)}" * bool(names)
                )
        self._can_run_in_graph = True

    def _satisfies(self, constraint: Any) -> bool:
        allowed = constraint.allowed_values.list.type
        if not allowed or all(attr.name != constraint.name for attr in self._op_def.attr):
            return True
        attr = self._attr(constraint.name)
        return set(attr.list.type if attr.HasField("list") else [attr.type]) <= set(allowed)


def _grouped(items: list[Any], sizes: list[int | None]) -> list[Any]:
    remaining = iter(items)
    return [
        next(remaining) if size is None else [next(remaining) for _ in range(size)]
        for size in sizes
    ]


def _control(graph: Graph, item: Operation | Output) -> Operation:
    if isinstance(item, Output):
        return graph._adopt(item, "a control dependency").op
    return graph._own(item, Operation, "a control dependency")


def _in_graph(graph: Graph, value: Any, label: str, code: int) -> Output:
    if isinstance(value, Output):
        return graph._adopt(value, label)
    if isinstance(value, Handle):
        return graph._capture(value, label)
    try:
        return add_constant(graph, Tensor(value, dtypes._from_code(code)))
    except InvalidArgumentError as error:
        raise _in_context(error, label) from None


def add_constant(graph: Graph, tensor: Tensor, name: str | None = None, **marks: bytes) -> Output:
    attrs = {"value": tensor, "dtype": _TYPE_ATTRS[dtypes._to_code(tensor.dtype)], **marks}
    name = scopes.current.get().prefix + (name or "Const")
    return graph._output(graph._add_node("Const", name, [], [], attrs, ""), 0)
