"""Dense models on the compiled back end, beside the runtimes that convert them."""

import numpy as np

from bench import report, rivals
from bench.timing import duration, race
from bench.workloads import ordinary

HEADER = ["Work", "tfcy", *rivals.CONVERTERS, "tfcy on TF", "Lead", "Target", "Met"]


def _ranker_inputs(rows):
    ids = np.random.default_rng(0).integers(0, 1000, (10, rows, 1), np.int32)
    return {**{f"id{i}": ids[i].copy() for i in range(10)}, "numbers": ordinary((rows, 13))}


def work():
    """Yield a label, a model, its inputs and the lead that is the target, if there is one."""
    yield "32-64-64-10, one row", "small", {"x": ordinary((1, 32))}, 1.5
    yield "32-64-64-10, 256 rows", "small", {"x": ordinary((256, 32))}, 1.1
    yield "ranker, one row", "ranker", _ranker_inputs(1), 2
    yield "ranker, 256 rows", "ranker", _ranker_inputs(256), None
    yield "512-1024-1024-10, one row", "wide", {"x": ordinary((1, 512))}, 1
    yield "512-1024-1024-10, 64 rows", "wide", {"x": ordinary((64, 512))}, 1
    yield "normalized, one row", "normalized", {"x": ordinary((1, 100))}, None
    yield "normalized, 128 rows", "normalized", {"x": ordinary((128, 100))}, None


def measure(label, name, inputs, target):
    others = [*rivals.CONVERTERS, "tfcy on TF"]
    field = rivals.at_their_best(rivals.Subject(name, inputs), only=["tfcy", *others])
    result = race(field, rounds=21, pause=rivals.PAUSE)
    ratios = {other: result.ratio(other, "tfcy") for other in others if other in field}
    lead = min(ratios[peer] for peer in rivals.CONVERTERS if peer in field)
    verdict = [f"{target}×", "yes" if lead >= target else "**no**"] if target else ["", ""]
    multiples = [f"{ratios[other]:.2f}" if other in field else "n/a" for other in others]
    return [label, duration(result.seconds("tfcy")), *multiples, f"{lead:.2f}×", *verdict]


def section(write):
    return report.table(HEADER, [measure(*item) for item in work()])
