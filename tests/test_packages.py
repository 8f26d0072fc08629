"""Each way to install tfcy, into a new environment outside the checkout. It needs an index."""

import os
import subprocess
import sys
import tarfile
import venv
import zipfile

import pytest

import tfcy
from tests.support import DIGITS, ROOT, shared_model
from tools.copies import copy_source

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
DENSE_MODELS = "cppflow_multi", "half_plus_two_cpu", "half_plus_two_gpu", "half_plus_two_tf2"
COMPILED = """
import json, pathlib, sys, numpy as np, tfcy
assert tfcy.load(sys.argv[1]).default_signature.backend == "compiled"
for folder in map(pathlib.Path, sys.argv[2:]):
    reference, arrays = json.loads((folder / "ref.json").read_text()), np.load(folder / "ref.npz")
    model = tfcy.load(folder / reference["path"])
    assert model.default_signature.backend == "compiled"
    call = next(call for call in reference["calls"] if call["signature"] == "serving_default")
    results = model({key: arrays[feed["array"]] for key, feed in call["feeds"].items()})
    for key, fetch in call["fetches"].items():
        np.testing.assert_allclose(results[key], arrays[fetch["array"]], rtol=1e-5, strict=True)
"""


def run(*command, cwd, **variables):
    environment = {**os.environ, "TFCY_LIBRARY": tfcy.runtime_info().path, **variables}
    environment["PATH"] += os.pathsep + os.fspath(ROOT.joinpath(sys.executable).parent)
    environment.pop("PYTHONPATH", None)
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def packages(made_once):
    def build(folder):
        source = copy_source(folder / "source")
        run("git", "init", "--quiet", cwd=source)
        run("git", "add", ".", cwd=source)
        identity = "-c", "user.name=tfcy", "-c", "user.email=tfcy@localhost"
        run("git", *identity, "commit", "--quiet", "--message", "Source", cwd=source)
        run(sys.executable, "-m", "build", "--outdir", folder, cwd=source)  # from the sdist
        [wheel] = folder.glob("*.whl")
        run(sys.executable, "-m", "auditwheel", "repair", "-w", "repaired", wheel, cwd=folder)

    return made_once(f"packages-{os.environ.get('PYTEST_XDIST_TESTRUNUID', os.getpid())}", build)


def test_what_the_packages_hold(packages):
    [wheel], [sdist] = packages.glob("repaired/*manylinux*.whl"), packages.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    for pattern in ("*.py", "*.pyi", "*.pxd", "*.h", "*.pb", "py.typed"):
        assert {str(file.relative_to(ROOT)) for file in (ROOT / "tfcy").rglob(pattern)} <= names
    licences = f"tfcy-{tfcy.__version__}.dist-info/licenses"
    assert {f"{licences}/LICENSE", f"{licences}/NOTICE"} <= names
    assert not [name for name in names if name.endswith((".c", ".pyx")) or "tfcy" not in name[:4]]
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".so")]


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_installed_tfcy_does_its_jobs(packages, tmp_path, kind):
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    requirement = {
        "wheel": next(packages.glob("repaired/*.whl")),
        "sdist": next(packages.glob("*.tar.gz")),
        "git": f"git+file://{packages / 'source'}",
    }[kind]
    run(programs / "pip", "install", requirement, cwd=tmp_path, CFLAGS="-O0")  # to save time
    printed = run(programs / "python", ROOT / "examples" / "classify_digits.py", cwd=tmp_path)
    assert "accuracy on 360 images: 9" in printed
    assert "serving_default" in run(
        programs / "tfcy", "inspect", ROOT / "examples/digits/model", cwd=tmp_path
    )
    run(programs / "python", "-c", COMPILED, DIGITS, *map(shared_model, DENSE_MODELS), cwd=tmp_path)
    if kind == "wheel":
        run(programs / "pip", "install", "Cython", "setuptools", cwd=tmp_path)
        (tmp_path / "loop.pyx").write_text((ROOT / "examples" / "native_loop.pyx").read_text())
        run(programs / "cythonize", "-i", "loop.pyx", cwd=tmp_path)
        code = (
            "import loop, tfcy\n"
            "x = tfcy.Graph().add_op('Placeholder', [], {'dtype': 'i8'}).outputs\n"
            "print(loop.iterate(tfcy.Session(x[0].graph).make_callable(x[0] * 2, x), [1], 40))"
        )
        assert run(programs / "python", "-c", code, cwd=tmp_path) == f"[{2**40}]\n"
