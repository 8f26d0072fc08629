"""What happens when a graph cannot be compiled."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TypeVar

from tfcy._compiler.refusals import Unsupported
from tfcy.errors import OpError

_Made = TypeVar("_Made")


def attempt(compile_graph: Callable[[], _Made], backend: str) -> _Made | str:
    """Return what `compile_graph` makes, or the reason why the graph is left to TensorFlow."""
    try:
        return compile_graph()
    except (Unsupported, OpError, MemoryError) as reason:
        return str(reason) or "there was no memory for it"
    except Exception as error:
        if backend == "compiled":
            raise
        reason_text = f"the compiler failed, which is a fault of tfcy's: {error!r}"
        warnings.warn(f"{reason_text}; TensorFlow runs the graph", RuntimeWarning, stacklevel=2)
        return reason_text
