"""Proves that each row of a run's results depends on the same row of its inputs alone.

`tracer` follows the batch axis through the primitives that ops decompose into. `ops` adds rules for
ops that have no decomposition, and `proof` walks a graph with its control flow.
"""
