"""Graphs of several forms and any size, for seeing how the work of compiling them grows."""

import numpy as np

from tfcy import protos
from tfcy._compiler.pipeline import compile_excerpt
from tfcy._cpu.program import Kernels, chosen_instruction_set
from tfcy._ir.collector import full_collections_postponed
from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.graph import Graph
from tfcy._ir.validation import check_graph
from tfcy._values import tensor_protos

WIDTH = 8
FLOAT, INT, BOOL = 1, 3, 10  # the codes of these dtypes


class Writer:
    """Writes the ops of a graph or of a function. Each method returns the name of an output."""

    def __init__(self, graph_def, function=None):
        self.graph_def, self._function = graph_def, function
        self._nodes = graph_def.node if function is None else function.node_def
        self._random = np.random.default_rng(0)

    def op(self, op, *inputs, output="y", **attrs):
        """`output` is how a function refers to the op's output. `T` is float32 unless given."""
        attrs = {"T": {"type": FLOAT}, **attrs}
        node = self._nodes.add(name=f"n{len(self._nodes)}", op=op, input=inputs)
        for name, fields in attrs.items():
            if fields is not None:
                node.attr[name].CopyFrom(protos.AttrValue(**fields))
        return node.name if self._function is None else f"{node.name}:{output}:0"

    def constant(self, array):
        code = FLOAT if array.dtype == np.float32 else INT
        name = self.op("Const", output="output", T=None, dtype={"type": code})
        tensor_protos.encode(array, self._nodes[-1].attr["value"].tensor)
        return name

    def weights(self, *shape):
        return self.constant(self._random.random(shape, np.float32))

    def variable(self, *shape):
        attrs = {"T": None, "dtype": {"type": FLOAT}}
        dims = {"shape": {"dim": [{"size": size} for size in shape]}}
        name = {"s": f"v{len(self._nodes)}".encode()}
        handle = self.op("VarHandleOp", shape=dims, shared_name=name, **attrs)
        return self.op("ReadVariableOp", handle, **attrs)

    def dense(self, x, make):
        product = self.op("MatMul", x, make(WIDTH, WIDTH), output="product")
        return self.op("Tanh", self.op("BiasAdd", product, make(WIDTH), output="output"))

    def function(self, name, arguments, results, write):
        """Define a function whose body `write` makes from a writer and the arguments' names."""
        function = self.graph_def.library.function.add(signature={"name": name})
        names = [
            function.signature.input_arg.add(name=f"a{i}", type=code).name
            for i, code in enumerate(arguments)
        ]
        outputs = write(Writer(self.graph_def, function), *names)
        for i, (code, output) in enumerate(zip(results, outputs, strict=True)):
            function.ret[function.signature.output_arg.add(name=f"r{i}", type=code).name] = output
        return {"func": {"name": name}}


def chain(w, x, count):
    for i in range(count):
        x = w.op(("Tanh", "Neg")[i % 2], x)
    return [x]


def constant_layers(w, x, count):
    for _ in range(count // 5):
        x = w.dense(x, w.weights)
    return [x]


def variable_layers(w, x, count):
    for _ in range(count // 7):
        x = w.dense(x, w.variable)
    return [x]


def residual(w, x, count):
    for _ in range(count // 6):
        x = w.op("AddV2", x, w.dense(x, w.weights), output="z")
    return [x]


def many_users(w, x, count):
    shared = x = w.dense(x, w.weights)
    for _ in range(count // 2):
        x = w.op("Tanh", w.op("Mul", x, shared))
    return [x]


def many_outputs(w, x, count):
    return [w.op("Mul", x, w.weights(WIDTH)) for _ in range(count // 2)]


def wide_concat(w, x, count):
    parts = many_outputs(w, x, count)
    return [w.op("ConcatV2", *parts, w.constant(np.array(1, np.int32)), N={"i": len(parts)})]


def wide_sum(w, x, count):
    parts = many_outputs(w, x, count)
    return [w.op("AddN", *parts, N={"i": len(parts)})]


def many_calls(w, x, count):
    small = w.function("small", [FLOAT], [FLOAT], lambda inner, a: chain(inner, a, 3))
    types = {"list": {"type": [FLOAT]}}
    for _ in range(count // 4):
        x = w.op("PartitionedCall", x, T=None, f=small, Tin=types, Tout=types)
    return [x]


def loop(w, x, count):
    def with_integer(w, op, i, number):
        return w.op(op, i, w.constant(np.array(number, np.int32)), output="z", T={"type": INT})

    def condition(w, x, i):
        return [with_integer(w, "Less", i, 3)]

    def body(w, x, i):
        return [*residual(w, x, count), with_integer(w, "AddV2", i, 1)]

    types = [FLOAT, INT]
    functions = {
        "cond": w.function(f"condition_of_{x}", types, [BOOL], condition),
        "body": w.function(f"body_of_{x}", types, types, body),
    }
    start = w.constant(np.array(0, np.int32))
    return [w.op("While", x, start, T={"list": {"type": types}}, **functions)]


def many_loops(w, x, count):
    for _ in range(count // 12):
        [x] = loop(w, x, 6)
    return [x]


FORMS = {
    "a chain of elementwise ops": chain,
    "dense layers with constants": constant_layers,
    "dense layers with variables": variable_layers,
    "a residual stack": residual,
    "one value with many users": many_users,
    "many outputs": many_outputs,
    "a wide concatenation": wide_concat,
    "a wide sum": wide_sum,
    "many small calls": many_calls,
    "a long loop body": loop,
    "many small loops": many_loops,
}


def written(form, count):
    """Return a GraphDef of about `count` ops, the name of its input, and those of its outputs."""
    w = Writer(protos.GraphDef())
    x = w.op("Placeholder", T=None, dtype={"type": FLOAT})
    return w.graph_def, x, form(w, x, count)


@full_collections_postponed()
def compile_graph(graph_def, x, outputs):
    """Read, check and compile a graph. Compiling includes inlining and the proof about rows."""
    graph = Graph(graph_def)
    check_graph(graph, graph)
    for node in graph:
        node.key = node.name
    feed = graph.value(x)
    feed.dtype = np.dtype(np.float32)
    feed.producer.become(FEED)
    excerpt = Excerpt(graph, [feed], list(map(graph.value, outputs)), [])
    return compile_excerpt(excerpt, [(None, WIDTH)], Kernels(chosen_instruction_set()), 2)
