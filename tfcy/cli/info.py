"""`tfcy info`, which shows the library and the machine that tfcy has found."""

from __future__ import annotations

from typing import Any

import click

import tfcy
from tfcy._cpu.program import chosen_instruction_set, instruction_sets
from tfcy.cli import options
from tfcy.cli.output import echo_json, echo_table

_WITHOUT_TENSORFLOW = """
Models that tfcy compiles whole run without TensorFlow; `tfcy inspect --explain MODEL` shows whether
yours does. Other models, sessions, building and training need it: `pip install tensorflow`."""


@click.command()
@options.op_library
@options.as_json
def info(op_libraries: tuple[str, ...], as_json: bool) -> None:
    """Show the TensorFlow library that was found, its devices, and the kernels' instruction set."""
    options.load_op_libraries(op_libraries)
    found = _describe_library()
    isa, available = chosen_instruction_set(), instruction_sets()
    if as_json:
        echo_json({"tfcy": tfcy.__version__, **found, "isa": isa, "available_isas": available})
        return
    rows = [("tfcy", tfcy.__version__), ("TensorFlow", found["version"] or "not installed")]
    if found["version"]:
        rows += [
            ("library", found["path"]),
            ("found by", found["source"]),
            ("C functions missing", ", ".join(found["missing_functions"]) or "none"),
        ]
    rows.append(("instruction set", f"{isa} (this CPU has {', '.join(available)})"))
    echo_table([*rows, *(("device", device["name"]) for device in found["devices"])])
    if not found["version"]:
        click.echo(_WITHOUT_TENSORFLOW)


def _describe_library() -> dict[str, Any]:
    if not options.has_tensorflow():
        absent = dict.fromkeys(["version", "path", "source"])
        return {**absent, "missing_functions": [], "devices": []}
    runtime = tfcy.runtime_info()
    with tfcy.Session(tfcy.Graph()) as session:
        devices = [device._asdict() for device in session.list_devices()]
    return {**runtime._asdict(), "devices": devices}
