"""Layers that prepare text, categories, numbers, images and audio."""
