"""The interpreter's messages, what it reads and holds, and how it is stopped."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import tfcy
from tests.backends.test_control_flow import built, count_down
from tests.compiler.support import Pair, interpret, interpreter_of, outcome, reader_of
from tests.support import assert_same, const, invalid, op, placeholder, resource_variable
from tfcy import errors, ops
from tfcy import raw_ops as raw
from tfcy._compiler.builder import Builder
from tfcy._compiler.interpreter import Interpreter
from tfcy._compiler.refusals import Unsupported

MATRIX, INDICES = ("f4", [None, None]), ("i4", [None, None])
X = np.float32([[1, 2, 3], [4, 5, 6]])


def pair_of(function, *specs):
    return Pair(*built(lambda *inputs: [function(*inputs)], *specs))


@pytest.mark.parametrize(
    ("function", "indices", "message"),
    [
        (ops.gather, [[0, 1], [2, 0]], "indices[1,0] = 2 is not in [0, 2)"),
        (
            raw.GatherNd,
            [[0, 1], [1, 3]],
            "indices[1] = [1, 3] does not index into param shape [2, 3]",
        ),
        (lambda x, i: x[:, i[0, 0]], [[-4]], "slice index -4 of dimension 1 out of bounds"),
        (
            lambda x, i: raw.ReverseSequence(x, i[0], 1),
            [[1, 4]],
            "seq_lens[1] = 4 is not in [0, 3]",
        ),
        (lambda x, i: 1 // i, [[1, 0]], "Integer division by zero: y[0,1] = 0"),
        (lambda x, i: i**i, [[1, -2]], "negative integer powers are not allowed: y[0,1] = -2"),
        (lambda x, i: x + ops.cast(i, "f4"), [[1, 0]], "Incompatible shapes: [2,3] vs. [1,2]"),
        (
            lambda x, i: x @ ops.cast(i, "f4"),
            [[1]],
            "Matrix size-incompatible: 3 columns against 1",
        ),
        (
            lambda x, i: ops.reshape(x, ops.shape(i)),
            [[1]],
            "tensor with 6 values, but the requested",
        ),
        (
            lambda x, i: raw.CheckNumerics(x / ops.cast(i, "f4"), "ratio"),
            [[1, 1, 0]],
            "ratio : Tensor had Inf values: x[0,2] = inf",
        ),
    ],
)
def test_an_error_names_the_bad_value(function, indices, message):
    error = pair_of(function, MATRIX, INDICES).compare(X, np.int32(indices))
    assert isinstance(error, errors.InvalidArgumentError)
    assert message in str(error)


@pytest.mark.parametrize("is_guarded", [False, True])
def test_an_assertion_shows_its_data(is_guarded):
    def checked(x):
        is_small = ops.reduce_max(x) < 5
        data = [x * 0.5, ops.size(x), raw.DebugGradientIdentity(x)]

        def complain():
            condition, *shown = map(ops.identity, [is_small, "too large:", *data])
            check = op("Assert", condition, shown, summarize=2)
            return op("Identity", condition, after=[check])

        return ops.cond(is_small, lambda: is_small, complain) if is_guarded else complain()

    pair = pair_of(checked, MATRIX)
    assert pair.compare(X / 2) == [True]
    assert "assertion failed: [too large:] [0.5 1...] [6] [?]" in str(pair.compare(X))


def test_an_error_names_an_index_that_a_loop_has_computed():
    def look_up(x, i):
        doubled = ops.while_loop(lambda n, _: n < 3, lambda n, y: (n + 1, y * 2), [0, i])[1]
        return ops.gather(x, ops.where(doubled < 0, doubled + 2, doubled))

    error = pair_of(look_up, ("f4", [2, 3]), INDICES).compare(X, np.int32([[0], [1]]))
    assert "indices[1,0] = 8 is not in [0, 2)" in str(error)


def test_an_absurd_size_does_no_harm_in_a_branch_that_is_not_taken():
    def total(x):
        return ops.cond(x[0] > 0, lambda: ops.reduce_sum(ops.fill([10**6] * 3, x[0])), lambda: x[0])

    assert interpret(interpreter_of(*built(lambda x: [total(x)], ("f4", [1]))), -X[0, :1]) == [-1]


def test_an_assertion_comes_before_the_op_that_it_protects():
    x, y = (placeholder(graph, "f4", [None]) for graph in [tfcy.Graph()] * 2)
    text = const(x.graph, "the lengths differ", tfcy.dtypes.string)
    check = op("Assert", op("Equal", op("Size", x), op("Size", y)), [text])
    error = Pair([op("AddV2", x, y, after=[check])], [x, y]).compare(X[0], X[0, :2])
    assert "[the lengths differ]" in str(error)


@pytest.fixture
def embedding():
    """An interpreter that looks up ids and multiplies, and the variables that it has read."""
    ids = placeholder(graph := tfcy.Graph(), "i4", [None, None])
    weights = {b"table": np.ones((500, 4), np.float32), b"matrix": np.ones((4, 3), np.float32)}
    table, _ = resource_variable(graph, [500, 4], "table")
    found = op("ResourceGather", table, ids, dtype="f4", name="embedding/lookup")
    y = op("BatchMatMulV2", found, resource_variable(graph, [4, 3], "matrix")[1])
    reads = []
    return interpreter_of([y], [ids], lambda key: reads.append(key[-1]) or weights[key[-1]]), reads


def test_a_bad_id_and_an_empty_batch_read_no_weight_and_are_decomposed_once(embedding, monkeypatch):
    interpreter, reads = embedding
    for rows in (1, 2):
        with invalid(r"^ResourceGather \('embedding/lookup'\): indices\[0,1\] = 500 is not in"):
            interpret(interpreter, np.int32([[3, 500]] * rows))
        assert interpret(interpreter, np.zeros((0, 7), np.int32))[0].shape == (0, 7, 3)
        monkeypatch.setattr(Builder, "add", None)
    assert not reads
    assert interpret(interpreter, np.int32([[499]]))[0].tolist() == [[[4, 4, 4]]]
    assert reads == [b"table", b"matrix"]


def test_threads_share_an_interpreter_whose_plans_are_bounded(embedding):
    interpreter, _ = embedding

    def call(width):
        return interpret(interpreter, np.zeros((width % 2, width), np.int32))[0].shape

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(200))) == [(n % 2, n, 3) for n in range(200)]
    assert len(interpreter._exact) <= 32


@pytest.mark.parametrize("count", [1, 5])
def test_nothing_refers_to_a_feed_after_the_call(count):
    def grow(x, n):
        def body(i, y):
            return i + 1, ops.concat([y, ops.gather(x, [i])], 0)

        return [ops.gather(x, n - 1), ops.while_loop(lambda i, _: i < n, body, [0, x])[1]]

    for fetches, feeds in (
        built(grow, MATRIX, ("i4", [])),
        built(lambda x, n: [x[n]], MATRIX, ("i4", [])),
    ):
        interpreter, feed = interpreter_of(fetches, feeds), X.copy()
        alive, values = weakref.ref(feed), [feed, np.array(count, np.int32)]
        del feed
        gc.disable()
        try:
            with suppress(errors.InvalidArgumentError):
                interpreter.run(values.copy(), lambda: None)
            values.clear()
            assert alive() is None
        finally:
            gc.enable()


@pytest.mark.parametrize("grows", [False, True])
def test_the_deadline_ends_a_loop(grows):
    def endless(x):
        if grows:
            return ops.while_loop(lambda y: ops.size(y) > 0, lambda y: [ops.concat([y, x], 0)], [x])
        return count_down(x[0])

    looks = iter(range(500))

    def check_deadline():
        if next(looks, None) is None:
            raise errors.DeadlineExceededError("too late")

    with pytest.raises(errors.DeadlineExceededError, match="too late"):
        interpreter_of(*built(endless, ("f4", [None]))).run([np.float32([-1])], check_deadline)


def test_an_absurd_size_is_refused_at_once():
    def total(x):
        return [ops.reduce_sum(ops.fill([ops.size(x)] * 5, 1.0))]

    interpreter = interpreter_of(*built(total, ("f4", [None])))
    with pytest.raises(errors.ResourceExhaustedError, match=r"Fill.*OOM.*\[3000, 3000, "):
        interpret(interpreter, np.zeros(3000, np.float32))
    with invalid("overflows int64"):
        interpret(interpreter, np.zeros(30_000, np.float32))


def test_a_large_product_of_integers():
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (300, 300), np.int32)
    Pair(*built(lambda x: [x @ x], INDICES), exact=1).compare(x)


def test_the_least_integer_over_minus_one_wraps_around():
    fetches, feeds = built(
        lambda x, y: [x // y, x % y, raw.Div(x, y), raw.Mod(x, y)], INDICES, INDICES
    )
    Pair(fetches, feeds, exact=4).compare(np.int32([[-(2**31)]]), np.int32([[-1]]))


def test_denormals_are_flushed_by_arithmetic_and_kept_by_moves():
    fetches, feeds = built(lambda x: [x * 0.5, x * 1e10, x > 0, -x, x[::-1]], ("f4", [None]))
    Pair(fetches, feeds, exact=5).compare(np.float32([1e-40, -1e-40, 1.5e-38, 1]))


def test_nan_ranks_first_in_top_k():
    interpreter = interpreter_of(*built(lambda x: raw.TopKV2(x, 3), MATRIX))
    x = np.float32([[1, np.nan, np.inf, 2], [np.nan] * 4, [1, 2, 2, 0]])
    values, indices = interpret(interpreter, x)
    assert indices.tolist() == [[1, 2, 3], [0, 1, 2], [1, 2, 0]]
    assert_same(values, np.take_along_axis(x, indices, 1))


def test_an_input_may_come_in_another_rank_than_was_guessed():
    def either(x):
        return ops.cond(ops.rank(x) > 1, lambda: raw.MatMul(x, x), lambda: x)

    pair = pair_of(either, ("f4", None))
    assert [pair.compare(x)[0].shape for x in (X[:, :2], X[0])] == [(2, 2), (3,)]
    assert "no matrices" in str(pair.compare(X[None]))


def test_what_is_not_covered_is_left_to_tensorflow():
    fetches, feeds = built(lambda x: [raw.MatrixSquareRoot(x)], MATRIX)
    with pytest.raises(Unsupported, match=r"MatrixSquareRoot.*not covered"):
        outcome(interpret, Interpreter(reader_of(fetches, feeds), [None], None), X)
