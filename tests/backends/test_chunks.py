"""Which programs run a large batch in chunks of rows, and that this changes no result."""

import numpy as np
import pytest

import tfcy
from tests.backends.support import assert_same_bits, compiled, plain_session
from tests.ir.test_rows import checked
from tfcy import errors, ops, specs
from tfcy._compiler.pipeline import compile_excerpt
from tfcy._cpu.program import Kernels, chosen_instruction_set
from tfcy._ir.excerpt import FEED, Excerpt
from tfcy._ir.graph import Graph

# `x` has the shape (rows, 4), `ids` has one element for each row, and `w` is a fed matrix.
IN_CHUNKS = [
    "x @ ops.ones([4, 2]) + ops.reduce_max(x, 1, True)",
    "ops.reshape(x * x, [-1])",
    "(x * x)[None]",
    "x * w[0]",
    "looped(x, lambda h: h + x)",
    "checked(looped(x, ops.negative), ops.reduce_max(ids) < 9)",
]
WHOLE = [
    "x @ w",
    "x * ops.reduce_max(w @ w, 0)",
    "ops.transpose(x * x)",
    "ops.reshape(ops.transpose(x), [-1])",
    "ops.concat([x, x], 0)",
    "x[::-1] * x",
    "x - ops.reduce_max(x, 0)",
    "x * ops.cast(ops.shape(x)[0], 'float32')",
    "ops.cumsum(ids)",
    "ops.gather(x, ids)",
    "checked(looped(x, ops.negative), ops.reduce_any(ids > 0))",
    "looped(x, lambda h: h[::-1] + x)",
]


def looped(first, body):
    return ops.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, body(h)), (0, first))[1]


def built(expression):
    kinds = {"x": ("float32", [None, 4]), "ids": ("int32", [None]), "w": ("float32", [4, 4])}
    with tfcy.Graph().as_default():
        feeds = {name: ops.placeholder(*kind) for name, kind in kinds.items()}
        names = {"ops": ops, "checked": checked, "looped": looped, **feeds}
        return eval(expression, names), list(feeds.values())


def excerpt_of(graph, fetches):
    """Return an excerpt in which all placeholders are fed, and the shapes of its feeds."""
    feeds, shapes = [], []
    for node in graph:
        node.key = node.name
        if node.op == "Placeholder":
            feeds.append(feed := node.output())
            shapes.append(specs.shape_from_proto(node.attr("shape").shape))
            feed.dtype = feed.dtype  # which stays when the attribute goes
            node.become(FEED)
    return Excerpt(graph, feeds, list(map(graph.value, fetches)), []), shapes


def values(rows=300_001):
    rng = np.random.default_rng(0)
    ids = np.zeros(rows, np.int32)
    ids[-5] = 3
    x, w = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((rows, 4), (4, 4)))
    return x, ids, w


@pytest.mark.parametrize("expression", IN_CHUNKS + WHOLE)
def test_only_independent_rows_run_in_chunks(expression):
    result, feeds = built(expression)
    excerpt, shapes = excerpt_of(Graph(result.graph.as_graph_def()), [result.name])
    programs = compile_excerpt(excerpt, shapes, Kernels(chosen_instruction_set()), 2)[0].programs
    assert bool(programs[0].code.chunk_formula) == (expression in IN_CHUNKS)
    [expected] = plain_session(result.graph).make_callable([result], feeds)(*values())
    [actual] = compiled([result], feeds)(*values())
    assert_same_bits(actual + 0, expected + 0)  # adding 0 makes -0 equal 0


def test_a_check_across_rows_fails_for_a_row_in_any_chunk():
    result, feeds = built("checked(looped(x, ops.negative), ops.reduce_max(ids) < 3)")
    with pytest.raises(errors.InvalidArgumentError):
        compiled([result], feeds)(*values())


def test_the_proof_follows_a_long_chain_of_concatenations():
    with tfcy.Graph().as_default():
        x = y = ops.placeholder("float32", [None, 1])
        for _ in range(600):
            y = ops.concat([y, x], 1)
        y = y[:, 1:]
    [actual] = compiled([y], [x])(np.ones((2, 1), np.float32))
    assert_same_bits(actual, np.ones((2, 600), np.float32))
