"""The primitives that multiply matrices, and those that lay their operands out."""
