"""The layers that Keras records for operations on tensors."""

from tfcy._formats.keras.layers.operations import keras_ops

__all__ = ["keras_ops"]
