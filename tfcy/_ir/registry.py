"""Lookups by op type: TensorFlow's definition of each op, and tfcy's tables of rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tfcy import protos
from tfcy._tensorflow.graph import GraphHandle
from tfcy.errors import NotFoundError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_op_defs: dict[str, Any] = {}


def registered_op(op_type: str) -> Any:
    """Return the OpDef of a registered op, or None."""
    if op_type not in _op_defs:
        try:
            _op_defs[op_type] = protos.OpDef.FromString(GraphHandle().op_def(op_type))
        except NotFoundError:
            return None  # not remembered, since a library may still bring it
    return _op_defs[op_type]


def registrar(table: dict[str, Any]) -> Callable[[str], Callable[[_Function], _Function]]:
    """Return a decorator, used as `@rule("Add AddV2")`, that enters a function in `table`."""

    def for_op_types(op_types: str) -> Callable[[_Function], _Function]:
        def register(function: _Function) -> _Function:
            table.update(dict.fromkeys(op_types.split(), function))
            return function

        return register

    return for_op_types
