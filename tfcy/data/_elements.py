"""The structure of a dataset's elements, and functions of them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tfcy._tensor import Tensor
from tfcy.building import scopes, structure, tracing
from tfcy.building.values import convert_to_tensor
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Graph
from tfcy.models.composite import RaggedValue, SparseValue
from tfcy.specs import Shape, TensorSpec


class Element(NamedTuple):
    layout: structure.Layout
    specs: list[TensorSpec]

    @classmethod
    def scalar(cls, dtype: object) -> Element:
        return cls(None, [TensorSpec((), dtype)])

    @classmethod
    def like(cls, layout: structure.Layout, values: Iterable[Any]) -> Element:
        return cls(layout, list(map(TensorSpec.from_tensor, values)))

    @property
    def attrs(self) -> dict[str, Any]:
        """What every op on such elements has to be told."""
        return {
            "output_types": [spec.dtype for spec in self.specs],
            "output_shapes": [spec.shape for spec in self.specs],
        }

    def pack(self, leaves: Iterable[Any]) -> Any:
        return structure.pack(self.layout, leaves)

    def reshaped(self, change: Callable[[tuple[int | None, ...]], Shape]) -> Element:
        specs = [s if s.shape is None else TensorSpec(change(s.shape), s.dtype) for s in self.specs]
        return Element(self.layout, specs)

    def require_dense(self, method: str) -> None:
        """The parts of a sparse value would each be cut or stacked, which gives nonsense."""
        layouts = [self.layout]
        while layouts:
            if (layout := layouts.pop()) and layout[0] in (SparseValue, RaggedValue):
                raise InvalidArgumentError(
                    f"{method} does not take a {layout[0].__name__}; batch the records first, and "
                    "parse each batch with parse_example"
                )
            layouts += layout[2] if layout else ()


def flatten(nest: Any, method: str) -> tuple[list[Any], structure.Layout]:
    """As in `tf.data`, tuples and dicts are structure, and a list is a tensor."""
    leaves, layout = structure.flatten(nest, (tuple,))
    if not leaves or any(leaf is None for leaf in leaves):
        raise InvalidArgumentError(f"{method}: an element needs at least one tensor, and no None")
    return leaves, layout


def components(nest: Any, method: str) -> tuple[list[Any], Element]:
    leaves, layout = flatten(nest, method)
    values = []
    with scopes.in_graph(scopes.graph_for(leaves)):
        for path, leaf in zip(structure.paths(layout), leaves, strict=True):
            try:
                values.append(leaf if _is_copied_by_op(leaf) else convert_to_tensor(leaf))
            except InvalidArgumentError as error:
                raise _in_context(error, f"{method}, component {path or 0}") from None
    return values, Element.like(layout, values)


def _is_copied_by_op(value: Any) -> bool:
    """A dataset op copies its inputs, and a large array should not be copied twice."""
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
            return structure.pack(layout, map(convert_to_tensor, leaves))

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
