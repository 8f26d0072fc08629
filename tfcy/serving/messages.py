"""TensorFlow Serving's protobuf messages, in the same private pool as `tfcy.protos`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2

from tfcy import protos

PACKAGE = "tensorflow.serving"
POOL = protos._pool()

for _file in descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("_descriptors.pb").read_bytes()
).file:
    POOL.Add(_file)


def __getattr__(name: str) -> Any:
    try:
        descriptor = POOL.FindMessageTypeByName(f"{PACKAGE}.{name}")
    except KeyError:
        raise AttributeError(name) from None
    return globals().setdefault(name, protos._class_for(descriptor))
