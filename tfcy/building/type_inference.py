"""Works out the attributes that an op's inputs imply, and the dtype of each input."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from tfcy import dtypes, protos
from tfcy._messages import list_names
from tfcy._tensor import Tensor
from tfcy._tensorflow.eager import Handle
from tfcy._values.convert import as_array, check_cast
from tfcy.errors import InvalidArgumentError, _in_context
from tfcy.graph import Output

# What plain Python values become when nothing else decides, in order, as in TensorFlow.
_FOR_PYTHON_VALUES = [
    dtypes._CODES[name]
    for name in ("bool", "int32", "int64", "float32", "float64", "complex128", "string")
]
_PYTHON_TYPES = (list, tuple, range, bool, int, float, complex, bytes, str)


class Argument(NamedTuple):
    """One input tensor of a call. `label` names it in errors, and `code` is its dtype's, or 0."""

    label: str
    value: Any
    code: int


def is_list(arg: Any) -> bool:
    return bool(arg.number_attr or arg.type_list_attr)


def infer_types(op_def: Any, values: list[Any], attrs: dict[str, Any]) -> list[list[Argument]]:
    """Return the tensors of each input argument, and add what they imply to `attrs`."""
    definitions = {attr.name: attr for attr in op_def.attr}
    args = list(op_def.input_arg)
    groups = [_arguments_of(arg, value, attrs) for arg, value in zip(args, values, strict=True)]

    sharing: dict[str, list[Argument]] = defaultdict(list)
    for arg, group in zip(args, groups, strict=True):
        if arg.type_attr:
            sharing[arg.type_attr] += group
        elif arg.type_list_attr and arg.type_list_attr not in attrs:
            definition = definitions[arg.type_list_attr]
            attrs[definition.name] = [
                dtypes._from_code(_common_code([i], definition)) for i in group
            ]
    for name, items in sharing.items():
        if name not in attrs:
            attrs[name] = dtypes._from_code(_common_code(items, definitions[name]))

    arguments = []
    for arg, group in zip(args, groups, strict=True):
        if arg.type_list_attr:
            codes = [dtypes._to_code(dtype) for dtype in attrs[arg.type_list_attr]]
        else:
            codes = [arg.type or dtypes._to_code(attrs[arg.type_attr])] * len(group)
        if len(codes) != len(group):
            raise InvalidArgumentError(
                f"input {arg.name!r}: expected {len(codes)} tensors, got {len(group)}"
            )
        arguments.append([_with_code(item, code) for item, code in zip(group, codes, strict=True)])
    return arguments


def default_dtype(value: Any) -> np.dtype[Any]:
    """Return the dtype that a value has when no op says otherwise."""
    anything = protos.OpDef.AttrDef(name="dtype")
    return dtypes._from_code(_common_code([_argument("the value", value)], anything))


def _arguments_of(arg: Any, value: Any, attrs: dict[str, Any]) -> list[Argument]:
    """Return the tensors of one input, and note a list's length in `attrs`."""
    label = f"input {arg.name!r}"
    if not is_list(arg):
        return [_argument(label, value)]
    if not isinstance(value, list | tuple):
        raise InvalidArgumentError(f"{label}: expected a list, got {type(value).__name__}")
    if arg.number_attr and attrs.setdefault(arg.number_attr, len(value)) != len(value):
        raise InvalidArgumentError(
            f"{label}: expected {attrs[arg.number_attr]} tensors, got {len(value)}"
        )
    return [_argument(f"{label}[{i}]", item) for i, item in enumerate(value)]


def _argument(label: str, value: Any) -> Argument:
    """Wrap a value with the code of its own dtype, or 0 if it is a plain Python value."""
    if type(value) in _PYTHON_TYPES and not _holds_arrays(value):
        return Argument(label, value, 0)
    try:
        if not hasattr(value, "dtype") or not isinstance(value.dtype, np.dtype):
            value = as_array(value, None)
        return Argument(label, value, dtypes._to_code(value.dtype))
    except InvalidArgumentError as error:
        raise _in_context(error, label) from None


def _holds_arrays(value: Any) -> bool:
    """Tell whether a nested list begins with NumPy's numbers, whose dtype it then keeps."""
    for _ in range(64):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
    return isinstance(value, np.ndarray | np.number) and value.dtype.kind not in "OSUT"


def _has_fixed_dtype(item: Argument) -> bool:
    """Tell whether it is an op's result, which is never cast. Other values are, as feeds are."""
    return isinstance(item.value, Output | Tensor | Handle)


def _with_code(item: Argument, code: int) -> Argument:
    """Give an argument the dtype that the op expects, or raise if it cannot be cast."""
    if not _has_fixed_dtype(item) and dtypes._NAMES.get(code) in ("resource", "variant"):
        raise InvalidArgumentError(
            f"{item.label}: expected a {dtypes._NAMES[code]}, got {type(item.value).__name__}"
        )
    if _has_fixed_dtype(item) and item.code != code:
        raise InvalidArgumentError(
            f"{item.label}: expected dtype {dtypes._NAMES[code]}, got {dtypes._NAMES[item.code]}"
        )
    return item._replace(code=code)


def _candidates(items: list[Argument], definition: Any) -> list[int]:
    """List the dtypes to try for arguments that share a type attribute, the best first."""
    for item in items:
        if _has_fixed_dtype(item):
            return [item.code]
    allowed = list(definition.allowed_values.list.type)
    default = [definition.default_value.type] if definition.default_value.type else []
    if of_arrays := [item.code for item in items if item.code]:
        if accepted := [code for code in of_arrays if not allowed or code in allowed]:
            return accepted
        # An array is cast to another type of its kind only if the op does not take its own.
        kinds = {dtypes._from_code(code).kind for code in of_arrays}
        usual = [code for code in default + _FOR_PYTHON_VALUES if code in allowed]
        return [code for code in usual if dtypes._from_code(code).kind in kinds]
    if all(isinstance(item.value, list | tuple) and not item.value for item in items):
        default.append(dtypes._CODES["float32"])
    return default + _FOR_PYTHON_VALUES + allowed


def _common_code(items: list[Argument], definition: Any) -> int:
    """Return the dtype for arguments that share the type attribute `definition`."""
    allowed = list(definition.allowed_values.list.type)
    candidates = _candidates(items, definition)
    for code in candidates:
        if (not allowed or code in allowed) and all(_fits(item, code) for item in items):
            return code
    if candidates and (not allowed or candidates[0] in allowed) and any(i.code for i in items):
        return candidates[0]  # converting will say which input does not fit, and why
    got = [dtypes._NAMES[item.code] if item.code else type(item.value).__name__ for item in items]
    wanted = "numbers, bools or strings of one kind, in a regular array"
    if allowed:
        names = list_names(dtypes._NAMES.get(code, code) for code in allowed)
        wanted = f"values whose dtype {definition.name!r} is one of {names}"
    labels = ", ".join(item.label for item in items)
    raise InvalidArgumentError(f"{labels}: expected {wanted}, got {', '.join(got)}")


def _fits(item: Argument, code: int) -> bool:
    """Tell whether an argument has this dtype, or can be cast to it."""
    if item.code == code or _has_fixed_dtype(item):
        return item.code == code
    dtype = dtypes._from_code(code)
    try:
        if dtype == dtypes.string or isinstance(item.value, bytes):
            Tensor(item.value, dtype)
            return dtype == dtypes.string
        check_cast(as_array(item.value, dtype), dtype)
    except InvalidArgumentError:
        return False
    return True
