"""Run the core tests on other Pythons and on conda-forge's libtensorflow. It needs micromamba.

No environment has a TensorFlow package. `libtensorflow` finds the library in its own prefix, and
the others are given the one that this Python's tfcy uses.
"""

import argparse
import tempfile
from pathlib import Path

from copies import CORE_TESTS, build_in_copy, generated_models, run

import tfcy

ENVIRONMENTS = {
    "libtensorflow": ["python=3.11", "libtensorflow"],
    "3.10": ["python=3.10"],
    "3.12": ["python=3.12"],
    "3.13": ["python=3.13"],
    "3.14t": ["python-freethreading=3.14"],
}
PACKAGES = (
    *("numpy", "ml_dtypes", "protobuf", "click", "fastcrc", "Cython", "setuptools"),
    *("pytest", "pytest-timeout", "pytest-xdist", "hypothesis"),
)
_DESCRIBE = """
import importlib.util, sys, tfcy
assert importlib.util.find_spec("tensorflow") is None
print(sys.version, tfcy.runtime_info()[:3], sep="\\n")
"""


def check(name, scratch, for_pytest):
    prefix, tree = scratch / name, scratch / f"{name}-tree"
    python = prefix / "bin" / "python"
    conda_packages = [*ENVIRONMENTS[name], "pip"]
    run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *conda_packages)
    run(python, "-m", "pip", "install", "--quiet", *PACKAGES)
    build_in_copy(tree, python, CFLAGS="-O1")  # which compiles faster
    variables = {
        "TFCY_LIBRARY": "" if name == "libtensorflow" else tfcy.runtime_info().path,
        "TFCY_TEST_CACHE": generated_models(scratch),
    }
    run(python, "-c", _DESCRIBE, cwd=tree, **variables)
    arguments = "-q", "-n", "auto", "-m", "", *CORE_TESTS, *for_pytest
    run(python, "-m", "pytest", *arguments, cwd=tree, **variables)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=ENVIRONMENTS)
    arguments, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only or ENVIRONMENTS:
            check(name, Path(scratch), for_pytest)


main()
