"""Which files a job reads, and that it never replaces one of them."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfcy
from tests.support import invalid
from tests.tables.formats.writing import written
from tests.tables.support import doubling, printed, run, scored

SOURCES = ["in", "in/", "./in/../in", "in/*", "in/**/*.csv", "link"]


@pytest.fixture
def folder():
    written("csv", {"x": [1.0], "y": [5]}, "in/a")
    written("csv", {"x": [2.0], "y": [6]}, "in/b")
    Path("link").symlink_to("in")
    return Path("in")


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_folder_as_spark_writes_it(kind):
    written(kind, {"id": [3], "X": [3.0]}, "in/day=2/zip=__HIVE_DEFAULT_PARTITION__/part-0")
    written(kind, {"x": [2], "id": [2]}, "in/day=1/zip=007/part-1")
    written(kind, {"id": [1], "x": [1.0], "new": ["n"]}, "in/day=1/zip=007/part-0")
    written(kind, {"x": [9.0]}, "in/_temporary/part-0")
    for name in ("_SUCCESS", f".part-0.{kind}.crc", "_metadata", "part-0.md5", "SHA256SUMS"):
        Path("in", name).write_text("not a table")
    partitions = {"day": [1, 1, 2], "zip": ["007", "007", None]}
    expected = {"id": [1, 2, 3], "new": ["n", None, None], **partitions, "y": [2, 4, 6]}
    for source in ("in", "in/day=*", f"in/**/zip=*/*.{kind}"):
        assert scored(doubling(), source) == expected
    assert scored(doubling(), "in", columns={"x": "day"}, keep=[]) == {"y": [2, 2, 4]}
    predictor = tfcy.Predictor(doubling())
    assert [predictor.score_files("in", f"in/scores.{kind}").rows for _ in range(2)] == [3, 3]


def test_sources_that_are_refused():
    path = written("parquet", {"x": [1.0], "id": [1]}, "in/a")
    predictor = tfcy.Predictor(doubling())
    for source, output, words in [
        (path, path, "would replace the input"),
        (path, "out.txt", "must end in"),
        ([path, written("tfrecord", {"x": [1.0]})], "out.csv", "cannot be mixed"),
        (
            [path, written("parquet", {"x": [1.0], "id": ["a"]})],
            "out.csv",
            "'id' has the type int64",
        ),
        (__file__, "out.csv", "does not show its format"),
    ]:
        with invalid(words):
            predictor.score_files(source, output)
    for source in ("absent.csv", "absent/*.csv"):
        with pytest.raises(tfcy.errors.NotFoundError, match="absent"):
            predictor.score_files(source, "out.csv")
    Path("in/_delta_log").mkdir()
    with invalid("Delta Lake"):
        predictor.score_files("in", "out.csv")


@pytest.mark.parametrize("source", SOURCES)
def test_an_output_never_replaces_an_input(folder, source):
    before = (folder / "b.csv").read_bytes()
    Path("soft.csv").symlink_to("in/b.csv")
    os.link("in/b.csv", "hard.csv")
    for output in ("in/b.csv", "link/b.csv", "soft.csv", "hard.csv"):
        with invalid("b.csv: the output would replace the input"):
            tfcy.Predictor(doubling(), keep=[]).score_files(source, output)
    assert (folder / "b.csv").read_bytes() == before


def test_the_command_never_replaces_a_file_that_it_reads_whole():
    model = doubling()
    np.savez("in.npz", x=[1.0])
    Path("in.json").write_text('{"x": [1]}')
    Path("in.jsonl").write_text("1\n2\n")
    for name in ("in.npz", "in.json", "in.jsonl"):
        before = Path(name).read_bytes()
        for argument in (name, f"x={name}"):
            assert "would replace the input" in run(model, argument, "-o", name, status=1).stderr
        assert Path(name).read_bytes() == before
    command = [sys.executable, "-m", "tfcy", "run", model, "-", "-o", "in.json"]
    with Path("in.json").open() as stdin:
        assert b"would replace" in subprocess.run(command, stdin=stdin, capture_output=True).stderr


@pytest.mark.parametrize("source", SOURCES)
def test_an_earlier_output_is_not_scored_again(folder, source):
    model = doubling()
    predictor = tfcy.Predictor(model, keep=["x"])
    for output in ("monday.csv", "tuesday.csv", "monday.csv", "all.parquet", "all.jsonl.gz"):
        assert predictor.score_files(source, folder / output).rows == 2
    for output in ("all.json", "all.npz", "all.json"):
        run(model, source, "-o", folder / output)
    shutil.copytree(folder, "copy")
    Path("copy/a.csv").unlink()
    assert scored(model, source.replace("link", "in").replace("in", "copy"), keep=[]) == {"y": [4]}


def test_an_earlier_output_beside_named_files_or_in_a_subfolder(folder):
    predictor = tfcy.Predictor(doubling(), keep=["x"])
    for _ in range(2):  # A shell expands the pattern.
        assert predictor.score_files(sorted(folder.glob("*.csv")), "in/scores.csv").rows == 2
    predictor.score_files("in/a.csv", "in/scores.csv")
    written("csv", {"x": [3.0]}, "in/more/c")
    assert predictor.score_files("in", "in/more/scores.csv").rows == 3
    assert predictor.score_files("in/more", "out.csv").rows == 1


def test_a_part_without_rows_needs_no_columns(folder):
    pd.DataFrame().to_csv("in/c.csv")
    assert scored(doubling(), "in", keep=[]) == {"y": [2, 4]}


def test_an_earlier_output_is_an_input_when_it_is_asked_for_or_has_changed(folder):
    predictor = tfcy.Predictor(doubling(), keep=["x"])
    (folder / "out").mkdir()
    predictor.score_files("in", "in/out/first.csv")
    for source in ("in/out/first.csv", "in/out", "in/out/*.csv"):
        assert predictor.score_files(source, "second.csv").rows == 2
        with invalid("would replace the input"):
            predictor.score_files(source, "in/out/first.csv")
    assert not list(Path().glob(".*"))
    Path("in/out/first.csv").write_text("x\n3\n")
    assert predictor.score_files("in", "second.csv").rows == 3
    with invalid("would replace the input"):
        predictor.score_files("in", "in/out/first.csv")


@pytest.mark.parametrize("source", ["in", "in/*"])
@pytest.mark.parametrize(
    "name",
    ["c.xlsx", "c.txt", "c", "c.csv.snappy", "README.md", "_c", "more/c", "_temporary/c.csv"],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(folder, source, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("x\n3\n")
    with invalid(f"in/{name}"):
        scored(doubling(), source, keep=[])


def test_a_broken_link_or_a_pipe_is_refused_by_name(folder):
    (folder / "c.csv").symlink_to("gone.csv")
    with pytest.raises(tfcy.errors.NotFoundError, match=r"in/c\.csv"):
        scored(doubling(), "in", keep=[])
    os.mkfifo(folder / "b2.csv")
    with invalid("in/b2.csv: .*a pipe"):
        scored(doubling(), "in", keep=[])


def test_an_underscore_does_not_hide_a_table(folder):
    written("csv", {"x": [3.0]}, "in/_c")
    written("csv", {"x": [4.0]}, "in/_old/d")
    assert sorted(scored(doubling(), "in", keep=[])["y"]) == [2, 4, 6, 8]


def test_a_zip_archive_of_one_table(folder):
    pd.DataFrame({"x": [3.0]}).to_csv("in/c.csv.zip", index=False)
    assert scored(doubling(), "in", keep=[]) == {"y": [2, 4, 6]}
    assert printed(doubling(), "in/c.csv.zip") == {"y": [6]}
    with zipfile.ZipFile("in/c.csv.zip", "a") as archive:
        archive.writestr("d.csv", "x\n4\n")
    with invalid("c.csv.zip: it holds 2 files"):
        scored(doubling(), "in", keep=[])
