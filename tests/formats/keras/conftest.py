import hashlib
import importlib.util
import pickle
from pathlib import Path

import pytest

from tests.oracle import keras_cases
from tests.support import run_script

_SCRIPT = Path(keras_cases.__file__).parent.with_name("keras_files.py")


def _versioned(module):
    """Name a module's results after its source, so that a kept cache has none that are stale."""
    source = Path(keras_cases.__file__).with_name(f"{module}.py").read_bytes()
    return f"{module}-{hashlib.sha256(source + _SCRIPT.read_bytes()).hexdigest()[:12]}"


@pytest.fixture(scope="session")
def saved_by_keras(request, made_once):
    """A function that gives a case's arguments for `tfcy.load`, and its calls with their results.

    Importing Keras is slow, so one process makes the cases of all the tests that were chosen.
    """
    specs = (item.callspec.params for item in request.session.items if hasattr(item, "callspec"))
    chosen = {params["case_module"] for params in specs if "case_module" in params}

    def find(library, module, name, form="keras"):
        if not importlib.util.find_spec(library):
            pytest.skip(f"{library} is not installed")
        root = made_once(f"files_of_{library}", lambda folder: None)
        folder = root / _versioned(module)
        folders = {other: root / _versioned(other) for other in sorted({module, *chosen})}
        if not (folder / "cases.pickle").exists():
            made_once(
                "+".join([library, *(x.name for x in folders.values())]),
                lambda _: _make(library, folders),
            )
        recorded = pickle.loads((folder / "cases.pickle").read_bytes())[name]
        assert not isinstance(recorded, str), recorded
        files, calls = recorded
        return {key: folder / file for key, file in files[form].items()}, calls

    return find


def _make(library, folders):
    lacking = (f"{key}={x}" for key, x in folders.items() if not (x / "cases.pickle").exists())
    run_script(_SCRIPT, library, *lacking)
