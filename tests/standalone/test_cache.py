"""A model that has been seen starts without the compiler, and is never taken for another."""

import os

import pytest

import tfcy
from tests.standalone.graphs import check_lookup, lookup_graph, lookup_weights
from tests.support import DIGITS, assert_same, floats, run_python
from tfcy._cpu.program import instruction_sets


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_second_start_neither_parses_nor_compiles_and_gives_the_same_bits(cache):
    code = """
        import sys, numpy as np, tfcy
        result = tfcy.load(sys.argv[1])(np.ones((3, 8, 8), "f4"))["probabilities"]
        heavy = ("tfcy._compiler", "tfcy._ir.graph", "tfcy.session", "google.protobuf")
        print(result.tobytes().hex(), any(name.startswith(heavy) for name in sys.modules))
    """
    first, second = (run_python(code, DIGITS, prelude="").stdout.split() for _ in range(2))
    assert (first[1], second[1]) == ("True", "False")
    assert first[0] == second[0]


def test_a_model_that_is_rewritten_with_the_same_size_and_time_is_not_stale(cache, tmp_path):
    path = lookup_graph().write(tmp_path / "graph.pb")
    before = path.stat()
    for changes in ({}, {"scale": 3}, {"seed": 1}, {}):
        lookup_graph(**changes).write(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size
        check_lookup(tfcy.load(path), **changes)


def test_each_instruction_set_and_thread_count_has_its_own_programs(cache, monkeypatch):
    expected = tfcy.load(DIGITS)(floats(9, 8, 8) / 600)
    for name in instruction_sets():
        monkeypatch.setenv("TFCY_ISA", name)
        for threads in (1, 2):
            model = tfcy.load(DIGITS, intra_op_threads=threads)
            assert_same(model(floats(9, 8, 8) / 600), expected, rtol=1e-4, atol=1e-6)


def test_it_holds_no_large_weights(cache, tmp_path):
    check_lookup(tfcy.load(lookup_graph().write(tmp_path / "graph.pb")))
    stored = b"".join(file.read_bytes() for file in cache.iterdir())
    assert 0 < len(stored) < 20_000
    assert not any(weight.tobytes()[:16] in stored for weight in lookup_weights())


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:50] + data[:49:-1]])
def test_damage_costs_only_time(cache, tmp_path, damage):
    path = lookup_graph().write(tmp_path / "graph.pb")
    tfcy.load(path)
    files = sorted(cache.iterdir())
    assert len(files) == 2
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
        check_lookup(tfcy.load(path))
