"""Other people's models give the results that TensorFlow gave, from their paths alone."""

import json

import numpy as np
import pytest

import tfcy
from tests.support import assert_same, installed, run_python, shared_model

pytestmark = pytest.mark.slow

MODELS = ["half_plus_two_cpu", "half_plus_two_gpu", "half_plus_two_tf2", "counter", "lstm_frozen"]
MODELS += ["regression_ckpt", "taxi_tft_sparse", "text_segmenter", "cppflow_multi", "tfnet_lstm"]
MODELS += ["dtln", "kws_dnn", "kws_ds_cnn", "kws_crnn", "face_mask", "fsrcnn", "dataprofiler"]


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


def with_sparse_values(arrays):
    """Gather 'a.indices', 'a.values' and 'a.dense_shape' under 'a'."""
    for key in [key.removesuffix(".indices") for key in arrays if key.endswith(".indices")]:
        parts = [arrays.pop(f"{key}.{part}") for part in tfcy.SparseValue._fields]
        arrays[key] = tfcy.SparseValue(*parts)
    return arrays


def check_calls(name, through_session=False, **options):
    folder = shared_model(name)
    reference = json.loads((folder / "ref.json").read_text())
    libraries = [installed("tensorflow_text").parent / p for p in reference.get("op_libraries", [])]
    model = tfcy.load(folder / reference["path"], **{"op_libraries": libraries, **options})
    backends = set()
    with model, np.load(folder / "ref.npz") as stored:
        for call in reference["calls"]:
            inputs, expected = (read_arrays(call[side], stored) for side in ("feeds", "fetches"))
            if through_session or call["targets"]:
                fetches = {key: entry["tensor"] for key, entry in call["fetches"].items()}
                feeds = {call["feeds"][key]["tensor"]: value for key, value in inputs.items()}
                outputs, _ = model.session.run([fetches, call["targets"]], feeds)
            else:
                signature = model.signatures[call["signature"] or "serving_default"]
                expected = with_sparse_values(expected)
                if expected.keys() != signature.outputs.keys():
                    signature = signature.select(*expected)
                outputs = signature(with_sparse_values(inputs))
                backends.add(signature.backend)
            # The detector's many convolutions round differently on each kind of CPU.
            assert_same(outputs, expected, rtol=1e-5, atol=2e-5 if name == "face_mask" else 1e-6)
    return backends


@pytest.mark.parametrize("through_session", [False, True])
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_reference_results(name, freeze, through_session):
    check_calls(name, through_session, freeze=freeze)


NOT_ONLY_COMPILED = {
    "lstm_frozen": {"mixed"},  # it has a random op
    "text_segmenter": {"mixed"},  # it has an op from a library
    "regression_ckpt": {"compiled", "tensorflow"},  # its step of training opens a session
}


@pytest.mark.parametrize("name", MODELS)
def test_reference_results_on_every_instruction_set(name, isa):
    backends = check_calls(name)
    assert backends == NOT_ONLY_COMPILED.get(name, {"compiled"})


def test_a_package_name_stands_for_its_op_libraries():
    shared_model("text_segmenter"), installed("tensorflow_text")
    code = """
        from tests.models.test_reference_models import check_calls
        with pytest.raises(tfcy.errors.NotFoundError, match="TokenizerFromLogits.*tensorflow_text"):
            check_calls("text_segmenter", op_libraries=[])
        check_calls("text_segmenter", op_libraries=["tensorflow_text"])
    """
    run_python(code)


def test_outputs_without_a_kernel_are_named():
    model = tfcy.load(shared_model("taxi_tft_sparse") / "model")
    words = "'dropoff_latitude_xf'.*'BoostedTreesBucketize'.*select"
    with pytest.raises(tfcy.errors.NotFoundError, match=words):
        model()


def test_an_input_with_a_default():
    model = tfcy.load(shared_model("half_plus_two_tf2") / "model")
    assert "__saved_model_init_op" not in model.signatures
    default = model.default_signature.defaults["x"]
    assert_same(model(), {"y": default / 2 + 2})
