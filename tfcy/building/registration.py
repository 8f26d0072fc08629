"""`register_op`: defines an op from Python."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from tfcy._tensorflow import registry
from tfcy._tensorflow.op_libraries import library_op
from tfcy.building import bound_op, dispatch
from tfcy.errors import AlreadyExistsError, InvalidArgumentError
from tfcy.library import runtime_info

_lock = threading.Lock()
_CHECK_SCRIPT = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
folder, library, definition = json.load(sys.stdin)
sys.path.insert(0, folder)
from tfcy.library import load_runtime
from tfcy._tensorflow import registry
load_runtime(library)
registry.all_ops()
registry.register_op(*definition)
"""


def register_op(
    name: str,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    attrs: Iterable[str] = (),
    *,
    is_stateful: bool = False,
) -> dispatch.OpFunction:
    """Define an op for the life of the process, in the syntax of C++'s `REGISTER_OP`.

    Graphs can then hold it, with outputs of unknown shape. Running it takes a kernel from a
    library. The call takes about a second, since another process checks the definition first.

    Parameters
    ----------
    name : str
        The op's type, in camel case.
    inputs, outputs : iterable of str, default ()
        A description of each argument, such as 'x: T' or 'count: int32'.
    attrs : iterable of str, default ()
        A description of each attribute, such as 'T: type' or 'times: int = 2'.
    is_stateful : bool, default False
        Whether the op has state, so that TensorFlow must not merge or precompute its calls.

    Returns
    -------
    callable
        The op's function, which is also `tfcy.raw_ops.<name>`.

    Raises
    ------
    AlreadyExistsError
        If an op of this name is registered.
    InvalidArgumentError
        If the definition is malformed.

    Examples
    --------
    >>> register_op = tfcy.raw_ops.register_op
    >>> repeat = register_op("Repeat", ["x: T"], ["y: T"], ["T: type"])  # doctest: +SKIP
    >>> with tfcy.Graph().as_default():  # doctest: +SKIP
    ...     repeat([1, 2]).name
    'Repeat:0'
    """
    groups = [[item] if isinstance(item, str) else list(item) for item in (inputs, outputs, attrs)]
    if not all(isinstance(text, str) for group in ([name], *groups) for text in group):
        raise InvalidArgumentError("an op's name, inputs, outputs and attributes must be strings")
    definition = name, groups[0], groups[1], groups[2], bool(is_stateful)
    with _lock:
        if library_op(name) is not None:
            raise AlreadyExistsError(f"the op {name!r} is registered already")
        _check_in_subprocess(name, definition)
        registry.register_op(*definition)
        bound_op.declared_only.add(name)
    return dispatch.registered(name)


def _check_in_subprocess(name: str, definition: object) -> None:
    """Register the op in another process first, since a malformed one aborts TensorFlow."""
    given = json.dumps([str(Path(__file__).parents[2]), runtime_info().path, definition])
    done = subprocess.run(
        [sys.executable, "-c", _CHECK_SCRIPT],
        input=given.encode(),
        capture_output=True,
        check=False,
    )
    if done.returncode:
        printed = done.stderr.decode(errors="replace").strip()
        reason = re.search(r"(?:INVALID_ARGUMENT|InvalidArgumentError): (.*)", printed)
        raise InvalidArgumentError(
            f"cannot register the op {name!r}: {reason[1] if reason else printed[-500:]}"
        )
