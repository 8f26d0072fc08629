"""Finding and loading TensorFlow's library, and the owners of its handles.

It may use `_platform`, the C API's declarations, `protos` and the errors.
"""
