"""Dense, convolutional, pooling, reshaping, merging and normalizing layers, and activations."""

from tfcy._formats.keras.layers.feedforward import (
    activations,
    applications,
    convolutions,
    dense,
    locally_connected,
    merging,
    normalization,
    pooling,
    regularization,
    reshaping,
)

__all__ = [
    "activations",
    "applications",
    "convolutions",
    "dense",
    "locally_connected",
    "merging",
    "normalization",
    "pooling",
    "regularization",
    "reshaping",
]
