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


def write_with_main_op(graph, folder, main_op):
    """Write a SavedModel from `x` to `y`, which runs `main_op` when it is loaded."""
    signature = {"inputs": {"x": {"name": "x:0"}}, "outputs": {"y": {"name": "y:0"}}}
    meta = {
        "meta_info_def": {"tags": ["serve"]},
        "graph_def": graph.graph_def,
        "signature_def": {"serving_default": signature},
        "collection_def": {"saved_model_main_op": {"node_list": {"value": [main_op]}}},
    }
    model = tfcy.protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def variable_graph():
    """Return the graph of `y = x * a + b`, where two variables differ only in their containers."""
    graph, shape = Frozen(), {"shape": {"dim": [{"size": 2}]}}
    for name in "ab":
        where = {"shared_name": {"s": b"v"}, "container": {"s": name.encode()}}
        graph.op(name, "VarHandleOp", dtype="f4", shape=shape, **where)
        graph.op(f"read_{name}", "ReadVariableOp", name, dtype="f4")
    graph.op("product", "Mul", graph.input("x", "f4", [None, 2]), "read_a", T="f4")
    graph.op("y", "AddV2", "product", "read_b", T="f4")
    sizes, three = graph.constant("sizes", np.int32([2])), graph.constant("three", np.float32(3))
    graph.op(
        "set_a",
        "AssignVariableOp",
        "a",
        graph.op("threes", "Fill", sizes, three, T="f4"),
        dtype="f4",
    )
    graph.op(
        "set_b", "AssignVariableOp", "b", graph.constant("values", np.float32([1, 2])), dtype="f4"
    )
    return graph
