"""`Spill`: keeps weights exactly in a file, while programs hold them in lower precision.

Saving, freezing and a session still need those values, and the model's own files may have changed.
"""

from __future__ import annotations

import os
import weakref
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tfcy._ir.constant import Array, Constant


class Spill:
    """A temporary file without a name. It lasts until no constant reads from it."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._size = 0

    def move_out(self, constant: Constant) -> None:
        """Make a constant read from the file. It stays in memory if that cannot be written."""
        if is_spilled(constant):
            return
        array = constant.read()
        with suppress(OSError), open(self._opened(), "wb", closefd=False) as file:
            file.seek(self._size)
            file.write(array.reshape(-1).data)
            file.flush()
            constant.read = _Place(self, self._size, array.dtype, array.shape)
            self._size += array.nbytes

    def read_into(self, array: Array, offset: int) -> None:
        """Read without moving the file's position, which threads and forked processes share."""
        rest = array.reshape(-1).view(np.uint8).data
        while rest:
            if not (count := os.preadv(self._opened(), [rest], offset)):
                raise OSError("the temporary file with the model's float32 weights is cut short")
            rest, offset = rest[count:], offset + count

    def _opened(self) -> int:
        if self._descriptor is None:
            import tempfile  # which a start in float32 need not wait for

            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor).atexit = False
        return self._descriptor


@dataclass
class _Place:
    spill: Spill
    offset: int
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]

    def __call__(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        self.spill.read_into(array, self.offset)
        return array


def is_spilled(constant: Constant) -> bool:
    return isinstance(constant.read, _Place)
