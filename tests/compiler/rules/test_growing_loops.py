"""Loops whose values grow, lists that change at will, and branches whose shapes differ."""

import numpy as np
import pytest

import tfcy
from tests.backends.support import built, compiled
from tests.compiler.rules.agreement import Agreement
from tests.compiler.support import outcome
from tests.support import floats, op, run_python
from tfcy import errors, ops
from tfcy import raw_ops as raw

COUNT = "i4", []


def loop(condition, body, variables):
    """Build a `While` whose variables may change their sizes, which `ops.while_loop` refuses."""

    def loose(x):
        x = ops.convert_to_tensor(x)
        if x.dtype == tfcy.dtypes.variant or not x.shape:
            return x
        return raw.PlaceholderWithDefault(input=x, shape=[None] * len(x.shape))

    return ops.while_loop(
        condition, lambda *x: list(map(loose, body(*x))), [*map(loose, variables)]
    )


def decode(prompt, most, table, keys):
    """Pick tokens greedily, with a cache that starts empty, until each row has ended."""

    def step(tokens, cache, ended):
        state = ops.gather(table, tokens[:, -1:])
        cache = ops.concat([cache, state @ keys], 1)
        attended = raw.Softmax(logits=state @ ops.transpose(cache, [0, 2, 1])) @ cache
        scores = (attended + state)[:, 0] @ table.T + ops.cast(ops.shape(cache)[1], "f4")
        token = ops.where(ended, 0, ops.cast(ops.argmax(ops.sin(scores * 3), 1), "i4"))
        return ops.concat([tokens, token[:, None]], 1), cache, ops.logical_or(ended, token < 3)

    def goes_on(tokens, _, ended):
        return ops.logical_and(ops.shape(tokens)[1] < most, ops.logical_not(ops.reduce_all(ended)))

    rows = ops.shape(prompt)[0]
    empty = raw.Fill(dims=ops.stack([rows, 0, keys.shape[1]]), value=0.0)
    return loop(goes_on, step, [prompt, empty, prompt[:, 0] < 0])


def test_a_decoder_grows_its_cache_and_stops_early(isa):
    table, keys = np.split(np.random.default_rng(1).normal(0, 0.4, (56, 16)).astype("f4"), [40])
    graph = Agreement(
        lambda prompt, most: decode(prompt, most, table, keys),
        ("i4", [None, None]),
        COUNT,
        atol=1e-5,
    )
    assert "attention" in graph.kernels
    lengths = {
        graph.on(prompt, most)[0].shape[1] - most
        for prompt in ([[5, 6]], [[7], [20], [9]], [[30, 31, 32]])
        for most in (0, 4, 60)
    }
    assert min(lengths) < 0 < max(lengths)
    assert "40" in graph.refuses([[40]], 5)


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_values_may_grow_shrink_and_swap(count):
    def model(x, count):
        def body(i, a, b, c, d):
            return i + 1, b, ops.concat([a, b], 0), c[1:], ops.concat([d, d[:, -1:] + a[:1]], 1)

        return loop(lambda i, *_: i < count, body, [0, x[:1, 0], x[:, 0], x, x])

    Agreement(model, ("f4", [None, 2]), COUNT).on(floats(3, 2), count)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_loops_nest_and_their_counters_are_sizes(count):
    def model(x, count):
        def outer(i, found):
            def inner(j, row):
                return j + 1, ops.concat([row, x[:j] * ops.cast(i, "f4")], 0)

            row = loop(lambda j, _: j <= i, inner, [0, x[:0]])[1]
            return i + 1, ops.concat([found, row, [ops.reduce_sum(row * 0)]], 0)

        return loop(lambda i, _: i < count, outer, [0, x])

    Agreement(model, ("f4", [None]), COUNT).on(np.float32([1, 2, 3]), count)


def test_a_loop_may_filter_until_nothing_is_left():
    def sieve(x):
        def body(left, primes):
            rest = raw.Where(input=ops.not_equal(left % left[0], 0))[:, 0]
            return ops.gather(left, rest), ops.concat([primes, left[:1]], 0)

        return loop(lambda left, _: ops.shape(left)[0] > 0, body, [x, x[:0]])

    primes = Agreement(sieve, ("i4", [None])).on(np.arange(2, 30))[1]
    assert primes.tolist() == [2, 3, 5, 7, 11, 13, 17, 19, 23, 29]


def test_strings_may_grow():
    def model(words, count):
        return loop(
            lambda i, _: i < count, lambda i, x: (i + 1, ops.concat([x, x[i:][:1]], 0)), [0, words]
        )

    Agreement(model, (object, [None]), COUNT).on([b"a", b"b" * 40], 5)


def stacked(items):
    return raw.TensorListStack(input_handle=items, element_shape=-1, element_dtype="f4")


def reserved(length):
    return raw.TensorListReserve(element_shape=-1, num_elements=length, element_dtype="f4")


def item_at(items, index):
    return raw.TensorListGetItem(
        input_handle=items, index=index, element_shape=-1, element_dtype="f4"
    )


@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_list_may_grow_in_a_loop(count):
    def model(x, count):
        def body(i, pushed, resized):
            item = x * ops.cast(i, "f4")
            pushed = raw.TensorListPushBack(input_handle=pushed, tensor=item)
            resized = raw.TensorListSetItem(
                input_handle=resized, index=2 * i, item=item, resize_if_index_out_of_bounds=True
            )
            return i + 1, pushed, resized

        empty = raw.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype="f4")
        _, pushed, resized = loop(lambda i, *_: i < count, body, [0, empty, reserved(0)])
        rest, last = raw.TensorListPopBack(
            input_handle=pushed, element_shape=-1, element_dtype="f4"
        )
        joined = raw.TensorListConcat(input_handle=resized, element_dtype="f4")
        return (
            stacked(pushed),
            stacked(resized),
            last,
            raw.TensorListLength(input_handle=rest),
            *joined,
        )

    Agreement(model, ("f4", [None]), COUNT).on(floats(3), count)


def test_a_loop_may_read_the_list_that_it_fills_in_any_order():
    def model(x, order):
        def body(i, items):
            item = item_at(items, order[i - 1]) + x
            return i + 1, raw.TensorListSetItem(input_handle=items, index=order[i], item=item)

        first = raw.TensorListSetItem(input_handle=reserved(4), index=order[0], item=x)
        _, items = loop(lambda i, _: i < ops.shape(order)[0], body, [1, first])
        some = raw.TensorListGather(
            input_handle=items, indices=order, element_shape=-1, element_dtype="f4"
        )
        return stacked(items), some

    graph = Agreement(model, ("f4", [2]), ("i4", [None]))
    graph.on(floats(2), [2, 0, 3])
    graph.on(floats(2), [1])
    graph.refuses(floats(2), [0, 4])


def test_each_branch_has_its_own_shapes():
    def fit(x, width):
        missing = width - ops.shape(x)[1]
        return ops.cond(
            missing > 0,
            lambda: raw.Pad(input=x, paddings=ops.reshape(ops.stack([0, 0, 0, missing]), [2, 2])),
            lambda: x[:, :width] * 2,
        )

    def largest(x):
        chosen = ops.gather(x, raw.Where(input=x > 0)[:, 0])
        return ops.cond(ops.shape(chosen)[0] > 0, lambda: chosen[ops.argmax(chosen)], lambda: -x[0])

    fed = Agreement(fit, ("f4", [None, None]), COUNT)
    fixed = Agreement(lambda x: fit(x, 4), ("f4", [None, None]))
    for width in (1, 4, 7):
        fed.on(floats(2, 4), width)
        fixed.on(floats(2, width))
    graph = Agreement(largest, ("f4", [None]))
    graph.on([-1, -2])
    graph.on([-1, 3, 2])


def endless(grow):
    return built(lambda x: loop(lambda x: x[0] > 0, lambda x: [grow(x)], [x]), ("f4", [None]))


def test_a_timeout_ends_a_loop_that_grows_slowly():
    fetches, feeds = endless(lambda x: ops.concat([x, x[:1]], 0))
    session = tfcy.Session(feeds[0].graph, backend="compiled")
    error = outcome(session.make_callable(fetches, feeds, timeout=0.05), np.ones(1, "f4"))
    assert isinstance(error, errors.DeadlineExceededError)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [2, 1000])
def test_a_limit_ends_a_loop_that_grows_quickly(factor):
    code = f"""
        import resource
        from tests.compiler.rules.test_growing_loops import *
        run = compiled(*endless(lambda x: raw.Tile(input=x, multiples=[{factor}])))
        error = outcome(run, np.ones(3, "f4"))
        assert isinstance(error, errors.ResourceExhaustedError) and "1 GiB" in str(error), error
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 4 << 20
        assert run(-np.ones(3, "f4"))[0].shape == (3,)
    """
    run_python(code)
    assert compiled(*endless(lambda x: ops.concat([x, x], 0) - 1))([3.0])[0].shape == (8,)


def test_a_dynamic_slice_is_moved_to_where_it_fits():
    def model(x, block, starts):
        updated = op("XlaDynamicUpdateSlice", x, block, starts)
        return updated, op("XlaDynamicSlice", x, starts, ops.constant([2, 2]))

    def in_other_words(x, block, starts):
        first, second = (
            ops.minimum(ops.maximum(starts, 0), ops.shape(x) - sizes)
            for sizes in (ops.shape(block), [2, 2])
        )
        widths = ops.stack([first, ops.shape(x) - first - ops.shape(block)], 1)
        is_new = raw.Pad(input=block * 0 + 1, paddings=widths) > 0
        updated = ops.where(is_new, raw.Pad(input=block, paddings=widths), x)
        return updated, raw.Slice(input=x, begin=second, size=[2, 2])

    # TensorFlow compiles these ops with XLA, which a library may lack.
    matrix = "f4", [None, None]
    graph = Agreement(model, matrix, matrix, ("i4", [2]), oracle=in_other_words)
    for starts in ([0, 0], [1, 2], [-5, 9], [3, -1]):
        graph.on(floats(4, 5), -floats(2, 1), starts)
        graph.on(floats(4, 5), -floats(4, 3), starts)
    graph.refuses(floats(4, 5), floats(5, 1), [0, 0])


def test_only_the_logits_that_are_read_are_computed():
    weights, bias = floats(4, 1 << 14) / 1e5, floats(1 << 14) / 1e4

    def last(x):
        return (ops.tanh(x @ weights + bias) * x[:, :, :1])[:, -1]

    def some(x):
        logits = x @ weights
        return (logits + bias)[::-2, 1:], logits[0]

    for function in (last, some):
        Agreement(function, ("f4", [None, None, 4]), rtol=1e-5).on(floats(3, 5, 4))
    many = np.ones((1, 1 << 21, 4), "f4")  # All of their logits would take 137 GB.
    assert compiled(*built(last, ("f4", [None, None, 4])))(many)[0].shape == (1, 1 << 14)


def test_the_items_of_a_list_may_have_a_size_that_each_iteration_finds():
    def positives(x):
        def body(i, items):
            row = ops.gather(x[i], raw.Where(input=x[i] > 0)[:, 0])
            return i + 1, raw.TensorListSetItem(
                input_handle=items, index=i, item=row[:, None] * x[0]
            )

        rows = ops.shape(x)[0]
        return stacked(loop(lambda i, _: i < rows, body, [0, reserved(rows + 1)])[1])

    graph = Agreement(positives, ("f4", [None, 3]))
    graph.on([[1, -1, 2], [0, 3, 4], [5, 6, 0]])
    graph.on([[-1, -1, -1]])
    graph.refuses([[0, 0, 0], [1, 0, 0]])
    graph.refuses([[1, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize("grows", [False, True])
def test_setting_an_item_does_not_copy_its_list(grows):
    def sums(x, count):
        def set_item(items, index, item):
            return raw.TensorListSetItem(
                input_handle=items, index=index, item=item, resize_if_index_out_of_bounds=grows
            )

        def body(i, items):
            return i + 1, set_item(items, i, item_at(items, i - 1) + x)

        first = set_item(reserved(0 if grows else count), 0, x)
        return stacked(loop(lambda i, _: i < count, body, [1, first])[1])

    Agreement(sums, ("f4", [8]), COUNT).on(floats(8), 5)
    run = compiled(*built(sums, ("f4", [8]), COUNT))
    steps = run.kernels[run.kernels.index("leave") : run.kernels.index("repeat")]
    assert steps.count("copy") <= 1 + grows  # of the item, and of the list's length
    assert run(np.ones(8, "f4"), 1_000_000)[0][-1].tolist() == [1_000_000] * 8


def test_a_returned_stack_keeps_its_memory_through_all_iterations():
    def sums(x, count):
        def body(i, items):
            row = ops.reduce_sum(raw.Tile(input=x[None], multiples=ops.stack([i, 1])) + 1, 0)
            return i + 1, raw.TensorListSetItem(input_handle=items, index=i, item=row)

        return stacked(loop(lambda i, _: i < count, body, [0, reserved(count)])[1])

    Agreement(sums, ("f4", [3]), COUNT).on([1, 2, 3], 4)
