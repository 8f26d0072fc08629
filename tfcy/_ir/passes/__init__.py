"""Transformations of a graph. Each has one job, and may use the rest of `_ir`."""
