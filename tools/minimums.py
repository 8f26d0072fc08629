"""Run the tests with each runtime requirement at the minimum that pyproject.toml declares.

    python tools/minimums.py FOLDER [arguments for pytest]

FOLDER is a virtual environment, which this makes or brings up to date. It has no tfcy of its own,
so the checkout must be compiled in place, for the Python that runs this script. Paths that begin
with `tests` replace the usual choice of tests.
"""

import argparse
import re
import sys
import tempfile
import venv
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest installs it

RUNTIME_EXTRAS = "cpu", "keras", "serve", "tables"
"""The `gpu` extra has the same TensorFlow as `cpu`, and cannot be installed beside it."""
# pip chooses the newest release of each that admits the minimums. Later releases of tritonclient
# refuse the oldest grpcio when they are imported. Its `grpc` extra would only cap protobuf.
CLIENTS = (
    *("pytest", "pytest-timeout", "pytest-xdist", "hypothesis", "pandas", "polars", "pydot"),
    *("starlette", "uvicorn", "trustme", "tritonclient[http]==2.45.0"),
)
TESTS = (
    *("tests/tables", "tests/serving", "tests/values", "tests/cli", "tests/test_predictor.py"),
    *("tests/formats/keras/test_old_files.py", "tests/formats/keras/test_refusals.py"),
    "--ignore=tests/values/test_string_dtype.py",  # NumPy 1 has no such dtype
    # torch takes minutes to install.
    "--deselect=tests/tables/columns/test_columns.py::test_torch_tensors",
    "--deselect=tests/cli/test_cli.py::test_info_as_a_script_and_as_a_module",  # tfcy has no script
)
# Of the slow tests, these reach the most of grpcio, granian and prometheus_client. That of the
# access log admits no other line, and TensorFlow 2.18 always prints one.
SLOW_TESTS = "tests/serving/process/test_operations.py", "-m", "slow", "-k", "not access_log"
ROOT = Path(__file__).resolve().parent.parent


def pyproject():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def runtime_requirements():
    project = pyproject()["project"]
    extras = project["optional-dependencies"]
    return [*project["dependencies"], *(line for name in RUNTIME_EXTRAS for line in extras[name])]


def pins(requirements):
    """Pin each `name>=X.Y` or `name>=X.Y,<Z` to X.Y. Raise if a package has no minimum, or two."""
    pinned = {}
    for line in requirements:
        match = re.fullmatch(r"([\w.-]+)>=([\d.]+)(?:,<[\d.]+)?(;.*)?", line)
        if match is None:
            raise ValueError(f"the requirement {line!r} must have the form name>=X.Y")
        pin = f"{match[1]}=={match[2]}{match[3] or ''}"
        if pinned.setdefault(match[1], pin) != pin:
            raise ValueError(f"{match[1]} has two minimums, and only one could be tested")
    return list(pinned.values())


def check_imports(pinned):
    """Raise unless this Python imports each package from an install of its pinned version."""
    from packaging.requirements import Requirement

    for pin in map(Requirement, pinned):
        if pin.marker is not None and not pin.marker.evaluate():
            continue
        installed = distribution(pin.name)
        if installed.version not in pin.specifier:
            raise ValueError(f"expected {pin}, but {installed.version} is installed")
        packages = [file for file in installed.files if file.name == "__init__.py"]
        depth = min(len(file.parts) for file in packages)
        for file in (file for file in packages if len(file.parts) == depth):
            origin = find_spec(".".join(file.parts[:-1])).origin
            if not Path(origin).samefile(file.locate()):
                raise ValueError(f"expected {pin}, but Python imports {origin}")
        print(pin.name, installed.version)


def main():
    from copies import generated_models, run

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--install-only", action="store_true")
    arguments, for_pytest = parser.parse_known_args()
    python = arguments.folder.resolve() / "bin" / "python"
    pinned = pins(runtime_requirements())
    if not python.exists():
        venv.create(arguments.folder, symlinks=True, with_pip=True)
    install = python, "-I", "-m", "pip", "install", "--quiet", "--no-compile"
    run(*install, *pinned, *CLIENTS)
    # It would pull in a second TensorFlow wheel, and must be of the same release.
    [release] = [pin.partition("==")[2] for pin in pinned if pin.startswith("tensorflow==")]
    run(*install, "--no-deps", f"tensorflow-serving-api=={release.partition(';')[0]}")
    if arguments.install_only:
        return
    with tempfile.TemporaryDirectory() as cache:
        # The tests share only the models. An op library fits one release of TensorFlow.
        models = generated_models(python.parent.parent).resolve()
        for name in ("oracle", "oracle.done"):
            Path(cache, name).symlink_to(models / name)
        variables = {"PYTHONPATH": ROOT, "TFCY_LIBRARY": "", "TFCY_TEST_CACHE": cache}
        check = "import sys, tools.minimums as m; m.check_imports(sys.argv[1:])"
        run(python, "-c", check, *pinned, **variables)
        names_tests = any(argument.startswith("tests") for argument in for_pytest)
        for tests in [()] if names_tests else [TESTS, SLOW_TESTS]:
            run(python, "-m", "pytest", *tests, *for_pytest, **variables)


if __name__ == "__main__":
    main()
