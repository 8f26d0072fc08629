"""Optimizers with the arithmetic of Keras's, and checkpoints in TensorFlow's format."""

from tfcy.train._checkpoint import Checkpoint, latest_checkpoint
from tfcy.train._optimizers import SGD, Adam, Optimizer

__all__ = ["SGD", "Adam", "Checkpoint", "Optimizer", "latest_checkpoint"]
