"""Tables as other tools write them, and inputs of unusual kinds."""

import _thread
import json
import signal
import threading
import uuid
from concurrent.futures import Future
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfcy
from tests.support import invalid
from tests.tables.support import (
    as_lists,
    doubling,
    each_frame,
    echo,
    printed,
    run,
    saved,
    scored,
    summing,
    weighing,
)
from tfcy import ops, raw_ops
from tfcy._tables.columns.containers import read
from tfcy._tables.formats import duckdb_queries, opening, paths, writers
from tfcy._tables.jobs import streaming
from tfcy._tables.matching import column_values
from tfcy._values.composite import SparseSpec


def text(name, content):
    Path(name).write_text(content)
    return name


def parquet(name, **columns):
    pq.write_table(pa.table(columns), name)
    return name


def json_lines(*rows):
    return text("in.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


@each_frame
def test_a_list_fills_a_null_among_scalars(frame):
    predictor = tfcy.Predictor(doubling([None, 1]), fill={"x": [5]})
    assert as_lists(predictor.score(frame({"x": [1.0, None]}))) == {"y": [2, 10]}


def test_an_empty_list_fills_a_null_among_the_scalars_of_a_sparse_input():
    column = column_values._filled(read(pa.array([1, None, 3])), read([[]]), None)
    value = column_values.as_input(column, SparseSpec([None, 1], "int64"))
    assert (value.indices.tolist(), value.values.tolist()) == ([[0, 0], [2, 0]], [1, 3])


def test_a_list_must_fit_the_width_of_a_sparse_input():
    with invalid(r"a row has the shape \(3,\)"):
        column_values.as_input(read([[1], [1, 2, 3]]), SparseSpec([None, 2], "int64"))


def test_a_value_fills_a_column_of_lists_that_is_all_null():
    assert scored(summing(), text("in.csv", "id,x\n1,\n2,\n"), fill={"x": 3})["y"] == [3, 3]


def test_integers_that_pandas_made_floats_of():
    model, frame = doubling(dtype="int32"), pd.DataFrame({"x": [1, None, 3]})
    assert as_lists(tfcy.Predictor(model, on_error="null").score(frame))["y"] == [2, None, 6]
    with invalid("row 1 is null"):
        tfcy.Predictor(model).score(frame)
    frame.to_parquet("in.parquet")
    assert scored(model, "in.parquet", fill={"x": 5})["y"] == [2, 10, 6]
    with invalid("got float64"):
        scored(model, parquet("in.parquet", x=[1.5, None]), fill={"x": 5})


def test_a_pandas_column_of_nan_is_null_for_a_string_input():
    with invalid("row 0 is null"):
        tfcy.Predictor(echo()).score(pd.DataFrame({"x": [np.nan]}))


def test_a_bad_row_is_set_apart_where_the_outputs_are_padded():
    def split(x):
        parts = raw_ops.StringSplitV2(x, " ")
        return {"y": raw_ops.SparseToDense(parts.indices, parts.shape, parts.values, "")}

    model = saved(split, x=([None], "string"))
    result = scored(model, parquet("in.parquet", x=["a b", None, "c"]), on_error="null")
    assert result["y"] == [["a", "b"], None, ["c", ""]]


def test_a_decoder_without_a_shape_gets_each_file_alone():
    model = saved(lambda x: {"y": raw_ops.DecodeWav(x).audio}, x=([], "string"))
    with tfcy.Graph().as_default() as graph:
        contents = raw_ops.Placeholder("string", name="x")
        ops.identity(raw_ops.DecodeWav(contents).audio, name="y")
    Path("graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    wav = raw_ops.EncodeWav(np.float32([[0.5], [0.25]]), 8000).numpy()
    path = parquet("in.parquet", x=[b"junk", None, np.asarray(wav, object).item()])
    for each in (model, "graph.pb"):
        assert scored(each, path, on_error="null")["y"] == [None, None, [[0.5], [0.25]]]


@pytest.mark.parametrize("source", ["parts", "parts/*.parquet"])
def test_numbered_parts_are_read_in_their_order(source):
    Path("parts").mkdir()
    for number in range(12):
        parquet(f"parts/part.{number}.parquet", x=[number])
    assert scored(doubling(), source)["y"] == list(range(0, 24, 2))


def test_a_long_csv_row_far_from_the_top():
    cells = [str(i) for i in range(100_000)]
    cells[70_000] = "a" * 3_000_000
    rows = [f"{i},{cell}" for i, cell in enumerate(cells)]
    rows[10] = rows[69_999] = "1,2,3"
    cells[10] = cells[69_999] = None
    path = text("in.csv", "\n".join(["id,x", *rows]))
    assert scored(echo(), path, on_error="null", keep=[])["y"] == cells


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_with_a_bad_row(indent):
    path = text("in.json", json.dumps([{"x": 1}, {"x": None}, {"x": 3}], indent=indent))
    assert scored(doubling(), path, on_error="null")["y"] == [2, None, 6]


def test_a_json_float_does_not_round_the_integers_beside_it():
    path = json_lines({"x": 2**53 + 1}, {"x": 2.0})
    assert scored(echo(dtype="int64"), path)["y"] == [2**53 + 1, 2]


def test_json_keys_that_differ_in_case_or_have_no_name():
    path = json_lines({"": 0, "x": 1, "a": 2, "A": 3, "b": 4, "b_1": 5})
    assert scored(doubling(), path) == {"a": [2], "A": [3], "b": [4], "b_1": [5], "y": [2]}


def test_text_inside_a_kept_json_object_stays_text():
    inner = {"DATE": "12:00:00", "a (DATE)": "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"}
    assert scored(doubling(), json_lines({"x": 1, "k": inner}))["k"] == [inner]


@pytest.mark.parametrize(
    ("output", "load"), [("out.parquet", pd.read_parquet), ("out.arrow", pd.read_feather)]
)
def test_categories_of_several_files(output, load):
    names = [str(i) for i in range(200)]
    for part, own in enumerate([names[:100], names[100:]]):
        pd.DataFrame({"x": 1.0, "k": pd.Categorical(own)}).to_parquet(f"{part}.parquet")
        frame = pl.DataFrame({"x": [1.0] * 100, "k": pl.Series(own, dtype=pl.Enum(own))})
        frame.write_ipc(f"{part}.arrow")
    for source in ("?.parquet", "?.arrow"):
        tfcy.Predictor(doubling()).score_files(source, output)
        kept = load(output)["k"]
        assert (kept.dtype.name, kept.tolist()) == ("category", names)


def test_kept_types_that_differ_between_files():
    kinds = [pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.string_view()), ["c"]]
    parts = [parquet(f"{i}.parquet", x=[1], k=kind) for i, kind in enumerate(kinds)]
    assert scored(doubling(), parts)["k"] == ["a", "b", "c"]
    parts = [parquet("0.parquet", x=[1], k=[2**60 + 1]), parquet("1.parquet", x=[1], k=[0.5])]
    with invalid("the column 'k' is int64 here"):
        scored(doubling(), parts)


def test_unusual_kept_types_as_json():
    key = uuid.uuid4()
    path = parquet(
        "in.parquet",
        x=[1],
        key=pa.array([key.bytes], pa.uuid()),
        wide=pa.array([Decimal("1.10")], pa.decimal256(50, 2)),
        file=[{"bytes": b"\xff"}],
    )
    tfcy.Predictor(doubling()).score_files(path, "out.jsonl")
    row = json.loads(Path("out.jsonl").read_text())
    assert row == {"key": str(key), "wide": 1.1, "file": {"bytes": {"b64": "/w=="}}, "y": 2}


def test_a_kept_column_that_npz_cannot_hold_is_named():
    path = parquet("in.parquet", x=[1], day=pa.array([1], pa.date32()))
    assert "'day'" in run(doubling(), path, "--keep", "day", "-o", "out.npz", status=1).output


def test_the_parquet_writer_does_not_hold_on_to_the_batches_that_were_read():
    schema = pa.schema({"k": pa.int64()})
    path = Path("out.parquet")
    with path.open("wb") as stream, writers.opened(path, stream, schema, False, print) as write:
        before = pa.total_allocated_bytes()
        write(pa.record_batch([pa.repeat(1, 1 << 20).slice(0, 1)], schema))
        assert pa.total_allocated_bytes() - before < 1 << 20


def test_an_interrupt_does_not_wait_for_the_rest_of_a_batch(monkeypatch):
    predictor = tfcy.Predictor(doubling([1]))
    stop, begun, calls = threading.Event(), threading.Event(), []
    call = tfcy.Signature.__call__

    def slow_call(signature, request):
        calls.append(request)
        begun.set()
        stop.wait(5 if len(calls) == 1 else 0)
        return call(signature, request)

    def interrupted(future, result=Future.result):
        if begun.wait(0.5):
            raise KeyboardInterrupt
        return result(future)

    monkeypatch.setattr(streaming, "Event", lambda: stop)
    monkeypatch.setattr(Future, "result", interrupted)
    monkeypatch.setattr(tfcy.Signature, "__call__", slow_call)
    with pytest.raises(KeyboardInterrupt):
        predictor.score_files(parquet("in.parquet", x=np.ones(1000)), "out.parquet")
    assert len(calls) == 1
    assert not Path("out.parquet").exists()


def test_an_interrupted_query_is_an_interrupt(request):
    # A process that was started in the background ignores SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    [file] = paths.find(json_lines({"x": 1}), None, None).files
    ctrl_c = threading.Timer(0.3, _thread.interrupt_main)
    with duckdb_queries.connect() as connection:
        endless = connection.sql("SELECT sum(hash(range)) FROM range(1000000000000)")
        ctrl_c.start()
        with pytest.raises(KeyboardInterrupt), opening.naming(file):
            endless.fetchall()
        connection.interrupt()


def test_a_value_that_spells_the_name_of_the_input_is_no_header():
    path = text("in.csv", "axis,a,b,c\ny,1,2,3\nx,2,2,3\nz,3,2,3\n")
    assert scored(weighing(), path) == {"axis": ["y", "x", "z"], "y": [321, 322, 323]}
    assert scored(doubling(), text("in.csv", "Report\nx\n1\n")) == {"y": [2]}
    path = text("in.csv", "word\na\nx\nb\n")
    with invalid("the row with 'x' could be the header or data"):
        scored(echo(), path)
    assert scored(echo(), path, columns={"x": "word"}) == {"y": ["a", "x", "b"]}


@pytest.mark.parametrize("before", [0, 100_000])
def test_unusual_quotes_anywhere_in_a_file(before):
    def read_back(name, rest):
        separator = "\t" if name.endswith("tsv") else ","
        content = ("id,x\n" + "1,a\n" * before + rest).replace(",", separator)
        return scored(echo(), text(name, content), keep=[])["y"][before:]

    stray = '2,"open\n3,b\n4,5" wide\n'
    assert read_back("in.tsv", stray) == ['"open', "b", '5" wide']
    with invalid(f"a quote in line {before + 2} is not closed"):
        read_back("in.csv", stray)
    assert read_back("in.csv", '2,"say \\"hi\\" now"\n') == ['say "hi" now']
    assert read_back("in.csv", '2,"two\nlines"\n3,5" wide\n') == ["two\nlines", '5" wide']


def test_a_named_file_may_look_like_a_pattern():
    np.save("a[1].npy", np.float32([1, 2]))
    assert printed(doubling(), "x=a[1].npy") == {"y": [2, 4]}


def test_the_parts_of_a_ragged_input_in_one_line_are_no_row():
    def total(x, x_1):
        return {"y": ops.gather(ops.cumsum(x), x_1[1:] - 1)}

    model = saved(total, x=[None], x_1=([None], "int64"))
    assert printed(model, text("in.json", '{"x": [1, 2, 3], "x_1": [0, 1, 3]}')) == {"y": [1, 6]}


def test_polars_lists_of_categories():
    kept = pl.Series([["a", "b"]], dtype=pl.List(pl.Categorical))
    pl.DataFrame({"x": [1.0], "k": kept}).write_ipc("in.arrow")
    assert scored(doubling(), "in.arrow") == {"k": [["a", "b"]], "y": [2]}
