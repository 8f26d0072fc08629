"""The primitives, each as one class. `builder.py` lists their inputs and parameters."""

from tfcy._compiler.primitives import (  # noqa: F401 (they register their classes)
    bucketize,
    columns,
    concat,
    ends,
    gather,
    loop,
    map,
    pad,
    product,
    rows,
    views,
    window,
)
from tfcy._compiler.primitives.base import PRIMITIVES

__all__ = ["PRIMITIVES"]
