"""The definitions of the registered ops."""

from __future__ import annotations

from typing import Any

from tfcy import protos
from tfcy._libtf.graph import GraphHandle
from tfcy.errors import NotFoundError

_op_defs: dict[str, Any] = {}


def registered_op(op_type: str) -> Any:
    """Return the OpDef of a registered op, or None."""
    if op_type not in _op_defs:
        try:
            _op_defs[op_type] = protos.OpDef.FromString(GraphHandle().op_def(op_type))
        except NotFoundError:
            return None  # not remembered, since a library may still bring it
    return _op_defs[op_type]
