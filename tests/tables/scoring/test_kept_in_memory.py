"""A kept column of a table in memory comes out as it went in, with one type for every batch."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfcy
from tests.support import invalid
from tests.tables.support import doubling, echo

BIG = 2**62 + 1  # A float cannot hold it.
PRICE = Decimal("12345678901234567890.10")
NOON = pd.Timestamp("2020-06-01 12:00:00.000000001", tz="Asia/Tokyo")
DAY = dt.date(1, 1, 1)


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("model"))
        made = tfcy.Predictor(doubling(), on_error="null")
        assert made.signature
    return made


def kept(predictor, column):
    result = predictor.call_arrow({"x": np.zeros(len(column)), "k": column})
    result.validate(full=True)
    return result["k"]


def check_batches(predictor, frame, concat, value):
    """The column 'k' of the frame is `value` and a null. Return the scored batches."""
    batches = [frame, concat([frame, frame]), frame[1:], frame[:0], frame[:1]]
    results = [predictor.call_arrow(batch) for batch in batches]
    expected = [[value, None], [value, None] * 2, [None], [], [value]]
    assert [result["k"].to_pylist() for result in results] == expected
    assert all(result.schema == results[0].schema for result in results)
    return [(batch, predictor.score(batch), predictor(batch)) for batch in batches]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (BIG, "Int64"),
        (2**64 - 1, "UInt64"),
        (0.1, "Float64"),
        (0.5, "float32"),
        (True, "boolean"),
        ("1.10", "string[python]"),
        ("1.10", "string[pyarrow]"),
        ("1.10", "str"),
        ("1.10", object),
        ("1.10", "category"),
        (BIG, pd.CategoricalDtype([3, BIG], ordered=True)),
        (BIG, "int64[pyarrow]"),
        (0.5, "Sparse[float64]"),
        ("a", "Sparse[object]"),
        (NOON, "datetime64[ns, Asia/Tokyo]"),
        (dt.datetime(1, 1, 1), "datetime64[us]"),
        (dt.timedelta(seconds=1), "timedelta64[s]"),
        (PRICE, pd.ArrowDtype(pa.decimal128(30, 2))),
        ([BIG, None], pd.ArrowDtype(pa.list_(pa.int64()))),
        ("a", pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
    ],
    ids=str,
)
def test_pandas(predictor, value, dtype):
    frame = pd.DataFrame({"x": [1.0, 2.0], "k": pd.array([value, None], dtype)})
    for batch, scored, called in check_batches(predictor, frame, pd.concat, value):
        pd.testing.assert_series_equal(scored["k"], batch["k"], check_exact=True)
        pd.testing.assert_series_equal(called["k"], batch["k"], check_exact=True)


@pytest.mark.parametrize(
    "array",
    [pd.PeriodIndex(["2020-01", None], freq="M"), pd.IntervalIndex.from_tuples([(0.5, 1), None])],
)
def test_pandas_reads_its_own_types_back(predictor, array):
    column = pd.Series(array)
    for batch in (column, column[1:], column[:0]):
        assert kept(predictor, batch).to_pandas().array.equals(batch.array)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (BIG, pl.Int64),
        (2**100 + 1, pl.Int128),
        ("a text of more than twelve bytes", pl.String),
        (b"\xff\0", pl.Binary),
        ("a", pl.Categorical),
        ("a", pl.Enum(["b", "a"])),
        ("a", pl.Object),
        (PRICE, pl.Decimal(30, 2)),
        (DAY, pl.Date),
        (NOON.floor("us"), pl.Datetime("us", "Asia/Tokyo")),
        ([BIG, None], pl.List(pl.Int64)),
        (["a", None], pl.Array(pl.String, 2)),
        ({"a": BIG, "b": None}, pl.Struct({"a": pl.Int64, "b": pl.String})),
        (None, pl.Null),
    ],
    ids=str,
)
def test_polars(predictor, value, dtype):
    frame = pl.DataFrame({"x": [1.0, 2.0], "k": pl.Series([value, None], dtype=dtype)})
    for batch, *results in check_batches(predictor, frame, pl.concat, value):
        for result in results:
            assert (result["k"].dtype, result["k"].to_list()) == (dtype, batch["k"].to_list())


@pytest.mark.parametrize(
    "array",
    [
        pa.array([BIG, None]),
        pa.array(["a", None], pa.string_view()),
        pa.array(["a", None]).dictionary_encode(),
        pa.array([PRICE, None], pa.decimal256(50, 2)),
        pa.array([NOON, None], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())),
        pa.array([[BIG], None], pa.list_view(pa.int64())),
        pa.array([bytes(16), None], pa.uuid()),
        pa.RunEndEncodedArray.from_arrays([1, 2], [BIG, None]),
        pa.UnionArray.from_sparse(pa.array([0, 1], "int8"), [pa.array([1, 1]), pa.nulls(2)]),
    ],
    ids=lambda array: str(array.type),
)
def test_arrow(predictor, array):
    table = pa.table({"x": [1.0, 2.0], "k": array})
    for batch, *results in check_batches(predictor, table, pa.concat_tables, array[0].as_py()):
        assert all(result["k"].equals(batch["k"]) for result in results)
    assert kept(predictor, pa.chunked_array([], array.type)).type == array.type


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([b"a\0b"]), [b"a\0b"]),
        (np.array(["a\0b"]), ["a\0b"]),
        (np.array([["a"]], object), [["a"]]),
        (np.array([BIG], ">i8"), [BIG]),
        (np.ma.masked_equal([[BIG, 0], [2, 3]], 0), [[BIG, None], [2, 3]]),
        (np.ma.masked_equal(["a", "b"], "b"), ["a", None]),
        (np.array(["2020-01-01", "NaT"], "M8[D]"), [dt.date(2020, 1, 1), None]),
        (pd.arrays.SparseArray([BIG, 0], fill_value=0), [BIG, 0]),
        (pd.arrays.SparseArray([5, np.nan]).astype(pd.SparseDtype("int64", np.nan)), [5, None]),
        (pd.Index([BIG, 2]), [BIG, 2]),
        (range(2), [0, 1]),
        ((1, 2), [1, 2]),
    ],
)
def test_arrays(predictor, column, expected):
    assert kept(predictor, column).to_pylist() == expected
    if hasattr(column, "dtype"):
        assert kept(predictor, column[:0]).type == kept(predictor, column).type


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([BIG, pd.NA, np.ma.masked], [BIG, None, None]),
        ([2**64, -1, None], [2**64, -1, None]),
        ([10**70], [10**70]),
        ([NOON, pd.NaT], [NOON, None]),
        (["a", np.nan], ["a", None]),
        ([PRICE, Decimal("0.10")], [PRICE, Decimal("0.10")]),
        ([pd.array([BIG, None]), pl.Series([None, 2])], [[BIG, None], [None, 2]]),
        ([np.ma.masked_equal([BIG, 0], 0)], [[BIG, None]]),
        ([np.eye(2), None], [[[1, 0], [0, 1]], None]),
        ([{"a": pd.NA, "b": DAY}], [{"a": None, "b": DAY}]),
    ],
)
def test_objects(predictor, items, expected):
    array = np.fromiter(items, object, len(items))
    for column in (items, array, pd.Series(array, dtype=object)):
        assert kept(predictor, column).to_pylist() == expected


def test_chunks_with_different_dictionaries(predictor):
    for nulls in ("mask", "encode"):
        chunks = [pa.array(words).dictionary_encode(nulls) for words in (["a", None], ["b"])]
        result = kept(predictor, pa.chunked_array(chunks))
        assert (result.type, result.to_pylist()) == (chunks[0].type, ["a", None, "b"])


def test_nan_stays_where_it_is_a_value(predictor):
    for column in ([np.nan], np.array([np.nan]), pl.Series([np.nan]), pd.Series([[np.nan]])):
        assert np.isnan(kept(predictor, column).to_pylist()).all()


def test_the_type_of_decimals_does_not_depend_on_their_size(predictor):
    assert kept(predictor, [PRICE]).type == kept(predictor, [Decimal("0.10")]).type


@pytest.mark.parametrize(
    "column",
    [
        [1, "a"],
        ["a", b"b"],
        [BIG, 0.5],
        [DAY, dt.datetime(2020, 1, 1, 12)],
        [dt.datetime(2020, 1, 1), NOON.floor("s")],
        [10**80],
        np.array([1j]),
    ],
)
def test_what_arrow_would_change_is_refused_by_name(predictor, column):
    with invalid("kept column 'k': its values have no one type"):
        kept(predictor, column)


def test_a_value_without_rows_is_repeated(predictor):
    result = predictor.call_arrow({"k": "ab", "n": np.int8(3), "x": [1, 2]})
    assert (result["k"].to_pylist(), result["n"].to_pylist()) == (["ab", "ab"], [3, 3])


def test_a_polars_column_without_a_name_stays_so(predictor):
    assert predictor.score(pl.DataFrame({"": [7], "x": [1.0]})).columns == ["", "y", "error"]


def test_an_arrow_table_keeps_what_pandas_stored_in_it(predictor):
    frame = pd.DataFrame({"k": pd.array([BIG, None]), "x": [1.0, 2.0]}, pd.Index([5, 3], name="id"))
    scored = predictor.score(pa.Table.from_pandas(frame)).to_pandas()
    pd.testing.assert_series_equal(scored["k"], frame["k"], check_exact=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "rows"),
    [
        ([None], "string", ["a", "b"]),
        ([None, None], "int32", [[1], [2, 3]]),
        ([None, None], "string", [["a"], ["b", "c"]]),
    ],
)
def test_the_outputs_have_one_schema_too(shape, dtype, rows):
    call = tfcy.Predictor(echo(shape, dtype), on_error="null").call_arrow
    schemas = [call({"x": batch}).schema for batch in (rows, [*rows, None], [None], [])]
    assert schemas == schemas[:1] * 4


def test_a_ragged_output_becomes_lists(oracle):
    predictor = tfcy.Predictor(oracle / "composites", outputs=["words"], keep=[])
    result = predictor.call_arrow({"text": ["a b", "c", "d"]})
    assert result.to_pydict() == {"words": [[b"a", b"b"], [b"c"], [b"d"]]}
