"""Runs one graph in the interpreter and in TensorFlow."""

from functools import partial

import numpy as np

from tests.backends.support import assert_same_bits, plain_session
from tfcy import errors
from tfcy._compiler.interpreter import Interpreter
from tfcy._compiler.interpreter.plans import simplified
from tfcy._compiler.interpreter.stepper import Stepper
from tfcy._compiler.refusals import Invalid
from tfcy._tensorflow.reading import read_excerpt


def reader_of(fetches, feeds, targets=()):
    ports = [x._port for x in feeds], [x._port for x in fetches], [x._node for x in targets]
    return partial(read_excerpt, (feeds or fetches)[0].graph._handle, *ports)


def interpreter_of(fetches, feeds, read_variable=None, targets=()):
    """Return an interpreter of these outputs, whose feeds have the shapes that they declare."""
    return Interpreter(reader_of(fetches, feeds, targets), [x.shape for x in feeds], read_variable)


def step_through(read, *values):
    """Run the stepper, which an interpreter turns to only as its last resort."""
    stepper = Stepper(*simplified(read()), None, lambda: None)
    try:
        with np.errstate(all="ignore"):
            return stepper.run(list(map(np.asarray, values)))
    except Invalid as refusal:
        raise refusal.kind(str(refusal)) from None
    except MemoryError:
        raise errors.ResourceExhaustedError("OOM") from None


def interpret(interpreter, *values):
    views = [np.asarray(value).view() for value in values]
    for view in views:
        view.flags.writeable = False
    return [np.array(result) for result in interpreter.run(views, lambda: None)]


def outcome(function, *values):
    try:
        return function(*values)
    except errors.OpError as error:
        return error


class Pair:
    """The interpreter and TensorFlow on one graph. The first `exact` results must be identical."""

    def __init__(self, fetches, feeds, exact=0):
        self.interpreter, self.exact = interpreter_of(fetches, feeds), exact
        self.read = reader_of(fetches, feeds)
        self.theirs = plain_session(fetches[0].graph).make_callable(fetches, feeds)

    def compare(self, *values, steps=True):
        """Assert that both give the same results or class of error. Return the interpreter's.

        With `steps`, the stepper alone must agree too.
        """
        expected = outcome(self.theirs, *values)
        if steps:
            self._assert_alike(outcome(step_through, self.read, *values), expected)
        return self._assert_alike(outcome(interpret, self.interpreter, *values), expected)

    def _assert_alike(self, actual, expected):
        if isinstance(expected, errors.OpError) or isinstance(actual, errors.OpError):
            ours, theirs = (x if isinstance(x, Exception) else None for x in (actual, expected))
            assert type(ours) is type(theirs), f"ours: {ours!r}, theirs: {theirs!r}"
            return actual
        for position, (a, e) in enumerate(zip(actual, expected, strict=True)):
            if position < self.exact:
                assert_same_bits(a, e, f"result {position}")
            else:
                assert (a.dtype, a.shape) == (e.dtype, e.shape), f"result {position}"
                np.testing.assert_allclose(a, e, 2e-5, 2e-6, err_msg=f"result {position}")
        return actual
