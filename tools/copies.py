"""What the scripts share that build and test tfcy away from the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# These need only tfcy, pytest and Hypothesis.
CORE_TESTS = [
    "tests/values",
    "tests/run",
    "tests/batching",
    "tests/backends",
]
_NOT_SOURCE = shutil.ignore_patterns(
    *(".git", ".venv", ".*_cache", ".hypothesis", "__pycache__"),
    *("build", "dist", "*.egg-info", "*.so"),
)


def run(*command, cwd=ROOT, **variables):
    """Run a command with these further variables, and exit if it fails."""
    print("+", shlex.join(map(str, command)), flush=True)
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    if status := subprocess.run(command, cwd=cwd, env=environment).returncode:
        sys.exit(status)


def copy_source(target):
    return shutil.copytree(ROOT, target, ignore=_NOT_SOURCE)


def build_in_copy(target, python=sys.executable, **variables):
    """Copy the source, and compile it in place. A Python that starts there imports that build."""
    copy_source(target)
    if (ROOT / "build" / "cython").is_dir():  # the C is the same for every build
        shutil.copytree(ROOT / "build" / "cython", target / "build" / "cython")
    run(python, "setup.py", "--quiet", "build_ext", "--inplace", cwd=target, **variables)


def generated_models(scratch):
    """Return a TFCY_TEST_CACHE with the tests' models, for a process that cannot make them."""
    cache = Path(os.environ.get("TFCY_TEST_CACHE", scratch / "cache"))
    if not (cache / "oracle.done").exists():
        (cache / "oracle").mkdir(parents=True, exist_ok=True)
        run(sys.executable, "tests/oracle/generate.py", cache / "oracle", TF_CPP_MIN_LOG_LEVEL=3)
        (cache / "oracle.done").touch()
    return cache
