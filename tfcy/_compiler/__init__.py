"""Turns a graph into programs for tfcy's own kernels. `pipeline` lists the stages in order."""
