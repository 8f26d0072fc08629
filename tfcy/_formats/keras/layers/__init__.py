"""One function for each type of layer. Importing a module enters its functions in `LAYER_TYPES`."""

from tfcy._formats.keras.layers import feedforward, operations, preprocessing, sequences

__all__ = ["feedforward", "operations", "preprocessing", "sequences"]
