"""Calls any op from its OpDef: at once, or by adding it to a graph."""

from __future__ import annotations

import collections
import inspect
import keyword
import re
import threading
from typing import Any

from tfcy import _attrs, _threads, dtypes
from tfcy._eager import Context, Handle
from tfcy._feed import FeedSpec
from tfcy._op_effects import Effect, effects_of
from tfcy._tensor import Tensor
from tfcy.building.type_inference import Argument, infer_types, is_list
from tfcy.errors import InvalidArgumentError, OpError, _in_context
from tfcy.graph import Graph, Output, _default_graph

_MAX_OUTPUTS = 1 << 20

_lock = threading.Lock()
_context: Context | None = None


def _eager_context() -> Context:
    global _context
    with _lock:
        if _context is None:
            _threads.note_default_pool()
            _context = Context()
        return _context


def snake_case(op_type: str) -> str:
    """Name an op as TensorFlow's Python package does: Conv2DBackprop is conv2d_backprop."""
    joined = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^>_])(?=[A-Z][a-z])", "_", op_type)
    return _identifier(joined.replace(">", "_").lower())


def _identifier(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name == "name" else name


class OpFunction:
    """One op as a function: its inputs, then its attributes, then `name`."""

    def __init__(self, op_def: Any) -> None:
        self.op_def = op_def
        self.__name__ = snake_case(op_def.name)
        self._attr_defs = {attr.name: attr for attr in op_def.attr}
        self.__signature__ = _python_signature(op_def)
        self.__doc__ = _describe(op_def)
        self._keeps_inputs = Effect.KEEPS_INPUT in effects_of(op_def)
        names = [arg.name for arg in op_def.output_arg]
        self._results = collections.namedtuple(  # type: ignore[misc]
            re.sub(r"\W", "", op_def.name), names, rename=True
        )

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        try:
            return self._call(args, kwargs)
        except OpError as error:
            if error.message.startswith("cannot add op"):
                raise
            raise _in_context(error, f"op {self.op_def.name!r}") from error.__cause__

    def __repr__(self) -> str:
        return f"<tfcy op {self.__name__}{self.__signature__}>"

    def _call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        try:
            given = self.__signature__.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidArgumentError(f"{error}; it takes {self.__signature__}") from None
        attrs = {
            name: given[_identifier(name)]
            for name in self._attr_defs
            if given.get(_identifier(name)) is not None
            or (_identifier(name) in given and self._attr_defs[name].type == "shape")
        }
        values = [given[_identifier(arg.name)] for arg in self.op_def.input_arg]
        arguments = infer_types(self.op_def, values, attrs)
        symbolic = (item.value for group in arguments for item in group)
        graph = next((v.graph for v in symbolic if isinstance(v, Output)), _default_graph.get())
        if graph is None:
            return self._structure(self._execute(arguments, attrs), attrs)

        inputs = [
            [_in_graph(graph, item) for item in group]
            if is_list(arg)
            else _in_graph(graph, group[0])
            for arg, group in zip(self.op_def.input_arg, arguments, strict=True)
        ]
        operation = graph.add_op(self.op_def.name, inputs, attrs, given.get("name"))
        return self._structure(operation.outputs, attrs) if self.op_def.output_arg else operation

    def _execute(self, arguments: list[list[Argument]], attrs: dict[str, Any]) -> list[Any]:
        if any(arg.is_ref for arg in (*self.op_def.input_arg, *self.op_def.output_arg)):
            raise InvalidArgumentError("it uses reference edges, so it runs only in a graph")
        encoded = {}
        for name, value in attrs.items():
            try:
                encoded[name] = _attrs.encode(value, self._attr_defs[name].type)
            except InvalidArgumentError as error:
                raise _in_context(error, f"attribute {name!r}") from None
        # A dataset or a tensor list outlives the call, and holds the tensors that it was made of.
        private = self._keeps_inputs or any(
            arg.type == dtypes._CODES["variant"] for arg in self.op_def.output_arg
        )
        inputs: list[Any] = [
            item.value
            if isinstance(item.value, Handle)
            else (item.value, FeedSpec(item.label, item.code, None, private))
            for group in arguments
            for item in group
        ]
        count = sum(self._length(arg, attrs) for arg in self.op_def.output_arg)
        serialized = {name: attr.SerializeToString() for name, attr in encoded.items()}
        return _eager_context().execute(self.op_def.name, inputs, serialized, count)

    def _length(self, arg: Any, attrs: dict[str, Any]) -> int:
        if not is_list(arg):
            return 1
        name = arg.number_attr or arg.type_list_attr
        definition = self._attr_defs[name]
        attr = _attrs.encode(attrs.get(name, definition.default_value), definition.type)
        length: int = attr.i if arg.number_attr else len(attr.list.type)
        if not definition.minimum <= length <= _MAX_OUTPUTS:
            raise InvalidArgumentError(
                f"attribute {name!r}: expected from {definition.minimum} to {_MAX_OUTPUTS} "
                f"outputs, got {length}"
            )
        return length

    def _structure(self, outputs: list[Any], attrs: dict[str, Any]) -> Any:
        remaining = iter(outputs)
        results = [
            [next(remaining) for _ in range(self._length(arg, attrs))]
            if is_list(arg)
            else next(remaining)
            for arg in self.op_def.output_arg
        ]
        return self._results(*results) if len(results) > 1 else results[0] if results else None


def _in_graph(graph: Graph, item: Argument) -> Any:
    if isinstance(item.value, Output):
        return item.value
    if isinstance(item.value, Handle):
        raise InvalidArgumentError(f"{item.label}: an eager handle cannot be used in a graph")
    try:
        tensor = Tensor(item.value, dtypes._from_code(item.code))
    except InvalidArgumentError as error:
        raise _in_context(error, item.label) from None
    return graph.add_op("Const", [], {"value": tensor}).outputs[0]


def _python_signature(op_def: Any) -> inspect.Signature:
    inferred = {
        name
        for arg in op_def.input_arg
        for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)
    }
    explicit = [attr for attr in op_def.attr if attr.name not in inferred]
    required = [*op_def.input_arg, *(a for a in explicit if not a.HasField("default_value"))]
    optional = [attr for attr in explicit if attr.HasField("default_value")]
    either, by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [
            *(inspect.Parameter(_identifier(item.name), either) for item in required),
            *(
                inspect.Parameter(
                    _identifier(attr.name), either, default=_attrs.to_python(attr.default_value)
                )
                for attr in optional
            ),
            inspect.Parameter("name", either, default=None),
            *(
                inspect.Parameter(_identifier(attr.name), by_name, default=None)
                for attr in op_def.attr
                if attr.name in inferred
            ),
        ]
    )


def _describe(op_def: Any) -> str:
    def listed(args: Any) -> str:
        kinds = (
            arg.type_attr or arg.type_list_attr or dtypes._NAMES.get(arg.type, "?") for arg in args
        )
        return ", ".join(f"{arg.name}: {kind}" for arg, kind in zip(args, kinds, strict=True))

    heading = f"{op_def.name}({listed(op_def.input_arg)}) -> ({listed(op_def.output_arg)})"
    return "\n\n".join(filter(None, (heading, op_def.summary, op_def.description)))
