"""Whole models on sparse and ragged values and on `tf.Example`."""

import json

import numpy as np
import pytest

import tfcy
from tests.models.test_reference_models import read_arrays, with_sparse_values
from tests.standalone.processes import run_without_tensorflow
from tests.support import assert_same, run_script, shared_model
from tfcy._values.parts import are_sound_splits, is_sound_sparse

MODELS = ["lookups", "sparse_arithmetic", "ragged_reductions", "ragged_arrays", "keras_layers"]
MODELS += ["feature_columns", "sequences"]


@pytest.mark.slow
def test_models_compile_whole(made_once):
    folder = made_once("sparse", lambda to: run_script("tests/oracle/sparse_models.py", to))
    code = """
        from pathlib import Path
        from unittest.mock import patch
        from tfcy._compiler.interpreter.plans import Interpreter

        for name in sys.argv[2:]:
            with tfcy.load(Path(sys.argv[1], name)) as model:
                for key, inputs, outputs in oracle_cases(Path(sys.argv[1]), name):
                    assert model.signatures[key].backend == "compiled", name
                    with patch.object(Interpreter, "run", side_effect=AssertionError(name)):
                        results = model.signatures[key](inputs)
                    assert_same(results, outputs, rtol=1e-5, atol=1e-6)
    """
    run_without_tensorflow(code, folder, *MODELS)


@pytest.mark.parametrize("kind", ["cpu", "gpu", "tf2"])
def test_every_signature_of_half_plus_two_compiles(kind):
    code = """
        from tests.compiler.rules.sparse.wire_messages import entries, feature

        x = np.float32([1, 4])
        examples = [entries(1, [(b"x", feature(row))]) for row in x[:, None]]
        with tfcy.load(sys.argv[1]) as model:
            assert {each.backend for each in model.signatures.values()} == {"compiled"}
            for key in ("regress_x_to_y", "classify_x_to_y"):
                [y] = model.signatures[key](examples).values()
                assert y.ravel().tolist() == [2.5, 4]
                with pytest.raises(tfcy.errors.InvalidArgumentError, match="Could not parse"):
                    model.signatures[key]([b"\\\\xff"])
    """
    folder = shared_model(f"half_plus_two_{kind}")
    run_without_tensorflow(code, folder / json.loads((folder / "ref.json").read_text())["path"])


def test_the_outputs_of_a_transform_compile_where_tensorflow_has_kernels():
    folder = shared_model("taxi_tft_sparse")
    [call] = json.loads((folder / "ref.json").read_text())["calls"]
    with tfcy.load(folder / "model") as model, np.load(folder / "ref.npz") as stored:
        inputs, outputs = (read_arrays(call[side], stored) for side in ("feeds", "fetches"))
        signature = model.default_signature.select(*outputs)
        assert signature.backend == "compiled"
        assert_same(signature(with_sparse_values(inputs)), outputs, rtol=1e-5, atol=1e-6)


def test_only_parts_that_agree_skip_the_full_checks():
    indices, values, shape = np.argwhere(np.eye(2, 3)), np.ones(2), np.int64([2, 3])
    assert is_sound_sparse(indices, values, shape, (None, 3))
    assert is_sound_sparse(indices[:0], [], shape, None)
    for declared in [(), (2,), (None, 4)]:
        assert not is_sound_sparse(indices, values, shape, declared)
    for others in (indices - 1, indices + 1, indices[:1], indices[:, :1], np.int32(indices)):
        assert not is_sound_sparse(others, values, shape, None)
    assert not is_sound_sparse(indices.astype(">i8"), values, shape, None)
    assert not is_sound_sparse(indices[:0], [], -shape, None)
    assert are_sound_splits(values, np.int64([2, 0, 0])[::-1])
    for splits in ([], [1, 2], [0, 3], [0, 3, 2], [[0, 2]]):
        assert not are_sound_splits(values, np.int64(splits))
    assert not are_sound_splits(np.float64(1), np.int64([0, -1]))
