"""`Predictor.score`: nulls, bad rows, lengths, and what comes back."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfcy
from tests.support import invalid, run_python
from tests.tables.support import (
    as_lists,
    doubling,
    each_frame,
    echo,
    looking_up,
    normalizing,
    saved,
    shop,
    summing,
)
from tfcy import ops


def score(model, table, **options):
    result = tfcy.Predictor(model, **options).score(table)
    assert type(result) is type(table)
    return as_lists(result)


@each_frame
@pytest.mark.parametrize("rows", [0, 1, 3000])
def test_the_same_kind_comes_back(frame, rows):
    columns = {"id": [*range(rows)], "zip_code": ["07"] * rows, "price": [0.5] * rows}
    result = score(shop(), frame({**columns, "count": columns["id"]}))
    assert result == {
        "id": columns["id"],
        "total": [i / 2 for i in range(rows)],
        "zip": ["07"] * rows,
    }


def test_the_index_and_the_kept_types_stay():
    types = {"small": "Int16", "colour": "category", "when": "datetime64[s, UTC]"}
    kept = pd.DataFrame({"small": [1, None], "colour": ["a", "b"], "when": [0, 1]}).astype(types)
    kept.index = pd.Index(["k", "k"], name="key")
    for model in (doubling(), doubling([None, 1])):
        result = tfcy.Predictor(model).score(kept.assign(x=[1.0, 2.0]))
        pd.testing.assert_frame_equal(result, kept.assign(y=np.float32([2, 4])))
    frame = pl.from_pandas(kept.assign(x=[1.0, 2.0]))
    predictor = tfcy.Predictor(doubling())
    for result in (predictor.score(frame), pl.from_arrow(predictor.call_arrow(frame))):
        assert result.drop("y").equals(frame.drop("x"))
        assert result.drop("y").schema == frame.drop("x").schema


@each_frame
@pytest.mark.parametrize(
    ("shape", "rows", "fill", "expected"),
    [
        ([None], [1.5, None], -1, [1.5, -1]),
        ([None], [None, None], 7, [7, 7]),
        ([None, 1], [2**40, None], 0.5, [2**40, 0.5]),
        ([None, 2], [[1, None], None], 7, [[1, 7], [7, 7]]),
        ([None, 2], [None, None], 7, [[7, 7], [7, 7]]),
        ([None, 2], [[1, 2], None], [8, 9], [[1, 2], [8, 9]]),
        ([None, None], [[1, 2], None], [], [[1, 2], []]),
        ([None, 2, 1], [[[1], None], None], 7, [[[1], [7]], [[7], [7]]]),
        ([None], ["a", None], "", ["a", ""]),
        ([None], [True, None], False, [True, False]),
    ],
)
def test_fill(frame, shape, rows, fill, expected):
    model = echo(shape, {str: "string", bool: "bool"}.get(type(fill), "float32"))
    assert score(model, frame({"x": rows}), fill={"X": fill}) == {"y": expected}
    with invalid(r"column 'x': row \d is null"):
        score(model, frame({"x": rows}))


def test_fill_covers_the_nan_that_pandas_writes_for_a_null():
    frame = pd.DataFrame({"x": [1, None]})
    assert score(doubling(dtype="int32"), frame, fill={"x": 4}) == {"y": [2, 8]}
    assert np.isnan(score(doubling(), pa.table({"x": [np.nan]}), fill={"x": 4})["y"][0])
    assert frame["x"].isna().sum() == 1


def test_fill_gives_a_scalar_input_its_value():
    model = saved(lambda x, scale: {"y": x * scale}, x=[None], scale=[])
    assert score(model, pa.table({"x": [1, 2]}), fill={"scale": 3}) == {"y": [3, 6]}
    assert score(model, pa.table({"x": [1, 2], "scale": [5, 7]})) == {"y": [5, 14]}


def test_wrong_options_are_named():
    table, model = pa.table({"x": [1]}), doubling(dtype="int32")
    for options, words in [
        ({"fill": {"x": 0.5}}, "fill for 'x': expected dtype int32"),
        ({"fill": {"x": None}}, "fill for 'x': it is null"),
        ({"fill": {"z": 0}}, "fill names 'z'"),
        ({"fill": 0}, "fill must be a dict"),
        ({"pad": {"x": [0]}}, "must be a single value"),
        ({"on_error": "skip"}, "on_error must be"),
        ({"batch_size": -1}, "batch_size must be"),
    ]:
        with invalid(words):
            score(model, table, **options)


@each_frame
def test_only_the_bad_rows_are_null(frame, caplog):
    rows = [i % 3 for i in range(2500)]
    rows[4], rows[1200], rows[2499] = None, 3, 2**40
    table = frame({"error": ["mine"] * len(rows), "x": rows})
    result = score(looking_up(), table, on_error="null")
    assert result["y"] == [x + 10 if x in (0, 1, 2) else None for x in rows]
    reasons = {i: why for i, why in enumerate(result["_error"]) if why is not None}
    assert list(reasons) == [4, 1200, 2499]
    for row, words in zip(
        reasons, ["column 'x' is null", "not in [0, 3)", "overflows"], strict=True
    ):
        assert words in reasons[row]
    assert "3 of 2500 rows are bad" in caplog.text
    with invalid(r"row 1195: .*not in \[0, 3\)"):
        score(looking_up(), frame({"x": rows[5:-1]}))


@each_frame
def test_bad_lists(frame):
    table = frame({"x": [[[1], [2]], [[1]], [[1], [2, 3]], None]})
    result = score(echo([None, 2, 1], "int64"), table, on_error="null")
    assert result["y"] == [[[1], [2]], None, None, None]
    for why, words in zip(result["error"][1:], ["shape (1, 1)", "ragged", "null"], strict=True):
        assert words in why


def test_a_call_masks_its_bad_rows():
    predictor = pickle.loads(pickle.dumps(tfcy.Predictor(doubling(), on_error="null")))
    result = predictor({"x": [1, None, "a", [2]]})
    assert result["y"].tolist() == [2, None, None, None]
    assert [why is None for why in result["error"]] == [True, False, False, False]
    assert predictor.call_arrow({"x": [1, None]})["y"].to_pylist() == [2, None]


def test_a_wrong_column_is_not_blamed_on_its_rows():
    for rows, words in ((["a"], "got strings"), (np.array([True]), "got bool")):
        with invalid(f"column 'x': .*{words}"):
            score(doubling(), pa.table({"x": rows}), on_error="null")


@each_frame
def test_sequences_run_by_length_and_come_back_in_order(frame):
    def function(x):
        return {"mean": ops.reduce_mean(x, 1), "y": x + 1}

    model = saved(function, x=[None, None])
    rows = [[float(i)] * (1 + i * 7 % 5) for i in range(60)]
    result = score(model, frame({"x": rows}))
    assert result == {"mean": [*range(60)], "y": [[x + 1 for x in row] for row in rows]}
    assert score(model, frame({"x": [[2], [4, 4]]}), pad={"x": 0})["mean"] == [1, 4]
    padded = score(summing([None, 3]), frame({"x": [[2], [1] * 4]}), pad={"x": 1}, on_error="null")
    assert padded["y"] == [4, None]


def test_two_sequences_are_grouped_by_both_lengths():
    def function(a, b):
        return {"y": ops.reduce_mean(a, 1) * ops.reduce_mean(b, 1)}

    table = pa.table({"a": [[1], [2], [3, 3], [4]], "b": [[2], [3, 3], [4], [5]]})
    assert score(saved(function, a=[None, None], b=[None, None]), table) == {"y": [2, 6, 12, 20]}


def test_rows_that_mix_are_never_split():
    signal, model = np.arange(1, 5001, dtype=np.float32), normalizing()
    assert score(model, pa.table({"x": signal}))["y"] == pytest.approx(signal / 5000)
    with invalid("row 1: column 'x' is null.*cannot run apart"):
        score(model, pa.table({"x": [1, None, 2]}), on_error="null")
    signals = pa.table({"x": [[1, 2], [4], [2, 8, 4]]})
    assert score(model, signals) == {"y": [[0.5, 1], [1], [0.25, 1, 0.5]]}


def test_a_model_without_a_batch_runs_on_each_row():
    model = saved(lambda x: {"y": ops.strings.length(x)}, x=([], "string"))
    assert score(model, pa.table({"x": ["a", "bcd"]})) == {"y": [1, 3]}


def test_a_fixed_batch_size_with_bad_rows():
    result = score(doubling([4]), pa.table({"x": [None, *range(9)]}), on_error="null")
    assert result["y"] == [None, *range(0, 18, 2)]


def test_outputs_of_every_kind(oracle):
    table = pa.table({"ragged": [[[1]], []], "sparse": [[5.0], []], "text": ["a b", "c"]})
    result = score(oracle / "composites", table, outputs=["words", "doubled"])
    assert (result["words"], result["doubled"]) == ([["a", "b"], ["c"]], [[[2]], []])
    assert score(echo(), pa.table({"x": [b"\xff", b"a"]})) == {"y": [b"\xff", b"a"]}
    with invalid("output 'y' does not have one row for each of the 2 row"):
        score(saved(lambda x: {"y": ops.reduce_sum(x)}, x=[None]), pa.table({"x": [1, 2]}))


def test_pandas_and_polars_columns_need_no_pyarrow(tmp_path):
    code = """
        sys.modules["pyarrow"] = None
        import pandas as pd, polars as pl
        predictor = tfcy.Predictor(sys.argv[1])
        assert predictor(pl.DataFrame({"x": [1]}))["y"] == 2
        assert predictor.score(pd.DataFrame({"x": [1]}))["y"][0] == 2
        with pytest.raises(ImportError, match="`tables` extra"):
            predictor.score_files("in.csv", "out.csv")
    """
    run_python(code, tmp_path / doubling())


def test_a_slice_of_a_categorical_column_of_strings():
    known = pa.array(["unused", "a", "", "long" * 9]).slice(1)
    column = pa.DictionaryArray.from_arrays(pa.array([1, 2, 0, 1], pa.int32()), known).slice(1)
    result = tfcy.Predictor(echo()).score(pa.table({"x": column}))
    assert result["y"].to_pylist() == ["long" * 9, "a", ""]
