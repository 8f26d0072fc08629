"""The rules for images are in `vision`."""
