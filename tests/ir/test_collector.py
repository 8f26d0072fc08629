"""Postponing full collections always leaves the collector as it was."""

import gc

import pytest

from tests.support import run_python
from tfcy._ir.collector import full_collections_postponed


def test_the_threshold_comes_back_after_an_error_and_after_overlapping_blocks():
    before = gc.get_threshold()
    with pytest.raises(KeyError), full_collections_postponed():
        raise KeyError
    assert gc.get_threshold() == before
    first, second = full_collections_postponed(), full_collections_postponed()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold()[:2] == before[:2]
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == before


def test_a_child_collects_as_usual():
    code = """
        import gc, os
        from tfcy._ir.collector import full_collections_postponed
        before = gc.get_threshold()
        with full_collections_postponed():
            if not os.fork():
                os._exit(gc.get_threshold() != before)
        assert os.wait()[1] == 0
    """
    run_python(code, prelude="")
