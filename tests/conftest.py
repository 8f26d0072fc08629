import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tfcy

pytest.register_assert_rewrite("tests.support", "tests.serving.support")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
def oracle(tmp_path_factory):
    """A folder of models that TensorFlow's Python package made, with its results for them."""
    folder = tmp_path_factory.mktemp("oracle")
    script = Path(__file__).parent / "oracle" / "generate.py"
    done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return folder
