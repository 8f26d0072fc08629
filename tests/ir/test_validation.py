"""`check_graph` refuses what TensorFlow refuses, and what it lets through is safe to compile."""

import os
import random
from collections import Counter

import numpy as np
import pytest
from google.protobuf import text_format

import tfcy
from tests.backends.random_graphs import RandomGraph
from tests.backends.test_chunks import excerpt_of
from tests.support import SHARED_MODELS, invalid
from tfcy import errors, protos, specs
from tfcy._compiler.pipeline import compile_excerpt
from tfcy._compiler.refusals import Unsupported
from tfcy._cpu.program import Kernels, chosen_instruction_set
from tfcy._ir.graph import Graph
from tfcy._ir.validation import check_graph
from tfcy._ir.versions import upgrade


def node(name, op, *inputs, field="node", **attrs):
    listed = " ".join(f"attr {{ key: '{key}' value {{ {text} }} }}" for key, text in attrs.items())
    return f"{field} {{ name: '{name}' op: '{op}' input: {list(inputs)} {listed} }}"


def function(name="f", body=None, result="neg:y:0", dtype="DT_FLOAT"):
    body = body or node("neg", "Neg", "a", field="node_def", T=FLOAT)
    args = f"input_arg {{ name: 'a' type: DT_FLOAT }} output_arg {{ name: 'r' type: {dtype} }}"
    rest = f"{body} ret {{ key: 'r' value: '{result}' }}"
    return f"function {{ signature {{ name: '{name}' {args} }} {rest} }}"


def call(*functions, x="x", takes="DT_FLOAT", gives="DT_FLOAT"):
    types = {"Tin": f"list {{ type: {takes} }}", "Tout": f"list {{ type: {gives} }}"}
    return node("y", "PartitionedCall", x, f=NAMES_F, **types) + library(*functions)


def library(*functions):
    return f"library {{ {' '.join(functions)} }}"


def constant(tensor, dtype="type: DT_FLOAT"):
    return node("y", "Const", dtype=dtype, value=f"tensor {{ {tensor} }}")


FLOAT, INT, NAMES_F = "type: DT_FLOAT", "type: DT_INT32", "func { name: 'f' }"
INPUTS = node("x", "Placeholder", dtype=FLOAT) + node("i", "Placeholder", dtype=INT)
TWO = "tensor_shape { dim { size: 2 } }"
FAULTS = {
    "no op or function": node("y", "Nonsense"),
    "not a valid op name": node("a b", "NoOp") + node("y", "Neg", "x", T=FLOAT),
    "has 1 inputs, but takes 2": node("y", "AddV2", "x", T=FLOAT),
    "must be float32, but 'i:0' is int32": node("y", "AddV2", "x", "i", T=FLOAT),
    "must be a reference to float32": node("y", "Assign", "x", "x", T=FLOAT),
    "'x:1', which is none of": node("y", "Neg", "x:1", T=FLOAT),
    "is 'z', which is not defined": node("y", "Neg", "z", T=FLOAT),
    "uses 'z', which is not defined": node("y", "Neg", "x", "^z", T=FLOAT),
    "'T' is missing": node("y", "Neg", "x"),
    "'T' must be of the kind type": node("y", "Neg", "x", T="i: 1"),
    "'T' is int32, not one of": node("y", "Tanh", "i", T=INT),
    "is 'XY', not one of": node("y", "BiasAdd", "x", "x", T=FLOAT, data_format="s: 'XY'"),
    "is 0, and the minimum is 1": node("y", "AddN", T=FLOAT, N="i: 0"),
    "not a valid shape": node("y", "Placeholder", dtype=FLOAT, shape="shape { dim { size: -2 } }"),
    "but it holds int32": constant("dtype: DT_INT32"),
    "has 3 bytes": constant(f"dtype: DT_FLOAT {TWO} tensor_content: 'abc'"),
    "not known, or not valid": constant("dtype: DT_FLOAT tensor_shape { dim { size: -1 } }"),
    "depends on itself": node("y", "Neg", "z", T=FLOAT) + node("z", "Neg", "y", T=FLOAT),
    "removed in GraphDef version 7": node("y", "TopK", "x", T=FLOAT, k="i: 1")
    + "versions { producer: 7 }",
    "needs a reader": node("y", "Neg", "x", T=FLOAT) + "versions { min_consumer: 99999 }",
    "calls 'f', which is not defined": call(),
    r"passes \(int32\)": call(function(), x="i", takes="DT_INT32"),
    r"expects \(int32\)": call(function(), gives="DT_INT32"),
    "function 'f', the result 'r' is 'neg:z:0'": call(function(result="neg:z:0")),
    "function 'f', the op 'neg'": call(function(body=node("neg", "Neg", field="node_def", T=INT))),
    "expects one result|'g', which gives": node(
        "y", "While", "x", T="list { type: DT_FLOAT }", cond=NAMES_F, body="func { name: 'g' }"
    )
    + library(function(), function("g", dtype="DT_INT32")),
}


def parsed(text):
    return text_format.Parse(INPUTS + text, protos.GraphDef())


def imported(graph_def):
    (graph := tfcy.Graph()).import_graph_def(graph_def)
    return graph


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_and_tensorflow_refuses_it_too(message):
    graph = Graph(graph_def := parsed(FAULTS[message]))
    with invalid(message):
        check_graph(graph, graph)
    with pytest.raises(errors.OpError):  # noqa: PT012 (either step may be the one)
        session = tfcy.Session(imported(graph_def), backend="tensorflow")
        session.run("y:0", {"x:0": 1.0, "i:0": 1})


def test_only_the_given_nodes_are_checked():
    graph = Graph(parsed(call(function()) + node("unused", "Nonsense")))
    check_graph(graph, [graph.node("y"), graph.node("x")])
    with invalid("'unused'"):
        check_graph(graph, graph)


def test_real_models_pass(oracle, unusual):
    paths = [p for top in (oracle, unusual, SHARED_MODELS) for p in top.rglob("saved_model.pb")]
    checked = 0
    for path in paths:
        if path.stat().st_size < 1 << 20:
            for meta_graph in protos.SavedModel.FromString(path.read_bytes()).meta_graphs:
                if not (graph := Graph(meta_graph.graph_def)).unregistered_ops():
                    check_graph(graph, graph)
                    checked += 1
    assert checked > 20


@pytest.mark.parametrize("version", [0, 21, 22])
def test_an_old_placeholder_without_a_shape_takes_any(version):
    text = node("y", "Placeholder", dtype=FLOAT, shape="shape {}")
    upgrade(graph := Graph(graph_def := parsed(f"{text} versions {{ producer: {version} }}")))
    shape = specs.shape_from_proto(graph.node("y").attr("shape").shape)
    assert shape == imported(graph_def).get_operation_by_name("y").outputs[0].shape
    assert shape == (None if version < 22 else ())


def test_the_axes_of_an_old_reduction_may_be_a_matrix():
    axes = "dtype: DT_INT32 tensor_shape { dim { size: 1 } dim { size: 2 } } int_val: [0, 2]"
    graph_def = parsed(constant(axes, INT) + node("sum", "Sum", "x", "y", T=FLOAT))
    upgrade(graph := Graph(graph_def))
    graph.header.versions.producer = 30
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    for each in (graph_def, graph.to_proto()):
        found = tfcy.Session(imported(each), backend="tensorflow").run("sum:0", {"x:0": x})
        np.testing.assert_array_equal(found, x.sum((0, 2)))


def change_attr(attr, rng):
    match attr.WhichOneof("value") if rng.random() < 0.9 else None:
        case "type":
            attr.type = rng.choice([0, 1, 2, 3, 7, 9, 10, 20, 101])
        case "i":
            attr.i = rng.choice([-5, -1, 0, 1, 2, 3, 7, 2**40])
        case "b":
            attr.b = not attr.b
        case "s":
            attr.s = rng.choice([b"", b"SAME", b"EXPLICIT", b"NCHW", b"ab,b->", b"\xff"])
        case "list" if attr.list.i and rng.random() < 0.7:
            attr.list.i[rng.randrange(len(attr.list.i))] = rng.choice([-1, 0, 1, 2, 9])
        case "list":
            del attr.list.i[-1:], attr.list.f[-1:]
        case "shape":
            attr.shape.dim.add(size=rng.choice([-2, -1, 0, 1, 3]))
        case "tensor":
            change_tensor(attr.tensor, rng)
        case _:
            attr.f = 1


def change_tensor(tensor, rng):
    choice, dims = rng.randrange(4), tensor.tensor_shape.dim
    if choice == 0:
        tensor.tensor_content = tensor.tensor_content[:-1] or b"x"
        return
    tensor.tensor_content = b""
    for values in (tensor.int_val, tensor.int64_val):
        values[:] = [rng.choice([-7, -1, 0, 1, 2, 5]) for _ in range(3)]
    if choice == 1:
        dims.add(size=rng.choice([-1, 0, 1, 2]))
    elif choice == 2:
        del dims[-1:]


def mutate(graph_def, rng):
    victim, choice = rng.choice(graph_def.node), rng.random()
    inputs, names = victim.input, sorted(victim.attr)
    if inputs and choice < 0.05:
        del inputs[rng.randrange(len(inputs))]
    elif inputs and choice < 0.15:
        inputs[:] = rng.sample(list(inputs), len(inputs))
    elif inputs and choice < 0.45:
        source = rng.choice(graph_def.node).name
        inputs[rng.randrange(len(inputs))] = source + rng.choice(["", "", "", ":1"])
    elif names and choice < 0.5:
        del victim.attr[rng.choice(names)]
    elif names:
        change_attr(victim.attr[rng.choice(names)], rng)


def compile_mutant(graph_def, fetches):
    """Compile a GraphDef with all its placeholders fed. Return what it needed for that."""
    whole = Graph(graph_def)
    check_graph(whole, whole)
    graph = whole.pruned(fetches)
    needed = graph.to_proto()
    excerpt, shapes = excerpt_of(graph, fetches)
    check_graph(graph, graph)
    compile_excerpt(excerpt, shapes, Kernels(chosen_instruction_set()), 2)
    return needed


def test_a_mutated_graph_is_refused_or_is_one_that_tensorflow_takes():
    counts, faults = Counter(), []
    for seed in range(int(os.environ.get("TFCY_FUZZ_GRAPHS", 80))):
        built = RandomGraph(rng := random.Random(seed))
        fetches = [x.name for x in built.exact + built.rounded]
        for _ in range(10):
            mutate(graph_def := built.graph.as_graph_def(), rng)
            try:
                needed = compile_mutant(graph_def, fetches)
            except (Unsupported, errors.OpError) as error:
                counts[type(error)] += 1
                continue
            counts["compiled"] += 1
            try:
                imported(needed)
            except errors.OpError as error:
                faults.append(f"seed {seed}: {error}")
    assert not faults
    assert all(counts[kind] > 10 for kind in ("compiled", Unsupported, errors.InvalidArgumentError))
