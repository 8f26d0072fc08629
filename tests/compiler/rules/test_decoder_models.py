"""Decoders and detectors that are written by hand run on the kernels, without TensorFlow."""

import pytest

from tests.standalone.processes import run_without_tensorflow
from tests.support import run_script


@pytest.mark.slow
def test_loops_with_branches_and_tensor_arrays(made_once):
    folder = made_once("decoders", lambda own: run_script("tests/oracle/decoders.py", own))
    code = """
        import pickle
        from pathlib import Path
        paths = list(Path(sys.argv[1]).glob("*.pickle"))
        assert len(paths) == 5
        for path in paths:
            signature = tfcy.load(path.with_suffix(""), backend="compiled").default_signature
            for ids, expected in pickle.loads(path.read_bytes()):
                assert_same(signature(ids), {"result": expected}, rtol=1e-4, atol=1e-5)
                assert signature.profile(ids), path
    """
    run_without_tensorflow(code, folder)
