"""Other people's models, a click model and two decoders, on our back end against TensorFlow's.

oneDNN is a setting of a whole process, so each setting gets one, and the smaller lead counts.
"""

import json
import os
import statistics
import subprocess
import sys
from functools import partial

import numpy as np

import tfcy
from bench import exports, report, workloads
from bench.timing import duration, looped, race
from tests.models.test_reference_models import MODELS, read_arrays, with_sparse_values

CLICKS = "click model"
DECODERS = {"gpt2_generate": "distilgpt2, 16 tokens", "t5_generate": "T5-small, 16 tokens"}
EXECUTORS = ("auto", "single", "inline", "pool")


def click_inputs():
    inputs = {}
    for i in range(10):
        inputs[f"word{i}"] = np.array([[f"w{i * 37}".encode()]], object)
        inputs[f"key{i}"] = np.array([[f"user {i}".encode()]], object)
        inputs[f"number{i}"] = np.float32([[i / 10]])
    return inputs


def _work():
    """Yield each model's name, a function that loads its signature, and its inputs."""
    for name in MODELS:
        folder = workloads.MODELS / name
        reference = json.loads((folder / "ref.json").read_text())
        call = reference["calls"][0]
        with np.load(folder / "ref.npz") as stored:
            inputs, outputs = (
                with_sparse_values(read_arrays(call[side], stored)) for side in ("feeds", "fetches")
            )
        libraries = ["tensorflow_text"] if "op_libraries" in reference else []
        load = partial(tfcy.load, folder / reference["path"], op_libraries=libraries)
        yield name, partial(_signature, load, call["signature"], outputs.keys()), inputs
    yield (
        CLICKS,
        partial(_signature, partial(tfcy.load, workloads.saved_model("clicks"))),
        click_inputs(),
    )
    for name, label in DECODERS.items():
        load = partial(tfcy.load, exports.saved_model(name))
        yield label, partial(_signature, load), exports.request(name)


def _signature(load, name=None, outputs=None, **options):
    signature = load(**options).signatures[name or "serving_default"]
    return signature if outputs in (None, signature.outputs.keys()) else signature.select(*outputs)


def _measure(load, inputs):
    ours = load()
    field = {"tfcy": looped("f(inputs)", f=ours, inputs=inputs)}
    for executor in EXECUTORS:
        try:
            theirs = load(backend="tensorflow", executor=executor)
            theirs(inputs)
        except tfcy.errors.InvalidArgumentError:  # 'single' cannot run TensorFlow 1's loops
            continue
        field[executor] = looped("f(inputs)", f=theirs, inputs=inputs)
    result = race(field, rounds=11, pause=0.02)
    ratios = {name: result.ratio(name, "tfcy") for name in field.keys() - {"tfcy"}}
    return {"backend": ours.backend, "seconds": result.seconds("tfcy"), "ratios": ratios}


def section():
    for name in ("clicks", *DECODERS):
        exports.saved_model(name)
    runs = []
    for setting in "01":
        env = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": setting}
        command = [sys.executable, "-m", "bench.suites.whole_models"]
        runs.append(json.loads(subprocess.check_output(command, env=env, cwd=workloads.ROOT)))
    rows, leads = [], {}
    for name, first in runs[0].items():
        by_setting = [run[name]["ratios"]["auto"] for run in runs]
        leads[name] = min(by_setting)
        best = min(ratio for run in runs for ratio in run[name]["ratios"].values())
        cells = duration(first["seconds"]), f"{leads[name]:.2f}", f"{best:.2f}"
        rows.append([name if first["backend"] == "compiled" else f"{name} (mixed)", *cells])
    header = ["Model", "tfcy", "Lead", "Over its best executor"]
    targets = [(CLICKS, leads.pop(CLICKS), 6)]
    targets += [(label, leads.pop(label), 2) for label in DECODERS.values()]
    targets += [(name, lead, 2) for name, lead in leads.items() if name.startswith("kws_")]
    mean = statistics.geometric_mean(leads.values())
    targets += ("their geometric mean", mean, 4), ("the least of them", min(leads.values()), 1.1)
    checked = [
        report.Row(label, "", "", f"{lead:.2f}× as fast", f"at least {least}×", lead >= least)
        for label, lead, least in targets
    ]
    summary = f"The geometric mean of the {len(leads)} third-party models' leads is {mean:.2f}×."
    return report.Section(f"{report.table(header, rows)}\n\n{summary}", checked)


if __name__ == "__main__":
    print(json.dumps({name: _measure(load, inputs) for name, load, inputs in _work()}))
