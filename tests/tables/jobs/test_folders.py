"""Jobs that write a file for each input, and resume."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfcy
from tests.support import invalid
from tests.tables.formats.writing import written
from tests.tables.support import doubling, echo, normalizing, run, saved, scored
from tfcy import ops
from tfcy._tables.jobs import turns
from tfcy.errors import AbortedError, FailedPreconditionError


def day(number, x=None, kind="parquet", name="part-0"):
    x = x or [float(number), number + 0.5]
    ids = [10 * number + row for row in range(len(x))]
    return written(kind, {"id": ids, "x": pa.array(x, pa.float32())}, f"in/day={number}/{name}")


@pytest.fixture
def days():
    return [day(number) for number in (1, 2, 3)]


def results(folder="out"):
    """Return the relative path of each result, with what changes if it is written again."""
    paths = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(p.relative_to(folder)): (p.stat().st_ino, p.stat().st_mtime_ns) for p in paths}


def rewritten(before):
    return sorted(name[:5] for name, stamp in results().items() if before.get(name) != stamp)


def column(name="y", folder="out"):
    return pq.read_table(folder).sort_by("id")[name].to_pylist()


def refused(words):
    return pytest.raises(FailedPreconditionError, match=words)


def scaling(factor):
    """Save a model whose graph is the same for every factor."""
    weight = tfcy.Variable(factor, name="weight")
    return saved(lambda x: {"y": x * weight}, x=[None])


@pytest.mark.parametrize("output", ["out/", "out", Path("out")])
def test_each_input_gets_a_file_that_other_libraries_read(days, output):
    assert tfcy.Predictor(doubling()).score_files("in", output) == (6, 0)
    assert sorted(results()) == [f"day={number}/part-0.parquet" for number in (1, 2, 3)]
    expected = {"id": [10, 11, 20, 21, 30, 31], "y": [2, 3, 4, 5, 6, 7], "day": [1, 1, 2, 2, 3, 3]}
    assert pd.read_parquet("out").astype({"day": int}).to_dict("list") == expected
    assert pl.read_parquet("out").to_dict(as_series=False) == expected


def test_a_folder_of_csv_files_is_read_by_polars():
    day(1, kind="csv"), day(2, kind="csv")
    run(doubling(), "in", "-o", "out/")
    assert pl.read_csv("out/*/*")["y"].to_list() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("inputs", "output", "options", "expected"),
    [
        (["a.csv", "b/c.csv"], "out", {}, ["a.csv", "b/c.csv"]),
        (["a.csv", "b.parquet"], "out", {}, ["a.parquet", "b.parquet"]),
        (["a.csv", "a.parquet"], "out", {}, ["a.csv.parquet", "a.parquet"]),
        (["a.1.tfrecord"], "out", {}, ["a.1.parquet"]),
        (["a.parquet"], "out", {"output_format": "JSONL"}, ["a.jsonl"]),
        (["a.csv"], "scores.parquet/", {}, ["a.parquet"]),
    ],
)
def test_the_names_and_formats_of_results(inputs, output, options, expected):
    for name in inputs:
        stem, _, kind = name.rpartition(".")
        written(kind, {"x": [1.0]}, f"in/{stem}")
    tfcy.Predictor(doubling()).score_files("in", output, **options)
    assert sorted(results(output)) == expected
    assert scored(saved(lambda y: {"z": y + 1}, y=[None]), output) == {"z": [3] * len(inputs)}


def test_all_results_have_one_schema():
    Path("in").mkdir()
    Path("in/a.csv").write_text("x,id\n,1\n")
    Path("in/b.csv").write_text("")
    Path("in/c.csv").write_text("x,id,note\nword,2.5,new\n")
    predictor = tfcy.Predictor(echo(), on_error="null")
    assert predictor.score_files("in", "out", output_format="parquet") == (2, 1)
    types = {"id": pa.float64(), "note": pa.string(), "y": pa.string(), "error": pa.string()}
    assert [pq.read_schema(f"out/{name}.parquet") for name in "abc"] == [pa.schema(types)] * 3


@pytest.mark.parametrize("source", ["in/day=2", "in/day=2/*", "in/day=2/part-0.parquet"])
def test_one_partition_alone(days, source):
    model = doubling()
    assert scored(model, source) == {"id": [20, 21], "day": [2, 2], "y": [4, 5]}
    for output in ("out/", "out/day=2/", "out/day=2/part-0.parquet"):
        run(model, source, "-o", output)
        assert list(results()) == ["day=2/part-0.parquet"]
        assert pd.read_parquet("out")["day"].tolist() == [2, 2]
    run(model, source, "-o", "out/day=2/")
    before = results()
    run(model, "in", "-o", "out/", "--resume")
    assert rewritten(before) == ["day=1", "day=3"]


def test_several_sources_keep_what_tells_them_apart():
    paths = [written("csv", {"x": [1.0]}, f"in/{month}/part") for month in ("jan", "feb")]
    predictor = tfcy.Predictor(doubling())
    for source in (paths, ["in/jan", "in/jan/../feb"]):
        predictor.score_files(source, "out/")
        assert sorted(results()) == ["feb/part.csv", "jan/part.csv"]
    with invalid("part.csv is given twice"):
        predictor.score_files(["in", "in/jan"], "out/")


@pytest.mark.parametrize("backend", ["auto", "tensorflow"])
def test_finished_files_stay_after_a_failure_and_are_not_scored_again(days, backend):
    day(3, [1.0, None]), day(4)
    predictor = tfcy.Predictor(model := doubling(), backend=backend)
    with invalid("day=3/part-0.parquet.*row 1 is null"):
        predictor.score_files("in", "out/")
    assert column() == [2, 3, 4, 5]
    before = results()
    day(3)
    assert "2 of 4 files are already" in run(model, "in", "-o", "out/", "--resume").stderr
    assert rewritten(before) == ["day=3", "day=4"]
    before = results()
    assert predictor.score_files("in", "out/", resume=True) == (8, 0)
    assert not rewritten(before)
    predictor.score_files("in", "out/")
    assert len(rewritten(before)) == 4
    assert len(list(Path("out").rglob(".*"))) == 4


@pytest.mark.parametrize("call", ["Path.touch", "Path.replace"])
def test_a_job_that_is_killed_as_a_file_appears(days, call):
    script = f"""
import os, pathlib, signal, sys, tfcy
calls, real = [], pathlib.{call}
def fatal(path, *arguments):
    if "day=2" in str(path):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(path, *arguments)
pathlib.{call} = fatal
tfcy.Predictor(sys.argv[1]).score_files("in", "out/")
"""
    model = doubling()
    assert subprocess.run([sys.executable, "-c", script, model]).returncode == -signal.SIGKILL
    assert column() == [2, 3]
    before = results()
    run(model, "in", "-o", "out/", "--resume")
    assert rewritten(before) == ["day=2", "day=3"]
    assert pl.read_parquet("out")["y"].to_list() == [2, 3, 4, 5, 6, 7]
    assert len(list(Path("out").rglob(".*"))) == 3


def test_resuming_goes_by_content(days):
    day(4), day(5)
    run(model := doubling(), "in", "-o", "out/")
    for name in ("in", "out", model):  # Copies have other times and inodes.
        shutil.copytree(shutil.move(name, "old"), name, copy_function=shutil.copyfile)
        shutil.rmtree("old")
    before, status = results(), Path(days[1]).stat()
    day(2, [7.0, 8.0])
    os.utime(days[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert Path(days[1]).stat().st_size == status.st_size
    Path("out/day=3/part-0.parquet").unlink()
    os.truncate("out/day=4/part-0.parquet", 10)
    done = run(shutil.copytree(model, "moved"), "in", "-o", "out/", "--resume", "--batch-size", 1)
    assert "2 result(s) such as" in done.stderr
    assert rewritten(before) == ["day=2", "day=3", "day=4"]
    assert column() == [2, 3, 14, 16, 6, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    "flags",
    [
        "--keep x",
        "--fill x=1",
        "--column x=id",
        "--on-error null",
        "--rename y=z",
        "--row-column row",
        "--output-format csv",
        "--decimal ,",
        "--assume-independent",
    ],
)
def test_other_options_cannot_resume(days, flags):
    run(model := doubling(), "in", "-o", "out/")
    before = results()
    message = run(model, "in", "-o", "out/", "--resume", *flags.split(), status=1).stderr
    assert "day=1/part-0.parquet was computed with other options" in message
    assert results() == before


def test_the_command_resumes_a_predictors_job(days):
    predictor = tfcy.Predictor(model := doubling(), fill={"X": 0.0}, keep=["id"])
    predictor.score_files("in", "out/", rename={"y": "z"}, max_bad_rows=5)
    before = results()
    flags = "--fill x=0 --keep id --rename y=z --max-bad-rows 9 --resume"
    run(model, "in", "-o", "out/", *flags.split())
    assert not rewritten(before)


def test_results_of_two_models_are_never_mixed(days):
    old, new = tfcy.Predictor(scaling(2.0)), tfcy.Predictor(scaling(10.0))
    old.score_files("in", "out/")
    before = results()
    with refused("cannot resume, since .*day=1/part-0.parquet was computed with another model"):
        new.score_files("in", "out/", resume=True)
    with refused("day=1/part-0.parquet was .* another model, and this job would not replace it"):
        new.score_files("in/day=3", "out/")
    day(1, [None])
    with invalid("is null"):
        new.score_files("in", "out/")
    assert results() == before
    day(1), day(2, [None])
    with invalid("is null"):
        new.score_files("in", "out/")
    assert column() == [10, 15]


def test_a_model_is_known_by_the_files_that_were_loaded(days):
    old = tfcy.Predictor(path := scaling(2.0))
    assert old.signature
    shutil.copytree(scaling(10.0), path, dirs_exist_ok=True)
    old.score_files("in", "out/")
    assert old.score_files("in", "out/", resume=True) == (6, 0)
    with refused("another model"):
        tfcy.Predictor(path).score_files("in", "out/", resume=True)


def test_a_new_column_reaches_the_finished_files(days, caplog):
    predictor = tfcy.Predictor(doubling())
    predictor.score_files("in", "out/")
    written("parquet", {"id": [40], "x": [4.0], "note": ["new"]}, "in/day=4/part-0")
    predictor.score_files("in", "out/", resume=True)
    assert "3 finished file(s) are scored again" in caplog.text
    assert pl.read_parquet("out")["note"].to_list() == [None] * 6 + ["new"]


def test_a_resumed_job_keeps_the_outputs_types():
    written("parquet", {"x": [b"\xff"]}, "in/a")
    predictor = tfcy.Predictor(echo())
    predictor.score_files("in", "out/")
    written("parquet", {"x": [b"text"]}, "in/b")
    predictor.score_files("in", "out/", resume=True)
    assert pl.read_parquet("out")["y"].to_list() == [b"\xff", b"text"]


def test_results_whose_inputs_are_gone(days, caplog):
    predictor = tfcy.Predictor(doubling())
    predictor.score_files("in", "out/")
    shutil.rmtree("in/day=1")
    day(3, name="part-1")
    assert predictor.score_files("in", "out/", resume=True) == (6, 0)
    assert "1 result(s) stay although their inputs are gone" in caplog.text
    Path(days[1]).rename("in/day=2/anew.parquet")
    with refused("day=2/part-0.parquet is gone, and .*anew.parquet is new"):
        predictor.score_files("in", "out/", resume=True)
    Path("out/day=2/part-0.parquet").unlink()
    predictor.score_files("in", "out/", resume=True)
    assert column("id") == [10, 11, 20, 21, 30, 30, 31, 31]


def test_an_input_does_not_get_a_second_result():
    predictor = tfcy.Predictor(doubling())
    for number, name in enumerate(["jan/a.csv", "jan/a.parquet", "feb/b.parquet"]):
        stem, kind = name.split(".")
        written(kind, {"id": [number], "x": [1.0]}, f"in/{stem}")
    predictor.score_files("in", "out/")
    with refused("in/feb/b.parquet already has the result .*out/feb/b.parquet, and .*out/b.parq"):
        predictor.score_files("in/feb", "out/", resume=True)
    Path("in/jan/a.parquet").unlink()
    with refused("a.csv already has the result .*a.csv.parquet"):
        predictor.score_files("in", "out/", resume=True)
    assert column("id") == [0, 1, 2]
    Path("out/jan/a.csv.parquet").unlink()
    predictor.score_files("in", "out/", resume=True)
    assert column("id") == [0, 2]


def test_two_partitions_may_link_to_one_file(days):
    Path("in/day=4").symlink_to("day=1")
    for number in (1, 4):
        run(doubling(), f"in/day={number}", "-o", "out/", "--resume")
    assert column("day") == [1, 4, 1, 4]


@pytest.mark.parametrize("options", [{}, {"source_column": "file"}])
def test_partitions_that_are_scored_alone_get_one_schema(options, caplog):
    predictor = tfcy.Predictor(doubling())
    for number, row in enumerate(["a1,1,0.5,7", "2,1,3,", None]):
        Path(f"in/day={number}").mkdir(parents=True)
        Path(f"in/day={number}/part.csv").write_text(f"{row}\n" if row else "")
        options = options | {"names": ["id", "x", "price", "count"], "output_format": "parquet"}
        predictor.score_files(f"in/day={number}", "out/", **options)
    expected = {"id": ["a1", "2"], "price": [0.5, 3], "count": [7, None]}
    assert pl.read_parquet("out")[list(expected)].to_dict(as_series=False) == expected
    before = results()
    for source in ("in", "in/day=1"):
        predictor.score_files(source, "out/", resume=True, **options)
    assert not rewritten(before)
    assert not caplog.text


def test_a_partition_takes_the_wider_types_of_the_others():
    first = {"id": [1], "x": [1.0], "count": [0.5], "tags": [["a"]], "place": [{"zip": 1}]}
    written("parquet", first, "in/day=1/a")
    second = {"id": pa.array([2], pa.int8()), "x": [1.0], "count": [3], "tags": [None]}
    written("parquet", second | {"place": [None]}, "in/day=2/a")
    for number in (1, 2):
        assert not run(doubling(), f"in/day={number}", "-o", "out/").stderr
    assert pl.read_parquet("out").row(1) == (2, 3.0, None, None, 2.0, 2)


def test_a_partition_that_does_not_fit_the_others_gets_a_warning():
    for number, value in enumerate(["1", "007"]):
        written("csv", {"id": [value], "x": [1.0]}, f"in/day={number}/a")
    flags = "-o", "out/", "--output-format", "parquet", "--resume"
    run(model := doubling(), "in/day=0", *flags)
    assert "day=0/a.parquet have other columns or types" in run(model, "in/day=1", *flags).stderr
    run(model, "in", *flags)
    assert column("id") == ["007", "1"]


def test_results_without_a_good_row_do_not_decide_the_outputs_types():
    written("parquet", {"x": pa.array([], pa.binary())}, "in/a")
    predictor = tfcy.Predictor(echo())
    predictor.score_files("in", "out/")
    written("parquet", {"x": [b"\xff"]}, "in/b")
    predictor.score_files("in", "out/", resume=True)
    assert pl.read_parquet("out")["y"].to_list() == [b"\xff"]


def test_results_that_were_copied_without_hidden_files_get_a_warning(days):
    assert not run(scaling(2.0), "in", "-o", "./").stderr
    shutil.copytree("day=1", "out/day=1", ignore=shutil.ignore_patterns(".*"))
    message = run(scaling(10.0), "in/day=2", "-o", "out/", "--resume").stderr
    assert "day=1/part-0.parquet have changed or lack their .tfcy-* file" in message


def test_a_new_input_that_changes_the_default_format():
    day(1, kind="csv")
    run(model := doubling(), "in", "-o", "out/")
    day(2)
    message = run(model, "in", "-o", "out/", "--resume", status=1).stderr
    assert "this job writes parquet; see `output_format`" in message
    run(model, "in", "-o", "out/", "--resume", "--output-format", "csv")
    assert pl.read_csv("out/*/*")["y"].to_list() == [2, 3, 4, 5]


@pytest.mark.parametrize(("source", "output"), [("in", "out/"), ("in/day=3", "out/day=3/")])
def test_jobs_on_one_folder_take_turns(days, monkeypatch, source, output):
    first, second = tfcy.Predictor(scaling(2.0)), tfcy.Predictor(scaling(10.0))
    is_waiting, jobs = threading.Event(), []

    def start_second(path, touch=Path.touch):
        if not jobs:
            jobs.append(None)
            jobs.append(thread.submit(second.score_files, source, output, resume=True))
            assert is_waiting.wait(30)
        touch(path)

    monkeypatch.setattr(Path, "touch", start_second)
    monkeypatch.setattr(logging.getLogger("tfcy"), "warning", lambda *_: is_waiting.set())
    with ThreadPoolExecutor(1) as thread:
        first.score_files("in", "out/")
        with refused("another model"):
            jobs[1].result()
    assert column() == [2, 3, 4, 5, 6, 7]


def test_jobs_on_two_partition_folders_run_side_by_side():
    first, second = (turns.taking_turn(Path.cwd() / f"out/day={n}", pytest.fail) for n in (1, 2))
    with first, second:
        assert sorted(path.name for path in Path("out").iterdir()) == ["day=1", "day=2"]


def test_results_behind_a_link_are_found(days):
    Path("disk").mkdir(), Path("out").mkdir()
    Path("out/day=1").symlink_to("../disk")
    run(model := doubling(), "in", "-o", "out/")
    assert "3 of 3 files" in run(model, "in", "-o", "out/", "--resume").stderr


def test_an_input_that_changes_during_the_job(days, monkeypatch):
    def changing(signature, request, call=tfcy.Signature._call_unless_declined):
        os.utime(days[1], ns=(1, 1))
        return call(signature, request)

    monkeypatch.setattr(tfcy.Signature, "_call_unless_declined", changing)
    with pytest.raises(AbortedError, match=r"day=2/part-0\.parquet changed while the job ran"):
        tfcy.Predictor(doubling()).score_files("in", "out/")
    assert column() == [2, 3]


def test_outputs_that_are_refused(days):
    predictor = tfcy.Predictor(model := doubling())
    Path("link").symlink_to("in")
    for source, output, options, words in [
        ("in", "in/", {}, "would replace the input"),
        ("in/day=1", "link", {}, "would replace the input"),
        ("in", "link/scores/", {}, "lies in the source"),
        ("in/**/*.parquet", "in/scores/", {}, "lies in the source"),
        ("in", f"{days[0]}/", {}, "is a file, and not a folder"),
        ("in", "out/", {"rename": {"y": "day"}}, "folders give the column 'day'"),
        ("in", "out/", {"row_column": "day"}, "folders give the column 'day'"),
        ("in", "out.csv", {"resume": True}, "only a job that writes a folder"),
        ("in", "out.csv", {"output_format": "parquet"}, "the output is csv"),
        ("in", "out/", {"output_format": "xls"}, "output_format must be one of"),
    ]:
        with invalid(words):
            predictor.score_files(source, output, **options)
    assert predictor.score_files("in/*/*.parquet", "in/scores/") == (6, 0)
    assert "is a folder" in run(model, "-", "-o", "out/", stdin="[1]", status=1).stderr
    assert "can resume" in run(model, "in", "--resume", status=1).stderr


@pytest.mark.parametrize("options", [{}, {"batch_size": 0}])
def test_rows_that_affect_each_other_are_not_parted_by_their_files(days, options):
    with invalid("each file gets an output of its own, and the rows cannot run apart"):
        tfcy.Predictor(model := normalizing(), **options).score_files("in", "out/")
    assert tfcy.Predictor(model, **options).score_files("in/day=1", "one/") == (2, 0)
    tfcy.Predictor(model, assume_independent=True, **options).score_files("in", "out/")
    assert column()[1::2] == [1, 1, 1]


def test_a_model_with_state_cannot_resume(days):
    total = tfcy.Variable(0.0)
    model = saved(lambda x: {"y": x * 0 + total.assign_add(ops.reduce_sum(x))}, x=[1])
    run(model, "in", "-o", "out/")
    assert column() == [1, 2.5, 4.5, 7, 10, 13.5]
    day(4)
    assert (
        "changes the model's state" in run(model, "in", "-o", "out/", "--resume", status=1).stderr
    )
