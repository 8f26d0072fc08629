"""`register_op`."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from tfcy._ir.registry import registered_op
from tfcy._libtf import registry
from tfcy.building import bound_op, dispatch
from tfcy.errors import AlreadyExistsError, InvalidArgumentError
from tfcy.library import runtime_info

_lock = threading.Lock()
_REHEARSAL = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
folder, library, definition = json.load(sys.stdin)
sys.path.insert(0, folder)
from tfcy.library import load_runtime
from tfcy._libtf import registry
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
    """Define an op for the life of the process, in the words of REGISTER_OP, such as 'x: T'.

    Graphs can then hold it, with outputs of unknown shape. Running it takes a library's kernel.
    """
    groups = [[item] if isinstance(item, str) else list(item) for item in (inputs, outputs, attrs)]
    if not all(isinstance(text, str) for group in ([name], *groups) for text in group):
        raise InvalidArgumentError("an op's name, inputs, outputs and attributes must be strings")
    definition = name, groups[0], groups[1], groups[2], bool(is_stateful)
    with _lock:
        if registered_op(name) is not None:
            raise AlreadyExistsError(f"the op {name!r} is registered already")
        _rehearse(name, definition)
        registry.register_op(*definition)
        bound_op.declared_only.add(name)
    return dispatch.registered(name)


def _rehearse(name: str, definition: object) -> None:
    """TensorFlow aborts on a malformed definition, so another process meets it first."""
    given = json.dumps([str(Path(__file__).parents[2]), runtime_info().path, definition])
    done = subprocess.run(
        [sys.executable, "-c", _REHEARSAL], input=given.encode(), capture_output=True, check=False
    )
    if done.returncode:
        printed = done.stderr.decode(errors="replace").strip()
        reason = re.search(r"(?:INVALID_ARGUMENT|InvalidArgumentError): (.*)", printed)
        raise InvalidArgumentError(
            f"cannot register the op {name!r}: {reason[1] if reason else printed[-500:]}"
        )
