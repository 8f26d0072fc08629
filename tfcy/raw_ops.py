"""Every op that the library has registered, under its own name: `raw_ops.AddV2(x=a, y=b)`.

Each function has its `OpDef` as the attribute `op_def`. tfcy checks dtypes and attributes, but the
kernels are TensorFlow's, and some abort the process on values that they do not expect.
"""

from __future__ import annotations

import typing  # 'Any' is also the name of an op

from tfcy import protos
from tfcy._messages import NamedItems
from tfcy._tensorflow import registry, runtime
from tfcy.building import dispatch
from tfcy.building.registration import register_op

__all__ = ["op_defs", "register_op"]


def op_defs() -> typing.Mapping[str, typing.Any]:
    """Return the definition of every registered op.

    Returns
    -------
    mapping of str to OpDef
        The definitions by op name, including those of op libraries loaded so far.

    Examples
    --------
    >>> [argument.name for argument in tfcy.raw_ops.op_defs()["AddV2"].input_arg]
    ['x', 'y']
    """
    runtime.load_for("tfcy.raw_ops")
    listed = protos.OpList.FromString(registry.all_ops()).op
    return NamedItems({op_def.name: op_def for op_def in listed}, "TensorFlow has no op")


def __dir__() -> list[str]:
    return [*__all__, *op_defs()]


def __getattr__(name: str) -> dispatch.OpFunction:
    """Look up an op on its first use, and cache it in the module."""
    if name.lstrip("_")[:1].isupper():
        try:
            return globals().setdefault(name, dispatch.registered(name))  # type: ignore[no-any-return]
        except KeyError:
            pass
    raise AttributeError(f"TensorFlow has no op {name!r}; a custom one needs tfcy.load_op_library")
