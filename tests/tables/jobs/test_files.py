"""`Predictor.score_files`: the formats, folders, streaming and failures."""

import csv
import datetime
import gzip
import json
import os
import pty
import subprocess
import sys
import threading
import zlib
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import tfcy
from tests.support import invalid, run_python, shared_model, wait_for
from tests.tables.formats.writing import (
    PACKERS,
    WRITERS,
    each_format,
    example,
    write_records,
    written,
)
from tests.tables.support import (
    doubling,
    echo,
    looking_up,
    normalizing,
    printed,
    run,
    scored,
    shop,
    summing,
    weighing,
)
from tfcy._tables.formats.readers import BATCH_ROWS

ROWS = {
    "id": [1, 2, 3],
    "zip_code": ["007", "é, x", "1e5"],
    "price": [1.5, -2, 4],
    "count": [2, 3, 0],
}
EXPECTED = {"id": [1, 2, 3], "total": [3, -6, 0], "zip": ROWS["zip_code"]}


@each_format
def test_every_format_compressed_or_not(kind):
    data, model = Path(written(kind, ROWS)).read_bytes(), shop()
    for ending, pack in PACKERS.items():
        path = Path(f"it's [1]*.{kind}{ending}".upper())
        path.write_bytes(pack(data))
        assert scored(model, path) == EXPECTED
    Path("nameless").write_bytes(data)
    assert scored(model, "nameless", {"format": kind.replace("arrows", "arrow")}) == EXPECTED


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_compressed_tfrecord_needs_no_ending(pack):
    data = Path(written("tfrecord", ROWS)).read_bytes()
    Path("train.tfrecord-00000-of-00001").write_bytes(pack(data))
    assert scored(shop(), "train*") == EXPECTED


@each_format
def test_a_null_names_its_file_column_and_row(kind):
    values = [1.0] * 20_000 if kind != "tfrecord" else [1.0] * 9
    values[-2] = None
    path, model = written(kind, {"id": range(len(values)), "x": values}), doubling()
    with invalid(f"{path}: column 'x': row {len(values) - 2} is null"):
        scored(model, path)
    assert not Path("out.parquet").exists()
    assert scored(model, path, fill={"x": 4})["y"][-3:] == [2, 8, 2]
    summary = tfcy.Predictor(model, on_error="null").score_files(path, "out.parquet")
    assert (summary.rows, summary.bad_rows) == (len(values), 1)
    result = pq.read_table("out.parquet")
    assert result["id"].to_pylist() == list(range(len(values)))
    assert result["y"].to_pylist()[-3:] == [2, None, 2]


@pytest.mark.parametrize("kind", ["parquet", "tsv", "jsonl", "tfrecord"])
def test_lists_and_matrices(kind):
    lists = [[1.0, 2.0], [3.0], [4.0, 5.0]]
    path = written(kind, {"id": [7, 8, 9], "x": list(map(str, lists)) if kind == "tsv" else lists})
    assert scored(summing(), path) == {"id": [7, 8, 9], "y": [3, 3, 9]}
    path = written(kind, {"a": [1, 2], "b": [0.5, 0.0], "c": [3, 4], "name": ["p", "q"]})
    assert scored(weighing(), path) == {"name": ["p", "q"], "y": [306, 402]}


@each_format
def test_a_file_without_rows(kind):
    path = written(kind, pa.table(ROWS).slice(0, 0))
    assert scored(shop(), path)["total"] == []


@each_format
def test_a_damaged_file_is_named_and_the_old_output_stays(kind):
    data = Path(written(kind, ROWS)).read_bytes()
    Path(f"cut.{kind}").write_bytes(data[:-20])
    Path("out.parquet").write_text("old")
    model, threads = shop(), threading.active_count()
    for on_error in ("raise", "null"):
        with pytest.raises(tfcy.errors.OpError, match=f"cut.{kind}"):
            scored(model, f"cut.{kind}", on_error=on_error)
    assert (Path("out.parquet").read_text(), threading.active_count()) == ("old", threads)


@each_format
def test_a_cut_file_raises_in_every_compression(kind):
    data = Path(written(kind, {"id": range(300), "x": np.arange(300.0)})).read_bytes()
    predictor = tfcy.Predictor(doubling(), on_error="null")
    for ending in PACKERS.keys() - {""}:
        packed, path = PACKERS[ending](data), Path(f"cut.{kind}{ending}")
        middle = len(packed) // 2
        damaged = [packed[:size] for size in (0, 3, middle, len(packed) - 1)]
        if ending not in (".zst", ".lz4"):  # Arrow writes these without a checksum.
            damaged.append(packed[:middle] + bytes([packed[middle] ^ 1]) + packed[middle + 1 :])
        for content in damaged:
            path.write_bytes(content)
            with pytest.raises(tfcy.errors.OpError, match=path.name):
                predictor.score_files(path, "out.parquet")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "tfrecord"])
@pytest.mark.parametrize("ending", [".gz", ".bz2", ".xz", ".zst", ".lz4"])
def test_compressed_parts_that_were_joined_are_all_read(kind, ending):
    data, pack = Path(written(kind, ROWS)).read_bytes(), PACKERS[ending]
    Path(f"in.{kind}{ending}").write_bytes(pack(data[:50]) + pack(data[50:]))
    assert scored(shop(), f"in.{kind}{ending}") == EXPECTED
    Path(f"in.{kind}{ending}").write_bytes(pack(data) + b"X" + pack(data)[1:])
    with pytest.raises(tfcy.errors.DataLossError):
        scored(shop(), f"in.{kind}{ending}", on_error="null")


def test_an_arrow_stream_must_end_where_its_file_does():
    data = Path(written("arrows", ROWS)).read_bytes()
    for content, words in [(data[:-8], "cut short"), (data * 2, "goes on after")]:
        Path("in.arrows").write_bytes(content)
        with pytest.raises(tfcy.errors.DataLossError, match=words):
            scored(shop(), "in.arrows")


@each_format
def test_fill_does_not_cover_a_column_that_a_file_lacks(kind):
    parts = [written(kind, {"id": [1], name: [1.0]}, name) for name in ("x", "xx")]
    for options in ({"fill": {"x": 0}}, {"on_error": "null"}):
        for source in (parts, parts[::-1]):
            with invalid(f"xx.{kind}: it has no column 'x'"):
                scored(doubling(), source, **options)


def test_rows_without_any_column_are_not_left_out():
    Path("empty.jsonl").write_text("{}\n")
    write_records("empty.tfrecord", [b""])
    for kind in ("jsonl", "tfrecord"):
        with invalid(f"empty.{kind}: "):
            scored(doubling(), [written(kind, {"x": [1.0]}), f"empty.{kind}"], fill={"x": 0})


@pytest.mark.parametrize("keep", [None, ["late"]])
def test_a_feature_is_found_wherever_it_first_appears(keep):
    write_records("early", [example({"other": 1})])
    write_records("late", [b"\xff", example({"other": 1, "x": 2.0, "late": "a"})])
    Path("in.tfrecord").write_bytes(Path("early").read_bytes() * 20_000 + Path("late").read_bytes())
    result = scored(doubling(), "in.tfrecord", fill={"x": 0}, keep=keep, on_error="null")
    assert (result["y"][-3:], result["late"][-3:]) == ([0, None, 4], [None, None, "a"])


def test_a_killed_run_leaves_the_old_output():
    Path("out.csv").write_text("old")
    path, model = written("parquet", {"x": np.zeros(3_000_000, np.float32)}), doubling()
    before = set(Path().iterdir())
    command = [sys.executable, "-m", "tfcy", "run", model, path, "-o", "out.csv", "-b", "8"]
    with subprocess.Popen(command) as process:
        counters = Path(f"/proc/{process.pid}/io")
        wait_for(lambda: int(counters.read_text().split()[3]) > 50_000 and _is_writing(process))
        process.kill()
    assert (Path("out.csv").read_text(), set(Path().iterdir())) == ("old", before)


def _is_writing(process):
    links = (os.path.realpath(link) for link in Path(f"/proc/{process.pid}/fd").iterdir())
    return any("deleted" in link for link in links)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_terminal_gets_a_progress_bar(kind):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tfcy", "run", shop(), written(kind, ROWS), "-o", "out.csv"]
    subprocess.run(command, stderr=theirs, check=True)
    assert (b"3/3" if kind == "parquet" else b"]  3") in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


@pytest.mark.watches_memory
@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_memory_does_not_grow_with_the_file(kind, tmp_path):
    values = np.random.default_rng(0).random(4_800_000)
    for name, rows in (("small", 1_200_000), ("large", 4_800_000)):  # Both fill a row group.
        table = pa.table({"x": values[:rows], "other": values[:rows], "more": values[:rows]})
        WRITERS[kind](table, f"{name}.{kind}")
    code = """
        tfcy.Predictor(sys.argv[1]).score_files(*sys.argv[2:])
        print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    """
    model, output = tmp_path / doubling(), tmp_path / f"out.{kind}"

    def peak(name):
        return int(run_python(code, model, tmp_path / f"{name}.{kind}", output).stdout)

    # The timing of the threads adds up to an eighth to one run's peak. Growth would show in each.
    small, large = (min(map(peak, [name] * 3)) for name in ("small", "large"))
    assert large < 1.1 * small


def test_a_signal_is_not_split_between_batches_or_files():
    signal = np.arange(1, 20_001, dtype=np.float32)
    parts = [
        written("parquet", {"x": part}, f"in/{i}") for i, part in enumerate(np.split(signal, 2))
    ]
    assert scored(normalizing(), parts)["y"] == pytest.approx(signal / 20_000)


def test_the_first_good_row_decides_an_open_type():
    path = written("parquet", {"x": [None] * BATCH_ROWS + [[1.0, 2.0]]})
    assert scored(doubling(None), path, on_error="null")["y"][-2:] == [None, [2, 4]]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_strings_that_repeat(kind):
    """Parquet's dictionaries are read as they are, and the second one has other words."""
    words = [f"{at // (2 * BATCH_ROWS)} {'é' * (at % 20)}" for at in range(4 * BATCH_ROWS)]
    words[-3] = None
    table = pa.table({"nest": [{"a": 1, "b": 2}] * len(words), "x": pa.array(words, kind)})
    pq.write_table(table, "in.parquet", row_group_size=2 * BATCH_ROWS)
    expected = [word or "none" for word in words]
    assert scored(echo(), "in.parquet", keep=[], fill={"x": "none"}) == {"y": expected}
    assert scored(echo(), "in.parquet", keep=[], on_error="null")["y"] == words
    assert scored(echo(), "in.parquet", keep=["x"], on_error="null")["x"] == words
    assert pq.read_schema("out.parquet").field("x").type == kind


def test_a_failed_op_names_its_row():
    with invalid(f"in.parquet: row {BATCH_ROWS + 9}: .*not in"):
        scored(looking_up(), written("parquet", {"x": [0] * (BATCH_ROWS + 9) + [5, 0]}))


def test_a_model_that_parses_examples_gets_the_records():
    path = written("tfrecord", {"id": ["a", "b"], "x": [2.0, 4.0]})
    model = shared_model("half_plus_two_cpu") / "model"
    result = scored(model, path, signature="regress_x_to_y", keep=["id"])
    assert result == {"id": ["a", "b"], "outputs": [3, 4]}


def test_a_bad_example_is_one_bad_row():
    write_records(
        "in.tfrecord", [example({"x": 1.0}), b"\xff\xff", example({"x": "a"}), example({"x": 2.0})]
    )
    assert scored(doubling(), "in.tfrecord", on_error="null")["y"] == [2, None, None, 4]


KEPT = pa.table(
    {
        "small": pa.array([1, None], pa.int8()),
        "money": pa.array([Decimal("12345678901234567890.12"), None]),
        "day": [datetime.date(2024, 1, 2), None],
        "colour": pa.array(["red", None]).dictionary_encode(),
        "blob": [b"\xff", None],
        "tags": [["a", 'b"'], None],
    }
)


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow", "out.arrows", "out.arrow.zst"])
def test_kept_columns_keep_their_types(output):
    other = KEPT.set_column(3, "colour", pa.array(["blue", "red"]).dictionary_encode())
    x = pa.array([[0.1, 0.2]] * 2)
    parts = [
        written("parquet", t.append_column("x", x), str(i)) for i, t in enumerate([KEPT, other])
    ]
    tfcy.Predictor(echo([None, 2], "float32")).score_files(parts, output)
    data = pa.input_stream(output).read()
    read = {"parquet": pq.read_table, "arrows": lambda s: pa.ipc.open_stream(s).read_all()}.get(
        output[4:], lambda stream: pa.ipc.open_file(stream).read_all()
    )
    result = read(pa.BufferReader(data)).drop_columns("y")
    assert result.schema.types == KEPT.schema.types
    assert result.to_pylist() == KEPT.to_pylist() + other.to_pylist()


def test_text_outputs(caplog):
    path = written("parquet", KEPT.append_column("x", pa.array([[0.1, np.inf]] * 2)))
    predictor = tfcy.Predictor(echo([None, 2], "float32"))
    predictor.score_files(path, "out.jsonl.gz")
    with gzip.open("out.jsonl.gz") as lines:
        first, second = (json.loads(line, parse_float=Decimal) for line in lines)
    assert first == {
        **KEPT.to_pylist()[0],
        "day": "2024-01-02",
        "blob": {"b64": "/w=="},
        "y": [Decimal("0.1"), None],
    }
    assert second == {**dict.fromkeys(KEPT.column_names), "y": first["y"]}
    assert "2 value(s) are NaN or infinite" in caplog.text
    predictor.score_files(path, "out.tsv")
    _, first, _ = csv.reader(Path("out.tsv").read_text().splitlines(), delimiter="\t")
    assert first[:5] == ["1", "12345678901234567890.12", "2024-01-02", "red", "/w=="]
    assert list(map(json.loads, first[5:])) == [["a", 'b"'], [0.1, np.inf]]
    assert duckdb.read_csv("out.tsv").shape == (2, 7)


def test_a_formula_stays_text():
    cells = ["=1+1", "+A1", "-2+3", "@x", "\tx", " =x", "-1.5", "a=b"]
    path, model = written("parquet", {"=name": cells, "x": cells}), echo()
    warning = run(model, path, "-o", "out.csv").stderr
    assert warning.startswith("13 cell(s) got an apostrophe")
    assert "--raw-csv" in warning
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["'=name", "y"]
    assert rows == [[f"'{cell}"] * 2 for cell in cells[:6]] + [[cell] * 2 for cell in cells[6:]]
    assert not run(model, path, "-o", "out.csv", "--raw-csv").stderr
    assert pd.read_csv("out.csv")["=name"].tolist() == cells


def test_the_command():
    rows = {"id": [1, 2, 3], "code": ["007", None, "1"], "price": [1, 2, None], "count": [1, 1, 1]}
    path, model = written("parquet", rows, "in/part"), shop()
    flags = (
        "--keep",
        "id",
        "--column",
        "zip_code=code",
        "--fill",
        "zip_code=000",
        "--on-error",
        "null",
    )
    assert "1 of 3 rows" in run(model, "in", "-o", "out.parquet", *flags).stderr
    expected = {"id": [1, 2, 3], "total": [1, 2, None], "zip": ["007", "000", None]}
    assert pq.read_table("out.parquet").drop_columns("error").to_pydict() == expected
    lines = Path(written("jsonl", rows)).read_text()
    for source in (path, "in.jsonl", "-"):
        document = printed(model, source, *flags, stdin=lines)
        assert "is null" in document.pop("error")[2]
        assert document == {**expected, "total": [[1], [2], None]}
    assert "nulls" in run(model, path, "-o", "out.npz", *flags, status=1).stderr
    assert "must begin with INPUT=" in run(model, path, "--fill", "0", status=2).stderr
    assert "fill for 'count'" in run(model, path, "--fill", "count=x", status=1).stderr


def test_arrays_into_a_table_and_a_table_into_arrays():
    np.savez("in.npz", id=[7, 8], x=[[1, 2], [3, 4]])
    run(summing(), "in.npz", "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"id": [7, 8], "y": [3, 7]}
    run(shop(), written("csv", ROWS), "-o", "out.npz", "--keep", "zip_code")
    with np.load("out.npz") as archive:
        assert (archive["total"].tolist(), archive["zip_code"][0]) == ([[3], [-6], [0]], b"007")


@pytest.mark.parametrize("rows", [0, 1, 2])
@pytest.mark.parametrize(
    ("shape", "line", "expected"),
    [
        ([None, 2], '{"x": [1, 2]}', [2, 4]),
        ([None, 2], "[1, 2]", [2, 4]),
        ([None, 2], '{"a": 1, "b": 2}', [2, 4]),
        ([None, 1], '{"id": "a", "X": 3}', [6]),
        ([None], '{"x": 3}', 6),
    ],
)
def test_each_json_line_is_a_row(rows, shape, line, expected):
    text, model = f"{line}\n" * rows, doubling(shape)
    for name in ("in.json", "in.jsonl"):
        Path(name).write_text(text)
    for source in ("-", "in.json", "in.jsonl"):
        assert printed(model, source, stdin=text) == {"y": [expected] * rows}
    run(model, "in.json", "-o", "out.parquet")
    assert pq.read_table("out.parquet").num_rows == rows


def test_json_lines_of_differing_lengths():
    assert printed(doubling([None, None]), "-", stdin='{"x": [1]}\n{"x": [2, 3]}') == {
        "y": [[2], [4, 6]]
    }
