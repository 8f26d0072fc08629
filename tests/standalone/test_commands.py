"""The commands need no TensorFlow for a model that compiles whole, and say where they do."""

import json

import numpy as np
import pytest

from tests.standalone.graphs import lookup_graph
from tests.standalone.processes import images, run_without_tensorflow
from tests.support import DIGITS, run_python, shared_model
from tfcy._tensorflow import locate

_COMMAND = """
        import json
        from click.testing import CliRunner
        from tfcy.cli import main

        def command(*arguments):
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.stdout
"""


def outcome(*arguments):
    """Run a command in a new process, and return its status, its output and its errors."""
    code = """
        import json, sys
        from click.testing import CliRunner
        from tfcy.cli import main
        result = CliRunner().invoke(main, sys.argv[1:], catch_exceptions=False)
        print(json.dumps([result.exit_code, result.stdout, result.stderr]))
    """
    return json.loads(run_python(code, *arguments, prelude="").stdout)


def test_run_bench_and_inspect(tmp_path):
    code = """
        x, folder = images(600), Path(sys.argv[1])
        np.save(folder / "x.npy", x)
        printed = json.loads(command("run", DIGITS, folder / "x.npy"))
        assert printed["digit"] == tfcy.load(DIGITS)(x)["digit"].tolist()
        assert "executors are not timed, since" in command("bench", DIGITS, "--seconds=0.01")
        assert "Missing kernels: none" in command("inspect", DIGITS)
        assert "compiled into" in command("inspect", DIGITS, "--explain")
        assert "% " in command("inspect", DIGITS, "--profile")
        assert "MatMul" in command("inspect", DIGITS, "--dot")
        [graph] = json.loads(command("inspect", sys.argv[2], "--json"))["graphs"]
        signature = graph["signatures"]["serving_default"]
        assert signature["inputs"]["ids"]["shape"] == [None]
        assert signature["outputs"]["y"]["shape"] == [None, 70]
    """
    run_without_tensorflow(_COMMAND + code, tmp_path, lookup_graph().write(tmp_path / "lookup.pb"))


def test_a_run_of_a_cached_model_imports_no_compiler(tmp_path):
    np.save(tmp_path / "x.npy", images(3))
    code = """
        from tfcy.cli import main
        main(["run", *sys.argv[1:]], standalone_mode=False)
        heavy = "tfcy._compiler", "tfcy.session", "google.protobuf"
        print([name for name in heavy if name in sys.modules])
    """
    arguments = code, DIGITS, tmp_path / "x.npy"
    first, second = (
        run_python(*arguments, env={"TFCY_CACHE_DIR": tmp_path / "cache"}, prelude="import sys\n")
        for _ in range(2)
    )
    assert first.stdout.splitlines()[-1] == "['tfcy._compiler', 'google.protobuf']"
    assert second.stdout.splitlines() == [*first.stdout.splitlines()[:-1], "[]"]


def test_info_says_whether_tensorflow_is_installed():
    status, text, _ = outcome("info")
    assert status == 0
    for words in ("not installed", "pip install tensorflow"):
        assert (words in text) != locate.is_installed()


def test_inspect_describes_a_model_that_needs_tensorflow():
    status, text, _ = outcome(
        "inspect", shared_model("lstm_frozen") / "model", "--explain", "--json"
    )
    [graph] = json.loads(text)["graphs"]
    assert (status, graph["ops"]["Tanh"]) == (0, 56)
    [output] = graph["signatures"]["serving_default"]["outputs"].values()
    if locate.is_installed():
        assert (graph["unchecked"], output["shape"][1:]) == ([], [10])
    else:
        assert "kernels" in graph["unchecked"][0]
        assert "dropout" in graph["unchecked"][-1]


@pytest.mark.parametrize("flag", ["--trace", "--executor", "--backend tensorflow"])
def test_a_flag_that_needs_tensorflow_works_or_names_itself(flag, tmp_path):
    value = {"--trace": [tmp_path / "trace.json"], "--executor": ["pool"]}.get(flag, [])
    status, text, errors = outcome("bench", DIGITS, "--seconds=0.01", *flag.split(), *value)
    if locate.is_installed():
        assert (status, "rows/s" in text) == (0, True)
    else:
        assert (status, text) == (1, "")
        assert errors.startswith(f"Error: {flag} needs TensorFlow")
        assert "pip install tensorflow" in errors
