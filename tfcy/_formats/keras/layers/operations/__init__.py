"""The layers that Keras records for operations on tensors."""
