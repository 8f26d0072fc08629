"""Reads Keras's files, without Keras, as a graph of TensorFlow's ops and its variables' values.

| Module | Does |
|---|---|
| `reader` | the whole way from a path to the graph and the values |
| `files`, `archives`, `hdf5` | find the architecture and the weights, within the `limits` |
| `architecture`, `nodes` | parse the description of the layers, and that of their calls |
| `networks`, `signature` | call a model's layers in order, and name its inputs and outputs |
| `stores`, `listed_store`, `tree_store` | pair the declared weights with the stored arrays |
| `graph` | `Tensor`, and the functions that add ops, variables and loops to the graph |
| `ops` | common operations on tensors, each of which works out its shape |
| `layer` | `Layer`, through which a layer's function reads its arguments and declares its weights |
| `layers/` | one function for each type of layer |
"""
