"""The compiler's work grows in proportion to the graph. It is counted in lines run, not timed."""

import sys

import pytest

from tests.backends.large_graphs import FORMS, compile_graph, written


def lines_run(form, count):
    arguments = written(form, count)
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    other = sys.gettrace()
    sys.settrace(trace)
    try:
        compile_graph(*arguments)
    finally:
        sys.settrace(other)
    return lines


@pytest.mark.parametrize("form", FORMS.values(), ids=lambda form: form.__name__)
def test_four_times_the_ops_take_four_times_the_work(form):
    compile_graph(*written(form, 24))  # fills the caches
    assert lines_run(form, 720) < 4.2 * lines_run(form, 180)
