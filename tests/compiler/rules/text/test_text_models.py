"""Whole models for text and raw columns compile, and give TensorFlow's answers without it."""

import pytest

from tests.standalone.processes import run_without_tensorflow
from tests.support import installed, run_script, shared_model

pytestmark = pytest.mark.slow


def test_the_layers_of_keras_and_the_functions_for_strings(made_once):
    installed("tf_keras")
    folder = made_once("text", lambda own: run_script("tests/oracle/text_models.py", own))
    code = """
        from pathlib import Path
        root = Path(sys.argv[1])
        names = [path.stem for path in root.glob("*.pickle")]
        assert len(names) == 5
        for name in names:
            signature = tfcy.load(root / name).default_signature
            assert signature.backend == "compiled", signature.explain()
            for _, inputs, expected in oracle_cases(root, name):
                assert_same(signature(inputs), expected, rtol=1e-6)
    """
    run_without_tensorflow(code, folder)


def test_a_model_that_labels_characters():
    shared_model("dataprofiler")
    code = """
        from tests.models.test_reference_models import check_calls
        assert check_calls("dataprofiler") == {"compiled"}
    """
    run_without_tensorflow(code)
