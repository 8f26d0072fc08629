"""Writes frozen graphs without TensorFlow."""

import numpy as np

import tfcy
from tfcy import dtypes, specs
from tfcy._values import tensor_protos


class Frozen:
    """A GraphDef that grows by one op at a time. Each method returns the new op's name."""

    def __init__(self):
        self.graph_def = tfcy.protos.GraphDef(versions={"producer": 1900})

    def op(self, name, op_type, *inputs, **attrs):
        """Add an op. An attribute is a dtype, or else the fields of an AttrValue."""
        node = self.graph_def.node.add(name=name, op=op_type, input=inputs)
        for key, value in attrs.items():
            fields = value if isinstance(value, dict) else {"type": _code(value)}
            node.attr[key].CopyFrom(tfcy.protos.AttrValue(**fields))
        return name

    def input(self, name, dtype, shape):
        self.op(name, "Placeholder", dtype=dtype)
        specs.shape_to_proto(shape, self.graph_def.node[-1].attr["shape"].shape)
        return name

    def constant(self, name, array):
        self.op(name, "Const", dtype=array.dtype)
        tensor_protos.encode(np.asarray(array), self.graph_def.node[-1].attr["value"].tensor)
        return name

    def write(self, path):
        path.write_bytes(self.graph_def.SerializeToString())
        return path


def _code(dtype):
    return dtypes._to_code(np.dtype(dtype))


def lookup_weights(seed=0):
    random = np.random.default_rng(seed)
    return random.random((500, 300), np.float32), random.random((300, 70), np.float32)


def lookup_graph(seed=0, scale=2):
    """Return the graph of `y = table[ids] @ matrix * scale`."""
    graph, (table, matrix) = Frozen(), lookup_weights(seed)
    operands = graph.constant("table", table), graph.input("ids", "i4", [None])
    axis = graph.constant("axis", np.int32(0))
    graph.op("rows", "GatherV2", *operands, axis, Tparams="f4", Tindices="i4", Taxis="i4")
    graph.op("product", "MatMul", "rows", graph.constant("matrix", matrix), T="f4")
    graph.op("y", "Mul", "product", graph.constant("scale", np.float32(scale)), T="f4")
    return graph


def check_lookup(model, seed=0, scale=2):
    table, matrix = lookup_weights(seed)
    ids = np.int32([3, 499, 3])
    np.testing.assert_allclose(model(ids)["y"], table[ids] @ matrix * scale, rtol=1e-5)
