import pickle

import pytest

from tests.support import run_script


@pytest.fixture(scope="session")
def files(made_once):
    """A folder of records, events and checkpoints that TensorFlow wrote."""
    return made_once("training", lambda folder: run_script("tests/training/oracle.py", folder))


@pytest.fixture(scope="session")
def expected(files):
    return pickle.loads((files / "results.pickle").read_bytes())
