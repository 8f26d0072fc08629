"""Holds the kernels, the interpreter and its stepper to TensorFlow's answers on one graph."""

import numpy as np

from tests.backends.support import Compiled, assert_same_bits, built, kernels_in, plain_session
from tests.compiler.support import interpret, interpreter_of, outcome, reader_of, step_through
from tfcy import errors


class Agreement:
    """The graph of `function`, whose arguments each have a dtype and a shape in `specs`.

    Without `tolerances` for `assert_allclose`, results must have TensorFlow's bits. `oracle` builds
    the graph that TensorFlow runs, if it cannot run that of `function` on a CPU.
    """

    def __init__(self, function, *specs, oracle=None, **tolerances):
        fetches, self._feeds = built(function, *specs)
        self._compiled = Compiled(fetches, self._feeds)
        self.kernels, self._tolerances = kernels_in(self._compiled.callable), tolerances
        self._interpreter = interpreter_of(fetches, self._feeds)
        self._read = reader_of(fetches, self._feeds)
        fetches, feeds = built(oracle or function, *specs)
        self._theirs = plain_session(feeds[0].graph).make_callable(fetches, feeds)

    @property
    def ran(self):
        """Whether the kernels answered the last valid call themselves."""
        return self._compiled.ran

    def on(self, *values, in_kernels=True, steps=True, interprets=True):
        """Assert that all give the same results or the same class of error. Return our own.

        With `in_kernels`, the kernels must answer a valid call. `steps` adds the stepper.
        """
        arrays = [np.asarray(x, feed.dtype) for x, feed in zip(values, self._feeds, strict=True)]
        expected = outcome(self._theirs, *arrays)
        compiled = outcome(self._compiled, *arrays)
        if not isinstance(compiled, errors.OpError):
            assert self._compiled.ran or not in_kernels, "the kernels declined the call"
            if self._compiled.ran:
                self._assert_alike(compiled, expected, "the kernels")
        else:
            assert isinstance(expected, errors.OpError), repr(compiled)
        if not interprets:
            return compiled
        if steps:
            self._assert_alike(outcome(step_through, self._read, *arrays), expected, "the stepper")
        interpreted = outcome(interpret, self._interpreter, *arrays)
        self._assert_alike(interpreted, expected, "the interpreter")
        return interpreted

    def refuses(self, *values, kind=errors.InvalidArgumentError):
        """Assert that all raise `kind`, and return our own message."""
        error = self.on(*values)
        assert type(error) is kind, repr(error)
        return str(error)

    def _assert_alike(self, actual, expected, who):
        if isinstance(expected, errors.OpError) or isinstance(actual, errors.OpError):
            assert type(actual) is type(expected), f"{who}: {actual!r}, TensorFlow: {expected!r}"
            return
        for position, (a, e) in enumerate(zip(actual, expected, strict=True)):
            note = f"result {position} of {who}"
            if self._tolerances and e.dtype.kind not in "biuO":
                assert (a.dtype, a.shape) == (e.dtype, e.shape), note
                wide = np.complex128 if e.dtype.kind == "c" else np.float64
                np.testing.assert_allclose(
                    a.astype(wide), e.astype(wide), err_msg=note, **self._tolerances
                )
            else:
                assert_same_bits(np.asarray(a), e, note)
