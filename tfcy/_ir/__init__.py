"""The graph as Python objects, with its analyses and its passes.

It may use `_formats` and all below that.
"""
