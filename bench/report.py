"""Rows of figures. The manual gets the figures, and the terminal also their targets."""

from typing import NamedTuple

from bench.timing import duration


class Row(NamedTuple):
    measure: str
    ours: str
    theirs: str
    figure: str
    target: str
    met: bool


class Section(NamedTuple):
    """What a suite has measured: Markdown for the manual, and the figures that have a target."""

    text: str
    targets: list[Row]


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


def smaller(measure, megabytes, ours, theirs, at_most):
    ratio = megabytes[ours] / megabytes[theirs]
    return Row(
        measure,
        f"{megabytes[ours]:.0f} MB",
        f"{theirs}: {megabytes[theirs]:.0f} MB",
        f"{ratio:.2f}× the memory",
        f"at most {at_most}×",
        ratio <= at_most,
    )


def table(header, rows):
    rule = "|".join(["---"] * len(header))
    return "\n".join([" | ".join(header), rule, *map(" | ".join, rows)])


def comparison_table(rows):
    return table(["Measure", "tfcy", "Against", "Result"], [row[:4] for row in rows])


def target_table(rows):
    cells = [[row.measure, row.figure, row.target, "yes" if row.met else "NO"] for row in rows]
    return table(["Measure", "Result", "Target", "Met"], cells)
