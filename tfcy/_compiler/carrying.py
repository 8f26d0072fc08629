"""Lets a loop's steps write a carry's next value where the carry is, which saves a copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.steps import Step

_JUMPS = ("leave", "repeat", "skip")


def straight_end(steps: Sequence[Step]) -> Sequence[Step]:
    """Return the last steps, which no jump leaves out or repeats."""
    ends = {step.partner for step in steps if step.kernel == "skip"}
    start = len(steps)
    while start and steps[start - 1].kernel not in _JUMPS and steps[start - 1] not in ends:
        start -= 1
    return steps[start:]


def may_write_in_place(
    body: Sequence[Step], end: Sequence[Step], new: Layout, carry: Layout
) -> bool:
    """Tell whether the `end` of a loop's `body` makes `new` only after its last use of `carry`."""
    if new.buffer.kind != "temporary" or not new.is_whole_buffer:
        return False
    first = next((step for step in body if _uses(step, new.buffer)), None)
    if first is None or first not in end or first.operands[0].buffer is not new.buffer:
        return False
    if any(step.kernel == "point" and _uses(step, new.buffer) for step in end):
        return False  # an alias would go on pointing into the old buffer
    later = end[end.index(first) + 1 :]
    if any(_uses(step, carry.buffer) for step in later):
        return False
    return all(_is_read_first(first, at) for at in _uses(first, carry.buffer))


def _uses(step: Step, buffer: Buffer) -> list[int]:
    return [at for at, operand in enumerate(step.operands) if operand.buffer.owner is buffer]


def _is_read_first(step: Step, position: int) -> bool:
    """Tell whether a step reads each element of an operand before it writes that of its result.

    A chain's last operation does not: its last vector may overlap the one before.
    """
    result, operand = step.operands[0], step.operands[position]
    is_alike = operand.buffer.kind == "temporary" and operand == replace(
        result, buffer=operand.buffer
    )
    return step.kernel == "map" and is_alike and -position not in step.parameters[-3:]


def in_buffer(layout: Layout, old: Buffer, new: Buffer) -> Layout:
    return replace(layout, buffer=new) if layout.buffer is old else layout
