"""Loading and calling models that TensorFlow's Python package generated."""

import shutil

import numpy as np
import pytest

import tfcy
from tests.support import DIGITS, assert_same, invalid, oracle_cases
from tfcy import TensorSpec, errors

GENERATED = ["dense", "conv", "lstm", "stateful", "control_flow", "compiled", "tables"]
GENERATED += ["variables_in_bodies", "mutable_table"]


@pytest.mark.parametrize("executor", ["auto", "single", "inline", "pool"])
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("name", GENERATED)
def test_results_are_tensorflows(oracle, name, freeze, executor):
    with tfcy.load(oracle / name, freeze=freeze, executor=executor) as model:
        for signature, inputs, expected in oracle_cases(oracle, name):
            assert_same(model.signatures[signature](**inputs), expected, rtol=1e-5, atol=1e-6)


def test_a_signature_describes_itself():
    signature = tfcy.load(DIGITS).signatures["serving_default"]
    assert signature.inputs == {"image": TensorSpec((None, 8, 8), np.float32)}
    assert list(signature.outputs.items()) == [
        ("digit", TensorSpec((None,), np.int64)),
        ("probabilities", TensorSpec((None, 10), np.float32)),
    ]
    assert list(signature(np.ones((1, 8, 8)))) == list(signature.outputs)


def test_every_way_to_pass_inputs(oracle):
    model = tfcy.load(oracle / "tables")
    [(_, inputs, expected)] = oracle_cases(oracle, "tables")
    words, scale = inputs["words"], inputs["scale"]
    for result in (
        model(words=words, scale=scale),
        model(scale=scale, words=words),
        model(inputs),
        model(words, scale=scale),
        model({"scale": scale}, words=words),
        model.__call__(**{"".join(key): value for key, value in inputs.items()}),
        *model.default_signature.run_batch([inputs, inputs]),
    ):
        assert_same(result, expected)
    np.testing.assert_allclose(model(words)["vectors"], expected["vectors"] / 3 * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m(), "'serving_default' is missing input 'image'; its inputs are 'image'"),
        (lambda m: m(img=1), "got unknown input 'img' and is missing input 'image'"),
        (lambda m: m(image=np.ones((1, 8, 8)), self=1), "unknown input 'self'"),
        (lambda m: m(np.ones((8, 8))), r"input 'image': expected shape \(None, 8, 8\), got \(8, 8"),
        (lambda m: m(np.ones((1, 8, 8), complex)), "'image': expected dtype float32, got complex"),
        (lambda m: m(1, 2), "got 2 values without names"),
        (lambda m: m(1, image=2), "got input 'image' twice"),
        (lambda m: m.signatures["typo"], "no signature 'typo'; it has 'serving_default'"),
        (lambda m: m.default_signature.run_batch([{"x": 1}]), "item 0 of the batch: .*'x'"),
        (lambda m: m.default_signature.run_batch({"image": 1}), "not a single dict"),
    ],
)
def test_errors_use_the_signatures_names(call, words):
    with invalid(words):
        call(tfcy.load(DIGITS))


def test_tags_and_soft_placement(oracle):
    for tags, factor in [(None, 2), ("train", 4), (["gpu", "serve"], 3)]:
        assert tfcy.load(oracle / "tagged", tags)({"in put": [1]}) == {"y/0": factor}
    with invalid(r"no graph with the tags \['gpu'\].*\['gpu', 'serve'\]"):
        tfcy.load(oracle / "tagged", "gpu")


def test_a_model_without_a_default_signature(oracle):
    with invalid("no default signature.*'add', 'read', 'store'"):
        tfcy.load(oracle / "stateful")()


def test_missing_or_damaged_variables_fail_at_load(tmp_path):
    copy = shutil.copytree(DIGITS, tmp_path / "model")
    data = next((copy / "variables").glob("*.data-*"))
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(errors.OpError, match="cannot restore the variables"):
        tfcy.load(copy)
    shutil.rmtree(copy / "variables")
    with pytest.raises(errors.NotFoundError, match=r"variables\.index' is missing"):
        tfcy.load(copy)


def test_a_missing_asset_fails_at_load(oracle, tmp_path):
    copy = shutil.copytree(oracle / "tables", tmp_path / "model")
    shutil.rmtree(copy / "assets")
    with pytest.raises(errors.NotFoundError, match=r"words\.txt"):
        tfcy.load(copy)
