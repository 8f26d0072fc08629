"""Limits on bad rows, the names of columns, and jobs with several formats."""

import datetime
import decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfcy
from tests.support import invalid
from tests.tables.formats.writing import each_format, written
from tests.tables.support import doubling, echo, printed, run, scored, shop, weighing
from tfcy._tables.formats.readers import BATCH_ROWS

OUTPUTS = ["out.parquet", "out/", "out.json"]


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_job_ends_when_it_passes_the_limit(output):
    for name in "abc":
        written("parquet", {"x": [1.0, None]}, f"in/{name}")
    message = run(model := doubling(), "in", "-o", output, "--max-bad-rows", 2, status=1).stderr
    assert "more than the 2 bad row(s)" in message
    assert "row 1 of" in message
    assert "in/a.parquet: column 'x' is null" in message
    finished = ["out/a.parquet", "out/b.parquet"] if output == "out/" else []
    assert sorted(map(str, Path().glob("out*/[!.]*"))) == finished
    assert not list(Path().glob("out.*"))
    assert "3 of 6 rows are bad" in run(model, "in", "-o", output, "--max-bad-rows", 3).stderr


def test_the_bad_rows_of_finished_files_count():
    for name in "ab":
        written("parquet", {"x": [1.0, None]}, f"in/{name}")
    predictor = tfcy.Predictor(doubling())
    for _ in range(2):
        with invalid("2 of the first 4 are bad"):
            predictor.score_files("in", "out/", max_bad_rows=1, resume=True)
    assert predictor.score_files("in", "out/", max_bad_rows=2, resume=True) == (4, 2)
    with invalid("is null"):  # The limit has not changed the predictor itself.
        predictor.score({"x": [1.0, None]})


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_job_without_a_good_row_fails(output):
    for name in "ab":
        written("csv", {"x": ["one", "two"]}, f"in/{name}")
    message = run(doubling(), "in", "-o", output, "--on-error", "null", status=1).stderr
    assert "no row could be scored: all 4 are bad, such as row 0 of" in message
    assert not [*Path().glob("out.*"), *Path().glob("out/*")]


def test_limits_hold_for_rows_from_standard_input():
    model, rows = doubling(), '{"x": null}\n{"x": null}\n'
    assert "all 2 are bad" in run(model, "-", "--on-error", "null", stdin=rows, status=1).stderr
    rows += '{"x": 1}\n'
    assert "more than the 1" in run(model, "-", "--max-bad-rows", 1, stdin=rows, status=1).stderr
    assert printed(model, "-", "--max-bad-rows", 2, stdin=rows)["y"] == [None, None, 2]


@pytest.mark.parametrize(
    "text",
    [
        "007,1.5,2\nprice,2,3\n",
        "007;1.5;2\r\nprice;2;3",
        '\ufeff"007"\t1.5\t2\n\nprice\t2\t3\n',
        "007, 1.5, 2\nprice, 2, 3\n",
        "007|1.5|2|\nprice|2|3|\n",
        "Zip_Code,price,count\n007,1.5,2\nprice,2,3\n",
    ],
)
def test_a_file_without_a_header(text):
    Path("in").mkdir()
    Path("in/part-0.csv").write_text(text, newline="")
    Path("in/part-1.csv").write_text("")
    expected = {"total": [3, 6], "zip": ["007", "price"]}
    assert scored(model := shop(), "in", {"names": ["zip_code", "price", "count"]}) == expected
    assert printed(model, "in", "--names", "zip_code, price,count")["zip"] == expected["zip"]


def test_names_for_one_column_or_a_decimal_comma():
    Path("in.csv").write_text("a, b\nc\n")
    assert scored(echo(), "in.csv", {"names": "x"}) == {"y": ["a, b", "c"]}
    Path("in.csv").write_text("1,5;a\n2,5;b\n")
    options = {"names": ["x", "id"], "decimal": ","}
    assert scored(doubling(), "in.csv", options) == {"id": ["a", "b"], "y": [3, 5]}


def test_a_header_in_another_order_than_the_names_is_no_row():
    Path("in.csv").write_text("x,id\nword,1\n")
    with invalid("'x,id', is a header with another order than `names`"):
        scored(echo(), "in.csv", {"names": ["id", "x"]})


def test_an_empty_file_has_the_named_columns():
    Path("in").mkdir()
    Path("in/a.csv").write_text("")
    options = {"names": ["id", "x", "note"]}
    assert scored(doubling(), "in", options) == {"id": [], "note": [], "y": []}
    Path("in/b.csv").write_text('1,"[1,2,3]",new\n')
    assert scored(weighing(), "in", options) == {"id": [1], "note": ["new"], "y": [321]}


def test_names_that_do_not_fit():
    Path("in.csv").write_text("1,2\n3,4\n5\n6,7\n")
    with invalid("`names` has 3 name.*another number of cells, such as '6,7'"):
        scored(model := doubling(), "in.csv", {"names": ["x", "a", "b"]})
    with invalid("row 2 has 1 cell.*, but `names` has 2"):
        scored(model, "in.csv", {"names": ["x", "a"]})
    with invalid("--names"):
        scored(model, "in.csv")


def test_a_renamed_output_makes_room_for_a_column():
    path = written("parquet", {"x": [1.0], "y": [5]})
    assert scored(model := doubling(), path, {"rename": {"y": "z"}}) == {"y": [5], "z": [2]}
    assert printed(model, path, "--rename", "y=z", "--keep", "y") == {"y": [5], "z": [2]}
    np.save("x.npy", np.ones(1, np.float32))
    assert printed(model, "x.npy", "--rename", "y=a=b") == {"a=b": [2]}


@each_format
def test_the_source_file_and_the_row_number(kind):
    rows = BATCH_ROWS + 1
    paths = [written(kind, {"x": [1.0] * count}, f"in/{count}") for count in (2, rows)]
    result = scored(doubling(), "in", {"source_column": "file", "row_column": "row"})
    assert list(result) == ["file", "row", "y"]
    assert result["file"] == [paths[0]] * 2 + [paths[1]] * rows
    assert result["row"] == [0, 1, *range(rows)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_bad_rows": -1}, "max_bad_rows must be a number of rows"),
        ({"max_bad_rows": 0.1}, "max_bad_rows must be a number of rows"),
        ({"names": []}, "at least one"),
        ({"names": ["a", "a"]}, "'a' is given twice"),
        ({"names": ["a", ""]}, "'' is no name"),
        ({"rename": ["total"]}, "must be a dict"),
        ({"rename": {"sum": "a"}}, "rename names 'sum', but the outputs are"),
        ({"rename": {"total": "zip"}}, "two outputs the name 'zip'"),
        ({"rename": {"total": "id"}}, "'id' has the name of an output"),
        ({"source_column": True}, "True is no name"),
        ({"source_column": "a", "row_column": "a"}, "'a' is given twice"),
        ({"row_column": "id"}, "already has a column 'id'"),
        ({"row_column": "total"}, "already has a column 'total'"),
    ],
)
def test_options_that_are_refused(options, words):
    path = written("parquet", {"zip_code": ["a"], "price": [1.0], "count": [1], "id": [1]})
    with invalid(words):
        scored(shop(), path, options)


DATE, NOON = datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 12)


@pytest.mark.parametrize(
    ("stored", "cell", "expected"),
    [
        (pa.array([1], pa.int8()), "300", [1, 300]),
        (pa.array([1]), "2.5", [1.0, 2.5]),
        (pa.array([1]), "007", ["1", "007"]),
        (pa.array([1], pa.uint64()), "", [1, None]),
        (pa.array([0.5], pa.float32()), "1.10", [0.5, 1.1]),
        (pa.array([0.5]), "many", ["0.5", "many"]),
        (pa.array([True]), "false", [True, False]),
        (pa.array([True]), "2", ["true", "2"]),
        (pa.array(["a"]), "1", ["a", "1"]),
        (pa.array(["a"]).dictionary_encode(), " b", ["a", " b"]),
        (pa.array([b"\xff"]), "b", [b"\xff", b"b"]),
        (pa.array([None]), "1", [None, 1]),
        (pa.array([DATE]), "2024-01-02", [DATE, DATE]),
        (pa.array([DATE]), "01/02/2024", ["2024-01-02", "01/02/2024"]),
        (pa.array([NOON]), "2024-01-02 12:00:00", [NOON, NOON]),
        (pa.array([decimal.Decimal("1.50")]), "2.25", [1.5, 2.25]),
        (pa.array([[1, 2]]), "[3]", ["[1,2]", "[3]"]),
    ],
)
def test_parquet_and_csv_in_one_job(stored, cell, expected):
    written("parquet", {"x": [1.0], "kept": stored}, "in/a")
    Path("in/b.csv").write_text(f"kept,X\n{cell},2\n")
    result = scored(model := doubling(), "in")
    assert result == {"kept": expected, "y": [2, 4]}
    assert not isinstance(expected[0], float) or type(result["kept"][0]) in (float, decimal.Decimal)
    for output in ("out.csv", "out.jsonl"):
        assert tfcy.Predictor(model).score_files("in", output) == (2, 0)


def test_all_formats_but_tfrecord_mix():
    for at, kind in enumerate(["jsonl", "csv", "arrow", "tsv", "parquet"]):
        written(kind, {"id": [at], "name": [kind], "x": [at]}, f"in/{at}")
    run(doubling(), "in", "-o", "out/")
    assert pq.read_table("out").to_pylist()[1:3] == [
        {"id": 1, "name": "csv", "y": 2},
        {"id": 2, "name": "arrow", "y": 4},
    ]
    run(doubling(), "in", "-o", "out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines()
    assert lines[:2] == ['{"id":0,"name":"jsonl","y":0.0}', '{"id":1,"name":"csv","y":2.0}']
