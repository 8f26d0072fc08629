"""From a model's file to its `ModelDefinition`, and from there into a session.

`reading` makes the definition, with `restore_ops`, `init_ops`, `signature_inference` and
`defaults`. `importing` gives it to TensorFlow, with `missing_kernels` and `restoring`.
"""
