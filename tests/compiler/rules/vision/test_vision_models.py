"""Whole models for images and volumes, which must run without TensorFlow."""

import pytest

import tfcy
from tests.backends.support import kernels_in
from tests.standalone.processes import run_without_tensorflow
from tests.support import run_script

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session")
def models(made_once):
    return made_once("vision", lambda folder: run_script("tests/oracle/vision.py", folder))


def test_they_compile_whole_and_give_tensorflows_answers(models):
    code = """
        import pickle
        from pathlib import Path
        for path in sorted(Path(sys.argv[1]).glob("*.pickle")):
            with tfcy.load(path.with_suffix("")) as model:
                serve = model.signatures["serving_default"]
                assert serve.backend == "compiled", path.stem
                for inputs, answers in pickle.loads(path.read_bytes()):
                    results = serve(**{f"x{i}": x for i, x in enumerate(inputs)})
                    for name, answer in zip(sorted(results), answers, strict=True):
                        ours, note = results[name], f"{name} of {path.stem}"
                        assert (ours.dtype, ours.shape) == (answer.dtype, answer.shape), note
                        np.testing.assert_allclose(ours, answer, 1e-4, 5e-4, err_msg=note)
    """
    run_without_tensorflow(code, models)


@pytest.mark.parametrize("name", ["residual", "volumes", "series"])
def test_channels_first_cost_a_copy_at_each_end(models, name):
    steps = {}
    for order in ("first", "last"):
        with tfcy.load(models / f"{name}_{order}") as model:
            serve = model.signatures["serving_default"]
            assert "rows are independent" in serve.explain()
            steps[order] = kernels_in(serve)
    assert steps["first"].count("map") == steps["last"].count("map")
    assert len(steps["first"]) <= len(steps["last"]) + 2
