"""Runs one graph on both back ends."""

import re

import numpy as np

import tfcy
from tests.support import counting_copies, placed, placeholder

# TensorFlow would copy this misaligned feed, so the count of copies shows who ran a call.
_WITNESS = placed(np.zeros(1 << 20, np.int32), 4)


def plain_session(graph):
    """Return TensorFlow with Grappler off, which runs each op as it is written."""
    config = tfcy.protos.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    return tfcy.Session(graph, config=config, executor="inline")


def built(function, *specs):
    """Return the outputs of a function in a new graph, and its placeholders."""
    graph = tfcy.Graph()
    feeds = [placeholder(graph, *spec) for spec in specs]
    with graph.as_default():
        outputs = function(*feeds)
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs], feeds


class Compiled:
    """A compiled callable. `ran` says whether the kernels answered its last call themselves."""

    def __init__(self, fetches, feeds, session=None, **options):
        graph = (feeds or fetches)[0].graph
        witness = placeholder(graph, np.int32, _WITNESS.shape, "witness")
        self.session = session or tfcy.Session(graph, backend="compiled", **options)
        self.callable = self.session.make_callable(fetches, [*feeds, witness])
        assert self.callable.backend == "compiled"

    def __call__(self, *values):
        with counting_copies() as copied:
            results = self.callable(*values, _WITNESS)
        self.ran = copied.bytes < _WITNESS.nbytes
        return results


def compiled(fetches, feeds, **options):
    """Return a function whose every call must be answered by the kernels."""
    inner = Compiled(fetches, feeds, **options)

    def call(*values):
        results = inner(*values)
        assert inner.ran
        return results

    call.kernels = kernels_in(inner.callable)
    return call


def kernels_in(runner):
    """Return the kernel of each step of a signature or a callable."""
    return re.findall(r"^  (\w+)[^:]*: ", runner._plan.choice.explain(), re.MULTILINE)


def assert_same_bits(actual, expected, note=""):
    """Assert that two arrays have the same bits, except that all NaNs are equal."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), note
    if expected.dtype.hasobject:
        assert actual.tolist() == expected.tolist(), note
        return
    if expected.dtype.kind in "fc":
        actual, expected = (np.where(np.isnan(x), np.nan, x) for x in (actual, expected))
    assert actual.tobytes() == expected.tobytes(), f"{note}\n{actual}\nis not\n{expected}"
