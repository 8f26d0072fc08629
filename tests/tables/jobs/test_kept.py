"""A kept value comes out of a job as it went in."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfcy
from tests.support import invalid
from tests.tables.formats.writing import written
from tests.tables.support import doubling, echo, run, scored

LONG = "0.12345678901234567890123"


def exact_lines(path):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    lines = Path(path).read_bytes().splitlines()
    return [json.loads(line, parse_float=Decimal, parse_constant=refuse) for line in lines]


@pytest.mark.parametrize("in_one_file", [True, False])
@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1.1", "1.10"], str),
        (["1", "1.0"], str),
        (["1.5", LONG], str),
        (["1.5", "99999999999999.99"], str),
        ([str(2**53 + 1), "0.5"], str),
        (["1", str(2**64 + 1)], str),
        (["1", "true"], str),
        (["0.012", "12E-3"], str),
        ([str(2**53 + 1), "-1"], int),
        (["1", "2.5"], float),
        (["1.0", "0.30000000000000004", "1.2345678901234568e-05", "1e+22"], float),
    ],
)
def test_csv_cells_get_a_type_only_if_each_stays_itself(cells, kind, in_one_file):
    parts = [cells] if in_one_file else [[cell] for cell in cells]
    for number, part in enumerate(parts):
        Path(f"{number}.csv").write_text("k,x\n" + "".join(f"{cell},1\n" for cell in part))
    kept = scored(doubling(), "?.csv")["k"]
    assert (kept, set(map(type, kept))) == (list(map(kind, cells)), {kind})


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        [str(2**64 + 1), str(-(10**40)), "1"],
        [str(2**53 + 1), "0.5"],
        [LONG, "1.5"],
        ["1E+400", "1.5"],
        [f"[{LONG},1]", "[]"],
        [f'{{"a":{LONG}}}', '{"a":0.5,"b":"é"}'],
        [LONG, "true"],
    ],
)
def test_json_numbers_keep_their_digits(values, as_array):
    rows = [f'{{"k": {value}, "x": {LONG}}}' for value in values]
    source = Path("in.json" if as_array else "in.jsonl")
    source.write_text(f"[{','.join(rows)}]" if as_array else "\n".join(rows))
    model = doubling()
    assert scored(model, source)["k"] == values
    run(model, source, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["k"].to_pylist() == values
    run(model, source, "-o", "out.jsonl")
    expected = [json.loads(value, parse_float=Decimal) for value in values]
    assert [row["k"] for row in exact_lines("out.jsonl")] == expected


def test_json_stays_the_same_json():
    values = [1, 1.0, "1", True, {"a": 1}, {"A": [1, "b"]}, "NaN", {"n": "a:NaN}"}]
    rows = [{"k": value, "x": "a"} for value in [*values, [float("nan"), float("-inf")]]]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run(echo(), "in.jsonl", "-o", "out.jsonl")
    kept = [json.loads(line)["k"] for line in Path("out.jsonl").read_text().splitlines()]
    assert json.dumps(kept) == json.dumps([*values, [None, None]])


@pytest.mark.parametrize("on_error", ["raise", "null"])
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([['{"zip":12}', '{"zip":"A1"}']], [{"zip": "12"}, {"zip": "A1"}]),
        ([['{"id":1}', '{"ID":2}']], ['{"id":1}', '{"ID":2}']),
        ([["[]"], ["[1]"]], ["[]", "[1]"]),
        ([[f"[{LONG}]"], ["[0.5]"]], [f"[{LONG}]", "[0.5]"]),
    ],
)
def test_nested_json_without_one_type(files, expected, on_error):
    for number, values in enumerate(files):
        Path(f"{number}.jsonl").write_text("".join(f'{{"x":1,"k":{k}}}\n' for k in values))
    assert scored(doubling(), "?.jsonl", on_error=on_error)["k"] == expected


def test_a_bool_among_numbers_from_standard_input():
    run(doubling(), "-", "-o", "out.parquet", stdin='{"x":1,"k":2.5}\n{"x":1,"k":true}')
    assert pq.read_table("out.parquet")["k"].to_pylist() == ["2.5", "true"]


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
def test_categories_that_begin_with_nulls_or_are_nested(output):
    names = [None, "a", "b"]
    for number, name in enumerate(names):
        frame = pl.DataFrame({"x": [1], "k": pl.Series([name], dtype=pl.Categorical)})
        frame.with_columns(nested=pl.struct("k")).write_ipc(f"{number}.arrow")
    run(doubling(), "?.arrow", "-o", output)
    table = pq.read_table(output) if "parquet" in output else pa.ipc.open_file(output).read_all()
    assert table["k"].to_pylist() == names
    assert table["nested"].to_pylist() == [{"k": name} for name in names]


def test_a_value_that_the_output_cannot_hold_is_refused():
    endless = written("arrow", {"x": [1], "k": pa.array([2**63 - 1], pa.timestamp("us"))})
    for output in ("out.csv", "out.jsonl", "out.json"):
        assert "Parquet" in run(doubling(), endless, "--keep", "k", "-o", output, status=1).stderr
    months = written("arrow", {"x": [1], "k": pa.array([(1, 2, 3)], pa.month_day_nano_interval())})
    with invalid("cannot be written as parquet"):
        scored(doubling(), months)


def test_an_extension_type_that_pyarrow_does_not_know():
    field = pa.field("k", pa.int64(), metadata={"ARROW:extension:name": "shop.month"})
    pq.write_table(pa.table([[600], [1]], pa.schema([field, ("x", pa.int64())])), "in.parquet")
    scored(doubling(), "in.parquet")
    assert pq.read_schema("out.parquet").field("k").equals(field, check_metadata=True)


def test_decimals_and_integers_share_a_type():
    columns = [Decimal("0.12")], [2**62]
    parts = [written("parquet", {"x": [1], "k": k}, str(i)) for i, k in enumerate(columns)]
    assert scored(doubling(), parts)["k"] == [Decimal("0.12"), 2**62]


def test_a_json_column_that_feeds_an_input_and_is_kept():
    Path("in.jsonl").write_text('{"x": 1}\n{"x": 2.0}\n')
    assert scored(doubling(dtype="int32"), "in.jsonl", keep=["x"]) == {"x": [1, 2], "y": [2, 4]}


def test_every_type_as_json():
    columns = {
        "list": (pa.array([[Decimal(LONG), None]]), [Decimal(LONG), None]),
        "struct": (
            pa.array([{"a": float("nan"), "b": "\n\\\x00é"}]),
            {"a": None, "b": "\n\\\x00é"},
        ),
        "map": (pa.array([[(1, b"a")]], pa.map_(pa.int8(), pa.binary())), {"1": {"b64": "YQ=="}}),
        "time": (pa.array([1], pa.timestamp("ns", "UTC")), "1970-01-01 00:00:00.000000001Z"),
        "span": (pa.array([-1], pa.duration("ns")), "-PT0.000000001S"),
        "large": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        "months": (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), [1, 2, 3]),
        "none": (pa.nulls(1), None),
    }
    table = {name: pa.concat_arrays([c, pa.nulls(1, c.type)]) for name, (c, _) in columns.items()}
    run(doubling(), written("arrow", {**table, "x": [float("nan"), 1]}), "-o", "out.jsonl")
    assert exact_lines("out.jsonl") == [
        {**{name: value for name, (_, value) in columns.items()}, "y": None},
        {**dict.fromkeys(columns), "y": 2},
    ]


def test_repeated_names_are_refused_where_only_one_would_stay():
    with invalid("several kept columns have the name 'k'"):
        tfcy.Predictor(doubling())(pa.table([[1], [2], [3]], ["k", "k", "x"]))
    Path("in.csv").write_text("k,k,x\n1,2,3\n")
    assert "the name 'k'" in run(doubling(), "in.csv", "-o", "out.jsonl", status=1).stderr


def test_npz_takes_a_decimal_only_if_a_float_holds_it():
    for value, status in [("1.25", 0), (LONG, 1)]:
        path = written("parquet", {"x": [1], "k": [Decimal(value)]})
        result = run(doubling(), path, "--keep", "k", "-o", "out.npz", status=status)
    assert "round the numbers of 'k'" in result.stderr


def test_int96_timestamps_keep_their_years_and_their_nanoseconds():
    years = [datetime.datetime(1, 1, 1), datetime.datetime(9999, 12, 31, 23, 59, 59, 999999)]
    table = pa.table(
        {
            "years": years,
            "nested": [[{"at": years[0]}], None],
            "nanoseconds": pa.array([1, None], pa.timestamp("ns")),
        }
    )
    pq.write_table(
        table.append_column("x", pa.array([1, 2])), "in.parquet", flavor="spark", store_schema=False
    )
    tfcy.Predictor(doubling()).score_files("in.parquet", "out.parquet")
    assert pq.read_table("out.parquet").drop_columns("y").equals(table)


@pytest.mark.parametrize(
    ("kind", "write"),
    [("parquet", pd.DataFrame.to_parquet), ("arrow", pd.DataFrame.to_feather)],
)
def test_a_pandas_index_that_is_stored_as_a_range(kind, write):
    model, frame = doubling(), pd.DataFrame({"x": [1.0] * 20_000})
    write(frame.set_axis(pd.RangeIndex(7, 40_007, 2, name="id")), f"named.{kind}")
    assert scored(model, f"named.{kind}")["id"] == list(range(7, 40_007, 2))
    write(frame[:2], f"0.{kind}")
    write(frame[2:4], f"1.{kind}")
    assert scored(model, f"0.{kind}") == {"y": [2, 2]}
    assert scored(model, f"?.{kind}")["__index_level_0__"] == [0, 1, 2, 3]


def test_a_pandas_index_in_csv():
    frame = pd.DataFrame({"x": [1.0, 2.0]}, pd.MultiIndex.from_tuples([("a", 7), ("b", 9)]))
    frame.to_csv("in.csv")
    expected = {"Unnamed: 0": ["a", "b"], "Unnamed: 1": [7, 9], "y": [2, 4]}
    assert scored(doubling(), "in.csv") == expected
    run(doubling(), "in.csv", "-o", "out.csv")
    assert pd.read_csv("out.csv").to_dict("list") == expected


@pytest.mark.parametrize(
    "columns",
    [
        ([Decimal(LONG)], [0.5]),
        ([[Decimal(LONG)]], [[0.5]]),
        ([Decimal("16777217.00")], pa.array([0.5], pa.float32())),
        (pa.array([2**63], pa.uint64()), [-1]),
        ([[2**53 + 1]], [[0.5]]),
        ([datetime.datetime(9999, 1, 1)], pa.array([1], pa.timestamp("ns"))),
    ],
)
def test_types_are_never_widened_with_loss(columns):
    parts = [written("parquet", {"x": [1], "k": k}, str(i)) for i, k in enumerate(columns)]
    with invalid("0.parquet: the column 'k' is .* does not fit"):
        scored(doubling(), parts)
