"""int8 and bfloat16, beside float32 and beside the peers that have them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import openvino

import tfcy
from bench import exports, report, rivals
from bench.selection import chosen
from bench.suites.startup import in_new_process
from bench.timing import looped, race
from bench.workloads import LARGE, ordinary

INT8, BFLOAT16 = "tfcy, int8", "tfcy, bfloat16"


class Group(NamedTuple):
    key: str
    rows: Callable[[bool], Iterable[report.Row]]


def _against(label, name, shape, ours, theirs, lead, is_quick):
    """Yield the speed and the error of `ours`, beside those of `theirs` and of our float32."""
    subject = rivals.Subject(name, exports.request(name, shape))
    names = dict.fromkeys([ours, theirs, "tfcy"])
    field = rivals.at_their_best(subject, only=names, is_quick=is_quick)
    result = race(field, rounds=11 if is_quick else 21, pause=rivals.PAUSE)
    result.rounds["float32"] = result.rounds["tfcy"]
    cosines = {x: rivals.least_cosine(field.results[x], subject.expected) for x in field}
    if theirs == "tfcy":
        yield report.faster(label, result, ours, "float32", lead)
    else:
        yield report.faster(label, result, ours, theirs, lead)
        yield report.faster(label, result, ours, "float32", 1)
    yield report.Row(
        f"{label}: cosine to float32",
        f"{cosines[ours]:.4f}",
        "" if theirs == "tfcy" else f"{theirs}: {cosines[theirs]:.4f}",
        f"{cosines[ours]:.4f} in the worst row",
        "at least 0.99",
        cosines[ours] >= 0.99,
    )


def _minilm_int8(is_quick):
    label = "MiniLM, 8×64 tokens, int8"
    return _against(label, "minilm", "8x64", INT8, "ONNX Runtime, int8", 1.1, is_quick)


def _gpt2_int8(is_quick):
    return _against("distilgpt2, one step, int8", "gpt2_step", "1", INT8, "tfcy", 2, is_quick)


def _bfloat16(label, name, shape):
    def rows(is_quick):
        if "BF16" not in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            return [report.Row(label, "", "", "this CPU has no bfloat16", "none", True)]
        return _against(label, name, shape, BFLOAT16, "OpenVINO, bfloat16", 1, is_quick)

    return rows


_HOLD = """
import sys, numpy as np, tfcy
path, width, precision = sys.argv[1:]
model = tfcy.load(path, precision=precision)
model(np.ones((1, int(width)), np.float32))
"""


def _weights_memory(_):
    """Measure what a process holds after a call, above one that has only the small network."""

    def held(name, width, precision):
        arguments = exports.saved_model(name), width, precision
        return in_new_process(_HOLD, *arguments, field="VmRSS", TFCY_CACHE_DIR="")[1]

    bare = held("small", 32, "float32")
    added = {x: held("large", LARGE[0], x) - bare for x in ("int8", "float32")}
    # A quarter, and some room for the scales and for what the allocator keeps.
    return [report.smaller("dense layers of 46 million weights, int8", added, *added, 0.3)]


def _trained_in(policy):
    """Return a group that races the encoder, as Keras exports it under a policy, with float32."""

    def rows(is_quick):
        x = ordinary((1, 64, 256))
        names = {policy: f"encoder.{policy}", "float32": "encoder"}
        models = {key: tfcy.load(exports.saved_model(name)) for key, name in names.items()}
        field = {key: looped("f(x)", f=each.default_signature, x=x) for key, each in models.items()}
        result = race(field, rounds=11 if is_quick else 21, pause=rivals.PAUSE)
        return [report.faster(f"transformer encoder, {policy}", result, *names, 0.8)]

    return Group(f"{policy}:encoder", rows)


GROUPS = [
    Group("int8:minilm", _minilm_int8),
    Group("int8:gpt2_step", _gpt2_int8),
    Group("int8:memory", _weights_memory),
    Group("bfloat16:minilm", _bfloat16("MiniLM, 8×64 tokens, bfloat16", "minilm", "8x64")),
    Group("bfloat16:resnet50", _bfloat16("ResNet-50, bfloat16", "resnet50", "1")),
    *map(_trained_in, ("mixed_float16", "mixed_bfloat16")),
]


def section(only=()):
    rows = [row for group in chosen(GROUPS, only) for row in group.rows(bool(only))]
    return report.Section(report.comparison_table(rows), rows)
