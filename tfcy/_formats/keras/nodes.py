"""Reads the calls that a Functional model records, which Keras names nodes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfcy._formats.keras.layer import Layer

_CONSTANT = "_CONSTANT_VALUE"
_KEEP_LISTS_OF_ONE = ("TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty")


@dataclass(frozen=True)
class Reference:
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


class Call(NamedTuple):
    """The arguments of a call, with a `Reference` for each tensor."""

    arguments: list[Any]
    keywords: dict[str, Any]


def read_calls(layer: Layer, names: Container[str]) -> list[Call]:
    """Return a layer's calls in a model whose layers have these names."""
    return [
        _new_call(node) if _is_new(node) else _old_call(layer, node, names)
        for node in layer.description.get("inbound_nodes") or []
    ]


def read_ends(value: Any) -> Any:
    """Return the `input_layers` or the `output_layers` of a model as a nest of references."""
    return substitute(value, _is_old_reference, lambda item: Reference(*item[:3]))


def substitute(value: Any, matches: Callable[[Any], bool], new: Callable[[Any], Any]) -> Any:
    """Replace some of the items of nested lists, tuples, dicts and slices."""
    if matches(value):
        return new(value)
    if isinstance(value, slice):
        return slice(*substitute([value.start, value.stop, value.step], matches, new))
    if isinstance(value, dict):
        return {key: substitute(item, matches, new) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [substitute(item, matches, new) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def resolve(value: Any, find: Callable[[Reference], Any]) -> Any:
    return substitute(value, lambda item: isinstance(item, Reference), find)


def references_in(value: Any) -> list[Reference]:
    found: list[Reference] = []
    resolve(value, found.append)
    return found


def leaves(value: Any) -> Iterator[Any]:
    """Yield the items of a nest in Keras's order, in which a dict's keys are sorted."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def _is_new(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("kwargs"), dict) and "args" in node


def _new_call(node: dict[str, Any]) -> Call:
    def is_tensor(item: Any) -> bool:
        return isinstance(item, dict) and item.get("class_name") == "__keras_tensor__"

    parts = [list(node["args"]), node["kwargs"]]
    return Call(*substitute(parts, is_tensor, lambda x: Reference(*x["config"]["keras_history"])))


def _old_call(layer: Layer, node: Any, names: Container[str]) -> Call:
    """Read a call of Keras 2: a nest for the first argument, whose items each repeat the others."""
    keywords: dict[str, Any] = {}

    def first_argument(item: list[Any]) -> Any:
        keywords.update(*filter(None, item[3:]))
        return item[2] if item[0] == _CONSTANT else Reference(*item[:3])

    def is_tensor(item: Any) -> bool:
        return _is_old_reference(item) and item[0] in names

    first = substitute(node, _is_old_reference, first_argument)
    is_wrapped = isinstance(first, list) and len(first) == 1 and not _is_old_reference(node)
    if is_wrapped and layer.kind not in _KEEP_LISTS_OF_ONE:
        first = first[0]
    return Call([first], substitute(keywords, is_tensor, lambda item: Reference(*item[:3])))


def _is_old_reference(item: Any) -> bool:
    is_list = isinstance(item, list | tuple) and len(item) in (3, 4)
    return is_list and isinstance(item[0], str) and isinstance(item[1], int)
