"""Keeps one copy of each weight for all the workers of a server, in a file that is only in memory.

Each worker still loads its own models. The supervisor gives equal weights the same part of the
file, and frees a part once no worker holds it.
"""

from __future__ import annotations

import ctypes
import hashlib
import logging
import mmap
import os
import queue
import threading
import weakref
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from tfcy._ir.constant import Array
from tfcy.errors import OpError, UnavailableError
from tfcy.serving.process.channel import Channel
from tfcy.serving.process.mapping import HUGE_PAGE_BYTES, Mapping

_log = logging.getLogger("tfcy.serving")
_MIN_BYTES = 32 << 10  # Each shared weight takes whole pages, and one of a process's mappings.
_Key = tuple[bytes, int]
"""The digest and the size of a weight."""


class WeightFile:
    """The supervisor's side: the file, and which worker holds which part of it.

    An offset is never used twice. That costs nothing, since a freed part takes no memory.
    """

    def __init__(self) -> None:
        # A Python that was built for old systems, as conda's is, has no `os.memfd_create`.
        self.descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"tfcy-weights", 0)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), "cannot make the memory that the workers share")
        self._lock = threading.Lock()
        self._offsets: dict[_Key, int] = {}
        self._held: dict[object, Counter[_Key]] = {}
        self._end = 0

    def add_holder(self, holder: object) -> None:
        with self._lock:
            self._held[holder] = Counter()

    def remove_holder(self, holder: object) -> None:
        """Release all that a worker held. Its process must have ended."""
        with self._lock:
            for key in self._held.pop(holder):
                self._free_if_unused(key)

    def hold(self, holder: object, key: _Key) -> int:
        """Return the offset of a weight's part, which stays until it is released."""
        with self._lock:
            if holder not in self._held:
                raise UnavailableError("the worker has ended")
            if key not in self._offsets:
                size = key[1]
                self._end += -self._end % (HUGE_PAGE_BYTES if size >= HUGE_PAGE_BYTES else 1)
                self._offsets[key] = self._end
                self._end += _whole_pages(size)
            self._held[holder][key] += 1
            return self._offsets[key]

    def release(self, holder: object, key: _Key) -> None:
        with self._lock:
            if (held := self._held.get(holder)) is not None:
                held[key] -= 1
                if not held[key]:
                    del held[key]
                    self._free_if_unused(key)

    def _free_if_unused(self, key: _Key) -> None:
        if any(key in held for held in self._held.values()):
            return
        offset = self._offsets.pop(key)
        # A worker that failed or was killed may not have written all of it.
        size = min(key[1], os.fstat(self.descriptor).st_size - offset)
        if size > 0:
            with suppress(OSError), mmap.mmap(self.descriptor, size, offset=offset) as part:
                part.madvise(mmap.MADV_REMOVE)


class WeightSharer:
    """A worker's side. Calling it returns an equal array that lies in the file, if it can."""

    def __init__(self, descriptor: int, channel: Channel) -> None:
        self._descriptor, self._channel = descriptor, channel
        self._has_warned = False
        # An array may be freed while its thread holds the channel's lock, so another one reports.
        self._freed: queue.SimpleQueue[_Key] = queue.SimpleQueue()
        threading.Thread(target=self._report_freed, name="tfcy weights", daemon=True).start()

    def __call__(self, array: Array) -> Array:
        if array.nbytes < _MIN_BYTES or array.dtype.hasobject:
            return array
        try:
            mapping: Any = self._share(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        except (OSError, OpError) as error:
            if not self._has_warned:
                self._has_warned = True
                _log.warning("this worker keeps its own copy of some weights: %r", str(error))
            return array
        return np.frombuffer(mapping, array.dtype).reshape(array.shape)

    def _share(self, data: memoryview) -> Mapping:
        key = hashlib.sha256(data).digest(), len(data)
        offset = self._channel.call("hold", key).result()
        try:
            # Every holder writes the same bytes, so none waits for another, which might be killed.
            done = 0
            while done < len(data):
                done += os.pwrite(self._descriptor, data[done:], offset + done)
            mapping = Mapping(self._descriptor, offset, len(data))
        except BaseException:
            self._freed.put(key)
            raise
        weakref.finalize(mapping, self._freed.put, key).atexit = False
        return mapping

    def _report_freed(self) -> None:
        while True:
            self._channel.call("release", self._freed.get()).exception()


def _whole_pages(size: int) -> int:
    return size + -size % mmap.PAGESIZE
