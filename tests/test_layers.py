"""import-linter holds the layers of the Python modules, but cannot read the compiled ones."""

import re
from collections import defaultdict

from tests.support import ROOT

PACKAGE = ROOT / "tfcy"
_LISTED = re.search(r"^layers = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.S | re.M)[1]
LAYERS = re.findall('"(.*)"', _LISTED)
DEPTHS = {name: i for i, layer in enumerate(LAYERS) for name in re.findall(r"[\w.]+", layer)}


def layer_of(module):
    """Return the listed name that a module lies in. `_tables` has a layer for each folder."""
    parts = module.split(".")
    return ".".join(parts[:2]) if parts[0] == "_tables" else parts[0]


def member(path):
    name = ".".join(path.relative_to(PACKAGE).parts)
    return layer_of(name).removesuffix(".__init__")


def imported_members(text):
    names = set(map(layer_of, re.findall(r"^\s*from tfcy\.(\S+) c?import", text, re.M)))
    for listed in re.findall(r"^\s*from tfcy c?import (.*)", text, re.M):
        names.update(item.split()[0] for item in listed.split(", "))
    return names


def test_every_module_has_a_layer():
    members = {member(path) for path in PACKAGE.rglob("*.p[xy]*") if path.suffix != ".pyc"}
    assert members - {"__init__", "__main__", "_tables"} == set(DEPTHS)


def test_no_folder_has_more_than_26_modules():
    modules = defaultdict(set)
    for top in ("tfcy", "tests", "bench", "tools"):
        for path in (ROOT / top).rglob("*"):
            if path.suffix in (".py", ".pyx", ".pxd", ".c", ".h"):
                modules[path.parent].add(path.stem)
    assert not {folder: len(names) for folder, names in modules.items() if len(names) > 26}


def test_no_import_points_up():
    sources = [path for kind in ("pyx", "pxd", "py") for path in PACKAGE.rglob(f"*.{kind}")]
    assert len(sources) > 150
    for source in sources:
        text, depth = source.read_text(), DEPTHS.get(member(source), -1)
        peers_may_meet = depth >= 0 and ":" in LAYERS[depth]
        for name in imported_members(text) - {member(source), "__version__", "_tables"}:
            assert DEPTHS[name] > depth - peers_may_meet, f"{source} imports {name}"
        if source.suffix != ".py":
            assert "google.protobuf" not in text


def test_every_compiled_module_has_a_stub():
    stubs, sources = ({p.with_suffix("") for p in PACKAGE.rglob(g)} for g in ("*.pyi", "*.pyx"))
    assert len(sources) >= 30
    assert stubs == sources


def test_the_ir_the_compiler_and_the_kernels_import_nothing_of_tensorflows_side():
    sources = [p for name in ("_ir", "_compiler", "_cpu") for p in (PACKAGE / name).rglob("*.p*")]
    for source in (path for path in sources if path.suffix in (".py", ".pyx", ".pxd")):
        names = imported_members(source.read_text())
        assert not [x for x in names if x.startswith(("_tensorflow", "_session", "_capi"))], source
