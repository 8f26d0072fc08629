"""Models that tfcy holds and runs itself, and hands to TensorFlow only if something needs that.

A start that finds everything in the cache takes `opening`, `blueprint`, `weights`, `context` and
`choice`. The modules that parse, analyse and compile a graph are imported on first need.
"""
