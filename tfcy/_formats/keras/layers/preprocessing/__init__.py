"""Layers that prepare text, categories, numbers, images and audio."""

from tfcy._formats.keras.layers.preprocessing import (
    audio,
    categories,
    composites,
    contrast,
    images,
    lookups,
    numbers,
    text,
)

__all__ = ["audio", "categories", "composites", "contrast", "images", "lookups", "numbers", "text"]
