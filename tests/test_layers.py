"""import-linter holds the layers of the Python modules, but cannot read the compiled ones."""

import re

from tests.support import ROOT

PYTHON_BELOW_THE_CORE = {
    "errors",
    "dtypes",
    "_columns",
    "_convert",
    "_locate",
    "_messages",
    "_operators",
}


def test_the_compiled_core_imports_nothing_from_above():
    sources = list((ROOT / "tfcy").glob("*.pyx"))
    allowed = PYTHON_BELOW_THE_CORE | {path.stem for path in sources}
    for source in sources:
        text = source.read_text()
        imported = set(re.findall(r"^\s*from tfcy\.(\w+)\S* import", text, re.M))
        for names in re.findall(r"^\s*from tfcy import (.*)", text, re.M):
            imported.update(names.split(", "))
        assert imported <= allowed, source.name
        assert "google.protobuf" not in text


def test_every_compiled_module_has_a_stub():
    stubs, sources = ({p.stem for p in (ROOT / "tfcy").glob(g)} for g in ("*.pyi", "*.pyx"))
    assert stubs == sources
