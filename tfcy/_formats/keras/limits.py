"""How much a file may ask for. Each limit is far above what real models need."""

from __future__ import annotations

from tfcy.errors import DataLossError

MAX_EXPANSION = 100
"""How many times its own size a compressed file may expand to."""
FREE_BYTES = 256 << 20
"""What any file may expand to."""
MAX_TEXT_BYTES = 256 << 20
"""The size of an architecture, or of a vocabulary."""
MAX_DEPTH = 100
"""How deep an architecture's JSON, or HDF5's groups, may nest."""
MAX_ENTRIES = 200_000
"""The groups and arrays of an HDF5 file."""
MAX_STATE_BYTES = 4 << 30
"""The size of one state of a stateful layer, which the file does not store."""
MAX_CALLS = 50_000
"""The calls of layers in one run of a model."""


def check_expansion(expanded: int, stored: int) -> None:
    if expanded > max(FREE_BYTES, MAX_EXPANSION * stored):
        raise DataLossError(
            f"its {stored:,} bytes would expand to {expanded:,}. The limit is {MAX_EXPANSION} "
            f"times a file's size, or {FREE_BYTES >> 20} MiB if that is more"
        )
