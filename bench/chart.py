"""Draws the chart that leads the README, from the table of the `models` suite."""

from bench import workloads

PATH = workloads.ROOT / "docs" / "peers.svg"
COLOURS = {"LiteRT": "#e69f00", "ONNX Runtime": "#0072b2", "OpenVINO": "#009e73"}


def _read(text):
    """Return the first table's rows as dicts, by the names in its header."""
    lines = [line.strip("| ").split(" | ") for line in text.split("\n\n")[0].splitlines()]
    header, _, *rows = lines
    return [dict(zip(header, row, strict=True)) for row in rows]


def draw(table):
    import matplotlib
    from matplotlib.figure import Figure

    rows = _read(table)
    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", label="tfcy")
    for (peer, colour), marker in zip(COLOURS.items(), "osD", strict=True):
        ratios = [float(row[peer].replace("n/a", "nan")) for row in rows]
        axes.plot(ratios, [row["Model"] for row in rows], marker, color=colour, label=peer)
    axes.set(xscale="log", xlabel="Time of one call, as a multiple of tfcy's (left is faster)")
    axes.set_xticks([1, 2, 5, 10, 20], minor=False)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tfcy"}):
        figure.savefig(PATH, metadata={"Date": None, "Creator": None})
