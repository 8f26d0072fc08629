"""The rule for columns, which signatures and predictors share."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfcy
from tests.support import assert_same, counting_copies, floats, invalid, unary
from tests.tables.support import doubling, each_frame, echo, saved, shop, summing, weighing
from tfcy._core.string_views import StringViews
from tfcy._tables.columns import containers, nested


@pytest.fixture(params=[tfcy.load, tfcy.Predictor], ids=["signature", "predictor"])
def entry(request):
    return request.param


@each_frame
def test_names_in_any_case_and_scalars_for_a_column_vector(entry, frame):
    table = frame({"id": [1, 2], "COUNT": [2, 3], " Price": [1.5, 2], "zip_code": ["007", "é"]})
    result = entry(shop())(table)
    assert (result["total"].tolist(), result["zip"].tolist()) == (
        [[3], [6]],
        [b"007", "é".encode()],
    )


def test_an_exact_name_wins_and_a_doubtful_one_is_refused(entry):
    call = entry(saved(lambda ab: {"y": ab * 2}, ab=[None]))
    assert call(pa.table({"AB": [1.0], "ab": [2.0]}))["y"] == 4
    with invalid("'ab' could be any of the columns 'AB', 'Ab'"):
        call(pa.table({"AB": [1.0], "Ab": [2.0]}))
    for table in (pa.table([[1.0], [2.0]], ["ab"] * 2), pd.DataFrame([[1, 2]], columns=["ab"] * 2)):
        with invalid("'ab' could be any"):
            call(table)
    with invalid("no column 'A'"):
        entry(saved(lambda a, b: {"y": a - b}, a=[None], A=[None]))(pa.table({"a": [1.0]}))


@each_frame
@pytest.mark.parametrize(
    "table",
    [
        {"a": [1, 2], "b": [True, False], "c": [0.5, 1.0]},
        {"x": [1, 2], "y2": [True, False], "z": [Decimal("0.5"), Decimal("1.0")]},
        {"name": ["p", "q"], "a": [1, 2], "b": [1, 0], "c": [0.5, 1.0]},
        {"embedding": [[1, 1, 0.5], [2, 0, 1.0]]},
    ],
    ids=["mixed", "one has the input's name", "beside text", "in one column"],
)
def test_columns_as_a_matrix(entry, frame, table):
    assert entry(weighing())(frame(table))["y"].tolist() == [61, 102]


def test_a_matrix_is_read_by_position_and_must_have_its_width(entry):
    call = entry(weighing())
    assert call(pd.DataFrame([[1, 2, 3]], columns=["a", "a", 0]))["y"] == 321
    with invalid("no column 'x'; it has 'a', 'b'. They do not form its matrix"):
        call(pa.table({"a": [1], "b": [2]}))


def test_a_predictor_chooses_the_columns_of_a_matrix():
    table, model = pa.table({"id": [7], "a": [1], "b": [2], "c": [3]}), weighing()
    assert tfcy.Predictor(model, keep="ID").score(table).to_pydict() == {"id": [7], "y": [321]}
    chosen = tfcy.Predictor(model, columns={"x": ["c", "b", "a"]})
    assert chosen.score(table).to_pydict() == {"id": [7], "y": [123]}
    with invalid("columns names 'z', but the inputs are 'x'"):
        tfcy.Predictor(model, columns={"z": "a"}).score(table)
    with invalid("no column 'd'"):
        tfcy.Predictor(model, columns={"x": "d"}).score(table)


DECIMALS = [Decimal("19.99"), Decimal("-0.25"), Decimal("0.00")]
TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(floats(3, 2, 3))
WORDS = ["a", "a text of more than twelve bytes", ""]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        *[
            (pa.array([Decimal(1), *DECIMALS], kind(9, 2))[1:], np.float32(DECIMALS))
            for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
        ],
        (pa.array([Decimal("-1e30")], pa.decimal128(38, 4)), np.float32([-1e30])),
        (pa.array([Decimal(2**62 + 1)], pa.decimal128(38, 0)), np.int64([2**62 + 1])),
        (pl.Series(DECIMALS), np.float32(DECIMALS)),
        (pd.Series(DECIMALS), np.float32(DECIMALS)),
        (pd.Series([1, 2], dtype="Int8"), np.int32([1, 2])),
        (pd.Series([True, False], dtype="boolean"), np.array([True, False])),
        (pd.Series([0.0, 2.0], dtype="Sparse[float]"), np.float32([0, 2])),
        (pa.array([True, False] * 9)[3:14], np.array([False, True] * 6)[:11]),
        (pl.from_arrow(pa.table({"t": TENSORS}))["t"], floats(3, 2, 3)),
        (TENSORS[1:], floats(3, 2, 3)[1:]),
        (pa.array([[1], [2], [3]], pa.list_view(pa.int8()))[1:], np.int8([[2], [3]])),
        (pa.array([{"w": 1, "h": 2.5}] * 2)[1:], np.float32([[1, 2.5]])),
        (pa.RunEndEncodedArray.from_arrays([2, 3], [5, 6])[1:], np.int64([5, 6])),
        (pa.chunked_array([], pa.float32()), np.float32([])),
        *[
            (column, np.array([word.encode() for word in WORDS], object))
            for column in (
                pa.array(["skipped", *WORDS], pa.string_view())[1:],
                pa.array(WORDS, pa.large_binary()),
                pa.array(WORDS).dictionary_encode(),
                pl.Series(WORDS, dtype=pl.Categorical),
                pd.Series(WORDS, dtype="category"),
                pd.Series(WORDS, dtype="string[python]"),
            )
        ],
        (pa.array([b"a\0", b"cd"], pa.binary(2)), np.array([b"a\0", b"cd"], object)),
    ],
)
def test_types(column, expected):
    assert_same(unary(dtype=expected.dtype)(column), np.ascontiguousarray(expected))


@pytest.mark.parametrize(
    "column",
    [
        pl.DataFrame({"w": [1.0, 2.0], "h": [4.0, None]}).to_struct(),
        pa.array([{"w": 1.0}, None]),
        pa.array([[1.0, 2.0], None], pa.list_(pa.float32(), 2)),
        pa.array([[], None], pa.list_(pa.float32(), 0)),
        pa.array([1.0, None]).dictionary_encode(null_encoding="encode"),
        pa.array([Decimal(1), None]),
        pd.Series([1, None], dtype="category"),
        pd.Series([1, None], dtype="Int64"),
        pd.Series([1, pd.NA], dtype=object),
        pd.Series([np.ma.masked_equal(row, -9) for row in ([1, 2], [3, -9])]),
        pd.Series([[np.ma.masked_equal(row, -9)] for row in ([1, 2], [3, -9])]),
    ],
)
def test_a_null_is_found_wherever_it_stands(column):
    with invalid("row 1 is null"):
        unary()(column)


def test_dates_are_no_numbers(entry):
    for table in (
        pa.table({"x": pa.array([1], pa.date32())}),
        pd.DataFrame({"x": pd.to_datetime([1])}),
    ):
        with invalid("column 'x': .*date"):
            entry(doubling())(table)


_ITEMS = st.none() | st.integers(-9, 9)
_NESTED = st.lists(
    st.none() | st.lists(st.none() | st.lists(_ITEMS, max_size=3), max_size=3), max_size=8
)


def _as_python(column):
    if isinstance(column, nested.Dense):
        return np.ma.masked_array(column.values, column.nulls).tolist()
    items = _as_python(column.items)
    rows = [
        items[start:stop] for start, stop in zip(column.splits, column.splits[1:], strict=False)
    ]
    nulls = [False] * len(rows) if column.nulls is None else column.nulls
    return [None if is_null else row for row, is_null in zip(rows, nulls, strict=True)]


@given(_NESTED, st.integers(0, 3))
@settings(max_examples=150, deadline=None)
def test_nested_lists_read_alike_from_every_holder(rows, cut):
    array = pa.array(rows, pa.list_(pa.list_(pa.int64())))
    holders = [array, pa.chunked_array([array[:cut], array[cut:]]), pl.from_arrow(array), rows]
    for holder in holders:
        column = containers.read(holder)
        assert _as_python(column) == rows
        assert _as_python(column.take(np.arange(len(rows))[::-1])) == rows[::-1]


def test_arrow_numbers_are_not_copied_and_its_strings_stay_in_arrow():
    table = pa.table({"x": np.arange(5000, dtype=np.float32)}).slice(3)
    predictor = tfcy.Predictor(doubling([None, 1]))
    assert predictor.signature.backend == "compiled"
    with counting_copies() as copied:
        assert predictor.signature(table)["y"][-1] == 9998
    assert copied.bytes == 0
    words = pa.array(["some text"] * 10)
    rule = tfcy.load(echo([None, 1])).default_signature._column_rule()
    for column in (words, words.dictionary_encode(), pa.chunked_array([words, words])):
        for table in (pa.table({"x": column}), pl.DataFrame({"x": column})):
            assert type(rule.request(table)["x"]) is StringViews


def test_pandas_still_lends_its_columns_without_a_series(monkeypatch):
    frame = pd.DataFrame({"a": [1.5], "b": pd.array(["text"], "string[pyarrow]")})
    monkeypatch.delattr(pd.DataFrame, "__getitem__")
    table = containers.Table(frame)
    assert [np.asarray(table.plain(i)).tolist() for i in (0, 1)] == [[1.5], ["text"]]


@each_frame
def test_lists_feed_ragged_and_sparse_inputs(entry, frame, oracle):
    table = {"ragged": [[[1], []], [], [[2, 3]]], "sparse": [[5.0], [], [6.0, 7.0]]}
    signature = tfcy.load(oracle / "composites").default_signature
    ragged = tfcy.RaggedValue(tfcy.RaggedValue([1, 2, 3], [0, 1, 1, 3]), [0, 2, 2, 3])
    width = signature.inputs["sparse"].shape[1] or 2
    sparse = tfcy.SparseValue([[0, 0], [2, 0], [2, 1]], [5, 6, 7], [3, width])
    text = ["a b", "", "c"]
    expected = signature(ragged=ragged, sparse=sparse, text=text)
    result = entry(oracle / "composites")(frame({**table, "text": text}))
    for key, value in tfcy._values.composite.spread_parts(expected).items():
        assert_same(tfcy._values.composite.spread_parts(result)[key], value)


@each_frame
def test_lists_feed_an_input_that_the_signature_has_in_parts(entry, frame):
    def totals(values, splits):
        sums = tfcy.ops.concat([[0.0], tfcy.ops.cumsum(values)], 0)
        return {"y": tfcy.ops.gather(sums, splits[1:]) - tfcy.ops.gather(sums, splits[:-1])}

    call = entry(saved(totals, basket=[None], basket_1=([None], "int64")))
    assert call(frame({"basket": [[1.0, 2.0], [], [4.0]]}))["y"].tolist() == [3, 0, 4]
    with invalid("no column 'basket_1'"):
        call(frame({"basket": [1.0, 2.0]}))
    whole = {"id": [7, 8], "basket": tfcy.RaggedValue(np.float32([1, 2, 4]), [0, 2, 3])}
    assert call(whole if entry is tfcy.Predictor else {"basket": whole["basket"]})[
        "y"
    ].tolist() == [3, 4]


@each_frame
def test_a_flat_list_takes_a_fixed_shape(entry, frame):
    assert entry(summing([None, 2, 2]))(frame({"x": [[1, 2, 3, 4]]}))["y"].tolist() == [[4, 6]]
