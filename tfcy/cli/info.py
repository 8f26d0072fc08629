"""`tfcy info`, which shows the library and the machine that tfcy has found."""

from __future__ import annotations

import click

import tfcy
from tfcy._cpu.program import chosen_instruction_set, instruction_sets
from tfcy._tensorflow import op_libraries as _op_libraries
from tfcy.cli import options
from tfcy.cli.output import echo_json, echo_table


@click.command()
@options.op_library
@options.as_json
def info(op_libraries: tuple[str, ...], as_json: bool) -> None:
    """Show the TensorFlow library that was found, its devices, and the kernels' instruction set."""
    runtime = tfcy.runtime_info()
    _op_libraries.load_all(op_libraries)
    with tfcy.Session(tfcy.Graph()) as session:
        devices = session.list_devices()
    isa, available = chosen_instruction_set(), instruction_sets()
    if as_json:
        listed = [device._asdict() for device in devices]
        echo_json(
            {
                "tfcy": tfcy.__version__,
                **runtime._asdict(),
                "devices": listed,
                "isa": isa,
                "available_isas": available,
            }
        )
        return
    echo_table(
        [
            ("tfcy", tfcy.__version__),
            ("TensorFlow", runtime.version),
            ("library", runtime.path),
            ("found by", runtime.source),
            ("C functions missing", ", ".join(runtime.missing_functions) or "none"),
            ("instruction set", f"{isa} (this CPU has {', '.join(available)})"),
            *(("device", device.name) for device in devices),
        ]
    )
