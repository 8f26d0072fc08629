"""TensorFlow's writer of event files, made to report what it loses.

That writer ignores failed writes, as on a full disk. So each event is counted as it is handed over,
also inside a traced function, and a flush counts those that have arrived in the file.
"""

from __future__ import annotations

import errno
import os
import resource
import struct
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfcy import raw_ops as raw
from tfcy._ir.passes.scoping import ANONYMOUS
from tfcy.building import scopes
from tfcy.building.variables import Variable
from tfcy.errors import OpError, WriteError

_LENGTH = struct.Struct("<Q")
_FRAMING_BYTES = 16  # a record's length, and a checksum each of that and of its data
_creating = threading.Lock()  # TensorFlow does not tell the name of a new file


class EventFile:
    def __init__(self, folder: Path, max_queue: int, flush_millis: int, suffix: str) -> None:
        pattern = f"events.out.tfevents.*.{os.getpid()}.*"
        with scopes.lifted(), _creating:
            before = set(folder.glob(pattern))
            self._handle = raw.SummaryWriter(shared_name=ANONYMOUS)
            raw.CreateSummaryFileWriter(
                self._handle, bytes(folder), max_queue, flush_millis, suffix
            )
            self._handed_over = Variable(np.int64(1), trainable=False)  # a version comes first
            self._path = max(set(folder.glob(pattern)) - before)
        self._stream = self._path.open("rb", buffering=0)
        self._arrived = self._end_of_arrived = 0
        self._counting = threading.Lock()

    def write(self, op: Callable[..., Any], *arguments: object) -> None:
        """Call an op that takes the writer first, and writes one event."""
        written = op(self._handle, *arguments)
        with scopes.control_dependencies([] if written is None else [written]):
            raw.AssignAddVariableOp(self._handed_over.handle, np.int64(1))

    def flush(self) -> None:
        """Inside a function, what is lost shows in the next flush outside one."""
        if not scopes.executing_eagerly():
            raw.FlushSummaryWriter(self._handle)
            return
        expected = int(self._handed_over.numpy())
        raw.FlushSummaryWriter(self._handle)
        if (lost := expected - self._count_arrived()) > 0:
            size = os.fstat(self._stream.fileno()).st_size
            is_at_limit = size == resource.getrlimit(resource.RLIMIT_FSIZE)[0]
            cause = os.strerror(errno.EFBIG if is_at_limit else errno.ENOSPC)
            raise WriteError(f"{lost} of the summaries are not in {str(self._path)!r}; {cause}")

    def close(self) -> None:
        with scopes.lifted(), self._stream:
            try:
                self.flush()
            finally:
                raw.CloseSummaryWriter(self._handle)

    def close_quietly(self) -> None:
        """Close it where there is no caller to raise to."""
        try:
            self.close()
        except WriteError as error:
            warnings.warn(error.message, RuntimeWarning, stacklevel=1)
        except OpError:  # as in a forked child, which must leave the file alone
            pass

    def _count_arrived(self) -> int:
        """Count whole records. After a torn one, the lengths lead past the end of the file."""
        file = self._stream.fileno()
        size = os.fstat(file).st_size
        with self._counting:
            while self._end_of_arrived + _FRAMING_BYTES <= size:
                [length] = _LENGTH.unpack(os.pread(file, _LENGTH.size, self._end_of_arrived))
                if (end := self._end_of_arrived + _FRAMING_BYTES + length) > size:
                    break
                self._arrived, self._end_of_arrived = self._arrived + 1, end
            return self._arrived
