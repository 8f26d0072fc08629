"""Checks an op's attributes against its definition."""

from __future__ import annotations

import math
from typing import Any

from tfcy import dtypes
from tfcy._ir.constant import Constant
from tfcy._values import tensor_protos
from tfcy.errors import InvalidArgumentError

# The field of an AttrValue, or of its list, that holds each kind of attribute.
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_FIELDS |= {kind: kind for kind in ("type", "shape", "tensor", "func")}
_MAX_RANK = 254
_MAX_ELEMENTS = 2**63 - 1
_HANDLES = (dtypes._CODES["resource"], dtypes._CODES["variant"])
_STRING = dtypes._CODES["string"]
REFERENCE = dtypes._REFERENCE_OFFSET
"""What a reference adds to the code of its dtype."""


def type_name(code: int) -> str:
    name = dtypes._NAMES.get(code % REFERENCE, f"the dtype number {code % REFERENCE}")
    return f"a reference to {name}" if code > REFERENCE else name


def check_attribute(definition: Any, value: Any) -> None:
    """Raise unless an AttrValue has the kind, the size and the values that its AttrDef allows."""
    subject = f"its attribute {definition.name!r}"
    items = _items(definition.type, value)
    if items is None:
        raise InvalidArgumentError(f"{subject} must be of the kind {definition.type}")
    is_list = definition.type.startswith("list(")
    if definition.has_minimum and (len(items) if is_list else items[0]) < definition.minimum:
        wanted = f"{definition.minimum} items" if is_list else definition.minimum
        found = f"has {len(items)}" if is_list else f"is {items[0]}"
        raise InvalidArgumentError(f"{subject} {found}, and the minimum is {wanted}")
    kind = definition.type.removeprefix("list(").removesuffix(")")
    allowed = definition.allowed_values.list
    for item in items:
        if kind == "type" and item not in dtypes._NAMES:
            raise InvalidArgumentError(f"{subject} is {item}, which is not the number of a dtype")
        if kind == "type" and allowed.type and item not in allowed.type:
            choices = ", ".join(map(type_name, allowed.type))
            raise InvalidArgumentError(f"{subject} is {type_name(item)}, not one of {choices}")
        if kind == "string" and allowed.s and item not in allowed.s:
            found, *others = (repr(text.decode(errors="replace")) for text in (item, *allowed.s))
            raise InvalidArgumentError(f"{subject} is {found}, not one of {', '.join(others)}")
        if kind == "shape":
            sizes = [dim.size for dim in item.dim]
            if not _is_shape(sizes, -1) or (sizes and item.unknown_rank):
                raise InvalidArgumentError(f"{subject} is {sizes}, which is not a valid shape")


def _items(kind: str, value: Any) -> list[Any] | None:
    """Return what an AttrValue holds, as a list, or None if it is of another kind."""
    if isinstance(value, Constant):
        return [value] if kind == "tensor" else None
    field = _FIELDS[kind.removeprefix("list(").removesuffix(")")]
    held = value.WhichOneof("value")
    if not kind.startswith("list("):
        return [getattr(value, field)] if held == field else None
    # Early versions of TensorFlow wrote an empty list as no value at all.
    if held not in (None, "list") or any(f.name != field for f, _ in value.list.ListFields()):
        return None
    return list(getattr(value.list, field))


def _is_shape(sizes: list[int], least: int) -> bool:
    if not sizes:
        return True
    return len(sizes) <= _MAX_RANK and min(sizes) >= least and math.prod(sizes) <= _MAX_ELEMENTS


def check_constant(value: Any, code: int) -> None:
    """Raise unless the `value` of a `Const` is a whole tensor of the dtype with this code."""
    if isinstance(value, Constant):
        own = dtypes._to_code(value.dtype)
    elif value is not None and value.HasField("tensor"):
        own = value.tensor.dtype
    else:
        raise InvalidArgumentError("its attribute 'value' must be a tensor")
    if own != code:
        raise InvalidArgumentError(f"its dtype is {type_name(code)}, but it holds {type_name(own)}")
    if not isinstance(value, Constant):
        _check_elements(value.tensor)


def _check_elements(tensor: Any) -> None:
    shape = tensor.tensor_shape
    sizes = [dim.size for dim in shape.dim]
    if shape.unknown_rank or not _is_shape(sizes, 0):
        raise InvalidArgumentError(f"its tensor's shape {sizes} is not known, or not valid")
    # Values in a dtype's own field always fit: the last is repeated, and a surplus is ignored.
    length, count = len(tensor.tensor_content), math.prod(sizes)
    if not length or not count or tensor.dtype in _HANDLES:
        return
    if tensor.dtype == _STRING:
        tensor_protos.decode(tensor)
    elif length != (wanted := count * dtypes._from_code(tensor.dtype).itemsize):
        raise InvalidArgumentError(
            f"its tensor has {length} bytes, but {type_name(tensor.dtype)} of shape "
            f"{tuple(sizes)} takes {wanted}"
        )
