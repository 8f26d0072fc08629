"""Thread counts. Left alone, TensorFlow gives every session the counts of the first."""

from __future__ import annotations

import numbers
import os
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from tfcy._platform.cpus import visible_cpus
from tfcy.errors import InvalidArgumentError

_Engine = TypeVar("_Engine")

MAX_THREADS = 4096  # TensorFlow aborts when it cannot start a thread
_PRIVATE_POOLS = "TF_OVERRIDE_GLOBAL_THREADPOOL"

_lock = threading.Lock()
_started = False
_shared_pool_size: int | None = None  # None: each session has an intra-op pool of its own


def configure(config: Any, intra_op_threads: int | None, inter_op_threads: int | None) -> None:
    """Put the counts into a ConfigProto."""
    for name, count in (("intra_op", intra_op_threads), ("inter_op", inter_op_threads)):
        field = f"{name}_parallelism_threads"
        count = max(getattr(config, field), 0) if count is None else count
        if not isinstance(count, numbers.Integral) or not 0 <= int(count) <= MAX_THREADS:
            raise InvalidArgumentError(
                f"{name}_threads must be an integer from 0 (the default) to {MAX_THREADS}, "
                f"got {count!r}"
            )
        setattr(config, field, int(count))
    if os.environ.get("TF_NUM_INTEROP_THREADS", "").startswith("-"):
        # That would put every run on the calling thread, where timeouts are ignored.
        config.inter_op_parallelism_threads = config.inter_op_parallelism_threads or 1
    if config.inter_op_parallelism_threads:
        config.use_per_session_threads = True


def first_engine(make: Callable[[], _Engine], wanted: int) -> _Engine:
    """Make a session's first engine, with the intra-op threads it asks for or with a warning."""
    global _started, _shared_pool_size
    with _lock:
        # TensorFlow reads the variable once, when the process makes its first device.
        ask_for_private = wanted and not _started and _PRIVATE_POOLS not in os.environ
        private = _private_by_environment()
        if ask_for_private:
            os.environ[_PRIVATE_POOLS] = "1"
        try:
            engine = make()
        finally:
            if ask_for_private:
                del os.environ[_PRIVATE_POOLS]
        if not _started and not private:
            if "tensorflow" in sys.modules:  # which may have made a device before us
                _shared_pool_size = 0
            elif not ask_for_private:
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
    from_environment = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    if from_environment.isdigit() and int(from_environment):
        return int(from_environment)
    return visible_cpus()
