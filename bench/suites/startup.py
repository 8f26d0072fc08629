"""From a new process to its first result, beside ONNX Runtime and TensorFlow."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import exports, workloads
from bench.conversions import converted
from bench.report import Section, faster, smaller, table, within
from bench.rivals import Subject
from bench.timing import Race, duration

ROUNDS = 9
MODELS = {"small": "small network", "resnet50": "ResNet-50", "minilm": "MiniLM"}
FIRST_SIGHT = "tfcy, first sight"
PEER = "ONNX Runtime"

_REPORT = """
print(next(line.split()[1] for line in open("/proc/self/status") if "{}" in line), flush=True)
"""
# The inputs are .npy files, since reading an .npz would add the import of zipfile to every rival.
_START = """
import sys, numpy as np
path, scratch, *keys = sys.argv[1:]
inputs = {key: np.load(f"{scratch}/{key}.npy") for key in keys}
"""
_TFCY = """
import tfcy
[result] = tfcy.load(path).default_signature(**inputs).values()
"""
_ONNX_RUNTIME = """
import onnxruntime
[result] = onnxruntime.InferenceSession(f"{path}.onnx").run(None, inputs)
"""
_TENSORFLOW = """
import tensorflow as tf
model = tf.saved_model.load(path)
tensors = {key: tf.constant(value) for key, value in inputs.items()}
[result] = [tensor.numpy() for tensor in model.signatures["serving_default"](**tensors).values()]
"""
_KEEP_RESULT = """
np.save(f"{scratch}/result.npy", result)
"""


def in_new_process(program, *arguments, afterwards="", field="VmHWM", **variables):
    """Return the seconds until `program` is done, and its memory in MB: by default, the peak."""
    source = program + _REPORT.format(field) + afterwards
    command = [sys.executable, "-c", source, *map(str, arguments)]
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as run:
            kibibytes = run.stdout.readline()
            seconds = time.perf_counter() - start
        if run.returncode:
            log.seek(0)
            raise RuntimeError(f"the measured process failed:\n{log.read()}")
    return seconds, int(kibibytes) * 1024 / 1e6


def _subject(name):
    if name == "small":
        return Subject(name, {"x": workloads.ordinary((1, 32))})
    return Subject(name, exports.request(name, "1x128" if name == "minilm" else "1"))


def _race(subject, programs, scratch):
    """Run the programs in turns and check each answer. Return their times and their memory."""
    inputs, [expected] = subject.inputs, subject.expected.values()
    converted(subject.path, "onnx")
    for key, value in inputs.items():
        np.save(scratch / f"{key}.npy", value)
    seconds, memory = ({name: [] for name in programs} for _ in range(2))
    names = list(programs)
    for turn in range(ROUNDS + 1):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            cache = scratch / (f"empty{turn}" if name == FIRST_SIGHT else "filled")
            elapsed, peak = in_new_process(
                _START + programs[name],
                *(subject.path, scratch, *inputs),
                afterwards=_KEEP_RESULT,
                TFCY_CACHE_DIR=str(cache),
            )
            result = np.load(scratch / "result.npy")
            np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max())
            if turn:  # The first turn fills tfcy's cache and the system's.
                seconds[name].append(elapsed)
                memory[name].append(peak)
    return Race(seconds), {name: statistics.median(peaks) for name, peaks in memory.items()}


COLUMNS = {"tfcy, seen before": "tfcy", "tfcy, first sight": FIRST_SIGHT, PEER: PEER}


def section():
    lines, targets = [], []
    for name, label in MODELS.items():
        programs = {"tfcy": _TFCY, FIRST_SIGHT: _TFCY, PEER: _ONNX_RUNTIME}
        if name == "small":
            programs["TensorFlow"] = _TENSORFLOW
        with tempfile.TemporaryDirectory() as scratch:
            times, peaks = _race(_subject(name), programs, Path(scratch))
        cells = (f"{duration(times.seconds(x))}, {peaks[x]:.0f} MB" for x in COLUMNS.values())
        lines.append([label, *cells])
        targets += _targets(label, times, peaks)
    return Section(table(["Model", *COLUMNS], lines), targets)


def _targets(label, times, peaks):
    yield within(f"{label}, seen before", times, "tfcy", PEER, 1.25)
    yield smaller(f"{label}, seen before, peak memory", peaks, "tfcy", PEER, 1)
    yield smaller(f"{label}, first sight, peak memory", peaks, FIRST_SIGHT, PEER, 1)
    if "TensorFlow" in peaks:
        yield faster(f"{label}, first sight", times, FIRST_SIGHT, "TensorFlow", 5)
        yield smaller(f"{label}, first sight, peak memory", peaks, FIRST_SIGHT, "TensorFlow", 0.75)
