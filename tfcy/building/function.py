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
from tfcy._tensor import Tensor
from tfcy._tensorflow import runtime
from tfcy._tensorflow.eager import Handle
from tfcy._values import nest
from tfcy._values.convert import as_array
from tfcy._values.operators import Operand
from tfcy.building import bodies, model_calls, scopes, tracing
from tfcy.building.concrete import ConcreteFunction
from tfcy.building.dispatch import Readable
from tfcy.building.values import conform, convert_to_tensor
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Graph, Output, _default_graph
from tfcy.specs import TensorSpec

MAX_TRACES = 128
_ARRAYS = (Tensor, np.ndarray)
_COMPARED_BY_VALUE = (type(None), bool, int, str, bytes, np.dtype, range, MethodType)


class _Constant:
    """The cache key of an argument that is not a tensor, and so becomes part of the trace.

    Plain values compare by value, and other objects by identity.
    """

    def __init__(self, value: object) -> None:
        self.value = value  # kept alive, so that no other object gets its id
        self._key: object
        if isinstance(value, float | complex):
            self._key = repr(value)  # this tells 0.0 from -0.0, and makes NaN equal NaN
        elif isinstance(value, _COMPARED_BY_VALUE):
            self._key = type(value), value
        else:
            self._key = id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and other._key == self._key


def _is_tensor(leaf: Any) -> bool:
    """Tell whether an argument becomes an input of the trace, and not a part of it."""
    if isinstance(leaf, Readable | Handle | type):
        return False
    return isinstance(leaf, TensorSpec) or hasattr(leaf, "__array__")


def _key_of(leaf: Any) -> object:
    return TensorSpec(leaf.shape, leaf.dtype) if _is_tensor(leaf) else _Constant(leaf)


def _are_same_objects(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


class Function:
    """A Python function that runs as a graph. `tfcy.function` returns it.

    It keeps a trace for each kind of arguments that it has been called with, and threads may share
    it. As a method, it keeps separate traces for each instance.

    Attributes
    ----------
    python_function : callable
        The function that was wrapped. Call it to run the ops one by one, as when debugging.
    input_signature : list of TensorSpec or None
        What `tfcy.function` was given.

    Examples
    --------
    >>> double = tfcy.function(lambda x: x * 2)
    >>> double(np.float32([1, 2])).numpy()
    array([2., 4.], dtype=float32)
    >>> double.python_function(21)
    42
    """

    def __init__(self, func: Callable[..., Any], input_signature: Sequence[Any] | None) -> None:
        functools.update_wrapper(self, func, updated=())
        self.python_function = func
        self.input_signature = input_signature
        self._name = getattr(func, "__name__", type(func).__name__)
        try:
            self._signature = inspect.signature(func)
        except (TypeError, ValueError):
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        if input_signature is not None:
            specs = nest.flatten(input_signature)[0]
            is_list = isinstance(input_signature, list | tuple)
            if not is_list or any(type(spec) is not TensorSpec for spec in specs):
                raise InvalidArgumentError("input_signature must be a list of TensorSpecs")
        self._lock = threading.RLock()
        self._traces: dict[object, ConcreteFunction] = {}
        # A call with only positional arrays finds its trace here, without binding its arguments.
        self._by_arrays: dict[object, ConcreteFunction] = {}
        self._has_warned = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the trace for these arguments, after making it if there is none yet.

        While a graph is built or another function is traced, this adds the function's ops to that
        graph instead.

        Parameters
        ----------
        *args, **kwargs
            The arguments of the Python function.

        Returns
        -------
        Tensor or nest of Tensor
            The results, in the lists, tuples and dicts that the Python function returns them in. In
            a graph, each is an `Output`.

        Raises
        ------
        InvalidArgumentError
            If the arguments do not fit the function's parameters or its `input_signature`.
        OpError
            If an op fails, while it is traced or in the run.
        """
        key = None
        if not kwargs and _default_graph.get() is None:
            key = tuple([(a.shape, a.dtype) if type(a) in _ARRAYS else None for a in args])
            if (concrete := self._by_arrays.get(key)) is not None:
                return concrete._run(args)
        if (graph := scopes.graph_for(nest.flatten((args, kwargs))[0])) is not None:
            return self._inline(graph, args, kwargs)
        leaves, layout = self._flatten_arguments(args, kwargs)
        concrete = self._find_or_trace(leaves, layout)
        tensors = [leaf for leaf in leaves if _is_tensor(leaf)]
        if key is not None and None not in key and _are_same_objects(args, tensors):
            with self._lock:
                if len(self._by_arrays) >= 8 * MAX_TRACES:
                    self._by_arrays.clear()
                self._by_arrays[key] = concrete
        return concrete._run(tensors)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Return the trace for these arguments, without running it.

        Parameters
        ----------
        *args, **kwargs
            The arguments of the Python function. A `TensorSpec` may stand for any array. Without
            arguments, the `input_signature` is used.

        Returns
        -------
        ConcreteFunction
            The trace, which can be called, saved, or used as the function attribute of a raw op.

        Raises
        ------
        InvalidArgumentError
            If the arguments do not fit the function's parameters or its `input_signature`, or if
            two of its inputs have the same name.

        Examples
        --------
        >>> total = tfcy.function(lambda x: tfcy.ops.reduce_sum(x))
        >>> concrete = total.get_concrete_function(tfcy.TensorSpec([None], "int32"))
        >>> int(concrete([1, 2, 3]))
        6
        """
        if self.input_signature is not None and not args and not kwargs:
            args = tuple(self.input_signature)
        return self._find_or_trace(*self._flatten_arguments(args, kwargs))

    def __get__(self, instance: Any, owner: object = None) -> Function:
        """Return the method of `instance`, which keeps it along with its traces."""
        if instance is None:
            return self
        methods: dict[Function, Function] = {}
        with suppress(TypeError):
            methods = vars(instance).setdefault("_tfcy_methods", _Methods())
        # A shallow copy of an object shares the original's methods, which are bound to that.
        if self not in methods or methods[self].python_function.__self__ is not instance:  # type: ignore[attr-defined]
            methods[self] = Function(
                MethodType(self.python_function, instance), self.input_signature
            )
        return methods[self]

    def __repr__(self) -> str:
        return f"<tfcy.function {self._name}{self._signature}>"

    def _define_in(self, graph: Graph | None) -> str:
        """Define its one trace in `graph`, or in the eager context, and return that name."""
        with scopes.in_graph(graph):
            return self._only_concrete()._define_in(graph)

    def _only_concrete(self) -> ConcreteFunction:
        """Return the one trace that it can mean, or raise if that is ambiguous."""
        if self.input_signature is not None or not self._signature.parameters:
            return self.get_concrete_function()
        if len(self._traces) == 1:
            return next(iter(self._traces.values()))
        raise InvalidArgumentError(
            f"function {self._name!r} has {len(self._traces)} traces and no input_signature; give "
            "it one, or pass get_concrete_function(...)"
        )

    def _flatten_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Any], Any]:
        """Return the arguments' leaves, and their layout as a dict in the parameters' order."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidArgumentError(f"function {self._name!r}: {error}") from None
        bound.apply_defaults()
        if self.input_signature is not None:
            positional = self._fit_signature(bound.args)
            bound = self._signature.bind(*positional, **bound.kwargs)
        leaves, layout = nest.flatten(tuple(bound.arguments.values()))
        plain = (np.ndarray, Operand, TensorSpec)
        leaves = [
            as_array(x, None) if _is_tensor(x) and not isinstance(x, plain) else x for x in leaves
        ]
        names = tuple(bound.arguments)
        return leaves, nest.Layout(dict, names, layout.children, names)

    def _fit_signature(self, args: tuple[Any, ...]) -> list[Any]:
        """Convert and check the positional arguments that `input_signature` has specs for."""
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
        """Call the Python function with these flattened arguments."""
        arguments = nest.pack(layout, leaves)
        bound = inspect.BoundArguments(self._signature, arguments)
        return self.python_function(*bound.args, **bound.kwargs)

    def _inline(self, graph: Graph, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Add the function's ops to `graph`, so that gradients pass through them."""
        with (
            scopes.in_graph(graph),
            scopes.name_scope(bodies.op_name(self._name)),
            model_calls.copying_models(),
        ):
            leaves, layout = self._flatten_arguments(args, kwargs)
            leaves = [convert_to_tensor(x) if _is_tensor(x) else x for x in leaves]
            return self._invoke(leaves, layout)

    def _cache_keys(self, leaves: list[Any]) -> list[Any]:
        """Return a `TensorSpec` or a `_Constant` for each leaf."""
        declared = nest.flatten(self.input_signature or ())[0]
        return [*declared, *map(_key_of, leaves[len(declared) :])]

    def _find_or_trace(self, leaves: list[Any], layout: Any) -> ConcreteFunction:
        runtime.load_for("tfcy.function")
        keys = self._cache_keys(leaves)
        outer = _default_graph.get()
        if outer is not None:  # the trace may capture outputs of that graph, so it is not cached
            return self._trace(leaves, layout, keys, outer)
        key = layout, *keys
        with self._lock:
            if key not in self._traces:
                concrete = self._trace(leaves, layout, keys, None)
                if len(self._traces) >= MAX_TRACES:
                    self._forget_oldest()
                self._traces[key] = concrete
            return self._traces[key]

    def _forget_oldest(self) -> None:
        del self._traces[next(iter(self._traces))]
        self._by_arrays.clear()
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"function {self._name!r} has been traced over {MAX_TRACES} times. Pass numbers "
                "as arrays, and give an input_signature with None for sizes that vary.",
                RuntimeWarning,
                stacklevel=4,
            )

    def _trace(
        self, leaves: list[Any], layout: Any, keys: list[Any], outer: Graph | None
    ) -> ConcreteFunction:
        specs = self._input_specs(leaves, layout, keys)

        def body(inputs: list[Output]) -> Any:
            remaining = iter(inputs)
            arguments = [
                next(remaining) if isinstance(key, TensorSpec) else leaf
                for leaf, key in zip(leaves, keys, strict=True)
            ]
            return self._invoke(arguments, layout)

        trace = tracing.trace(self._name, body, specs.items(), outer)
        call = functools.partial(_call_concrete, self._name, self._signature, layout, keys)
        return ConcreteFunction(trace, specs, call)

    def _input_specs(
        self, leaves: list[Any], layout: Any, keys: list[Any]
    ) -> dict[str, TensorSpec]:
        """Return the spec of each tensor argument, under the spec's name or else its path."""
        specs: dict[str, TensorSpec] = {}
        for path, leaf, key in zip(nest.paths(layout), leaves, keys, strict=True):
            if not isinstance(key, TensorSpec):
                continue
            given_name = leaf.name if isinstance(leaf, TensorSpec) else None
            name = key.name or given_name or path
            if name in specs:
                raise InvalidArgumentError(f"two arguments of {self._name!r} are named {name!r}")
            specs[name] = key
        return specs


def _call_concrete(
    name: str,
    signature: inspect.Signature,
    layout: Any,
    keys: list[Any],
    concrete: ConcreteFunction,
    args: Any,
    kwargs: Any,
) -> Any:
    """Call a concrete function, after checking that the arguments fit its trace.

    This is not a method of `Function`, since that would make a reference cycle with its traces.
    """
    try:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        fitted = _fit(dict(bound.arguments), nest.pack(layout, keys))
    except (TypeError, InvalidArgumentError) as error:
        raise InvalidArgumentError(f"concrete function {name!r}: {error}") from None
    leaves = nest.flatten([fitted[key] for key in layout.sorted_keys])[0]
    tensors = [leaf for leaf in leaves if _is_tensor(leaf)]
    graph = scopes.graph_for(leaves)
    return concrete._run(tensors) if graph is None else concrete._add_to(graph, tensors)


class _Methods(dict[Function, Function]):
    """An object's traced methods. A deep copy or a pickle of the object gets an empty dict."""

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

    The first call traces the function: it runs the Python code on symbolic values, and records the
    ops. Arrays and tensors among the arguments become the inputs of the trace, and other arguments
    become part of it. So it is traced again for other shapes, dtypes or Python values, unless they
    fit `input_signature`. The last 128 traces are kept.

    The trace holds a copy of each array and each loaded model that the code uses. It holds a
    `Variable` itself, whose reads and assignments keep their order. Python's `if` and `while`
    cannot test a tensor there; use `ops.cond`, `ops.while_loop` or `ops.map_fn`.

    Parameters
    ----------
    func : callable, optional
        The function. It may take and return nests of lists, tuples and dicts. If it is left out,
        the result is a decorator.
    input_signature : list of TensorSpec, optional
        A spec, or a nest of specs, for each of the first positional arguments. Those arguments are
        converted to fit, and one trace serves all of them.

    Returns
    -------
    Function
        A callable with the parameters of `func`, which returns `Tensor` objects.

    Raises
    ------
    InvalidArgumentError
        If `func` is not callable, or `input_signature` is not a list of specs.

    See Also
    --------
    save : Write a function as a SavedModel.

    Examples
    --------
    The Python code runs only when the function is traced:

    >>> @tfcy.function
    ... def scale(x, factor):
    ...     print("tracing for", x.shape)
    ...     return x * factor
    >>> scale(np.float32([1, 2]), 10).numpy()
    tracing for (2,)
    array([10., 20.], dtype=float32)
    >>> scale(np.float32([3, 4]), 10).numpy()
    array([30., 40.], dtype=float32)

    With an input signature, one trace takes batches of any size. This one calls a model:

    >>> model = tfcy.load("examples/digits/model")
    >>> @tfcy.function(input_signature=[tfcy.TensorSpec([None, 64])])
    ... def classify(rows):
    ...     return model(image=tfcy.ops.reshape(rows, [-1, 8, 8]))["probabilities"]
    >>> classify(np.zeros((3, 64), "float32")).shape
    (3, 10)
    """
    if func is None:
        return functools.partial(function, input_signature=input_signature)
    if not callable(func):
        raise InvalidArgumentError(f"expected a function, got {type(func).__name__}")
    return Function(func, input_signature)
