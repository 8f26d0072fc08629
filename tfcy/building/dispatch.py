"""Calls any op from its OpDef: at once, or by adding it to a graph."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._tensor import Tensor
from tfcy._tensorflow.eager import Handle
from tfcy._tensorflow.op_libraries import library_op
from tfcy._values.operators import Operand
from tfcy.building import scopes
from tfcy.building.bound_op import BoundOp
from tfcy.building.op_signature import describe, identifier, python_signature, snake_case
from tfcy.building.type_inference import infer_types, is_list
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.graph import Graph, Output, _default_graph

_MAX_BOUND_OPS = 512
_RESOURCE = dtypes._CODES["resource"]
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_PLAIN_ATTRS = (bool, int, str, bytes, type, type(None), np.dtype)


class Readable(Operand):
    """An operand that an op has to read first, as a variable is."""

    __slots__ = ()
    _graph: Graph | None = None
    handle: Any = None

    def read_value(self) -> Tensor | Output:
        raise NotImplementedError


class _NoKeyError(Exception):
    """An argument has no short cache key, so its call has to infer the types again."""


class OpFunction:
    """One op as a function: its inputs, then its attributes, then `name`."""

    def __init__(self, op_def: Any, name: str | None = None) -> None:
        self.op_def = op_def
        self.__name__ = self.__qualname__ = name or snake_case(op_def.name)
        self.__signature__ = python_signature(op_def)
        self.__doc__ = describe(op_def)
        self._parameters = list(self.__signature__.parameters)
        parameters = self.__signature__.parameters.values()
        self._max_positional = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
        self._required = {p.name for p in parameters if p.default is p.empty}
        self._accepted = set(self._parameters)
        self._input_names = self._parameters[: len(op_def.input_arg)]
        self._inputs_suffice = len(self._required) == len(self._input_names)
        self._is_list_input = [is_list(arg) for arg in op_def.input_arg]
        self._takes_handle = [arg.type == _RESOURCE for arg in op_def.input_arg]
        self._attr_defs = {identifier(attr.name): attr for attr in op_def.attr}
        self._function_attrs = [k for k, attr in self._attr_defs.items() if "func" in attr.type]
        self._bound: dict[object, BoundOp] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            name = kwargs.pop("name", None)
            if self._inputs_suffice and len(args) == len(self._input_names) and not kwargs:
                values = args
                if bound := self._cached_for_tensors(args):
                    return bound.run(args)
            else:
                kwargs = self._bind_arguments(args, kwargs)
                values = tuple([kwargs.pop(key) for key in self._input_names])
                name = kwargs.pop("name", name)
            graph = scopes.graph_for(values)
            for key in self._function_attrs:
                kwargs[key] = _function_names(kwargs.get(key), graph, key)
            bound, inputs = self._resolve(values, kwargs, graph)
            return bound.run(inputs) if graph is None else bound.add_to(graph, inputs, name)
        except OpError as error:
            raise _in_context(error, f"op {self.op_def.name!r}") from error.__cause__

    def __get__(self, instance: object, owner: object = None) -> OpFunction:
        return self  # having this method makes help() show it as a function

    def __repr__(self) -> str:
        return f"<tfcy op {self.__name__}{self.__signature__}>"

    def _cached_for_tensors(self, args: tuple[Any, ...]) -> BoundOp | None:
        """Return the cached op for the commonest call, an eager one on tensors alone, or None."""
        key: tuple[Any, ...] = ()
        for value in args:
            if type(value) is not Tensor:
                return None
            key += (value.dtype,)
        return self._bound.get(key) if _default_graph.get() is None else None

    def _bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name. `inspect` is slow, so it is used only for the error."""
        given = dict(zip(self._parameters, args, strict=False), **kwargs)
        if (
            len(args) > self._max_positional
            or len(given) != len(args) + len(kwargs)
            or not self._accepted >= given.keys() >= self._required
        ):
            try:
                self.__signature__.bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidArgumentError(f"{error}; it takes {self.__signature__}") from None
        return given

    def _resolve(
        self, values: tuple[Any, ...], attrs: dict[str, Any], graph: Graph | None
    ) -> tuple[BoundOp, list[Any]]:
        """Return the op for these arguments, and its inputs as a flat list."""
        nested, flat = [], []
        for value, is_group, takes_handle in zip(
            values, self._is_list_input, self._takes_handle, strict=True
        ):
            if is_group and isinstance(value, list | tuple):
                value = [_as_input(item, takes_handle, graph) for item in value]
                flat += value
            else:
                if type(value) is not Tensor:
                    value = _as_input(value, takes_handle, graph)
                flat.append(value)
            nested.append(value)
        try:
            key: object = (*map(_input_key, flat), *map(_attr_key, attrs.items()))
            if True in self._is_list_input:
                key = key, *(len(v) if type(v) is list else None for v in nested)
        except _NoKeyError:
            key = None
        return self._bound.get(key) or self._bind_types(nested, attrs, key), flat

    def _bind_types(self, values: list[Any], given: dict[str, Any], key: object) -> BoundOp:
        """Infer the types of a call, and cache the resulting op under `key` where that is safe."""
        attrs = {
            self._attr_defs[name].name: value
            for name, value in given.items()
            if value is not None or self._attr_defs[name].type == "shape"
        }
        arguments = infer_types(self.op_def, values, attrs)
        bound = BoundOp(self.op_def, arguments, attrs)
        # Which of several arrays' dtypes holds them all depends on their values.
        items = (item for group in arguments for item in group)
        is_cast = any(
            type(i.value) is np.ndarray and i.value.dtype != dtypes._from_code(i.code)
            for i in items
        )
        if key is not None and not is_cast:
            if len(self._bound) >= _MAX_BOUND_OPS:
                self._bound.clear()
            self._bound[key] = bound
        return bound


@cache
def registered(op_type: str) -> OpFunction:
    """Return the function of a registered op, or raise a KeyError."""
    if (op_def := library_op(op_type)) is None:
        raise KeyError(op_type)
    return OpFunction(op_def, op_type)


def _as_input(value: Any, takes_handle: bool, graph: Graph | None) -> Any:
    """Read a variable or take its handle, and stack a list that holds tensors."""
    if type(value) is Output or not isinstance(value, scopes.HOLDS_OPERANDS):
        return value
    if isinstance(value, Readable) and takes_handle:
        return value.handle
    if isinstance(value, Readable):
        with scopes.in_graph(graph):
            return value.read_value()
    if isinstance(value, list | tuple) and scopes.holds_operands(value):
        return registered("Pack")(value)
    return value


def _input_key(value: Any) -> object:
    """Return a cache key with everything about an input that decides the dtypes of a call."""
    kind = type(value)
    if kind is Tensor or kind is Handle:
        return value.dtype
    if kind is Output:
        return value._port[0].output_type(value._port[1]), Output
    if kind is np.ndarray and value.dtype.kind != "O":
        return kind, value.dtype
    if (kind is int and -(2**31) <= value < 2**31) or kind in (bool, str, bytes):
        return kind.__name__, None
    if kind is float and not _FLOAT32_MAX < abs(value) < math.inf:
        return "float", None
    is_short = (kind is list or kind is tuple) and 0 < len(value) < 16
    if is_short and all(type(item) is int and -(2**31) <= item < 2**31 for item in value):
        return "int", None
    raise _NoKeyError


def _attr_key(value: Any) -> object:
    """Return a cache key that is equal only for attribute values that encode alike."""
    if isinstance(value, _PLAIN_ATTRS):
        return type(value), value
    if type(value) is float:
        return value.hex()
    if type(value) in (list, tuple) and len(value) < 64:
        return tuple(map(_attr_key, value))
    raise _NoKeyError


def _function_names(value: Any, graph: Graph | None, attr: str) -> Any:
    """Define the traced functions in an attribute where the op goes, and return their names."""
    if isinstance(value, list | tuple):
        return [_function_names(item, graph, attr) for item in value]
    if hasattr(value, "_define_in"):
        return value._define_in(graph)
    if isinstance(value, str) and graph is not None:
        try:
            graph._handle.op_def(value)
        except OpError:
            raise InvalidArgumentError(f"attribute {attr!r}: no function {value!r}") from None
    if callable(value):
        raise InvalidArgumentError(
            f"attribute {attr!r}: expected tfcy.function(f).get_concrete_function(...), got a "
            f"plain {type(value).__name__}"
        )
    return value
