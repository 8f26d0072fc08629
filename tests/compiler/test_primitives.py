"""Primitives as objects, and that a new one needs no change outside its own class."""

import numpy as np
import pytest

import tfcy
from tests.backends.support import compiled, plain_session
from tests.compiler.support import interpret, interpreter_of, reader_of
from tests.support import const, invalid, op, placeholder
from tfcy import ops
from tfcy._compiler.pipeline import compile_excerpt
from tfcy._compiler.primitives.base import Primitive, inputs_of
from tfcy._compiler.primitives.columns import Columns
from tfcy._compiler.primitives.map import Map
from tfcy._compiler.primitives.products.product import product_step
from tfcy._compiler.primitives.views import Slice, matrices_of
from tfcy._compiler.rules.table import RULES
from tfcy._cpu.program import Kernels, chosen_instruction_set
from tfcy._ir.verdict import RowStatus


def test_primitives_are_equal_if_their_classes_and_parameters_are():
    assert len({Map("add"), Map(operation="add"), Map("or"), Columns("add")}) == 3
    assert repr(Slice((0,), steps=(2,))) == "Slice(starts=(0,), steps=(2,))"
    with pytest.raises(AttributeError, match="cannot be changed"):
        Map("add").operation = "or"


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), (("a", "b"), {}), ((), {"x": 1}), (("a",), {"operation": "b"})]
)
def test_a_primitive_takes_exactly_its_parameters(values, named):
    with pytest.raises(TypeError, match=r"Map takes exactly the fields \['operation'\]"):
        Map(*values, **named)


class Dense(Primitive):
    """A product that the compiler has never heard of."""

    has_epilogue = True
    packed_inputs = (1,)

    def row_map(self, inputs, position, shape):
        return {} if position else {0: 0}

    def evaluate(self, call, node):
        return np.matmul(*inputs_of(call, node))

    def lower(self, emitter, node):
        (x, packed), result = node.inputs, emitter.new(node.output())
        emitter.compute(
            product_step(emitter, result, matrices_of(emitter, x), emitter.layouts[packed])
        )
        return result


def test_a_new_primitive_is_packed_fused_proven_and_interpreted(monkeypatch):
    def rule(b, node, x, y):
        return b.add(Dense(), [x, y], x.dtype, (x.shape[0], y.shape[1]))

    monkeypatch.setitem(RULES, "MatMul", rule)
    values, matrix = np.float32([[1, 2, 3], [4, -5, 6]]), np.float32([[1, 0], [2, 1], [0, -1]])
    with tfcy.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 3])
        y = op("Relu", op("MatMul", x, ops.constant(matrix)))
    expected = np.maximum(values @ matrix, 0).tolist()
    assert compiled([y], [x])(values)[0].tolist() == expected
    assert interpret(interpreter_of([y], [x]), values)[0].tolist() == expected
    step = tfcy.Session(graph).make_callable([y], [x])
    assert step._plan.merge_check._decide(()).status is RowStatus.INDEPENDENT
    kernels = Kernels(chosen_instruction_set())
    [program] = compile_excerpt(reader_of([y], [x])(), [x.shape], kernels, 1)[0].programs
    assert [*program.steps.values()] == [("product", ["MatMul", "Relu"], "float32")]


def test_the_patches_of_a_transposed_convolution_have_the_taps_of_their_phase():
    random = np.random.default_rng(0)
    images, kernel = (np.float32(random.integers(-4, 5, s)) for s in [(1, 3, 3, 2), (3, 3, 2, 2)])
    x = placeholder(graph := tfcy.Graph(), shape=images.shape)
    operands = const(graph, [1, 6, 6, 2], "i4"), const(graph, kernel), x
    y = op("Conv2DBackpropInput", *operands, strides=[1, 2, 2, 1], padding="SAME")
    expected = plain_session(graph).run(y, {x: images}).tolist()
    assert compiled([y], [x])(images)[0].tolist() == expected
    assert interpret(interpreter_of([y], [x]), images)[0].tolist() == expected


def test_the_interpreter_takes_a_guarded_assertion_as_the_kernels_do():
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    holds = op("All", op("Less", x, const(graph, 9)), const(graph, 0, "i4"))
    fails, passes = op("Switch", holds, holds)
    ends = [op("Identity", fails, after=[op("Assert", fails, [x])]), op("Identity", passes)]
    interpreter = interpreter_of([op("Neg", x, after=[op("Merge", ends)[0].op])], [x])
    assert interpret(interpreter, np.float32([1, 2]))[0].tolist() == [-1, -2]
    with invalid("assertion failed"):
        interpret(interpreter, np.float32([1, 10]))
