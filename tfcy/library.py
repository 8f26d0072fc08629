"""The TensorFlow library that this process uses."""

from __future__ import annotations

import os
from typing import NamedTuple

from tfcy._libtf import runtime


class RuntimeInfo(NamedTuple):
    version: str
    path: str
    source: str
    """How it was found: load_runtime, TFCY_LIBRARY, already loaded, wheel, conda or system."""
    missing_functions: tuple[str, ...]
    """The functions of the C API that tfcy declares and this library lacks."""


def load_runtime(path: str | os.PathLike[str] | None = None) -> RuntimeInfo:
    """Use the library at `path`: a file, its folder or its installation prefix.

    Call it before anything else, since a process can hold only one library. Without `path`, it
    does now what the first use of tfcy would do.
    """
    runtime.load(path)
    return runtime_info()


def runtime_info() -> RuntimeInfo:
    """Describe the library in use, and load it if none is."""
    return RuntimeInfo(*runtime.describe())
