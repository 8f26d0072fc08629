"""Routines whose work far exceeds their memory can be ended, and those without any work return."""

import numpy as np
import pytest

import tfcy
from tests.backends.support import built, compiled
from tests.compiler.support import interpret, interpreter_of, outcome
from tests.support import run_python
from tfcy import errors
from tfcy import raw_ops as raw

COPIES, LENGTH = 1 << 20, 1 << 22


def cross(x):
    return raw.SparseCross(
        indices=[],
        values=[],
        shapes=[],
        dense_inputs=[x[None]],
        hashed_output=True,
        num_buckets=9,
        hash_key=1,
        out_type="i8",
        internal_type="i8",
    )[1]


READERS = {
    "hash": lambda x: raw.StringToHashBucketFast(input=x, num_buckets=9),
    "fingerprint": lambda x: raw.Fingerprint(data=x, method="farmhash64"),
    "cross": cross,
    "equal": lambda x: raw.Equal(x=x, y=raw.StringUpper(input=x[0])),
    "length": lambda x: raw.StringLength(input=x, unit="UTF8_CHAR"),
    "substring": lambda x: raw.Substr(input=x, pos=0, len=LENGTH, unit="UTF8_CHAR"),
    "split": lambda x: raw.StringSplitV2(input=x, sep=",")[1],
    "number": lambda x: raw.StringToNumber(string_tensor=x, out_type="i4"),
    "replace": lambda x: raw.StaticRegexReplace(input=x, pattern="a", rewrite="b"),
    "csv": lambda x: raw.DecodeCSV(records=x, record_defaults=[[b""]])[0],
    "unique": lambda x: raw.Unique(x=x)[1],
}


@pytest.mark.parametrize("name", READERS)
def test_a_timeout_ends_the_reading_of_many_views_of_one_long_string(name):
    def model(x):
        return READERS[name](raw.Tile(input=x, multiples=[COPIES]))[:1]

    fetches, feeds = built(model, (object, [1]))
    session = tfcy.Session(feeds[0].graph, backend="compiled")
    run = session.make_callable(fetches, feeds, timeout=0.1)
    error = outcome(run, np.array([b"0" * LENGTH], object))
    assert isinstance(error, errors.DeadlineExceededError)


def test_ctrl_c_ends_a_loop_that_reads_a_long_string():
    code = """
        import signal
        from tests.compiler.rules.test_endless_work import *
        from tfcy import ops

        def model(text):
            def add_length(total):
                rest = raw.Substr(input=text, pos=total % 2, len=-1)
                return [(total + raw.StringLength(input=rest, unit="UTF8_CHAR")) % 1000]

            return ops.while_loop(lambda total: total >= 0, add_length, [ops.constant(0)])

        run = compiled(*built(model, (object, [])))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            run(np.array(b"0" * LENGTH, object))
    """
    run_python(code)


def test_a_bool_of_any_bits_has_one_place():
    mask = np.uint8([0, 255, 0, 2, 1]).view(bool)
    fetches, feeds = built(lambda x: raw.Where(input=x), (bool, [None]))
    assert compiled(fetches, feeds)(mask)[0].tolist() == [[1], [3], [4]]


def test_updates_without_elements_are_not_scattered_one_by_one():
    def model(x, indices, updates):
        return raw.TensorScatterAdd(tensor=x, indices=indices, updates=updates)

    arrays = np.zeros(0, "f4"), np.zeros((2**40, 0), "i4"), np.zeros((2**40, 0), "f4")
    fetches, feeds = built(model, *((x.dtype, [None] * x.ndim) for x in arrays))
    assert interpret(interpreter_of(fetches, feeds), *arrays)[0].shape == (0,)
