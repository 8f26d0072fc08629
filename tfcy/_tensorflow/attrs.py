"""Converts op attributes between Python values and `AttrValue` messages."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy._messages import list_names
from tfcy._tensor import Tensor
from tfcy._tensorflow.graph import Node
from tfcy._values import tensor_protos
from tfcy.errors import InvalidArgumentError, _in_context

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type"}
_PYTHON_TYPES: dict[str, Any] = {
    "string": (str, bytes),
    "int": numbers.Integral,
    "float": numbers.Real,
    "bool": (bool, np.bool_),
    "func": str,
}


def is_attr_value(value: object) -> bool:
    return getattr(getattr(value, "DESCRIPTOR", None), "name", None) == "AttrValue"


def encode_all(op_def: Any, attrs: Mapping[str, Any]) -> dict[str, bytes | Tensor]:
    """Return the attributes of one op in the form that `GraphHandle.add_node` takes."""
    types = {attr.name: attr.type for attr in op_def.attr}
    encoded: dict[str, bytes | Tensor] = {}
    for name, value in attrs.items():
        if name not in types and not (str(name).startswith("_") and is_attr_value(value)):
            raise InvalidArgumentError(
                f"unknown attribute {name!r}; the op has {list_names(types)}"
            )
        try:
            if types.get(name) == "tensor" and not is_attr_value(value):
                encoded[name] = Tensor(value, _const_dtype(op_def, attrs))
            else:
                encoded[name] = encode(value, types.get(name, "")).SerializeToString()
        except InvalidArgumentError as error:
            raise _in_context(error, f"attribute {name!r}") from None
    value = encoded.get("value")
    if op_def.name == "Const" and isinstance(value, Tensor):
        encoded["dtype"] = encode(value.dtype, "type").SerializeToString()
    return encoded


def _const_dtype(op_def: Any, attrs: Mapping[str, Any]) -> Any:
    dtype: Any = attrs.get("dtype") if op_def.name == "Const" else None
    return dtypes._from_code(dtype.type) if is_attr_value(dtype) else dtype


def encode(value: Any, attr_type: str) -> Any:
    """Return `value` as an AttrValue of the type that an OpDef names, such as 'list(int)'."""
    if is_attr_value(value):
        return protos._parse(value, "AttrValue")
    attr = protos.AttrValue()
    if not attr_type.startswith("list("):
        if attr_type in _FIELDS:
            setattr(attr, _FIELDS[attr_type], _scalar(value, attr_type))
        else:
            _fill(getattr(attr, attr_type), value, attr_type)
        return attr

    item_type = attr_type[len("list(") : -1]
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidArgumentError(f"expected a {attr_type}, got {type(value).__name__}")
    attr.list.SetInParent()
    for item in value:
        if item_type in _FIELDS:
            getattr(attr.list, _FIELDS[item_type]).append(_scalar(item, item_type))
        else:
            _fill(getattr(attr.list, item_type).add(), item, item_type)
    return attr


def _check_type(value: object, attr_type: str) -> None:
    if not isinstance(value, _PYTHON_TYPES[attr_type]):
        raise InvalidArgumentError(f"expected a value of type {attr_type}, got {value!r}")


def _scalar(value: Any, attr_type: str) -> Any:
    if attr_type == "type":
        return dtypes._to_code(value)
    _check_type(value, attr_type)
    if attr_type == "string":
        return value if isinstance(value, bytes) else value.encode("utf-8", "surrogateescape")
    if attr_type == "int" and not -(2**63) <= value < 2**63:
        raise InvalidArgumentError("the integer overflows int64")
    return {"int": int, "float": float, "bool": bool}[attr_type](value)


def _fill(message: Any, value: Any, attr_type: str) -> None:
    """Write a shape, a tensor or a function's name into its message."""
    if attr_type == "shape":
        specs.shape_to_proto(specs.as_shape(value), message)
    elif attr_type == "tensor":
        tensor_protos.encode(Tensor(value).numpy(), message)
    elif hasattr(value, "SerializeToString"):
        message.MergeFromString(protos._serialize(value, "NameAttrList"))
    else:
        _check_type(value, attr_type)
        message.name = value


def decode(node: Node, name: str) -> Any:
    """Return an attribute of a live op as Python values."""
    attr = protos.AttrValue.FromString(node.attr(name))
    if dtypes._NAMES.get(attr.tensor.dtype) in ("resource", "variant"):
        raise InvalidArgumentError("a resource or variant tensor has no value outside a graph")
    return to_python(attr)


def to_python(attr: Any) -> Any:
    """Return an AttrValue as Python values, as `tf.Operation.get_attr` does."""
    field = attr.WhichOneof("value")
    if field is None:
        return None
    if field != "list":
        return _item_to_python(field, getattr(attr, field))
    return [
        _item_to_python(descriptor.name, item)
        for descriptor, items in attr.list.ListFields()
        for item in items
    ]


def _item_to_python(field: str, item: Any) -> Any:
    if field == "type":
        return dtypes._from_code(item) if item else None
    if field == "shape":
        return specs.shape_from_proto(item)
    if field == "tensor":
        return tensor_protos.decode(item).copy()
    return item
