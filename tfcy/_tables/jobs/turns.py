"""Makes jobs that write to one folder take turns, so that each sees all that the other wrote."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfcy._tables.formats import paths


@contextmanager
def taking_turn(folder: Path, warn: Callable[[str], None]) -> Iterator[None]:
    """Make a folder, and wait until no other job writes to it.

    Jobs on `out/day=1` and `out/day=2` run side by side, but not beside one on `out`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    folder = paths.normal(folder)
    table = paths.above_partitions(folder)
    with ExitStack() as stack:
        for path in (*reversed(folder.parents), folder):
            if path.is_relative_to(table):
                with suppress(OSError):  # Some network file systems have no locks.
                    kind = fcntl.LOCK_EX if path == folder else fcntl.LOCK_SH
                    stack.enter_context(_locked(path, kind, warn))
        yield


@contextmanager
def _locked(folder: Path, kind: int, warn: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            warn(f"waiting for another job that writes to {folder}")
            fcntl.flock(descriptor, kind)
        # Closing would not free the lock if the process has forked in the meantime.
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield
