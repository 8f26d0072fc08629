"""Reads Keras's files, without Keras, as a graph of TensorFlow's ops and its variables' values.

| Module | Does |
|---|---|
| `graph` | `Tensor`, and the functions that add ops, variables and loops to the graph |
| `ops` | common operations on tensors, each of which works out its shape |
| `layer` | `Layer`, through which a layer's function reads its arguments and declares its weights |
| `layers/` | one function for each type of layer |
"""
