"""`function`: traces a Python function once for each kind of arguments."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import MethodType
from typing import Any, overload

import numpy as np

from tfcy import dtypes
from tfcy._backends.tensorflow.eager import Handle
from tfcy._tensor import Tensor
from tfcy._values.operators import Operand
from tfcy.building import scopes, structure, tracing
from tfcy.building.concrete import ConcreteFunction
from tfcy.building.dispatch import Readable
from tfcy.building.values import conform, convert_to_tensor
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Graph, Output, _default_graph
from tfcy.specs import TensorSpec

MOST_TRACES = 128
_ARRAYS = (Tensor, np.ndarray)
_BY_VALUE = (type(None), bool, int, str, bytes, np.dtype, range, MethodType)


class _Constant:
    """An argument that is part of a trace. Unless it is a plain value, it counts by identity."""

    def __init__(self, value: object) -> None:
        self.value = value  # alive, so that no other object takes its identity
        if isinstance(value, float | complex):
            self._key: object = repr(value)  # which tells 0.0 from -0.0, and equals itself for NaN
        else:
            self._key = (type(value), value) if isinstance(value, _BY_VALUE) else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and other._key == self._key


def _is_tensor(leaf: Any) -> bool:
    if isinstance(leaf, Readable | Handle | type):
        return False
    return isinstance(leaf, TensorSpec) or hasattr(leaf, "__array__")


def _key_of(leaf: Any) -> object:
    return TensorSpec(leaf.shape, leaf.dtype) if _is_tensor(leaf) else _Constant(leaf)


class Function:
    """What `tfcy.function` returns."""

    def __init__(self, func: Callable[..., Any], input_signature: Sequence[Any] | None) -> None:
        functools.update_wrapper(self, func, updated=())
        self.python_function, self.input_signature = func, input_signature
        self._name = getattr(func, "__name__", type(func).__name__)
        try:
            self._signature = inspect.signature(func)
        except (TypeError, ValueError):
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        if input_signature is not None:
            specs = structure.flatten(input_signature)[0]
            is_list = isinstance(input_signature, list | tuple)
            if not is_list or any(type(spec) is not TensorSpec for spec in specs):
                raise InvalidArgumentError("input_signature must be a list of TensorSpecs")
        self._lock = threading.RLock()
        self._traces: dict[object, ConcreteFunction] = {}
        self._by_arrays: dict[object, ConcreteFunction] = {}  # for positional arrays alone
        self._has_warned = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key = None
        if not kwargs and _default_graph.get() is None:
            key = tuple([(a.shape, a.dtype) if type(a) in _ARRAYS else None for a in args])
            if (concrete := self._by_arrays.get(key)) is not None:
                return concrete._run(args)
        if (graph := scopes.graph_for(structure.flatten((args, kwargs))[0])) is not None:
            return self._inline(graph, args, kwargs)
        leaves, layout = self._arguments(args, kwargs)
        concrete = self._concrete(leaves, layout)
        tensors = [leaf for leaf in leaves if _is_tensor(leaf)]
        if key is not None and None not in key and self._may_skip_binding(args, tensors):
            with self._lock:
                if len(self._by_arrays) >= 8 * MOST_TRACES:
                    self._by_arrays.clear()
                self._by_arrays[key] = concrete
        return concrete._run(tensors)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Trace it for these values or `TensorSpec`s, or without any, for its input signature."""
        if self.input_signature is not None and not args and not kwargs:
            args = tuple(self.input_signature)
        return self._concrete(*self._arguments(args, kwargs))

    def __get__(self, instance: Any, owner: object = None) -> Function:
        if instance is None:
            return self
        methods: dict[Function, Function] = {}
        with suppress(TypeError):
            methods = vars(instance).setdefault("_tfcy_methods", _Methods())
        if self not in methods or methods[self].python_function.__self__ is not instance:  # type: ignore[attr-defined]
            methods[self] = Function(
                MethodType(self.python_function, instance), self.input_signature
            )
        return methods[self]

    def __repr__(self) -> str:
        return f"<tfcy.function {self._name}{self._signature}>"

    def _define_in(self, graph: Graph | None) -> str:
        with scopes.in_graph(graph):
            return self._only_concrete()._define_in(graph)

    def _only_concrete(self) -> ConcreteFunction:
        if self.input_signature is not None or not self._signature.parameters:
            return self.get_concrete_function()
        if len(self._traces) == 1:
            return next(iter(self._traces.values()))
        raise InvalidArgumentError(
            f"function {self._name!r} has {len(self._traces)} traces and no input_signature; give "
            "it one, or pass get_concrete_function(...)"
        )

    def _may_skip_binding(self, args: tuple[Any, ...], tensors: list[Any]) -> bool:
        """Tell whether the trace takes just these arguments, whatever their values."""
        return len(args) == len(tensors) and all(a is b for a, b in zip(args, tensors, strict=True))

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], Any]:
        """Flatten the arguments, as pairs of a parameter's name and its value."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidArgumentError(f"function {self._name!r}: {error}") from None
        bound.apply_defaults()
        if self.input_signature is not None:
            positional = self._fit_signature(bound.args)
            bound = self._signature.bind(*positional, **bound.kwargs)
        leaves, layout = structure.flatten(tuple(bound.arguments.values()))
        plain = (np.ndarray, Operand, TensorSpec)
        leaves = [
            np.asarray(x) if _is_tensor(x) and not isinstance(x, plain) else x for x in leaves
        ]
        names = tuple(bound.arguments)
        return leaves, (dict, names, layout[2], names)

    def _fit_signature(self, args: tuple[Any, ...]) -> list[Any]:
        signature = self.input_signature or ()
        if len(args) < len(signature):
            raise InvalidArgumentError(
                f"function {self._name!r} has {len(signature)} specs, but {len(args)} arguments"
            )
        fitted = []
        for i, (value, spec) in enumerate(zip(args, signature, strict=False)):
            try:
                fitted.append(_fit(value, spec))
            except InvalidArgumentError as error:
                raise _in_context(error, f"function {self._name!r}, argument {i}") from None
        return [*fitted, *args[len(signature) :]]

    def _invoke(self, leaves: Sequence[Any], layout: Any) -> Any:
        arguments = structure.pack(layout, leaves)
        bound = inspect.BoundArguments(self._signature, arguments)
        return self.python_function(*bound.args, **bound.kwargs)

    def _inline(self, graph: Graph, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """In a graph, its ops join the caller's, so that gradients pass through them."""
        with (
            scopes.in_graph(graph),
            scopes.name_scope(tracing.op_name(self._name)),
            tracing.copying_models(),
        ):
            leaves, layout = self._arguments(args, kwargs)
            leaves = [convert_to_tensor(x) if _is_tensor(x) else x for x in leaves]
            return self._invoke(leaves, layout)

    def _keys(self, leaves: list[Any]) -> list[Any]:
        declared = structure.flatten(self.input_signature or ())[0]
        return [*declared, *map(_key_of, leaves[len(declared) :])]

    def _concrete(self, leaves: list[Any], layout: Any) -> ConcreteFunction:
        keys, outer = self._keys(leaves), _default_graph.get()
        if outer is not None:  # it may capture outputs of that graph
            return self._trace(leaves, layout, keys, outer)
        key = layout, *keys
        with self._lock:
            if key not in self._traces:
                concrete = self._trace(leaves, layout, keys, None)
                if len(self._traces) >= MOST_TRACES:
                    self._forget_oldest()
                self._traces[key] = concrete
            return self._traces[key]

    def _forget_oldest(self) -> None:
        del self._traces[next(iter(self._traces))]
        self._by_arrays.clear()
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"function {self._name!r} has been traced over {MOST_TRACES} times. Pass numbers "
                "as arrays, and give an input_signature with None for sizes that vary.",
                RuntimeWarning,
                stacklevel=4,
            )

    def _trace(
        self, leaves: list[Any], layout: Any, keys: list[Any], outer: Graph | None
    ) -> ConcreteFunction:
        specs: dict[str, TensorSpec] = {}
        for path, leaf, key in zip(structure.paths(layout), leaves, keys, strict=True):
            if isinstance(key, TensorSpec):
                name = key.name or (leaf.name if isinstance(leaf, TensorSpec) else None) or path
                if name in specs:
                    raise InvalidArgumentError(
                        f"two arguments of {self._name!r} are named {name!r}"
                    )
                specs[name] = key
        is_input = [isinstance(key, TensorSpec) for key in keys]

        def body(inputs: list[Output]) -> Any:
            remaining = iter(inputs)
            pairs = zip(leaves, is_input, strict=True)
            return self._invoke([next(remaining) if given else x for x, given in pairs], layout)

        trace = tracing.trace(self._name, body, specs.items(), outer)
        call = functools.partial(_call_concrete, self._name, self._signature, layout, keys)
        return ConcreteFunction(trace, specs, call)


def _call_concrete(
    name: str,
    signature: inspect.Signature,
    layout: Any,
    keys: list[Any],
    concrete: ConcreteFunction,
    args: Any,
    kwargs: Any,
) -> Any:
    """The arguments have to fit the trace. A method would make a cycle with its `Function`."""
    try:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        fitted = _fit(dict(bound.arguments), structure.pack(layout, keys))
    except (TypeError, InvalidArgumentError) as error:
        raise InvalidArgumentError(f"concrete function {name!r}: {error}") from None
    leaves = structure.flatten([fitted[key] for key in layout[1]])[0]
    tensors, graph = [leaf for leaf in leaves if _is_tensor(leaf)], scopes.graph_for(leaves)
    return concrete._run(tensors) if graph is None else concrete._add_to(graph, tensors)


class _Methods(dict[Function, Function]):
    """An object's traced methods, which a copy or a pickle of it leaves behind."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


def _fit(value: Any, expected: Any) -> Any:
    """Convert the values that `expected` has specs for, and check the others against its keys."""
    if isinstance(expected, TensorSpec):
        needs_no_copy = (
            isinstance(value, np.ndarray) and value.dtype == expected.dtype != dtypes.string
        )
        if needs_no_copy or isinstance(value, TensorSpec):
            expected.check(value)
            return value
        return conform(value, expected)
    if isinstance(expected, dict):
        if not hasattr(value, "keys") or value.keys() != expected.keys():
            raise InvalidArgumentError(f"expected a dict with the keys {list(expected)}")
        return {key: _fit(value[key], part) for key, part in expected.items()}
    if isinstance(expected, list | tuple):
        if not isinstance(value, list | tuple) or len(value) != len(expected):
            raise InvalidArgumentError(f"expected {len(expected)} value(s) in a list or a tuple")
        items = [_fit(item, part) for item, part in zip(value, expected, strict=True)]
        return type(expected)(*items) if hasattr(expected, "_fields") else type(expected)(items)
    if _key_of(value) != expected:
        raise InvalidArgumentError(f"it was not traced for the argument {value!r}")
    return value


@overload
def function(
    func: Callable[..., Any], input_signature: Sequence[Any] | None = None
) -> Function: ...
@overload
def function(
    func: None = None, input_signature: Sequence[Any] | None = None
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    func: Callable[..., Any] | None = None, input_signature: Sequence[Any] | None = None
) -> Any:
    """Turn a Python function of ops into a graph, which later calls run without its Python code.

    It is traced again for other shapes, dtypes or Python values, unless they fit `input_signature`.
    """
    if func is None:
        return functools.partial(function, input_signature=input_signature)
    if not callable(func):
        raise InvalidArgumentError(f"expected a function, got {type(func).__name__}")
    return Function(func, input_signature)
