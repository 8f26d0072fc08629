"""The structure of a dataset's elements, and functions of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tfcy._tensor import Tensor
from tfcy._values import nest
from tfcy._values.composite import RaggedValue, SparseValue
from tfcy.building import scopes, tracing
from tfcy.building.values import convert_to_tensor
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Graph
from tfcy.specs import Shape, TensorSpec


class Element(NamedTuple):
    """The type of a dataset's elements: their layout, and the spec of each tensor."""

    layout: nest.Layout | None
    specs: list[TensorSpec]

    @classmethod
    def scalar(cls, dtype: object) -> Element:
        return cls(None, [TensorSpec((), dtype)])

    @classmethod
    def like(cls, layout: nest.Layout | None, values: Iterable[Any]) -> Element:
        return cls(layout, list(map(TensorSpec.from_tensor, values)))

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that each dataset op needs for such elements."""
        return {
            "output_types": [spec.dtype for spec in self.specs],
            "output_shapes": [spec.shape for spec in self.specs],
        }

    def pack(self, leaves: Iterable[Any]) -> Any:
        return nest.pack(self.layout, leaves)

    def reshaped(self, change: Callable[[tuple[int | None, ...]], Shape]) -> Element:
        """Return it with `change` applied to each shape of a known rank."""
        specs = [s if s.shape is None else TensorSpec(change(s.shape), s.dtype) for s in self.specs]
        return Element(self.layout, specs)

    def require_dense(self, method: str) -> None:
        """Raise for a sparse or a ragged value, whose parts cannot be cut or stacked one by one."""
        layouts = [self.layout]
        while layouts:
            layout = layouts.pop()
            if layout is None:
                continue
            if layout.container in (SparseValue, RaggedValue):
                raise InvalidArgumentError(
                    f"{method} does not take a {layout.container.__name__}; batch the records "
                    "first, and parse each batch with parse_example"
                )
            layouts += layout.children


def flatten(nested: Any, method: str) -> tuple[list[Any], nest.Layout | None]:
    """Flatten an element. As in `tf.data`, tuples and dicts nest, and a list is a tensor."""
    leaves, layout = nest.flatten(nested, lists_are_leaves=True)
    if not leaves or any(leaf is None for leaf in leaves):
        raise InvalidArgumentError(f"{method}: an element needs at least one tensor, and no None")
    return leaves, layout


def components(nested: Any, method: str) -> tuple[list[Any], Element]:
    """Return the tensors of an element that a caller gave to `method`, and its type."""
    leaves, layout = flatten(nested, method)
    values = []
    with scopes.in_graph(scopes.graph_for(leaves)):
        for path, leaf in zip(nest.paths(layout), leaves, strict=True):
            try:
                values.append(leaf if _is_copied_by_op(leaf) else convert_to_tensor(leaf))
            except InvalidArgumentError as error:
                raise _in_context(error, f"{method}, component {path or 0}") from None
    return values, Element.like(layout, values)


def _is_copied_by_op(value: Any) -> bool:
    """Tell whether a dataset op takes the value as it is, which saves a second copy."""
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return is_array or type(value) is Tensor


class ElementFunction:
    """A Python function of one element, traced for a dataset op in `graph`."""

    def __init__(
        self, method: str, function: Callable[..., Any], element: Element, graph: Graph | None
    ) -> None:
        if not callable(function):
            raise InvalidArgumentError(f"{method} takes a function, got {type(function).__name__}")

        def body(inputs: list[Any]) -> Any:
            given = element.pack(inputs)
            arguments = given if type(given) is tuple else (given,)
            _check_arity(method, function, arguments)
            result = function(*arguments)
            leaves, layout = flatten(tuple(result) if type(result) is list else result, method)
            return nest.pack(layout, map(convert_to_tensor, leaves))

        trace = tracing.trace(method, body, [("element", s) for s in element.specs], graph)
        self.definition = trace.definition
        self.captured = [getattr(source, "handle", source) for source in trace.sources]
        self.result = Element.like(trace.layout, trace.outputs)


def _check_arity(method: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:  # it has no signature
        pass
    except TypeError as error:
        raise InvalidArgumentError(
            f"{method}: an element gives the function {len(arguments)} argument(s): {error}"
        ) from None
