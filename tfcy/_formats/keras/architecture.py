"""Parses the JSON in which Keras describes a model."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._formats import content
from tfcy._formats.keras import limits
from tfcy.errors import DataLossError, OpError

_TOO_DEEP = f"is nested more than {limits.MAX_DEPTH} deep"


def parse_json(data: bytes | str, subject: str) -> dict[str, Any]:
    text = content.as_text(data) if isinstance(data, bytes) else data
    try:
        value = json.loads(text or "")
    except RecursionError:
        raise DataLossError(f"{subject} {_TOO_DEEP}") from None
    except ValueError as error:
        raise DataLossError(f"{subject} is truncated, or is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise DataLossError(f"{subject} is not what Keras writes")
    return value


def decoded(description: dict[str, Any]) -> dict[str, Any]:
    """Put Python's values in place of the dicts that stand for tuples, slices, arrays and bytes.

    Tuples become lists, except among the arguments of calls, where the two index differently.
    """
    try:
        return {key: _decoded(item, list, 1) for key, item in description.items()}
    except OpError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise DataLossError(f"its architecture has a malformed value ({error!r:.200})") from None


def _decoded(value: Any, as_tuple: type, depth: int) -> Any:
    if depth > limits.MAX_DEPTH:
        raise DataLossError(f"its architecture {_TOO_DEEP}")
    if isinstance(value, list):
        return [_decoded(item, as_tuple, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    value = {
        key: _decoded(item, tuple if key == "inbound_nodes" else as_tuple, depth + 1)
        for key, item in value.items()
    }
    fields = value.get("config", value)
    match value.get("class_name"):
        case "__tuple__" if isinstance(fields, list):
            return as_tuple(fields)
        case "__tuple__":
            return as_tuple(fields["value" if "value" in fields else "items"])
        case "TensorShape":
            return fields["items"]
        case "__slice__":
            return slice(fields["start"], fields["stop"], fields["step"])
        case "__ellipsis__":
            return ...
        case "__bytes__":
            return fields["value"].encode()
        case "__numpy__" | "__tensor__":
            return _array(fields["value"], fields["dtype"])
    is_old_array = value.keys() == {"type", "value"} and value["type"] == "ndarray"
    return value["value"] if is_old_array else value


def _array(items: Any, dtype: str) -> Any:
    is_text = dtype.startswith(("str", "bytes", "object"))
    return np.array(items, object if is_text else dtypes.as_dtype(dtype))
