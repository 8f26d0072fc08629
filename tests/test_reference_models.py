"""Other people's models give the results that TensorFlow gave, from their paths alone."""

import json

import numpy as np
import pytest

import tfcy
from tests.support import assert_same, shared_model

MODELS = ["half_plus_two_cpu", "half_plus_two_gpu", "half_plus_two_tf2", "counter", "lstm_frozen"]


def read_arrays(entries, stored):
    arrays = {}
    for key, entry in entries.items():
        array = stored[entry["array"]]
        if array.dtype.kind == "S":
            lengths = stored[entry["array"] + ".len"]
            items = [s.ljust(n, b"\0") for s, n in zip(array.flat, lengths.flat, strict=True)]
            array = np.array(items, object).reshape(array.shape)
        arrays[key] = array
    return arrays


@pytest.mark.parametrize("through", ["signature", "session"])
@pytest.mark.parametrize("name", MODELS)
def test_reference_results(name, through):
    folder = shared_model(name)
    reference = json.loads((folder / "ref.json").read_text())
    with tfcy.load(folder / reference["path"]) as model, np.load(folder / "ref.npz") as stored:
        for call in reference["calls"]:
            inputs = read_arrays(call["feeds"], stored)
            if through == "signature":
                outputs = model.signatures[call["signature"] or "serving_default"](inputs)
            else:
                fetches = {key: entry["tensor"] for key, entry in call["fetches"].items()}
                feeds = {call["feeds"][key]["tensor"]: value for key, value in inputs.items()}
                outputs, _ = model.session.run([fetches, call["targets"]], feeds)
            assert_same(outputs, read_arrays(call["fetches"], stored), rtol=1e-5, atol=1e-6)


def test_an_input_with_a_default():
    model = tfcy.load(shared_model("half_plus_two_tf2") / "model")
    assert "__saved_model_init_op" not in model.signatures
    default = model.default_signature.defaults["x"]
    assert_same(model(), {"y": default / 2 + 2})
