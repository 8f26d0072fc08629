import pickle

import pytest

from tests.support import run_python


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A folder of records, events and checkpoints that TensorFlow wrote."""
    folder = tmp_path_factory.mktemp("training")
    run_python("import tests.training.oracle", folder, prelude="")
    return folder


@pytest.fixture(scope="session")
def expected(files):
    return pickle.loads((files / "results.pickle").read_bytes())
