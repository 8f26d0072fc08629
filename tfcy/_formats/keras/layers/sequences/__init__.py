"""Recurrent layers, their wrappers, attention and masks."""

from tfcy._formats.keras.layers.sequences import (
    attention,
    cells,
    masks,
    multi_head,
    recurrent,
    wrappers,
)

__all__ = ["attention", "cells", "masks", "multi_head", "recurrent", "wrappers"]
