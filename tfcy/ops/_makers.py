"""Makes the functions that are just one op under TensorFlow's usual name."""

from __future__ import annotations

from typing import Any, Protocol

from tfcy import raw_ops as raw
from tfcy.building.values import Like, Value


class Unary(Protocol):
    def __call__(self, x: Like, name: str | None = None) -> Value: ...


class Binary(Protocol):
    def __call__(self, x: Like, y: Like, name: str | None = None) -> Value: ...


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def unary(public_name: str, op_type: str, doc: str) -> Unary:
    def function(x: Like, name: str | None = None) -> Value:
        return getattr(raw, op_type)(x, name=name)

    return _named(function, public_name, doc)


def binary(public_name: str, op_type: str, doc: str) -> Binary:
    def function(x: Like, y: Like, name: str | None = None) -> Value:
        return getattr(raw, op_type)(x, y, name=name)

    return _named(function, public_name, doc)
