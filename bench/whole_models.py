"""Other people's models and a click model, on the default back end against TensorFlow's.

oneDNN is a setting of a whole process, so each setting gets one, and the smaller lead counts.
"""

import json
import os
import statistics
import subprocess
import sys

import numpy as np

import tfcy
from bench import report, workloads
from bench.timing import duration, looped, race
from tests.models.test_reference_models import read_arrays

SHARED = "cppflow_multi tfnet_lstm dtln kws_dnn kws_ds_cnn kws_crnn face_mask fsrcnn dataprofiler"
CLICKS = "click model"
EXECUTORS = ("auto", "single", "inline", "pool")


def click_inputs():
    inputs = {}
    for i in range(10):
        inputs[f"word{i}"] = np.array([[f"w{i * 37}".encode()]], object)
        inputs[f"key{i}"] = np.array([[f"user {i}".encode()]], object)
        inputs[f"number{i}"] = np.float32([[i / 10]])
    return inputs


def _work():
    for name in SHARED.split():
        folder = workloads.MODELS / name
        reference = json.loads((folder / "ref.json").read_text())
        with np.load(folder / "ref.npz") as stored:
            yield (
                name,
                folder / reference["path"],
                read_arrays(reference["calls"][0]["feeds"], stored),
            )
    yield CLICKS, workloads.saved_model("clicks"), click_inputs()


def _measure(path, inputs):
    ours = tfcy.load(path).default_signature
    field = {"tfcy": looped("f(inputs)", f=ours, inputs=inputs)}
    for executor in EXECUTORS:
        try:
            theirs = tfcy.load(path, backend="tensorflow", executor=executor).default_signature
            theirs(inputs)
        except tfcy.errors.InvalidArgumentError:  # 'single' cannot run TensorFlow 1's loops
            continue
        field[executor] = looped("f(inputs)", f=theirs, inputs=inputs)
    result = race(field, rounds=11, pause=0.02)
    ratios = {name: result.ratio(name, "tfcy") for name in field.keys() - {"tfcy"}}
    return {"backend": ours.backend, "seconds": result.seconds("tfcy"), "ratios": ratios}


def section():
    workloads.saved_model("clicks")
    runs = []
    for setting in "01":
        env = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": setting}
        command = [sys.executable, "-m", "bench.whole_models"]
        runs.append(json.loads(subprocess.check_output(command, env=env, cwd=workloads.ROOT)))
    rows, leads = [], {}
    for name, first in runs[0].items():
        by_setting = [run[name]["ratios"]["auto"] for run in runs]
        leads[name] = min(by_setting)
        best = min(ratio for run in runs for ratio in run[name]["ratios"].values())
        cells = duration(first["seconds"]), f"{leads[name]:.2f}", f"{best:.2f}"
        rows.append([name, first["backend"], *cells])
    header = ["Model", "Back end", "tfcy", "Lead", "Over its best executor"]
    clicks = leads.pop(CLICKS)
    targets = [
        ("geometric mean of the nine", statistics.geometric_mean(leads.values()), 2.5),
        ("the least of the nine", min(leads.values()), 0.95),
        (CLICKS, clicks, 4),
    ]
    checked = [
        report.Row(label, "", "", f"{lead:.2f}× as fast", f"at least {least}×", lead >= least)
        for label, lead, least in targets
    ]
    summary = f"The geometric mean of the nine third-party models' leads is {targets[0][1]:.2f}×."
    return report.Section(f"{report.table(header, rows)}\n\n{summary}", checked)


if __name__ == "__main__":
    print(json.dumps({name: _measure(path, inputs) for name, path, inputs in _work()}))
