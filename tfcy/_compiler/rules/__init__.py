"""Rewrites a graph of TensorFlow's ops as one of primitives, with symbolic shapes.

Each op has a rule, in the module for its kind. `driver.decompose` applies them.
"""
