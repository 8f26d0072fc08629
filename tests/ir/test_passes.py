"""Each pass, alone."""

import numpy as np
from google.protobuf import text_format

from tfcy import protos
from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.ends import Input
from tfcy._compiler.values import FLOAT, INT32, object_array
from tfcy._ir.constant import Constant
from tfcy._ir.graph import Graph
from tfcy._ir.node import in_order
from tfcy._ir.passes.assertions import simplify_assertions
from tfcy._ir.passes.constants import Freezer
from tfcy._ir.passes.inlining import inline_calls
from tfcy._ir.passes.pruning import prune
from tfcy._ir.passes.scoping import add_scope
from tfcy._ir.symbols import symbol

LIBRARY = """
library {
  function {
    signature { name: "two" input_arg { name: "x" type: DT_FLOAT }
                output_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "neg" op: "Neg" input: "x" } node_def { name: "exp" op: "Exp" input: "x" }
    ret { key: "a" value: "neg:y:0" } ret { key: "b" value: "exp:y:0" }
  }
  function {
    signature { name: "second" input_arg { name: "x" type: DT_FLOAT }
        output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "both" op: "two" input: "x" }
    ret { key: "y" value: "both:b:0" }
  }
  function {
    signature { name: "read" input_arg { name: "h" type: DT_RESOURCE }
        output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "r" op: "ReadVariableOp" input: "h" }
    ret { key: "y" value: "r:value:0" }
  }
  function { signature { name: "nothing" input_arg { name: "c" type: DT_BOOL } } }
  function {
    signature { name: "complain" input_arg { name: "c" type: DT_BOOL } }
    node_def { name: "fail" op: "Assert" input: "c" }
  }
}
"""
CALL = 'node { name: "x" op: "Placeholder" } node { name: "call" op: "second" input: "x" }'


def parse(text):
    return Graph(text_format.Parse(text + LIBRARY, protos.GraphDef()))


def ops_behind(node):
    return [other.op for other in in_order([node]) if other.op not in ("Identity", "NoOp")]


def test_inlining_leaves_an_output_only_what_it_needs():
    graph = parse(CALL)
    renamed = inline_calls(graph)
    assert ops_behind(graph.node(renamed["call:0"])) == ["Placeholder", "Exp"]
    assert graph.node("call").op == "IdentityN"


def test_pruning():
    graph = parse(CALL + 'node { name: "other" op: "Neg" input: "x" }')
    assert list(graph.pruned(["call:0"]).functions) == ["second", "two"]
    prune(graph, [graph.node("other")])
    assert list(graph.nodes) == ["x", "other"]
    assert graph.node("x").successors() == [graph.node("other")]


def test_scoping_renames_ops_and_functions_alike():
    graph = parse(CALL)
    add_scope(graph, "s")
    written = graph.to_proto()
    assert (written.node[1].op, written.node[1].input) == ("s_second", ["s/x"])
    second = written.library.function[1]
    assert (second.signature.name, second.node_def[0].op) == ("s_second", "s_two")
    assert second.ret["y"] == "both:b:0"


def test_freezing_passes_the_value_into_a_copy_of_the_function():
    graph = parse("""
        node { name: "v" op: "VarHandleOp" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "call" op: "PartitionedCall" input: "v"
            attr { key: "f" value { func { name: "read" } } }
               attr { key: "Tin" value { list { type: DT_RESOURCE } } } }
        node { name: "w" op: "VarHandleOp" }
        node { name: "write" op: "AssignVariableOp" input: "w" input: "call" }
    """)
    freezer = Freezer(graph)
    assert [freezer.is_only_read(graph.node(name)) for name in "vw"] == [True, False]
    freezer.freeze(graph.node("v"), Constant.from_array(np.ones(2, np.float32)))
    *_, original, _, _, copy = graph.to_proto().library.function
    assert graph.node("call").attr("f").func.name == copy.signature.name
    assert (copy.node_def[0].op, copy.ret["y"]) == ("Identity", "r:output:0")
    assert original.node_def[0].op == "ReadVariableOp"


def test_a_guarded_assertion_becomes_its_condition():
    graph = parse("""
        node { name: "c" op: "Placeholder" } node { name: "text" op: "StringFormat" }
        node { name: "plain" op: "Assert" input: "c" input: "text" }
        node { name: "guard" op: "If" input: "c" input: "c"
               attr { key: "then_branch" value { func { name: "nothing" } } }
               attr { key: "else_branch" value { func { name: "complain" } } } }
        node { name: "end" op: "NoOp" input: "^guard" input: "^plain" }
    """)
    simplify_assertions(graph)
    assert ops_behind(graph.node("end")) == ["Placeholder", "Assert", "Assert"]


def test_the_builder_folds_shapes_and_merges_duplicates():
    b, n = Builder(), symbol("n")
    shape = b.from_known(object_array([n, 6], (2,)), INT32)
    assert b.reduce("multiply", b.map("add", shape, 1), [0]).known.tolist() == [n * 7 + 7]
    x = b.add(Input(0), (), FLOAT, (n,))
    assert b.map("multiply", x, 2) is b.map("multiply", x, 2)
    assert b.map("multiply", x, 2) is not b.map("multiply", x, 3)
