"""The rewrites of primitives. Each changes a `Draft` in place, and `pipeline` gives their order."""
