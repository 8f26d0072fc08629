"""Rows of figures, with their targets."""

from typing import NamedTuple

from bench.timing import duration


class Row(NamedTuple):
    measure: str
    ours: str
    theirs: str
    figure: str
    target: str
    met: bool


def faster(measure, race, ours, theirs, at_least):
    ratio = race.ratio(theirs, ours)
    return Row(
        measure,
        duration(race.seconds(ours)),
        f"{theirs}: {duration(race.seconds(theirs))}",
        f"{ratio:.3g}× as fast",
        f"at least {at_least}×",
        ratio >= at_least,
    )


def within(measure, race, ours, theirs, at_most):
    ratio = race.ratio(ours, theirs)
    return Row(
        measure,
        duration(race.seconds(ours)),
        f"{theirs}: {duration(race.seconds(theirs))}",
        f"{ratio:.2f}× the time",
        f"at most {at_most}×",
        ratio <= at_most,
    )


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def target_table(rows):
    header = ["Measure", "tfcy", "Against", "Result", "Target", "Met"]
    return table(header, [[*row[:-1], "yes" if row.met else "**no**"] for row in rows])
