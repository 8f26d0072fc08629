"""Lists that only some iterations write, and lists whose items differ in length."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.test_growing_loops import COUNT, item_at, loop, reserved, stacked
from tests.support import floats, op, run_python
from tfcy import errors, ops
from tfcy import raw_ops as raw

ROWS = "f4", [None, None]


def set_item(items, index, item, may_grow=True):
    return raw.TensorListSetItem(
        input_handle=items, index=index, item=item, resize_if_index_out_of_bounds=may_grow
    )


def over_rows(x, first, body):
    rows = ops.shape(x)[0]
    return loop(lambda i, _: i < rows, lambda i, items: (i + 1, body(i, items)), [0, first])[1]


@pytest.mark.parametrize("length", [0, 3])
@pytest.mark.parametrize("may_grow", [False, True])
def test_a_branch_may_leave_a_list_as_it_is(length, may_grow):
    def chosen_rows(x):
        def body(i, items):
            place = i if length else raw.TensorListLength(input_handle=items)
            grows = may_grow or not length
            return ops.cond(x[i, 0] > 0, lambda: set_item(items, place, x[i], grows), lambda: items)

        return stacked(over_rows(x, reserved(length), body))

    graph, random = Agreement(chosen_rows, ROWS), np.random.default_rng(length)
    graph.refuses(-np.ones((2, 3)))
    for _ in range(20):
        graph.on(random.normal(size=random.integers(1, 6, 2)))


@pytest.mark.parametrize("length", [0, 3])
@pytest.mark.parametrize("may_grow", [False, True])
def test_items_of_any_length_are_concatenated(length, may_grow):
    def positives(x):
        def body(i, items):
            row = ops.gather(x[i], raw.Where(input=x[i] > 0)[:, 0])
            return set_item(items, i, row[:, None] * x[0], may_grow)

        items = over_rows(x, reserved(length), body)
        return raw.TensorListConcat(input_handle=items, element_dtype="f4")[0]

    graph, random = Agreement(positives, ROWS), np.random.default_rng(length)
    graph.on(-np.ones((3, 2)))
    for _ in range(20):
        graph.on(random.normal(size=(random.integers(3, 6), random.integers(1, 4))))
    graph.on(floats(2, 2), in_kernels=False, interprets=False)


def test_a_loop_reads_the_item_that_it_has_just_added():
    def doubled(x):
        def body(i, items):
            return i + 1, set_item(items, i + 1, item_at(items, i) * 2)

        return stacked(loop(lambda i, _: i < 4, body, [0, set_item(reserved(0), 0, x)])[1])

    Agreement(doubled, ("f4", [None])).on(floats(3))


@pytest.mark.parametrize(("length", "grows"), [(0, True), (2, True), (2, False)])
def test_a_tensor_array_takes_as_many_items_as_a_loop_makes(length, grows):
    def positives(x, count):
        handle, flow = raw.TensorArrayV3(size=length, dtype="f4", dynamic_size=grows)

        def body(i, flow):
            row = ops.gather(x[i], raw.Where(input=x[i] > 0)[:, 0])
            return i + 1, raw.TensorArrayWriteV3(handle=handle, index=i, value=row, flow_in=flow)

        _, flow = loop(lambda i, _: ops.not_equal(i, count), body, [0, flow])
        places = op(
            "Range", ops.constant(0), op("TensorArraySizeV3", handle, flow), ops.constant(1)
        )
        return raw.TensorArrayGatherV3(handle=handle, indices=places, flow_in=flow, dtype="f4")

    graph, x = Agreement(positives, ROWS, COUNT), [[1, -1, 2], [0, 3, 4], [5, 6, 0], [1, 0, 0]]
    for count in range(6):
        graph.on(x, count)
    graph.refuses([[1, 0], [0, 0]], 2)
    graph.on([[0, 0], [1, 0]], 2, in_kernels=False)


@pytest.mark.parametrize("kind", ["list", "text"])
def test_the_limit_ends_a_loop_in_the_interpreter(kind):
    code = f"""
        from tests.backends.support import built
        from tests.compiler.rules.test_lists_in_branches import *
        from tests.compiler.support import interpret, interpreter_of, reader_of, step_through
        from tfcy._cpu.program import LIMITS
        from tfcy._compiler.interpreter import stepper_lists
        from tfcy._compiler.primitives import loop as loops
        stepper_lists.LIMITS = loops.LIMITS = {{**LIMITS, "grown_bytes": 10_000}}
        graph = built(endless_{kind}, ("f4", [None]))
        for run, what in (interpret, interpreter_of), (step_through, reader_of):
            with pytest.raises(errors.ResourceExhaustedError, match="1 GiB"):
                run(what(*graph), floats(100))
    """
    run_python(code)


def endless_list(x):
    def body(i, items):
        return i + 1, set_item(items, i, x)

    return stacked(loop(lambda i, _: i >= 0, body, [0, reserved(0)])[1])


def endless_text(x):
    def body(i, text):
        return i + 1, raw.StringJoin(inputs=[text, text])

    return loop(lambda i, _: i >= 0, body, [0, raw.AsString(input=x[0])])[1]


def test_a_size_that_overflows_is_an_error_of_the_op():
    def scatter(shape):
        return raw.ScatterNd(indices=[[0, 0]], updates=[1.0], shape=shape)

    from_interpreter = Agreement(scatter, ("i8", [2])).on([2**62, 2])
    assert isinstance(from_interpreter, errors.OpError)
