"""Recurrent layers, their wrappers, attention and masks."""
