"""`--precision` on the commands that run a model."""

import numpy as np
import pytest
from click.testing import CliRunner

import tfcy
from tests.cli.test_cli import QUICK, command, printed
from tests.lowered import (
    WIDTH,
    assert_lowered,
    each_precision,
    normal,
    save_signatures,
    write_product,
)
from tests.support import assert_same
from tfcy.cli import accuracy, main

X = normal(300, WIDTH)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_product(tmp_path / "model.pb")
    np.save("x.npy", X)


@each_precision
def test_run(precision):
    command("run", "model.pb", "x.npy", "--precision", precision, "-o", "y.npz")
    with np.load("y.npz") as written:
        assert_same(dict(written), tfcy.load("model.pb", precision=precision)(X))
        assert_lowered(written["y"], tfcy.load("model.pb")(X)["y"])


def test_inspect():
    assert "In int8: 1 MatMul." in command("inspect", "model.pb", "--precision=int8")
    [graph] = printed("inspect", "model.pb", "--precision=int8", "--json")["graphs"]
    assert graph["signatures"]["serving_default"]["precision"] == "int8"


@each_precision
def test_bench_gives_the_gain_and_the_error_on_all_given_rows(precision):
    report = printed("bench", "model.pb", "x.npy", "--precision", precision, *QUICK)
    assert report["precision"] == precision
    for result in report["results"]:
        rates = [result[name]["rows_per_second"] for name in ("tfcy", "float32")]
        assert result["gain"] == rates[0] / rates[1]
    lowered, exact = tfcy.load("model.pb", precision=precision)(X), tfcy.load("model.pb")(X)
    a, b = (outputs["y"].astype("f8").ravel() for outputs in (lowered, exact))
    errors = report["errors"]
    assert (errors["given_rows"], errors["generated_inputs"]) == (300, [])
    assert errors["outputs"]["best"] == {
        "agreement": pytest.approx(np.mean(lowered["best"] == exact["best"]))
    }
    assert errors["outputs"]["y"] == {
        "cosine": pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), abs=1e-12),
        "max_absolute_error": np.abs(a - b).max(),
        "max_relative_error": np.abs(a - b).max() / np.abs(b).max(),
        "non_finite_differences": 0,
    }


def test_bench_says_whose_inputs_they_are():
    arguments = "--precision=int8", "--seconds=0.01"
    own, generated = (command("bench", "model.pb", *x, *arguments) for x in (["x.npy"], []))
    assert "Error of int8 against float32, on 300 row(s) of your inputs:" in own
    assert ("int8 is " in own, "x as fast" in own, "random floats" in own) == (True, True, False)
    assert "on generated inputs:" in generated
    assert "The input 'x' holds random floats" in generated


def test_bench_in_float32_compares_nothing():
    report = printed("bench", "model.pb", *QUICK)
    assert (report["precision"], report["errors"]) == ("float32", None)
    assert not {"gain", "float32"} & report["results"][0].keys()


def test_bench_of_a_mixed_graph_also_times_the_executors_and_traces(tmp_path):
    path = save_signatures(tmp_path / "mixed", "mixed")
    report = printed("bench", path, "--precision=int8", "--trace=trace.json", *QUICK)
    assert (report["backend"], report["precision"]) == ("mixed", "int8")
    assert report["best_executor"]


def test_outputs_that_are_zero_not_finite_or_of_another_shape():
    def described(lowered, exact):
        difference = accuracy._Difference()
        difference.add(np.float32(lowered), np.float32(exact))
        return list(difference.describe().values())

    assert described([0, 0], [0, 0]) == described([], []) == [1, 0, None, 0]
    assert described([1], [0]) == [0, 1, None, 0]
    assert described([np.nan, np.inf, np.nan, 3], [np.nan, np.inf, 1, 2]) == [1, 1, 0.5, 1]
    assert described([1, 2], [1]) == [True]


@pytest.mark.filterwarnings("always::RuntimeWarning")
def test_bfloat16_without_the_instructions(monkeypatch):
    monkeypatch.setenv("TFCY_ISA", "baseline")
    result = CliRunner().invoke(main, "bench model.pb --precision=bfloat16 --seconds=0.01")
    assert (result.exit_code, result.stderr.count("so the model runs in float32")) == (0, 1)
    assert "Nothing runs in bfloat16" in result.stdout
    assert "as fast" not in result.stdout


def test_mistakes(tmp_path):
    path = save_signatures(tmp_path / "two", "negate", "product")
    for name in ("run", "bench", "inspect", "serve"):
        assert "'float32', 'int8', 'bfloat16'" in command(name, path, "--precision=fp16", status=2)
    for name in ("run", "bench", "serve"):
        refused = command(name, path, "--precision=int8", "--backend=tensorflow", status=1)
        assert "applies only to compiled ops" in refused
    for name in ("run", "bench"):
        refused = command(name, path, "x.npy", "--precision=int8", status=1)
        assert "would change nothing in signature 'serving_default'" in refused
