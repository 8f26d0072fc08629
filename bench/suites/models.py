"""Models on the compiled back end, beside the runtimes that convert them."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from bench import exports, report, rivals, workloads
from bench.selection import chosen
from bench.suites.startup import in_new_process
from bench.timing import duration, race
from bench.workloads import PRODUCT, ordinary

IMAGE = 1, 224, 224, 3
POSITIONS = 4096
ON_TENSORFLOW = "tfcy on TF"


class Work(NamedTuple):
    key: str  # the model's name, and after a colon the request's, if the model has several
    label: str
    lead: float  # the target
    inputs: tuple | dict | None = None  # the shape of `x`, all inputs, or None for a stored request

    def subject(self):
        name, _, shape = self.key.partition(":")
        if self.inputs is None:
            return rivals.Subject(name, exports.request(name, shape or "1"))
        is_shape = isinstance(self.inputs, tuple)
        return rivals.Subject(name, {"x": ordinary(self.inputs)} if is_shape else self.inputs)


class Check(NamedTuple):
    key: str
    measure: Callable[[], report.Row]


def _ranker_inputs():
    ids = np.random.default_rng(0).integers(0, 1000, (10, 1, 1), np.int32)
    return {**{f"id{i}": ids[i].copy() for i in range(10)}, "numbers": ordinary((1, 13))}


WORK = [
    Work("small:1", "small network", 1.5, (1, 32)),
    Work("small:256", "small network, 256 rows", 1.1, (256, 32)),
    Work("ranker", "ranker", 2, _ranker_inputs()),
    Work("wide:1", "wide network", 1, (1, 512)),
    Work("wide:64", "wide network, 64 rows", 1.05, (64, 512)),
    Work("normalized", "normalized network", 1, (1, 100)),
    Work("small_cnn", "small CNN", 1.3, (1, 28, 28, 1)),
    Work("keras_lstm", "LSTM", 1.3, (1, 50, 32)),
    Work("keras_gru", "bidirectional GRU", 1, (1, 50, 32)),
    Work("encoder", "transformer encoder", 1.15, (1, 64, 256)),
    Work("mobilenet", "MobileNetV2", 1.1, IMAGE),
    Work("efficientnet", "EfficientNetB0", 1, IMAGE),
    Work("resnet", "ResNet-50, Keras", 1.2, IMAGE),
    Work("resnet50", "ResNet-50, Hugging Face", 1.2),
    Work("minilm:1x16", "MiniLM, 1×16 tokens", 1.15),
    Work("minilm:1x128", "MiniLM, 1×128 tokens", 1.15),
    Work("minilm:32x32", "MiniLM, 32×32 tokens", 1.15),
    Work("gpt2_step", "distilgpt2, one step", 1.1),
    Work("whisper_encoder", "Whisper-tiny's encoder", 1.15),
]


def _share_of_peak():
    """Race a dense layer against as many bare multiply-adds, spread over all cores."""
    library, cores = workloads.CACHE / "peak.so", os.cpu_count()
    flags = "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
    subprocess.run(["cc", *flags, workloads.ROOT / "bench" / "peak.c", "-o", library], check=True)
    multiply_add = ctypes.CDLL(library).multiply_add
    multiply_add.argtypes = ctypes.c_long, ctypes.c_float
    subject = rivals.Subject("product", {"x": ordinary((PRODUCT, PRODUCT))})
    with ThreadPoolExecutor(cores) as pool:

        def at_peak(count):
            list(pool.map(multiply_add, [count * PRODUCT**3 // cores] * cores, [0.5] * cores))

        field = {"peak": at_peak, **rivals.at_their_best(subject, only=["tfcy"])}
        result = race(field, rounds=15, turn_seconds=0.1, pause=rivals.PAUSE)
    ours, peak = (f"{2e-9 * PRODUCT**3 / result.seconds(x):.0f} GFLOPS" for x in ("tfcy", "peak"))
    share = result.ratio("peak", "tfcy")
    return report.Row(
        f"a product of {PRODUCT}×{PRODUCT} matrices",
        ours,
        f"bare FMAs: {peak}",
        f"{share:.0%} of the peak",
        "at least 85%",
        share >= 0.85,
    )


_LOAD = {
    "tfcy": """
import tfcy
call = tfcy.load(path).default_signature
""",
    "TensorFlow": """
import tensorflow as tf
model = tf.saved_model.load(path)
call = lambda x: model.signatures["serving_default"](x=tf.constant(x))
""",
}
_ATTEND = """
import sys, numpy as np
path, positions = sys.argv[1:]
{load}
call(x=np.random.default_rng(0).random((1, int(positions), 256), np.float32))
"""


def _attention_memory():
    """Measure how much higher a process peaks with a long input than with a short one."""
    path, added = workloads.saved_model("attention"), {}
    for name, load in _LOAD.items():
        program = _ATTEND.format(load=load)
        short, long = (
            in_new_process(program, path, positions, TFCY_CACHE_DIR="")[1]
            for positions in (16, POSITIONS)
        )
        added[name] = long - short
    return report.smaller(f"attention at {POSITIONS:,} positions", added, *_LOAD, 1)


CHECKS = [Check("product", _share_of_peak), Check("attention", _attention_memory)]


def section(only=()):
    """With `only`, this leaves out TensorFlow's kernels, and each peer keeps its last setting."""
    others = rivals.CONVERTERS if only else [*rivals.CONVERTERS, ON_TENSORFLOW]
    selected = chosen([*WORK, *CHECKS], only)
    rows, targets = [], []
    for work in (row for row in selected if isinstance(row, Work)):
        field = rivals.at_their_best(work.subject(), only=["tfcy", *others], is_quick=bool(only))
        result = race(field, rounds=11 if only else 21, pause=rivals.PAUSE)
        ratios = {other: result.ratio(other, "tfcy") for other in others if other in field}
        cells = [f"{ratios[other]:.2f}" if other in field else "n/a" for other in others]
        rows.append([work.label, duration(result.seconds("tfcy")), *cells])
        peer = min(field.keys() & rivals.CONVERTERS, key=ratios.get)
        targets.append(report.faster(work.label, result, "tfcy", peer, work.lead))
        print(f"{work.key}: {ratios[peer]:.2f} over {peer} {field.settings[peer]}", file=sys.stderr)
    checks = [row.measure() for row in selected if isinstance(row, Check)]
    tables = [report.table(["Model", "tfcy", *others], rows)] if rows else []
    tables += [report.comparison_table(checks)] if checks else []
    return report.Section("\n\n".join(tables), targets + checks)
