"""One call of each workload, beside every peer."""

import numpy as np

import tfcy
from bench import report, rivals, workloads
from bench.report import faster
from bench.timing import duration, race
from bench.workloads import ordinary, placed

CHART = workloads.ROOT / "docs" / "peers.svg"
FLOOR = "C floor"
STRINGS = "10,000 strings"


def _work():
    yield "one op", "one_op", {"x": ordinary(16)}
    yield "MobileNetV2", "mobilenet", {"x": ordinary((1, 224, 224, 3))}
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
    return race(
        field, rounds=9, turn_seconds=0.1 if name == "mobilenet" else 0.03, pause=rivals.PAUSE
    )


def _multiple(ratio):
    return np.format_float_positional(ratio, 3 if ratio >= 1 else 2, fractional=False, trim="-")


def _table(races):
    names = [*rivals.RIVALS, FLOOR]
    rows = []
    for label, result in races.items():
        fastest = min(result.rounds.keys() - {FLOOR}, key=lambda name: result.ratio(name, "tfcy"))
        cells = {name: _multiple(result.ratio(name, "tfcy")) for name in result.rounds}
        cells["tfcy"] = duration(result.seconds("tfcy"))
        cells[fastest] = f"**{cells[fastest]}**"
        rows.append([label, *(cells.get(name, "n/a") for name in names)])
    return report.table(["Work", *names], rows)


def _draw(races):
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip([*rivals.RIVALS][1:], "oX^v<>sDP*", strict=True):
        ratios = [r.ratio(name, "tfcy") if name in r.rounds else np.nan for r in races.values()]
        axes.plot(ratios, [label.strip("`") for label in races], marker, label=name, alpha=0.8)
    axes.axvline(1, color="black", label="tfcy")
    axes.set(xscale="log", xlabel="time of one call, relative to tfcy (left of the line is faster)")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tfcy"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def section(write):
    races = {label: _race(name, inputs) for label, name, inputs in _work()}
    if write:
        _draw(races)
    targets = [
        faster(f"{STRINGS} in and out", races[STRINGS], "tfcy", "TF signature", 1),
    ]
    return f"{_table(races)}\n\n{report.target_table(targets)}"
