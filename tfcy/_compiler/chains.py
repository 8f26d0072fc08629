"""Writes a chain of elementwise primitives, which runs as one step or in an epilogue."""

from __future__ import annotations

from typing import NamedTuple

from tfcy import dtypes
from tfcy._compiler.builder import TYPE_NAMES, Unsupported
from tfcy._cpu.program import LIMITS, Kernels
from tfcy._ir.node import Node, Value

# Rough cycles for one vector, where that is far above 1. They decide only what gets threads.
_OPERATION_CYCLES = {
    **dict.fromkeys(["divide", "sqrt"], 8),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc"], 20),
    **dict.fromkeys(["power", "remainder", "floordiv", "mod", "sin", "cos"], 200),
}


class Instructions(NamedTuple):
    """A chain as the kernels read it, with the values that it takes from memory."""

    words: list[int]
    inputs: list[Value]  # they become the step's operands, from `first_operand` on
    cycles: int  # for one vector


def look_up(table: dict[str, int], name: str, value: Value) -> str:
    """Return the full name of a kernel or an operation on the dtype of `value`."""
    full = f"{name}_{TYPE_NAMES[value.dtype]}"
    if full not in table:
        raise Unsupported(f"no kernel does {name} on {dtypes._name(value.dtype)}")
    return full


def write_chain(
    kernels: Kernels, chain: list[Node], first_operand: int, tile: Value | None = None
) -> Instructions:
    """Write a `Chain` of `kernels/elementwise.h`. `tile` is the input that an epilogue is given."""
    registers = {link.output(): number for number, link in enumerate(chain)}
    if tile is not None:
        registers[tile] = LIMITS["registers"]
    operands: dict[Value, int] = {}
    words = [len(chain)]
    cycles = 2
    for number, link in enumerate(chain):
        sources = []
        for x in link.inputs:
            if x in registers:
                sources.append(registers[x])
            else:  # an operand is written as the negative of its position
                operands.setdefault(x, len(operands) + first_operand)
                sources.append(-operands[x])
        operation = kernels.operations[look_up(kernels.operations, link.params, link.inputs[-1])]
        words += [operation, number, len(sources), *sources, *[0] * (3 - len(sources))]
        cycles += _OPERATION_CYCLES.get(link.params, 2)
    return Instructions(words, list(operands), cycles)
