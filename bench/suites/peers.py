"""One call of each workload, beside every peer."""

import numpy as np

import tfcy
from bench import report, rivals, workloads
from bench.report import faster
from bench.timing import duration, race
from bench.workloads import ordinary, placed

FLOOR = "C floor"
STRINGS = "10,000 strings"


def _work():
    yield "one op", "one_op", {"x": ordinary(16)}
    if workloads.LSTM.exists():
        yield "`lstm_frozen`", "lstm", {"x": ordinary((1, 784))}
    yield STRINGS, "strings", {"x": np.array([f"word {i}".encode() for i in range(10_000)], object)}
    yield "50 inputs", "many_inputs", {f"x{i}": ordinary((1, 4)) for i in range(50)}
    for size, count in (("64 B", 16), ("64 KiB", 1 << 14), ("2 MiB", 1 << 19), ("64 MiB", 1 << 24)):
        yield f"feed {size}", "first_element", {"x": ordinary(count)}
    yield "feed 64 MiB, aligned", "first_element", {"x": placed(1 << 24)}


def _race(name, inputs):
    subject = rivals.Subject(name, inputs)
    field = rivals.at_their_best(subject)
    if name != "strings":
        signature = tfcy.load(subject.path, backend="tensorflow").default_signature
        field[FLOOR] = workloads.floor(signature._plan, *map(inputs.get, signature.inputs))
    return race(field, rounds=9, pause=rivals.PAUSE)


def _multiple(ratio):
    return np.format_float_positional(ratio, 3 if ratio >= 1 else 2, fractional=False, trim="-")


def _table(races):
    names = [*rivals.FLOAT32, FLOOR]
    rows = []
    for label, result in races.items():
        fastest = min(result.rounds.keys() - {FLOOR}, key=lambda name: result.ratio(name, "tfcy"))
        cells = {name: _multiple(result.ratio(name, "tfcy")) for name in result.rounds}
        cells["tfcy"] = duration(result.seconds("tfcy"))
        cells[fastest] = f"**{cells[fastest]}**"
        rows.append([label, *(cells.get(name, "n/a") for name in names)])
    return report.table(["Work", *names], rows)


def section():
    races = {label: _race(name, inputs) for label, name, inputs in _work()}
    target = faster(f"{STRINGS} in and out", races[STRINGS], "tfcy", "TF signature", 1)
    return report.Section(_table(races), [target])
