"""Whole models in the interpreter: ordinary calls, empty batches and empty sequences."""

import pytest

import tfcy
from tests.compiler.support import Pair, interpret
from tests.models.test_compiled import COMPILED, architectures  # noqa: F401 (a fixture)
from tests.support import assert_same, oracle_cases


@pytest.mark.parametrize("name", COMPILED.replace("application", "").split())
def test_architectures(architectures, name):  # noqa: F811
    signature = tfcy.load(architectures / name, freeze=True, backend="tensorflow").default_signature
    feeds, fetches = signature.input_tensors, signature.output_tensors
    pair = Pair(list(fetches.values()), list(feeds.values()))
    inputs, expected = oracle_cases(architectures, name)[-1]
    values = [inputs[key] for key in feeds]
    results = dict(zip(fetches, interpret(pair.interpreter, *values), strict=True))
    assert_same(results, expected, rtol=1e-4, atol=1e-4)
    # With oneDNN, TensorFlow gives an empty convolution the wrong shape, so it is no oracle there.
    if name in ("convolutions", "temporal", "residual"):
        results = interpret(pair.interpreter, *(x[:0] for x in values))
        assert_same(results, [expected[key][:0] for key in fetches])
        return
    for axis in (0, 1):
        is_free = [x.shape[axis : axis + 1] == (None,) for x in feeds.values()]
        if any(is_free):
            pairs = zip(values, is_free, strict=True)
            pair.compare(*(x.take([], axis) if free else x for x, free in pairs))
