"""Converts a signature's values to and from JSON, in TensorFlow Serving's notation."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._messages import list_names
from tfcy._tensor import Tensor
from tfcy._values.composite import RaggedValue, SparseSpec, SparseValue
from tfcy._values.convert import plain_numbers
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.specs import TensorSpec

MAX_NESTING = 64  # This is NumPy's highest rank.


def parse(data: bytes, parse_float: Callable[[str], Any] | None = None) -> Any:
    """Parse JSON, and refuse an object that has a key twice."""
    try:
        return json.loads(data, object_pairs_hook=_without_duplicates, parse_float=parse_float)
    except RecursionError:
        raise InvalidArgumentError("the JSON is nested too deeply") from None
    except ValueError as error:
        raise InvalidArgumentError(f"invalid JSON: {error}") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key[:100]!r} appears twice in one object")
            seen.add(key)
    return mapping


def is_named(item: object) -> bool:
    """Tell whether an item is an object of named values, and not one binary value."""
    return isinstance(item, dict) and item.keys() != {"b64"}


def rows_to_columns(rows: list[Any]) -> dict[str, list[Any]]:
    """Turn objects that all have the same keys into one object of lists."""
    for i, row in enumerate(rows):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            got = list_names(row) if isinstance(row, dict) else "no names"
            raise InvalidArgumentError(f"row {i} has {got}, but row 0 has {list_names(rows[0])}")
    return {key: [row[key] for row in rows] for key in rows[0]}


def decode_all(
    columns: Mapping[str, Any], specs: Mapping[str, TensorSpec], may_hold_bools: bool = True
) -> dict[str, Any]:
    """Decode the values that have a spec, and leave the others for the call to refuse."""
    decoded = dict(columns)
    for key, spec in specs.items():
        if key in columns:
            try:
                decoded[key] = decode(columns[key], spec, may_hold_bools)
            except InvalidArgumentError as error:
                raise _in_context(error, f"input {key!r}") from None
    return decoded


def decode(item: Any, spec: TensorSpec, may_hold_bools: bool = True) -> Any:
    """Convert parsed JSON to a value for an input.

    If the text is known to have no true or false, `may_hold_bools=False` saves a search for them.
    """
    if type(spec) is not TensorSpec and is_named(item):
        kind = SparseValue if isinstance(spec, SparseSpec) else RaggedValue
        if item.keys() != set(kind._fields):
            raise InvalidArgumentError(f"expected an object with {list_names(kind._fields)}")
        return kind(**{**item, "values": decode(item["values"], spec)})
    dtype = spec.dtype
    if type(item) is np.ndarray and dtype.char in "fd":
        return item
    if dtype.hasobject:
        item = with_bytes(item)
    elif may_hold_bools and dtype != np.bool_ and holds_bools(item):
        raise InvalidArgumentError(f"expected dtype {dtypes._name(dtype)}, got true or false")
    elif dtype.char in "fd":
        try:
            if (array := dtypes._read_array(item)).dtype.char == "d":
                return array  # The call narrows it faster, in compiled code.
        except ValueError:
            pass  # `Tensor` raises a better error below.
    try:
        return Tensor(item, dtype).numpy()
    except InvalidArgumentError as error:
        raise InvalidArgumentError(error.message.removeprefix("Tensor: ")) from None


def holds_bools(item: Any) -> bool:
    """Tell whether nested lists hold a bool. NumPy would read [1, true] as two numbers."""
    level = [[item]]
    while level:
        kinds = {kind for row in level for kind in set(map(type, row))}
        if bool in kinds:
            return True
        if list not in kinds:
            break
        level = [part for row in level for part in row if type(part) is list]
    return False


def with_bytes(item: Any, depth: int = 0) -> Any:
    """Replace each {"b64": "..."} in nested lists by its bytes."""
    if isinstance(item, list) and depth < MAX_NESTING:
        return [part if type(part) is str else with_bytes(part, depth + 1) for part in item]
    return decode_binary(item) if isinstance(item, dict) else item


def decode_binary(item: dict[str, Any]) -> bytes:
    text = item.get("b64")
    if len(item) != 1 or not isinstance(text, str):
        raise InvalidArgumentError('expected a string or {"b64": "..."}, got another object')
    text = text.translate(dict.fromkeys(b" \t\n\r\f\v"))
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", True)
    except ValueError as error:
        raise InvalidArgumentError(f"invalid base64: {error}") from None


def encode(value: Any, binary: bool = False) -> Any:
    """Convert an output to what `json.dumps` takes.

    A string is written as base64 if `binary` is set, or if it is not UTF-8.
    """
    if isinstance(value, tuple):  # It is sparse or ragged.
        return {key: encode(part, binary) for key, part in value._asdict().items()}  # type: ignore[attr-defined]
    if value.dtype.char in "fdil?":
        return value.tolist()
    if value.dtype.kind == "c":
        raise InvalidArgumentError("JSON has no complex numbers")
    if value.dtype != dtypes.string:
        return plain_numbers(value).tolist()
    texts = np.empty(value.size, object)
    texts[:] = [_encode_string(item, binary) for item in value.flat]
    return texts.reshape(value.shape).tolist()


def _encode_string(item: bytes, binary: bool) -> Any:
    if not binary:
        try:
            return item.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(item).decode()}
