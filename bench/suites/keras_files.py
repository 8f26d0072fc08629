"""Keras's files: the first result beside Keras, and later ones beside the exported SavedModel."""

import tempfile

import numpy as np

import tfcy
from bench import workloads
from bench.report import faster, within
from bench.suites.startup import in_new_process
from bench.timing import Race, looped, race

ROUNDS = 3
MODELS = {
    "small": "small network",
    "resnet": "ResNet-50",
    "mobilenet": "MobileNetV2",
    "efficientnet": "EfficientNetB0",
    "keras_lstm": "LSTM",
    "keras_gru": "GRU",
    "encoder": "encoder",
}
_START = """
import sys, numpy as np
path, x = sys.argv[1], np.ones((1, 224, 224, 3), np.float32)
"""
_TFCY = _START + "import tfcy\ntfcy.load(path)(x=x)\n"
_KERAS = _START + "import keras\nkeras.saving.load_model(path)(x).numpy()\n"


def _saved(name):
    """Return the paths of one model as a .keras file, and as a SavedModel."""
    path = workloads.CACHE / "keras_files" / f"{name}.keras"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        model = workloads._KERAS_MODELS[name]()
        model.export(path.with_suffix(""), verbose=False)
        model.save(path)
    return path, path.with_suffix("")


def _first_results():
    path, _ = _saved("resnet")
    seconds = {"first sight": [], "seen before": [], "Keras": []}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            for name, times in seconds.items():
                program = _KERAS if name == "Keras" else _TFCY
                times.append(in_new_process(program, path, TFCY_CACHE_DIR=cache)[0])
    for name in ("first sight", "seen before"):
        yield faster(f"ResNet-50 from a new process, {name}", Race(seconds), name, "Keras", 5)


def _call(path):
    signature = tfcy.load(path).default_signature
    random = np.random.default_rng(0)
    inputs = {
        key: random.random([1, *(size or 32 for size in spec.shape[1:])]).astype(spec.dtype)
        for key, spec in signature.inputs.items()
    }
    [result] = signature(inputs).values()
    return result, looped("signature(inputs)", signature=signature, inputs=inputs)


def rows():
    yield from _first_results()
    for name, label in MODELS.items():
        (ours, from_file), (theirs, exported) = map(_call, _saved(name))
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
        times = race({"file": from_file, "its SavedModel": exported})
        yield within(f"{label}, one row", times, "file", "its SavedModel", 1.05)
