"""Keeps Python's garbage collector from walking a large graph again and again while it grows."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 2
_usual = 10  # the threshold for full collections that was in force last


@contextmanager
def full_collections_postponed() -> Iterator[None]:
    """Let only young objects be collected during a block that makes many nodes.

    Full collections would free none of the nodes, and take over a third of the time. The setting is
    the whole process's, so if blocks overlap, the first one ends it.
    """
    global _usual
    young, middle, full = gc.get_threshold()
    if full == _NEVER:
        yield
        return
    _usual = full
    try:
        gc.set_threshold(young, middle, _NEVER)
        yield
    finally:
        _resume()


def _resume() -> None:
    young, middle, full = gc.get_threshold()
    if full == _NEVER:
        gc.set_threshold(young, middle, _usual)


# The thread that would end a block does not exist in a child.
os.register_at_fork(after_in_child=_resume)
