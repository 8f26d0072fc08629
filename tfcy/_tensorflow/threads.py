"""Sets the sizes of a session's thread pools.

By default, TensorFlow gives every session the pools, and so the counts, of the first.
"""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from tfcy._platform.cpus import visible_cpus
from tfcy._platform.environment import temporary_default

_Engine = TypeVar("_Engine")

_PRIVATE_POOLS = "TF_OVERRIDE_GLOBAL_THREADPOOL"

_lock = threading.Lock()
_started = False  # whether tfcy has made TensorFlow create its first device
# The size of the intra-op pool that all sessions share. It is 0 if that is not known, and None if
# each session has a pool of its own.
_shared_pool_size: int | None = None


def configure(config: Any, intra_op_threads: int, inter_op_threads: int) -> None:
    """Put the thread counts into a ConfigProto."""
    config.intra_op_parallelism_threads = intra_op_threads
    config.inter_op_parallelism_threads = inter_op_threads
    if os.environ.get("TF_NUM_INTEROP_THREADS", "").startswith("-"):
        # That would put every run on the calling thread, where timeouts are ignored.
        config.inter_op_parallelism_threads = config.inter_op_parallelism_threads or 1
    if config.inter_op_parallelism_threads:
        config.use_per_session_threads = True


def first_engine(make: Callable[[], _Engine], wanted: int) -> _Engine:
    """Return `make()`, a session's first engine, with `wanted` intra-op threads if possible.

    Warn if an earlier session has fixed another number. A `wanted` of 0 accepts any.
    """
    global _started, _shared_pool_size
    with _lock:
        # TensorFlow reads the variable once, when the process makes its first device.
        if wanted and not _started:
            with temporary_default(_PRIVATE_POOLS, "1") as asked_for_private:
                engine = make()
        else:
            asked_for_private = False
            engine = make()
        if not _started and not _private_by_environment():
            if "tensorflow" in sys.modules:  # it may have made a device before tfcy did
                _shared_pool_size = 0
            elif not asked_for_private:
                _shared_pool_size = wanted or _default_size()
        _started = True
    if wanted and _shared_pool_size not in (None, wanted):
        warnings.warn(
            f"intra_op_threads={wanted} may have no effect: the first TensorFlow session or op in "
            "this process fixed the size of a pool that all share. Give the first session a count "
            f"too, or start Python with {_PRIVATE_POOLS}=1, and each will have a pool of its own.",
            RuntimeWarning,
            stacklevel=4,
        )
    return engine


def note_default_pool() -> None:
    """Record that something other than a session is about to start the intra-op pool."""
    global _started, _shared_pool_size
    with _lock:
        if not _started and not _private_by_environment():
            _shared_pool_size = 0 if "tensorflow" in sys.modules else _default_size()
        _started = True


def _private_by_environment() -> bool:
    return os.environ.get(_PRIVATE_POOLS, "").lower() in ("1", "true")


def _default_size() -> int:
    """Return the size that TensorFlow gives an intra-op pool when a session names none."""
    from_environment = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    if from_environment.isdigit() and int(from_environment):
        return int(from_environment)
    return visible_cpus()
