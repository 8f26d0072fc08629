"""The TensorFlow library that this process uses."""

from __future__ import annotations

import os
from typing import NamedTuple

from tfcy._tensorflow import locate, runtime


class RuntimeInfo(NamedTuple):
    """A description of the TensorFlow library in use, from `tfcy.runtime_info`.

    Attributes
    ----------
    version : str
        TensorFlow's version.
    path : str
        The library's file.
    source : str
        How it was found: 'load_runtime', 'TFCY_LIBRARY', 'already loaded', 'wheel', 'conda' or
        'system'.
    missing_functions : tuple of str
        The functions of the C API that tfcy declares and this library lacks.

    Examples
    --------
    >>> tfcy.runtime_info()
    RuntimeInfo(version='2...', path='...', source='...', missing_functions=(...))
    """

    version: str
    path: str
    source: str
    missing_functions: tuple[str, ...]


def load_runtime(path: str | os.PathLike[str] | None = None) -> RuntimeInfo:
    """Load a particular TensorFlow library.

    A process can hold only one, so call this before any other use of tfcy.

    Parameters
    ----------
    path : str or path-like, optional
        The library's file, its folder or its installation prefix. By default, tfcy searches for
        the library now, as it otherwise would on first use.

    Returns
    -------
    named tuple
        The description of the library, as from `runtime_info`.

    Raises
    ------
    tfcy.errors.NotFoundError
        If no library is found.
    tfcy.errors.FailedPreconditionError
        If the library cannot be loaded, or another one is loaded already.

    Examples
    --------
    >>> tfcy.load_runtime().version
    '2...'
    """
    with locate.needing_tensorflow("tfcy.load_runtime"):
        runtime.load(path)
    return runtime_info()


def runtime_info() -> RuntimeInfo:
    """Describe the TensorFlow library in use, and load it if none is loaded yet.

    Returns
    -------
    named tuple
        It has the fields `version`, `path`, `source` and `missing_functions`.

    Raises
    ------
    tfcy.errors.NotFoundError
        If no library is found.
    tfcy.errors.FailedPreconditionError
        If the library cannot be loaded.

    Examples
    --------
    >>> tfcy.runtime_info().version
    '2...'
    """
    runtime.load_for("tfcy.runtime_info")
    return RuntimeInfo(*runtime.describe())
