"""Each built-in layer of Keras 3 and of tf-keras compiles whole for inference."""

import importlib.util

import pytest

from tests.standalone.processes import run_without_tensorflow
from tests.support import run_script

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", ["plain", "spatial", "recurrent", "column"])
@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_layers_give_tensorflows_results_without_it(made_once, library, family):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")

    def save(folder):
        # With oneDNN, TensorFlow itself fails on tf-keras's layer normalization over two axes.
        env = {"TF_ENABLE_ONEDNN_OPTS": "0"}
        run_script("tests/oracle/keras_layers.py", folder, library, env=env)

    folder = made_once(f"layers_of_{library}", save)
    run_without_tensorflow(
        """
        from pathlib import Path

        folder, family = Path(sys.argv[1]), sys.argv[2]
        with tfcy.load(folder / family) as model:
            for name, calls in oracle_cases(folder, family).items():
                signature = model.signatures[name]
                assert signature.backend == "compiled", (name, signature.explain())
                for inputs, expected in calls:
                    assert_same(signature(inputs), expected, rtol=1e-4, atol=1e-4, err_msg=name)
                    assert "compiled" in {op.backend for op in signature.profile(inputs)}, name
        """,
        folder,
        family,
    )
