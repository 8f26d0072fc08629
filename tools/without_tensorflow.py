"""Install tfcy with no extra into a new environment, and run the tests that need no TensorFlow.

    python tools/without_tensorflow.py [arguments for pytest]

The wheel takes its extension modules from the checkout, which must be compiled in place.
"""

import re
import shutil
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from copies import ROOT, copy_source, run

MAX_MEGABYTES = 30
FOR_TESTS = "pytest", "pytest-timeout", "pytest-xdist", "hypothesis", "pandas", "gunicorn"
_CHECK = f"""
import sys, tfcy
from importlib.metadata import files
from importlib.util import find_spec
from tfcy._tensorflow import locate
assert tfcy.__file__.startswith(sys.prefix), tfcy.__file__
assert find_spec("tensorflow") is None and not locate.is_installed(), "TensorFlow is installed"
megabytes = sum(file.locate().stat().st_size for file in files("tfcy")) / 1e6
print(f"tfcy takes {{megabytes:.1f}} MB")
assert megabytes < {MAX_MEGABYTES}
"""


def build_wheel(tree, folder):
    """Build the wheel of a copy of the source. The compiled files count as up to date."""
    shutil.copytree(ROOT / "build" / "cython", tree / "build" / "cython", copy_function=shutil.copy)
    built = tree / "build" / f"lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
    for source in (ROOT / "tfcy").rglob("*.pyx"):
        module = source.with_suffix(sysconfig.get_config_var("EXT_SUFFIX"))
        target = built / module.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(module, target)
    flags = "--quiet", "--no-deps", "--no-build-isolation"
    run(sys.executable, "-m", "pip", "wheel", *flags, "--wheel-dir", folder, tree)
    [wheel] = folder.glob("*.whl")
    return wheel


def check(scratch):
    tree, python = copy_source(scratch / "tree"), scratch / "venv" / "bin" / "python"
    wheel = build_wheel(tree, scratch / "wheel")
    for name in ("tfcy", "tfcy.egg-info"):  # What starts in the tree then finds the installed one.
        shutil.rmtree(tree / name)
    (scratch / "shared").symlink_to(ROOT.parent / "shared")  # where the tests look for models
    venv.create(scratch / "venv", symlinks=True, with_pip=True)

    def run_there(*arguments):
        unset = dict.fromkeys(["PYTHONPATH", "TFCY_LIBRARY", "CONDA_PREFIX"], "")
        run(python, *arguments, cwd=tree, TFCY_CACHE_DIR=scratch / "cache", **unset)

    run_there("-m", "pip", "install", "--quiet", wheel)
    run_there("-c", _CHECK)
    run_there("-c", re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    run_there("-m", "pip", "install", "--quiet", f"{wheel}[serve,tables]", *FOR_TESTS)
    run_there("-c", _CHECK)
    run_there("-m", "pytest", "-m", "not needs_tensorflow", "tests/standalone", *sys.argv[1:])


with tempfile.TemporaryDirectory() as folder:
    check(Path(folder))
