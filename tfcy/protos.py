"""TensorFlow's protobuf messages, such as `GraphDef`, `ConfigProto` and `RunOptions`.

They live in a pool of their own, so they never clash with those of TensorFlow's Python package.
The two kinds have the same wire format, and tfcy accepts either.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tfcy._platform.locks import ForkSafeLock
from tfcy.errors import InvalidArgumentError

_DESCRIPTORS = Path(__file__).with_name("_descriptors.pb")
_lock = ForkSafeLock()
_descriptor_pool: Any = None
_classes: dict[str, Any] = {}


def _pool() -> Any:
    """Return the private descriptor pool, which the first use fills."""
    global _descriptor_pool
    with _lock:
        if _descriptor_pool is None:
            from google.protobuf import descriptor_pb2, descriptor_pool

            pool = descriptor_pool.DescriptorPool()
            data = _DESCRIPTORS.read_bytes()
            for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
                pool.Add(file)
            _descriptor_pool = pool
    return _descriptor_pool


def __getattr__(name: str) -> Any:
    if not name[:1].isupper():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        descriptor = _pool().FindMessageTypeByName(f"tensorflow.{name}")
    except KeyError:
        raise AttributeError(f"TensorFlow has no message {name!r} that tfcy knows") from None
    return globals().setdefault(name, _class_for(descriptor))


def _class_for(descriptor: Any) -> Any:
    """Return the class of a message, with its nested classes as attributes.

    The classes of its fields are made now too, and kept. protobuf would make each on demand and let
    it be collected, and it crashes if two threads make the same one. In pure-Python protobuf,
    `GetMessageClass` leaves out nested classes.
    """
    with _lock:
        made: dict[str, Any] = {}
        cls = _make_class(descriptor, made)
        _classes.update(made)  # all at once, so that a forked child finds none half made
        return cls


def _make_class(descriptor: Any, made: dict[str, Any]) -> Any:
    from google.protobuf import message_factory

    cls = _classes.get(descriptor.full_name) or made.get(descriptor.full_name)
    if cls is None:
        cls = made[descriptor.full_name] = message_factory.GetMessageClass(descriptor)
        for field in descriptor.fields:
            if field.message_type is not None:
                _make_class(field.message_type, made)
        for nested in descriptor.nested_types:
            setattr(cls, nested.name, _make_class(nested, made))
    return cls


def __dir__() -> list[str]:
    from google.protobuf import descriptor_pb2

    files = descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS.read_bytes()).file
    return sorted(
        m.name for file in files if file.package == "tensorflow" for m in file.message_type
    )


def _serialize(value: Any, message_name: str) -> bytes:
    """Return the bytes of an argument that should be a message of this name."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    actual = getattr(getattr(value, "DESCRIPTOR", None), "name", message_name)
    if not hasattr(value, "SerializeToString") or actual != message_name:
        raise InvalidArgumentError(
            f"expected a {message_name} or its bytes, got {type(value).__name__}"
        )
    return bytes(value.SerializeToString())


def _parse(value: Any, message_name: str) -> Any:
    """Return a copy of an argument that should be a message of this name. None is an empty one."""
    from google.protobuf.message import DecodeError

    cls = globals().get(message_name) or __getattr__(message_name)
    try:
        return cls() if value is None else cls.FromString(_serialize(value, message_name))
    except (DecodeError, UnicodeDecodeError):  # Pure-Python protobuf raises the second.
        raise InvalidArgumentError(f"the bytes are not a serialized {message_name}") from None
