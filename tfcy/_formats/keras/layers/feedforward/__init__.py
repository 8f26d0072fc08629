"""Dense, convolutional, pooling, reshaping, merging and normalizing layers, and activations."""

from tfcy._formats.keras.layers.feedforward import activations, convolutions, dense

__all__ = ["activations", "convolutions", "dense"]
