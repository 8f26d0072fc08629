"""The layers that Keras records for operations on tensors."""

from tfcy._formats.keras.layers.operations import keras_ops, tf_functions, tf_nodes

__all__ = ["keras_ops", "tf_functions", "tf_nodes"]
