"""What pyproject.toml admits is what is built, tested and documented."""

import re
import sys
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support import ROOT, run_python
from tools import minimums

PYPROJECT = minimums.pyproject()
PROJECT = PYPROJECT["project"]


def test_every_admitted_python_has_a_wheel_and_a_classifier():
    build = re.fullmatch(
        r"cp3\{(.*)\}-manylinux_x86_64", PYPROJECT["tool"]["cibuildwheel"]["build"]
    )
    built = {int(minor) for minor in build[1].split(",") if not minor.endswith("t")}
    classified = {int(minor) for minor in re.findall(r":: 3\.(\d+)", str(PROJECT["classifiers"]))}
    admitted = SpecifierSet(PROJECT["requires-python"])
    newest = max(*built, *classified, sys.version_info.minor)
    assert built == classified == {minor for minor in range(newest + 1) if f"3.{minor}" in admitted}


def test_every_runtime_requirement_has_one_minimum_which_the_manual_gives():
    manual = (ROOT / "docs" / "reference" / "runtime.md").read_text()
    for pin in map(Requirement, minimums.pins(minimums.runtime_requirements())):
        [minimum] = pin.specifier
        assert re.search(rf"{pin.name.removesuffix('-cpu')} {minimum.version}(,| \|)", manual), pin


def test_the_gpu_extra_has_the_minimum_that_is_tested():
    extras = PROJECT["optional-dependencies"]
    assert len({Requirement(line).specifier for line in extras["cpu"] + extras["gpu"]}) == 1


def test_a_pin_keeps_its_marker_and_needs_no_upper_bound():
    lines = ["granian>=2.8,<3", "uvloop>=0.18; os_name == 'posix'"]
    assert minimums.pins(lines) == ["granian==2.8", "uvloop==0.18; os_name == 'posix'"]


def test_a_granian_that_the_extra_refuses_is_named_on_import():
    [granian] = [line for line in minimums.runtime_requirements() if line.startswith("granian")]
    assert "3.0.0" not in Requirement(granian).specifier
    run_python(
        """
        import granian
        granian.__version__ = "3.0.0"
        with pytest.raises(ImportError, match=r"^serving needs granian 2, not 3[.]0[.]0"):
            import tfcy.serving
        """
    )


@pytest.mark.parametrize("lines", [["uvloop"], ["uvloop>0.18"], ["protobuf>=4", "protobuf>=5"]])
def test_a_minimum_that_cannot_be_tested_is_refused(lines):
    with pytest.raises(ValueError, match=r"must have the form|two minimums"):
        minimums.pins(lines)


def test_another_release_or_copy_of_a_package_is_noticed(tmp_path, monkeypatch):
    pin = f"click=={version('click')}"
    minimums.check_imports([pin])
    with pytest.raises(ValueError, match="is installed"):
        minimums.check_imports(["click==1.0"])
    (tmp_path / "click.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "click", raising=False)
    with pytest.raises(ValueError, match="but Python imports"):
        minimums.check_imports([pin])
