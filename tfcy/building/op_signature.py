"""The name, the signature and the docstring of an op's Python function."""

from __future__ import annotations

import copy
import inspect
import keyword
import re
from typing import Any

from tfcy import dtypes
from tfcy._tensorflow import attrs as _attrs
from tfcy.errors import OpError


def snake_case(op_type: str) -> str:
    """Name an op as TensorFlow's Python package does: Conv2DBackprop is conv2d_backprop."""
    joined = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^>_])(?=[A-Z][a-z])", "_", op_type)
    return identifier(joined.replace(">", "_").lower())


def identifier(name: str) -> str:
    """Return a parameter's name, with an underscore after a keyword or after 'name'."""
    return f"{name}_" if keyword.iskeyword(name) or name == "name" else name


def python_signature(op_def: Any) -> inspect.Signature:
    """Return inputs, attributes and `name`, and by keyword the attributes that inputs imply."""
    inferred = {
        name
        for arg in op_def.input_arg
        for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)
    }
    explicit = [attr for attr in op_def.attr if attr.name not in inferred]
    required = [*op_def.input_arg, *(a for a in explicit if not a.HasField("default_value"))]
    optional = [attr for attr in explicit if attr.HasField("default_value")]
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    by_name = inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [
            *(inspect.Parameter(identifier(item.name), positional) for item in required),
            *(
                inspect.Parameter(identifier(attr.name), positional, default=_default(attr))
                for attr in optional
            ),
            inspect.Parameter("name", positional, default=None),
            *(
                inspect.Parameter(identifier(attr.name), by_name, default=None)
                for attr in op_def.attr
                if attr.name in inferred
            ),
        ]
    )


def _default(attr: Any) -> Any:
    try:
        return copy.copy(_attrs.to_python(attr.default_value))  # an array would hold its tensor
    except OpError:  # it is an empty tensor or an unknown dtype; None selects the default too
        return None


def describe(op_def: Any) -> str:
    """Return the docstring of an op's function."""

    def listed(args: Any) -> str:
        kinds = (
            arg.type_attr or arg.type_list_attr or dtypes._NAMES.get(arg.type, "?") for arg in args
        )
        return ", ".join(f"{arg.name}: {kind}" for arg, kind in zip(args, kinds, strict=True))

    heading = f"{op_def.name}({listed(op_def.input_arg)}) -> ({listed(op_def.output_arg)})"
    attrs = "\n".join(map(_describe_attr, op_def.attr))
    return "\n\n".join(filter(None, (heading, attrs, op_def.summary, op_def.description)))


def _describe_attr(attr: Any) -> str:
    allowed = attr.allowed_values.list
    choices = [dtypes._NAMES.get(code, "?") for code in allowed.type]
    choices += [repr(text.decode(errors="replace")) for text in allowed.s]
    text = f"{attr.name}: {attr.type}"
    if choices:
        text += f", one of {', '.join(choices)}"
    return text
