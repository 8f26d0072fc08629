"""The proof that rows are independent, and the effects that rule out merging."""

import random

import numpy as np
import pytest

import tfcy
from tests.backends.random_graphs import RandomGraph
from tests.backends.support import plain_session
from tests.support import assert_same, floats, oracle_cases
from tfcy import errors, ops, raw_ops
from tfcy._ir.op_effects import MAY_CHANGE
from tfcy._ir.verdict import RowStatus

# `x` has the shape (rows, 4), and `text` and `ids` have one element for each row.
STATUSES = {
    RowStatus.INDEPENDENT: [
        "x @ ops.ones([4, 2]) + ops.reduce_max(x, 1, True)",
        "ops.transpose(ops.cumsum(ops.transpose(x)))",
        "ops.reshape(ops.tanh(ops.reshape(x, [-1, 2])), [-1, 4])",
        "checked(x, ops.reduce_max(ids) < 9)",
        "raw.LookupTableFindV2(raw.HashTableV2('string', 'int32'), text, 0)",
        "checked(x, ~ops.reduce_any(ids > 9))",
        "ops.gather(*raw.Unique(ids))",
        "ops.zeros([ops.shape(x)[0], 3])",
        "ops.gather(x, ids, batch_dims=1)",
        "ops.gather(ops.ones([9, 2]), ops.strings.to_hash_bucket_fast(text, 9))",
        "ops.nn.max_pool2d(ops.reshape(x, [-1, 2, 2, 1]), 2, 1, 'SAME')",
        "ops.linalg.det(ops.reshape(x, [-1, 2, 2]))",
        "ops.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, h * x), (0, x))[1]",
        "x + ops.random.uniform(ops.shape(x))",
    ],
    RowStatus.DEPENDENT: [
        "x - ops.reduce_mean(x, 0)",
        "ops.cumsum(x)",
        "ops.cumsum(ids)",
        "checked(x, ops.reduce_any(ids > 9))",
        "ids - ops.maximum(ops.reduce_max(ids), 0)",
        "ops.gather(raw.UnsortedSegmentSum(x, ids, 9), ids)",
        "ops.concat([x[:1], x[1:] - x[:-1]], 0)",
        "x[::-1]",
        "checked(x, ops.reduce_max(x) < 9)",
        "ops.cond(ops.reduce_any(ids > 0), lambda: x, lambda: -x)",
        "ops.gather(x, ids)",
        "ops.nn.softmax(x, 0)",
        "ops.matmul(ops.matmul(x, x, False, True), x)",
        "ops.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, ops.cumsum(h)), (0, x))[1]",
        "x + ops.random.uniform(ops.shape(x), seed=1)",
    ],
    RowStatus.UNPROVEN: [
        "x / ops.cast(ops.shape(x)[0], 'float32')",
        "ops.range(ops.shape(x)[0])",
        "ops.reshape(ops.transpose(x), [-1, 4])",
        "x + ops.random.uniform([4])",
        "raw.Unique(ids).idx",
        "raw.LookupTableFindV2(raw.HashTableV2('string', 'int32'), text, ids)",
        "ops.strings.split(text).values",
    ],
    RowStatus.SHAPE_MISMATCH: [
        "ops.reduce_sum(x, 0)",
        "ops.reshape(x, [-1])",
        "ops.matmul(x, x, False, True)",
    ],
}


def checked(value, condition):
    with ops.control_dependencies([raw_ops.Assert(condition, ["it fails"])]):
        return ops.identity(value)


@pytest.mark.parametrize(
    ("expression", "status"), [(x, status) for status, xs in STATUSES.items() for x in xs]
)
def test_what_the_graph_shows(expression, status):
    with tfcy.Graph().as_default() as graph:
        kinds = {"x": ("float32", [None, 4]), "text": ("string", [None]), "ids": ("int32", [None])}
        inputs = {name: ops.placeholder(*kind) for name, kind in kinds.items()}
        result = eval(expression, {"ops": ops, "raw": raw_ops, "checked": checked, **inputs})
    step = tfcy.Session(graph).make_callable(result, list(inputs.values()))
    assert step._plan.merge_check.verdict().status is status, step.explain()


@pytest.mark.parametrize(
    "name", ["lstm_with_dropout", "masked_gru", "attention", "dilated", "images"]
)
@pytest.mark.parametrize("freeze", [False, True])
def test_keras_layers_have_no_state_and_share_a_run(unusual, name, freeze):
    x, expected = oracle_cases(unusual, name)
    signature = tfcy.load(unusual / name, freeze=freeze).default_signature
    assert not signature._effects & MAY_CHANGE
    with tfcy.Batcher(signature, max_batch_size=5, max_wait=60) as batcher:
        futures = [batcher.submit(row[None]) for row in x]
    assert batcher.stats().batch_sizes == {5: 1}, signature.explain()
    results = np.concatenate([future.result()["output_0"] for future in futures])
    assert_same(results, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("scan_steps", RowStatus.INDEPENDENT),
        ("scan_rows", RowStatus.UNPROVEN),
        ("scan_shifted", RowStatus.DEPENDENT),
    ],
)
def test_the_loops_of_tensorflow_1(unusual, name, status):
    signature = tfcy.load(unusual / name).default_signature
    assert signature._plan.merge_check.verdict().status is status, signature.explain()
    requests = [{"x": floats(rows, 3, 2)} for rows in (1, 2)]
    assert_same(signature.run_batch(requests, merge=True), signature.run_batch(requests))


def test_what_is_proven_holds_for_random_graphs():
    proven = 0
    for seed in range(400):
        built = RandomGraph(random.Random(seed))
        for fetch in built.exact[-2:]:
            step = plain_session(built.graph).make_callable(fetch, built.feeds)
            if "rows are independent" not in step.explain():
                continue
            requests = [tuple(built.values(rows)) for rows in (1, 3, 2)]
            try:
                alone = step.run_batch(requests)
            except errors.OpError:
                with pytest.raises(errors.OpError):
                    step.run_batch(requests, merge=True)
                continue
            for pair in zip(step.run_batch(requests, merge=True), alone, strict=True):
                np.testing.assert_array_equal(*pair, f"seed {seed}\n{built.graph}", strict=True)
            proven += 1
    assert proven > 100


def test_what_compiles_whole_is_proven_without_tensorflow():
    statuses = set()
    for seed in range(100):
        built = RandomGraph(random.Random(seed))
        step = tfcy.Session(built.graph).make_callable(built.exact + built.rounded, built.feeds)
        check = step._plan.merge_check
        if step.backend == "compiled":
            status = check._decide(()).status
            check._infer_shapes = None
            assert check._decide(()).status is status, f"seed {seed}\n{built.graph}"
            statuses.add(status)
    assert RowStatus.INDEPENDENT in statuses
