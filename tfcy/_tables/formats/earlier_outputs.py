"""Tells an earlier output that lies among the inputs from an input.

A CSV file cannot say who wrote it, and its columns prove nothing. So such an output gets a hidden
receipt beside it, with its checksum and the path of one of its inputs.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from tfcy._formats import files, identity


def record(output: Path, source: Path) -> None:
    """Write the receipt for a finished output, which was computed from `source` among others."""
    output = output.resolve()
    receipt = {
        "checksum": identity.checksum(output),
        "source": os.path.relpath(source, output.parent),
    }
    with files.replacing(_receipt_path(output)) as stream:
        stream.write(json.dumps(receipt).encode())


def source_of(path: Path) -> Path | None:
    """Return the input in a file's receipt, if the file has one and has not changed since."""
    path = path.resolve()
    try:
        receipt = json.loads(_receipt_path(path).read_bytes())
        source = Path(os.path.normpath(path.parent / receipt["source"]))
        return source if receipt["checksum"] == identity.checksum(path) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _receipt_path(output: Path) -> Path:
    return output.with_name(f".{output.name}.tfcy")
