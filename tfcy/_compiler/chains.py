"""Groups elementwise primitives into chains, each of which runs as one step or in an epilogue."""

from __future__ import annotations

from typing import NamedTuple

from tfcy import dtypes
from tfcy._compiler.builder import FLOAT, TYPE_NAMES, Unsupported
from tfcy._cpu.program import ADJUSTMENTS, LIMITS, Kernels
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


def find_chains(nodes: list[Node]) -> dict[Node, list[Node]]:
    """Return the Maps of each chain in order, keyed by the last of them.

    A Map joins a chain if only that chain uses it. One that may become an adjustment stays alone.
    """
    alone: set[Node] = set()
    for node in nodes:
        if node.op == "Map" and node.params in ADJUSTMENTS and node.output().dtype == FLOAT:
            sources = filter(None, map(_sole_source, node.inputs))
            if any(source.op in ("Product", "Window") or source in alone for source in sources):
                alone.add(node)
    chains: dict[Node, list[Node]] = {}
    last_of: dict[Node, Node] = {}
    for node in reversed(nodes):
        if node.op == "Map":
            lasts = {last_of.get(user) for user, _ in node.output().users}
            last = lasts.pop() if len(lasts) == 1 else None
            is_open = last and last not in alone and len(chains[last]) < LIMITS["registers"]
            if last is None or not is_open or node in alone or last.loop is not node.loop:
                last = node
            last_of[node] = last
            chains.setdefault(last, []).insert(0, node)
    return chains


def _sole_source(value: Value) -> Node | None:
    """Return what computes a value, if that and each view on the way has no other use."""
    while len(value.users) == 1:
        if value.producer.op not in ("Reshape", "Transpose"):
            return value.producer
        value = value.producer.inputs[0]
    return None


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
