"""Rules for images and volumes."""

from tfcy._compiler.rules.vision import (  # noqa: F401 (their rules)
    boxes,
    colors,
    convolutions,
    moving,
    pools,
    ratios,
    resizing,
)
