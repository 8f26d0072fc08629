"""The names of ops and tensors."""

from __future__ import annotations

import re

from tfcy.errors import InvalidArgumentError

_OP_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\-/>]*")
_DEVICE_PART = re.compile(
    r"job:(\*|[A-Za-z]\w*)"
    r"|(replica|task|cpu|gpu|CPU|GPU):(\*|\d{1,9})"
    r"|device:(\*|[A-Za-z]\w*)(:(\*|\d{1,9}))?",
    re.ASCII,
)


def split_tensor_name(name: str) -> tuple[str, int | None]:
    """Split 'op:1' into the op's name and the index. A name without ':' has no index."""
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a name must be a str, got {type(name).__name__}")
    op_name, colon, index = name.partition(":")
    if not colon:
        return name, None
    if not (index.isascii() and index.isdigit() and len(index) < 10):
        raise InvalidArgumentError(f"{name!r} is not a tensor name such as 'op_name:0'")
    return op_name, int(index)


def producer_name(reference: str) -> str:
    """Return the op that an entry of `NodeDef.input` refers to."""
    return reference.removeprefix("^").partition(":")[0]


# TensorFlow adds an op with a bad name or device, and then fails every run of its graph.


def check_op_name(name: str) -> None:
    if not isinstance(name, str) or not _OP_NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{name!r} is not a valid op name: use letters, digits and '_./->', and begin with a "
            "letter, a digit or '.'"
        )


def check_device(device: str) -> None:
    root, *parts = device.split("/") if isinstance(device, str) else ["?"]
    if root or not all(map(_DEVICE_PART.fullmatch, parts)):
        raise InvalidArgumentError(f"{device!r} is not a device name such as '/device:CPU:0'")
