import numpy as np
import pytest

import tfcy
from tests.support import DIGITS, assert_same, const, invalid, op, placeholder
from tfcy import errors, protos


def negation():
    x = placeholder(tfcy.Graph(), shape=[None, 3])
    return x.graph, x, op("Neg", x, name="y")


def test_looking_up_and_walking():
    graph, x, y = negation()
    last = op("NoOp", graph=graph, after=[y.op], name="last")
    assert graph.get_tensor_by_name("y:0") is y
    assert graph.get_operation_by_name("y") is y.op
    assert graph.get_operations() == [x.op, y.op, last]
    assert (y.name, y.dtype, y.shape, y.value_index) == ("y:0", np.float32, (None, 3), 0)
    assert (y.op.type, y.op.inputs, y.op.outputs, y.op.device) == ("Neg", [x], [y], "")
    assert (x.consumers(), last.control_inputs) == ([y.op], [y.op])
    assert (y.op.node_def.input, y.op.op_def.name) == (["x"], "Neg")
    assert (placeholder(graph).shape, placeholder(graph, shape=[]).shape) == (None, ())
    assert repr(y) == "<tfcy.Output 'y:0' shape=(None, 3) dtype=float32>"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("z:0", "no op named 'z'"),
        ("y:1", "has 1 output"),
        ("y:-1", "not a tensor name"),
        ("y:99999999999999999999", "not a tensor name"),
        ("y:0:0", "not a tensor name"),
        ("y", "names an op"),
        ("y\0:0", "NUL"),
        (None, "must be a str"),
    ],
)
def test_bad_tensor_names(name, words):
    with invalid(words):
        negation()[0].get_tensor_by_name(name)


def test_a_failed_look_up_is_also_a_key_error():
    with pytest.raises(KeyError, match=r"^the graph has no op named 'z'$"):
        negation()[0].get_operation_by_name("z")


def test_every_attribute_type_round_trips():
    graph = tfcy.Graph()
    attrs = {"component_types": [np.dtype("f4"), np.dtype("O")], "shapes": [(2, 3), ()]}
    attrs |= {"capacity": 2**40, "shared_name": b"a\0\xff"}
    fifo = graph.add_op("PaddingFIFOQueueV2", [], attrs)
    assert {name: fifo.get_attr(name) for name in attrs} == attrs
    x = placeholder(graph, shape=[None, 1])
    assert x.op.get_attr("shape") == (None, 1)
    assert op("LeakyRelu", x, alpha=0.5).op.get_attr("alpha") == 0.5
    assert op("Cast", x, DstT=int, Truncate=True).op.get_attr("Truncate") is True
    assert op("Squeeze", x, squeeze_dims=[1]).op.get_attr("squeeze_dims") == [1]
    assert op("Squeeze", x).op.get_attr("squeeze_dims") == []
    assert op("Bucketize", x, boundaries=[0.5]).op.get_attr("boundaries") == [0.5]
    for value in (np.arange(6).reshape(2, 3), np.array([b"a\0"], object), np.zeros((0, 2))):
        assert_same(op("Const", graph=graph, value=value).op.get_attr("value"), value)
    with invalid("no attr named 'nope'"):
        x.op.get_attr("nope")


def test_function_and_tensor_list_attributes():
    graph = tfcy.Graph.load(DIGITS)
    call = next(o for o in graph.get_operations() if o.type == "StatefulPartitionedCall")
    function = call.get_attr("f")
    for given in (function, function.name):
        again = graph.add_op(call.type, [call.inputs], {"f": given, "Tout": call.get_attr("Tout")})
        assert again.get_attr("f") == function
    listed = protos.AttrValue(list={"tensor": [{"dtype": 3, "int_val": [7]}]})
    assert graph.add_op("NoOp", [], {"_note": listed}).get_attr("_note") == [7]


def test_names_are_made_unique():
    graph, x, _ = negation()
    assert [op("Neg", x, name=n).name for n in ("y", "y", None)] == ["y_1:0", "y_2:0", "Neg:0"]
    assert graph.add_op("Neg", [x], device="/cpu:0").device == "/cpu:0"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (lambda x: ("Neg", []), "expected 1 input"),
        (lambda x: ("Neg", x), "inputs must be a list"),
        (lambda x: ("Neg", [None]), "input 'x' must be a tfcy.Output, got NoneType"),
        (lambda x: ("Neg", [[x]]), "must be a tfcy.Output, got list"),
        (lambda x: ("AddN", [x]), "must be a list"),
        (lambda x: ("AddN", [[]]), "AddN"),
        (lambda x: ("Neg", [negation()[1]]), "'x:0', belongs to another graph"),
        (lambda x: ("Neg", [x], {"nope": 1}), "unknown attribute 'nope'"),
        (lambda x: ("Neg", [x], {"T": np.int32}), "Neg"),
        (lambda x: ("Neg", [x], {}, "bad name"), "not a valid op name"),
        (lambda x: ("LeakyRelu", [x], {"alpha": "1"}), "attribute 'alpha': expected.*float"),
        (lambda x: ("Squeeze", [x], {"squeeze_dims": 1}), r"expected a list\(int\)"),
        (lambda x: ("Squeeze", [x], {"squeeze_dims": [2**63]}), "overflows"),
        (lambda x: ("Cast", [x]), "DstT"),
        (lambda x: ("Placeholder", [], {"dtype": "f4", "shape": [1] * 255}), "rank 255"),
        (lambda x: ("Placeholder", [], {"dtype": "f4", "shape": [-2]}), "negative"),
        (lambda x: ("Placeholder", [], {"dtype": "f4", "shape": [2**40] * 2}), "too large"),
        (lambda x: ("Const", [], {"dtype": "i4", "value": 1.5}), "attribute 'value'.*float64"),
        (lambda x: ("MatMul", [x, const(x.graph, np.ones((4, 4)))]), "Dimensions must be equal"),
    ],
)
def test_a_refused_op_leaves_the_graph_usable(arguments, words):
    graph, x, y = negation()
    with invalid(f"(?s)cannot add op.*{words}"):
        graph.add_op(*arguments(x))
    assert tfcy.Session(graph).run(y, {x: [[1, 2, 3]]}).tolist() == [[-1, -2, -3]]


def test_unknown_op_types_and_devices():
    graph, x, _ = negation()
    with pytest.raises(errors.NotFoundError, match="'Nope'"):
        graph.add_op("Nope")
    with invalid("not a device name"):
        graph.add_op("Neg", [x], device="/banana")
    with invalid("another graph"):
        graph.add_op("NoOp", control_inputs=[negation()[1].op])


def test_export_and_import():
    graph_def = negation()[0].as_graph_def()
    graph = tfcy.Graph()
    assert graph.import_graph_def(graph_def.SerializeToString()) is None
    assert graph.as_graph_def().node == graph_def.node
    y, x = graph.import_graph_def(graph_def, return_elements=["y:0", "x"], name="b")
    assert (y.name, x.name, x.type) == ("b/y:0", "b/x", "Placeholder")
    assert graph.import_graph_def(graph_def, return_elements=["y"])[0].name == "y_1"


def test_input_map_connects_graphs():
    graph, x, y = negation()
    [twice] = graph.import_graph_def(graph.as_graph_def(), {"x:0": y}, ["y:0"], "second")
    assert tfcy.Session(graph).run(twice, {x: [[1, 2, 3]]}).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda y: {"input_map": {"typo:0": y}}, "input_map has 'typo:0'"),
        (lambda y: {"input_map": {"x:3": y}}, "input_map has 'x:3'"),
        (lambda y: {"input_map": {"x:0": negation()[2]}}, "another graph"),
        (lambda y: {"input_map": {"x:0": np.ones(3)}}, "must be a tfcy.Output"),
        (lambda y: {"return_elements": ["typo"]}, "typo"),
        (lambda y: {"return_elements": ["y:5"]}, "5"),
        (lambda y: {"name": "bad name"}, "bad name"),
    ],
)
def test_a_refused_import_adds_nothing(options, words):
    graph, _, y = negation()
    with invalid(words):
        graph.import_graph_def(graph.as_graph_def(), **options(y))
    assert len(graph.get_operations()) == 2


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (lambda: b"", "is empty"),
        (lambda: str(negation()[0].as_graph_def()).encode(), "GraphDef in text form"),
        (lambda: (DIGITS / "saved_model.pb").read_bytes(), "is a SavedModel"),
        (
            lambda: protos.MetaGraphDef(graph_def=negation()[0].as_graph_def()).SerializeToString(),
            "is a MetaGraphDef",
        ),
        (lambda: negation()[0].as_graph_def().SerializeToString()[:-20], "truncated"),
        (lambda: "model.pb", "expected a GraphDef or its bytes, got str"),
        (lambda: protos.ConfigProto(), "got ConfigProto"),
    ],
)
def test_what_is_no_binary_graph_def(data, words):
    with invalid(words):
        tfcy.Graph().import_graph_def(data())
