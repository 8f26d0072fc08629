"""`run_batch(merge=True)`."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfcy
from tests.support import (
    DIGITS,
    assert_same,
    const,
    counting_copies,
    floats,
    invalid,
    op,
    placed,
    placeholder,
    resource_variable,
    row_model,
    unary,
)


def trusting(step, requests, **options):
    """The model that reveals the size of its run cannot be proven to merge."""
    return step.run_batch(requests, merge=True, assume_independent=True, **options)


def run_sizes(results):
    return [sizes.tolist() for _, sizes in results]


def test_a_model_gives_what_it_gives_alone():
    signature = tfcy.load(DIGITS).default_signature
    requests = [{"image": floats(rows, 8, 8) % 13} for rows in (1, 3, 0, 2, 1)]
    assert_same(signature.run_batch(requests, merge=True), signature.run_batch(requests), atol=1e-6)
    assert signature.run_batch([], merge=True) == []


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool", "complex128", "bfloat16", "string"])
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=12), st.integers(1, 9))
def test_each_request_gets_its_own_rows(dtype, shapes, limit):
    values = [
        (i + np.arange(rows * width).reshape(rows, width)) % 5
        for i, (rows, width) in enumerate(shapes)
    ]
    if dtype == "string":
        values = [
            np.array([b"\0" * 9 * n for n in v.flat], object).reshape(v.shape) for v in values
        ]
    else:
        values = [v.astype(tfcy.dtypes.as_dtype(dtype)) for v in values]
    results = trusting(row_model(dtype), [(v,) for v in values], max_batch_size=limit)
    assert_same([y for y, _ in results], values)
    assert all(len(y) <= n <= max(limit, len(y)) for y, sizes in results for n in sizes)


def test_only_requests_of_the_same_width_join():
    requests = [
        (floats(1, 2),),
        (floats(2, 3),),
        (np.ones((3, 2)),),
        ([[1, 2, 3]],),
        (floats(1, 4),),
    ]
    assert run_sizes(trusting(row_model(), requests)) == [[4], [3, 3], [4, 4, 4], [3], [1]]


def test_without_a_proof_each_request_runs_alone():
    step = row_model()
    assert run_sizes(step.run_batch([(floats(2, 2),)] * 2, merge=True)) == [[2, 2]] * 2
    assert "unless assume_independent is set: GatherV2 ('GatherV2') uses the" in step.explain()


def test_rows_that_mix_are_never_merged():
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    step = tfcy.Session(graph).make_callable(op("Cumsum", x, const(graph, 0, "i4"), name="y"), [x])
    assert [y.tolist() for y in trusting(step, [([1, 2],), ([5],)])] == [[1, 3], [5]]
    assert "not merged: Cumsum ('y') combines rows" in step.explain()


def test_inputs_without_rows_must_be_equal(oracle):
    signature = tfcy.load(oracle / "tables").default_signature
    requests = [{"words": ["one"], "scale": 3}, {"words": ["two", "x"]}] * 3
    with invalid(r"cannot merge requests: output 'file' has shape \(\)"):
        signature.run_batch(requests, merge=True)
    signature = signature.select("upper", "vectors")
    assert_same(signature.run_batch(requests, merge=True), signature.run_batch(requests))


def test_inputs_with_different_row_counts_run_alone():
    x, y = (placeholder(graph, shape=[None], name=n) for graph in [tfcy.Graph()] for n in "xy")
    step = tfcy.Session(x.graph).make_callable(op("AddV2", x, y), [x, y])
    results = step.run_batch([([1], [1, 2]), ([1, 2], [5]), ([1], [1]), ([2], [2])], merge=True)
    assert [result.tolist() for result in results] == [[2, 3], [6, 7], [2], [4]]


def test_rows_are_copied_once_and_results_not_at_all():
    negate = unary("Neg", shape=[None, 16], backend="tensorflow")
    requests = [(placed(floats(2, 16), 4),)] * 50
    negate.run_batch(requests, merge=True)
    with counting_copies() as copied:
        results = negate.run_batch(requests, merge=True)
    assert copied.bytes == 50 * 2 * 16 * 4
    assert not any(np.may_share_memory(a, b) for a, b in itertools.combinations(results, 2))
    kept = results[7]
    kept.flags.writeable = False
    kept.flags.writeable = True
    for result in results[8:]:
        result[...] = 0
    del results
    negate.run_batch([(floats(2, 16) * 0,)] * 50, merge=True)
    assert_same(kept, -floats(2, 16))


def _hidden(y):
    return op("PlaceholderWithDefault", y, shape=None, name="y")


@pytest.mark.parametrize("rows", [2, 4])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: op("Sum", x, const(x.graph, 0, "i4"), name="y"),
        lambda x: _hidden(op("Sum", x, const(x.graph, 0, "i4"))),
        lambda x: _hidden(op("Sum", x, const(x.graph, [0, 1], "i4"))),
        lambda x: _hidden(op("Transpose", x, const(x.graph, [1, 0], "i4"))),
        lambda x: op("MatMul", x, x, transpose_b=True, name="y"),
        lambda x: op("Reshape", x, const(x.graph, [-1], "i4"), name="y"),
    ],
)
def test_an_output_that_does_not_follow_the_rows_is_refused(build, rows):
    """With four rows of four, most of these have the right first dimension by chance."""
    x = placeholder(tfcy.Graph(), shape=[None, 4])
    step = tfcy.Session(x.graph).make_callable([op("Neg", x), build(x)], [x])
    for _ in range(2):
        with invalid("fetch 'y:0' has shape.*does not follow the batch dimension"):
            step.run_batch([(floats(1, 4),)] * rows, merge=True)


def test_what_can_never_be_merged(oracle):
    with invalid("'ragged', 'sparse'.* is sparse or ragged"):
        tfcy.load(oracle / "composites").default_signature.run_batch([], merge=True)
    with invalid("max_batch_size must be"):
        row_model().run_batch([], merge=True, max_batch_size=0)


@pytest.mark.parametrize(("bad", "words"), [([[np.nan]], "bad row"), ([1], "expected shape")])
def test_an_error_names_its_request(bad, words):
    requests = [([[1.0]],)] * 20
    requests[13] = (bad,)
    with invalid(f"item 13 of the batch: .*{words}") as caught:
        trusting(row_model(fragile=True), requests)
    assert caught.value.index == 13


def test_runs_that_write_are_not_merged_repeated_or_reordered():
    x = placeholder(graph := tfcy.Graph(), shape=[None, None])
    handle, runs = resource_variable(graph, [])
    counted = op("AssignAddVariableOp", handle, const(graph, 1))
    y = op("CheckNumerics", x, message="bad row", after=[counted])
    y = op("AddV2", y, op("ReadVariableOp", handle, dtype="f4", after=[counted]))
    session = tfcy.Session(graph)
    session.run(op("AssignVariableOp", handle, const(graph, 0)))
    step = session.make_callable(y, [x])
    results = trusting(step, [([[0]],), ([[0]],), ([[0, 0]],), ([[0]],)])
    assert [result[0, 0] for result in results] == [1, 2, 3, 4]
    with invalid("item 1 of the batch: .*bad row"):
        trusting(step, [([[0]],), ([[np.nan]],), ([[0]],)])
    assert session.run(runs) == 6
    results = step.map([([[0]],)] * 20 + [([[np.nan]],), ([[0]],)], workers=4)
    assert [next(results)[0, 0] for _ in range(20)] == list(range(7, 27))
    with invalid("bad row"):
        next(results)
    assert session.run(runs) == 27
