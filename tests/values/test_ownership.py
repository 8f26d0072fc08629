"""A result is yours, an input stays yours, and every copy is counted."""

import itertools

import numpy as np
import pytest

import tfcy
from tests.support import (
    const,
    counting_copies,
    floats,
    op,
    placed,
    placeholder,
    queue,
    resource_variable,
    run_python,
    unary,
)

EXECUTORS = ["single", "inline", "pool"]
MIB = 1 << 20


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("size", [16, 4 * MIB])
def test_an_aligned_feed_and_a_fresh_result_are_not_copied(executor, size):
    negate, value = unary("Neg", executor=executor), floats(size)
    with counting_copies() as copied:
        result = negate(value)
    assert copied.bytes == 0
    np.testing.assert_array_equal(result, -value)
    np.testing.assert_array_equal(value, floats(size))


@pytest.mark.parametrize("size", [16, MIB])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda a: placed(a, 4),
        lambda a: np.repeat(a, 2)[::2],
        lambda a: a.astype(np.float64),
        lambda a: np.repeat(a.astype(">i4"), 2)[::2],
    ],
)
def test_any_other_feed_is_copied_exactly_once(spoil, size):
    negate, value = unary("Neg"), spoil(floats(size))
    with counting_copies() as copied:
        result = negate(value)
    assert copied.bytes == size * 4
    np.testing.assert_array_equal(result, -floats(size))


def test_staging_memory_is_reused_and_bounded():
    code = """
        size = unary("Size", np.uint8)
        memory = tfcy.zeros(301 << 20, np.uint8)
        size.run_batch([(memory[1 : 1 + (8 << 20)],)] * 50)
        size(memory[1 : 4 << 20])
        assert tfcy.stats().staging_bytes == 8 << 20
        for mebibytes in (70, 80, 90, 100, 110, 300):
            assert size(memory[1 : 1 + (mebibytes << 20)]) == mebibytes << 20
            assert 0 < tfcy.stats().staging_bytes <= 256 << 20
    """
    run_python(code)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_results_share_memory_with_nothing(executor):
    x = placeholder(graph := tfcy.Graph(), shape=[64])
    constant = const(graph, np.arange(64))
    handle, variable = resource_variable(graph, [64])
    fresh = op("Neg", x)
    fetches = [
        x,
        op("Identity", x),
        op("Reshape", x, const(graph, [8, 8], np.int32)),
        *op("Split", const(graph, 0, np.int32), x, num_split=2),
        constant,
        variable,
        fresh,
        fresh,
        op("Identity", fresh),
        *op("Split", const(graph, 0, np.int32), fresh, num_split=2),
    ]
    session = tfcy.Session(graph, executor=executor)
    session.run(op("AssignVariableOp", handle, constant))
    for value in (floats(64), placed(floats(64), 4)):
        first = session.run(fetches, {x: value})
        expected = [result.copy() for result in first]
        second = session.run(fetches, {x: value})
        for a, b in itertools.combinations([value, *first, *second], 2):
            assert not np.shares_memory(a, b)
        for result in first:
            result[...] = -99
        np.testing.assert_array_equal(value, floats(64))
        np.testing.assert_equal(session.run(fetches, {x: value}), expected)
        session.run(fetches, {x: placed(-value, 4)})
        np.testing.assert_equal(second, expected)


def test_a_shared_result_is_copied_once():
    identity, value = unary(), floats(100)
    with counting_copies() as copied:
        identity(value)
    assert copied.bytes == 400


@pytest.mark.parametrize("dtype", ["float32", "string"])
def test_a_reference_variable_never_changes_an_earlier_result(dtype):
    x = placeholder(graph := tfcy.Graph(), dtype, [1])
    variable = op("VariableV2", graph=graph, shape=[1], dtype=dtype)
    assign = tfcy.Session(graph).make_callable(op("Assign", variable, x), [x])
    values = [[1.0], [2.0], [3.0]] if dtype == "float32" else [[c * 99] for c in (b"a", b"b", b"c")]
    assert [r.tolist() for r in [assign(v) for v in values]] == values
    assert [r.tolist() for r in assign.run_batch([(v,) for v in values])] == values


def test_a_result_is_an_ordinary_array_that_outlives_everything():
    x = placeholder(tfcy.Graph())
    with tfcy.Session(x.graph) as session:
        result = session.run(op("Neg", x), {x: floats(1000)})
    del x, session
    assert tfcy.stats().live_handles == 0
    assert type(result) is np.ndarray
    result.flags.writeable = False
    result.flags.writeable = True
    result *= -1
    np.testing.assert_array_equal(result, floats(1000))


def test_a_mapped_constant_comes_back_writable(tmp_path):
    floats(1024).tofile(tmp_path / "weights")
    code = """
        import sys
        y = op("ImmutableConst", graph=tfcy.Graph(), dtype="f4", shape=[1024],
               memory_region_name=sys.argv[1])
        session = tfcy.Session(y.graph)
        session.run(y)[:] = 0
        assert session.run(y)[-1] == 1023
    """
    run_python(code, tmp_path / "weights")


def test_reading_a_string_constant_leaves_it_whole():
    text = const(tfcy.Graph(), [b"x" * 1000], "string")
    session = tfcy.Session(text.graph)
    assert [session.run(text).tolist() for _ in range(3)] == [[b"x" * 1000]] * 3


def _variable(graph):
    x = placeholder(graph)
    handle, read = resource_variable(graph, [16])
    return x, op("AssignVariableOp", handle, op("Identity", x)), read


def _iterator(graph):
    x = placeholder(graph)
    element = {"output_types": ["f4"], "output_shapes": [[16]]}
    dataset = op("TensorDataset", [x], output_shapes=[[16]])
    iterator = op("IteratorV2", graph=graph, shared_name="", container="", **element)
    return x, op("MakeIterator", dataset, iterator), op("IteratorGetNext", iterator, **element)


def _dense_table(graph):
    x = placeholder(graph)
    empty, deleted = (const(graph, key, np.int64) for key in (-1, -2))
    table = op("MutableDenseHashTableV2", empty, deleted, value_dtype="f4", initial_num_buckets=16)
    keys = const(graph, np.arange(16).reshape(16, 1), np.int64)
    keys = op("PlaceholderWithDefault", keys, shape=None)  # the op's shape check wants a vector
    store = op("LookupTableImportV2", table, keys, op("ExpandDims", x, const(graph, 1, "i4")))
    return x, store, op("LookupTableExportV2", table, Tkeys="i8", Tvalues="f4")[1]


def _through_a_stack(graph):
    x = placeholder(graph)
    stack = op("StackV2", const(graph, 1, "i4"), elem_type="f4")
    popped = op("StackPopV2", stack, elem_type="f4", after=[op("StackPushV2", stack, x).op])
    handle, read = resource_variable(graph, [16])
    return x, op("AssignVariableOp", handle, popped), read


@pytest.mark.parametrize("build", [_variable, queue, _iterator, _dense_table, _through_a_stack])
@pytest.mark.parametrize("wrap", [np.asarray, tfcy.Tensor, lambda a: placed(a, 4)])
def test_what_keeps_a_feed_gets_a_copy(build, wrap):
    x, store, read = build(tfcy.Graph())
    session, value = tfcy.Session(x.graph), wrap(floats(16))
    with counting_copies() as copied:
        session.run(store, {x: value})
    assert copied.bytes == 64
    np.asarray(value)[:] = -1
    np.testing.assert_array_equal(session.run(read).ravel(), floats(16))


def test_a_function_body_that_keeps_a_feed_gets_a_copy(oracle):
    signatures, value = tfcy.load(oracle / "stateful").signatures, floats(16)
    signatures["store"](value)
    signatures["add"](floats(16))
    np.testing.assert_array_equal(value, floats(16))
    value[:] = -1
    np.testing.assert_array_equal(signatures["read"]()["value"], 2 * floats(16))


def test_a_function_that_keeps_one_argument_copies_only_that(oracle):
    store = tfcy.load(oracle / "stateful").signatures["store_one"]
    with counting_copies() as copied:
        store(x=floats(16), other=floats(1000))
    assert copied.bytes == 64


def test_only_the_feeds_that_could_be_kept_are_copied():
    kept, store, _ = _variable(graph := tfcy.Graph())
    other = placeholder(graph, name="other")
    session = tfcy.Session(graph)
    with counting_copies() as copied:
        session.run([store, op("Neg", other)], {kept: floats(16), other: floats(1000)})
        session.run(op("Neg", kept), {kept: floats(1000)})
    assert copied.bytes == 64


def test_a_read_only_mapping_is_shared_but_never_written(tmp_path):
    floats(4, 16).tofile(tmp_path / "values")
    code = """
        import sys
        value = np.memmap(sys.argv[1], np.float32, "r", shape=(4, 16))
        x = placeholder(graph := tfcy.Graph(), shape=[4, 16])
        session = tfcy.Session(graph)
        with counting_copies() as copied:
            session.run(op("Neg", x), {x: value})
        assert copied.bytes == 0

        added = op("InplaceAdd", x, const(graph, [0], "i4"), const(graph, np.ones((1, 16))))
        assert session.run(added, {x: value})[0, 0] == 1
        handle, read = resource_variable(graph, [2, 16])
        half = op("Split", const(graph, 0, "i4"), x, num_split=2)[0]
        assign = op("AssignVariableOp", handle, half)
        session.run(assign, {x: value})
        session.run(op("AssignAddVariableOp", handle, const(graph, np.ones((2, 16)))))
        assert session.run(read)[0, 0] == 1
        assert value[0, 0] == 0
    """
    run_python(code, tmp_path / "values")


@pytest.mark.watches_memory
def test_memory_stays_flat():
    code = """
        text, negate = unary(dtype="string"), unary("Neg", shape=[None])
        strings = [b"x" * 1000] * 100

        def work():
            for _ in range(300):
                text(strings)
                tfcy.Tensor(strings)
                negate.run_batch([(floats(9),), (np.ones(999),), ([1] * 7,)] * 30)
                for bad in ([strings + [None]], [strings, [1]]):
                    with pytest.raises(ValueError):
                        text.run_batch([(value,) for value in bad])
            for _ in range(20):
                tfcy.load(DIGITS)(np.zeros((1, 8, 8)))

        work()
        before = resident_megabytes()
        work()
        work()
        assert resident_megabytes() - before < 3
    """
    run_python(code)
