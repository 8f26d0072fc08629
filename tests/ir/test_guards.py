"""An assertion that TensorFlow 1 has put into a branch does not keep a graph from compiling."""

import numpy as np
import pytest

import tfcy
from tests.backends.support import compiled
from tests.support import const, op, placeholder
from tfcy import errors


def test_a_guarded_assertion_is_compiled_and_still_fails():
    x = placeholder(graph := tfcy.Graph(), shape=[None])
    holds = op("All", op("Less", x, const(graph, 9)), const(graph, 0, "i4"))
    fails, passes = op("Switch", holds, holds)
    assertion = op("Assert", fails, [op("Switch", x, holds)[0]])
    ends = [op("Identity", fails, after=[assertion]), op("Identity", passes)]
    run = compiled([op("Neg", x, after=[op("Merge", ends)[0].op])], [x])
    assert run(np.float32([1, 2]))[0].tolist() == [-1, -2]
    with pytest.raises(errors.InvalidArgumentError):
        run(np.float32([1, 10]))
