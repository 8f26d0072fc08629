"""Convolutional layers."""

from __future__ import annotations

from tfcy._formats.keras.layers.feedforward.windows import convolve

__all__ = ["convolve"]
