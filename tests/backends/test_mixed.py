"""Graphs of which TensorFlow runs a part, and the compiled back end the rest."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfcy
from tests.backends.support import plain_session
from tests.support import assert_same, const, invalid, op, placeholder, resource_variable, uncovered
from tfcy import errors

RANDOM = np.random.default_rng(0)
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def layers(x, count=6, width=8):
    for _ in range(count):
        x = op(
            "Tanh", op("MatMul", x, const(x.graph, RANDOM.normal(0, width**-0.5, (width, width))))
        )
    return x


def embedded(ids):
    table = const(ids.graph, RANDOM.normal(size=(10, 8)))
    return op("GatherV2", table, ids, const(ids.graph, 0, "i4"))


def parsed(words, dtype="f4"):
    return uncovered(op("StringToNumber", uncovered(words, "parse"), out_type=dtype))


def mixed(session, fetches, feeds, **options):
    run = session.make_callable(fetches, feeds, **options)
    assert run.backend == "mixed", run.explain()
    return run


@pytest.fixture
def text_model():
    """TensorFlow parses, the kernels compute, TensorFlow passes a value on, and so on."""
    words = placeholder(tfcy.Graph(), bytes, [None], "words")
    ids = parsed(words, "i4")
    hidden = layers(embedded(ids))
    y = layers(uncovered(hidden))
    return [y, hidden, y, ids, words, uncovered(op("AsString", uncovered(op("Floor", y))))], words


def test_stages_give_tensorflows_results_and_each_is_its_own(isa, text_model):
    fetches, words = text_model
    run = mixed(tfcy.Session(words.graph), fetches, [words])
    reference = plain_session(words.graph).make_callable(fetches, [words])
    for values in (["1"], ["3", "9", "0"], []):
        results = run(values)
        assert_same(results, reference(values), **CLOSE)
        assert not np.shares_memory(results[0], results[2])
    assert "5 regions" in run.explain()
    assert re.search(r"DebugGradientIdentity \('parse'.*\): it is not covered", run.explain())


@pytest.mark.parametrize("bad", ["10", "ten"])
def test_an_error_in_any_stage_is_that_of_the_whole_graph(text_model, bad):
    fetches, words = text_model
    messages = set()
    for backend in ("auto", "tensorflow"):
        run = tfcy.Session(words.graph, backend=backend).make_callable(fetches, [words])
        with pytest.raises(errors.InvalidArgumentError) as raised:
            run([bad])
        messages.add(str(raised.value))
    assert len(messages) == 1


def test_the_graph_neither_shows_the_stages_nor_gets_them_twice(text_model):
    fetches, words = text_model
    graph, before = words.graph, words.graph.as_graph_def()
    sizes = set()
    for _ in range(3):
        mixed(tfcy.Session(graph), fetches, [words])(["1"])
        sizes.add(len(graph._handle.hidden))
    assert len(sizes) == 1
    assert graph.as_graph_def() == before
    assert [node.name for node in graph.get_operations()] == [node.name for node in before.node]


def test_a_cut_must_pay():
    words = placeholder(graph := tfcy.Graph(), bytes, [None])
    run = tfcy.Session(graph).make_callable(op("Neg", parsed(words)), [words])
    assert run.backend == "tensorflow"
    assert "no part of it is worth compiling" in run.explain()


def test_a_shape_that_tensorflow_inferred_wrongly_is_noticed():
    words = placeholder(graph := tfcy.Graph(), bytes, None)
    y = layers(parsed(words))
    run = mixed(tfcy.Session(graph), y, [words])
    assert run([["1"] * 8]).shape == (1, 8)
    for values in (["1"] * 8, [["1"] * 7], [[["1"] * 8]]):
        with pytest.raises(errors.InvalidArgumentError):
            run(values)


@pytest.fixture
def counting():
    """A graph that counts its calls, and only then computes with the count and a matrix."""
    ids = placeholder(graph := tfcy.Graph(), "i4", [None], "ids")
    (count, _), (matrix, weights) = (
        resource_variable(graph, [], "count"),
        resource_variable(graph, [8, 8]),
    )
    added = op("AssignAddVariableOp", count, const(graph, 1))
    calls = op("ReadVariableOp", count, dtype="f4", after=[added])
    y = op("Mul", op("MatMul", layers(op("Mul", embedded(ids), calls)), weights), calls)
    new = placeholder(graph, shape=[8, 8], name="new")
    set_matrix = op("AssignVariableOp", matrix, new)
    reset = op("AssignVariableOp", count, const(graph, 0))

    def start(session):
        session.run([set_matrix, reset], {new: np.eye(8)})
        return session

    return graph, start, [y, calls], ids, (set_matrix, new)


def test_a_write_happens_once_even_if_a_later_stage_fails_or_declines(counting):
    graph, start, fetches, ids, _ = counting
    ours = mixed(start(tfcy.Session(graph)), fetches, [ids])
    theirs = start(plain_session(graph)).make_callable(fetches, [ids])
    for values in ([1], [], [2, 3]):
        assert_same(ours(values), theirs(values), **CLOSE)
    with invalid(r"10 is not in \[0, 10\)"):
        ours([10])
    assert ours([1])[1] in (4, 5)  # TensorFlow does not order the look-up and the write


def test_weights_follow_other_runs_writes_but_not_each_calls_own(counting):
    graph, start, fetches, ids, (set_matrix, new) = counting
    session = start(tfcy.Session(graph))
    run = mixed(session, fetches, [ids])
    assert run([1])[0].any()
    session.run(set_matrix, {new: np.zeros((8, 8))})
    assert not run([1])[0].any()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, [[1]] * 400))
    assert run([1])[1] == 403


def test_another_callable_sees_what_a_stage_wrote():
    x = placeholder(graph := tfcy.Graph(), shape=[1, 8])
    state, value = resource_variable(graph, [1, 8])
    y = layers(op("AddV2", x, value))
    session = tfcy.Session(graph)
    session.run(op("AssignVariableOp", state, const(graph, np.zeros((1, 8)))))
    doubled = session.make_callable(op("AddV2", value, value))
    step = mixed(session, [y, op("AssignVariableOp", state, y)], [x])
    assert doubled.backend == "compiled"
    for _ in range(3):
        result, _ = step(np.ones((1, 8)))
        expected = 2 * result
        result[...] = 0
        assert_same(doubled(), expected)


def test_a_timeout_ends_a_mixed_run():
    words = placeholder(graph := tfcy.Graph(), bytes, [])
    with graph.as_default():
        start = parsed(words)
        [end] = tfcy.ops.while_loop(
            lambda x: tfcy.ops.not_equal(x, 0.0), lambda x: [x - 1], [start]
        )
    run = mixed(tfcy.Session(graph), end, [words], timeout=0.2)
    assert run("3") == 0
    with pytest.raises(errors.DeadlineExceededError):
        run("-1")


def test_a_seeded_op_keeps_the_graph_whole():
    x = placeholder(graph := tfcy.Graph(), shape=[None, 8])
    y = op("AddV2", layers(x), op("RandomUniform", op("Shape", x), dtype="f4", seed=1))
    assert "a random op with a seed" in tfcy.Session(graph).make_callable(y, [x]).explain()


def test_a_write_that_nothing_waits_for_comes_last():
    ids = placeholder(graph := tfcy.Graph(), "i4", [None])
    added = op("AssignAddVariableOp", resource_variable(graph, [])[0], const(graph, 1))
    text = mixed(tfcy.Session(graph), [layers(embedded(ids)), added], [ids]).explain()
    assert text.index("are compiled") < text.index("AssignAddVariableOp")


def test_a_check_that_no_result_needs_still_fails():
    words = placeholder(graph := tfcy.Graph(), bytes, [None])
    check = op("CheckNumerics", const(graph, np.nan), message="bad weight")
    y = op("Identity", layers(embedded(parsed(words, "i4"))), after=[check.op])
    with invalid("bad weight"):
        mixed(tfcy.Session(graph), y, [words])(["1"])


def test_a_call_that_a_stage_declines_prints_once(tmp_path):
    ids = placeholder(graph := tfcy.Graph(), "i4", [None])
    said = op("PrintV2", const(graph, b"call", bytes), output_stream=f"file://{tmp_path}/log")
    run = mixed(tfcy.Session(graph), layers(embedded(op("Identity", ids, after=[said]))), [ids])
    run([1]), run([])
    assert (tmp_path / "log").read_text() == "call\ncall\n"
