import fcntl
import gc
import os
import pickle
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tfcy
from tfcy._cpu.program import instruction_sets

pytest.register_assert_rewrite("tests.lowered", "tests.support", "tests.serving.support")

from tests.support import ROOT, compile_library, run_script  # noqa: E402 (its assertions are to be rewritten)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# Each of these fixtures takes up to a minute to build its models.
_SLOW_FIXTURES = {"unusual", "files", "dense", "architectures", "heavy"}


def pytest_configure(config):
    """Keep compiled programs out of the home folder, in the processes that tests start too."""
    folder = tempfile.TemporaryDirectory(prefix="tfcy-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ["TFCY_CACHE_DIR"] = folder.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("watches_memory") or _SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Hide the imported modules from the collector, which runs around most tests."""
    gc.collect()
    gc.freeze()


def _held():
    stats = tfcy.stats()
    return {
        name: getattr(stats, name) for name in ("live_tensors", "pinned_arrays", "live_handles")
    }


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """After every test, what tfcy holds is back where it was, and TensorFlow is not imported."""
    if any(_held().values()):
        gc.collect()
    before = _held()
    result = yield
    if _held() != before:
        gc.collect()
    assert _held() == before
    assert "tensorflow" not in sys.modules
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TFCY_TEST_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Fill a folder once for all of pytest's workers, or for all runs that share a cache."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    cache = Path(os.environ.get("TFCY_TEST_CACHE", shared))

    def make(name, fill):
        (cache / name).mkdir(parents=True, exist_ok=True)
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (cache / f"{name}.done").exists():
                fill(cache / name)
                (cache / f"{name}.done").touch()
        return cache / name

    return make


@pytest.fixture(scope="session")
def oracle(made_once):
    """A folder of models that TensorFlow's Python package made, with its results for them."""
    return made_once("oracle", lambda folder: run_script("tests/oracle/generate.py", folder))


@pytest.fixture(scope="session")
def unusual(made_once):
    """A folder of models that were saved in less common ways, or have more than dense layers."""
    return made_once("unusual", lambda folder: run_script("tests/oracle/unusual.py", folder))


@pytest.fixture(scope="session")
def libraries(made_once):
    """A folder with two compiled op libraries."""

    def compile_both(folder):
        sources = ROOT / "examples" / "zero_out.cc", ROOT / "tests" / "native" / "shelf.cc"
        with ThreadPoolExecutor() as pool:
            list(pool.map(compile_library, [folder / f"{s.stem}.so" for s in sources], sources))

    return made_once("op libraries é", compile_both)


@pytest.fixture(scope="session")
def files(made_once):
    """A folder of records, events and checkpoints that TensorFlow wrote."""
    return made_once("training", lambda folder: run_script("tests/oracle/training.py", folder))


@pytest.fixture(scope="session")
def expected(files):
    """TensorFlow's results for the cases in tests/oracle/training_cases.py."""
    return pickle.loads((files / "results.pickle").read_bytes())


@pytest.fixture(params=instruction_sets())
def isa(request, monkeypatch):
    """Each instruction set that this CPU has. tools/sanitize.py emulates AVX-512 where it must."""
    monkeypatch.setenv("TFCY_ISA", request.param)
    return request.param
