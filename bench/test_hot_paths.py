"""tfcy's hot paths alone, for comparing two commits with `pytest bench --benchmark-compare`."""

import numpy as np
import pytest

import tfcy
from bench import workloads

VALUES = {
    "aligned": lambda: workloads.placed(16),
    "ordinary": lambda: workloads.ordinary(16),
    "float64": lambda: np.ones(16),
    "strided": lambda: workloads.placed(32)[::2],
    "list": lambda: [1.0] * 16,
}


@pytest.fixture
def negation():
    graph, x, y = workloads.one_op_graph("Neg")
    with tfcy.Session(graph) as session:
        yield session, x, y


@pytest.mark.parametrize("kind", VALUES)
def test_callable(benchmark, negation, kind):
    session, x, y = negation
    value = VALUES[kind]()
    result = benchmark(session.make_callable(y, [x]), value)
    np.testing.assert_array_equal(result, np.negative(value))


def test_session_run(benchmark, negation):
    session, x, y = negation
    value = workloads.ordinary(16)
    np.testing.assert_array_equal(benchmark(session.run, y, {x: value}), -value)


def test_run_batch(benchmark, negation):
    session, x, y = negation
    value = workloads.ordinary(16)
    results = benchmark(session.make_callable(y, [x]).run_batch, [(value,)] * 256)
    np.testing.assert_array_equal(results, [-value] * 256)
