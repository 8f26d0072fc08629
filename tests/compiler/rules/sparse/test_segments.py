"""Segment reductions."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.sparse.sparse_values import elements
from tests.standalone.processes import run_without_tensorflow
from tests.standalone.saved import Saved
from tests.support import floats
from tfcy import ops
from tfcy import raw_ops as raw

CLOSE = {"rtol": 1e-5, "atol": 1e-6}
FOLDS = ["Sum", "Prod", "Max", "Min"]
CASES = [("f4", "i4", []), ("f4", "i8", [3, 7]), ("i4", "i8", [5]), ("i8", "i4", [1])]


@pytest.mark.parametrize(("dtype", "index", "inner"), CASES)
def test_sorted_segments(dtype, index, inner):
    def model(x, ids):
        return [getattr(raw, f"Segment{f}")(data=x, segment_ids=ids) for f in [*FOLDS, "Mean"]]

    graph = Agreement(model, (dtype, [None, *inner]), (index, [None]), **CLOSE)
    rng = np.random.default_rng(0)
    for count, segments in [(1, 1), (4, 9), (30, 3), (200, 50), (0, 1)]:
        ids = np.sort(rng.integers(0, segments, count))
        graph.on(elements(rng, dtype, count, *inner), ids)
    for ids in ([1, 0], [-1, 0], [0, -1], [-3, -2], [0], [0, 0, 0]):
        graph.refuses(elements(rng, dtype, 2, *inner), ids)


@pytest.mark.parametrize(("dtype", "index", "inner"), CASES)
@pytest.mark.parametrize("rank", [0, 1, 2])
def test_unsorted_segments(dtype, index, inner, rank):
    def model(x, ids, count):
        ops = [getattr(raw, f"UnsortedSegment{fold}") for fold in FOLDS]
        return [op(data=x, segment_ids=ids, num_segments=count) for op in ops]

    specs = (dtype, [None] * rank + inner), (index, [None] * rank), (index, [])
    graph, rng = Agreement(model, *specs, **CLOSE), np.random.default_rng(1)
    for count in (0, 1, 4, 30):
        shape = tuple(rng.integers(1, 6, rank))
        data = elements(rng, dtype, *shape, *inner)
        graph.on(data, rng.integers(-2, count, shape), count)
    assert "= 3 is out of range" in graph.refuses(data, np.full(shape, 3), 3)
    graph.refuses(data, np.full(shape, -1), -1)


def test_the_second_version_has_a_number_of_segments(tmp_path):
    """Only XLA has these ops, which give what the unsorted ones do."""
    x, ids, saved = floats(4, 2), np.int32([0, 0, 2, 3]), Saved()
    inputs = saved.input("x", "f4", [4, 2]), ids, np.int32(5)
    types = {"T": "f4", "Tindices": "i4", "Tnumsegments": "i4"}
    saved.sign(["x"], [saved.add(f"Segment{fold}V2", *inputs, **types) for fold in FOLDS])
    unsorted = (getattr(raw, f"UnsortedSegment{fold}") for fold in FOLDS)
    results = [np.asarray(op(data=x, segment_ids=ids, num_segments=5)) for op in unsorted]
    np.savez(tmp_path / "expected.npz", x=x, y=results)
    code = """
        with tfcy.load(sys.argv[1]) as model, np.load(f"{sys.argv[1]}/expected.npz") as expected:
            assert_same(model(expected["x"]), {f"y{i}": y for i, y in enumerate(expected["y"])})
    """
    run_without_tensorflow(code, saved.save(tmp_path))


@pytest.mark.parametrize("dtype", ["f8", "f2", "bfloat16", "i1", "u1", "u2", "u4"])
def test_other_dtypes(dtype):
    def model(x, ids):
        x = ops.cast(x, dtype)
        results = [getattr(raw, f"Segment{f}")(data=x, segment_ids=ids) for f in FOLDS]
        unsorted = [getattr(raw, f"UnsortedSegment{f}") for f in FOLDS]
        results += [op(data=x, segment_ids=ids, num_segments=5) for op in unsorted]
        return [ops.cast(y, "f8") for y in results]

    Agreement(model, ("i4", [None]), ("i4", [None]), rtol=0).on([96, 96, 3, 4, 0], [0, 0, 1, 1, 3])


@pytest.mark.parametrize("wraps", [False, True])
def test_a_bag_of_embeddings_is_read_from_their_table(wraps):
    table = floats(9, 2, 5)

    def look_up(ids):
        return ops.gather(table, ops.where(ids < 0, ids + 9, ids) if wraps else ids)

    def model(ids, segments):
        distinct, numbers = raw.Unique(x=ids)
        return [
            raw.SparseSegmentMean(data=look_up(distinct), indices=numbers, segment_ids=segments),
            raw.UnsortedSegmentMax(data=look_up(ids), segment_ids=segments - 1, num_segments=4),
            raw.SparseSegmentSum(data=look_up(ids + 1), indices=[0], segment_ids=[0]),
        ]

    graph = Agreement(model, ("i8", [None]), ("i4", [None]), atol=1e-6)
    graph.on([7, 1, 1, 0, 7], [0, 1, 1, 3, 3])
    graph.on([-1, 2, -9], [0, 1, 1])
    for ids in ([9, 0], [0, -10], [0, 8]):
        graph.refuses(ids, [0, 1])
    assert graph.kernels.count("gather") == 3  # all of which are of ids


@pytest.mark.parametrize(("index", "inner"), [("i4", []), ("i8", [16]), ("i4", [3, 3])])
@pytest.mark.parametrize("suffix", ["", "WithNumSegments"])
def test_chosen_rows_are_folded(index, inner, suffix):
    def model(x, rows, ids):
        options = {"num_segments": 12} if suffix else {}
        ops = [getattr(raw, f"SparseSegment{fold}{suffix}") for fold in ("Sum", "Mean", "SqrtN")]
        return [op(data=x, indices=rows, segment_ids=ids, **options) for op in ops]

    graph = Agreement(model, ("f4", [None, *inner]), (index, [None]), (index, [None]), atol=1e-5)
    rng, table = np.random.default_rng(2), floats(7, *inner)
    for count in (0, 1, 5, 40, 150):
        ids = np.sort(rng.integers(0, 10, count))
        graph.on(table, rng.integers(0, 7, count), ids)
    assert "indices[1] = 7" in graph.refuses(table, [0, 7], [0, 0])
    for rows, ids in [([-1], [0]), ([0], [-1]), ([0, 0], [1, 0]), ([0], [0, 1])]:
        graph.refuses(table, rows, ids)
    graph.refuses(table, [0], [12 if suffix else np.iinfo(index).max])


def test_infinities_meet_the_start_of_a_fold():
    def model(x):
        ids = [0, 1, 1, 3, 4, 4]
        return [
            *(getattr(raw, f"Segment{fold}")(data=x, segment_ids=ids) for fold in FOLDS),
            *(
                getattr(raw, f"UnsortedSegment{fold}")(data=x, segment_ids=ids, num_segments=6)
                for fold in FOLDS
            ),
        ]

    graph = Agreement(model, ("f4", [6]), rtol=0)
    graph.on([-np.inf, -np.inf, -np.inf, np.inf, np.inf, np.inf])
    graph.on([np.nan, 1, 2, 3, 4, 5])
