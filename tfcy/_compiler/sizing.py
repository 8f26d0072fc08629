"""Adds the steps that find memory for the buffers and the scratch whose sizes are measured."""

from __future__ import annotations

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.steps import Step, reserve_step, round_up
from tfcy._compiler.values import measured_in

ALIGNMENT = 64


def with_reservations(steps: list[Step]) -> list[Step]:
    """Return the steps, each after those that make room for it."""
    reserved: set[Buffer] = set()
    result: list[Step] = []
    for step in steps:
        added = []
        for buffer in (operand.buffer for operand in step.operands):
            if buffer.kind == "temporary" and buffer not in reserved and buffer.has_slot:
                reserved.add(buffer)
                added.append(reserve_step(Layout.of(buffer), buffer.limit))
        if measured_in(step.scratch_bytes):
            added.append(Step("widen_scratch", [], 0, 0, [round_up(step.scratch_bytes, ALIGNMENT)]))
        for each in added:
            each.sources = step.sources
        result += *added, step
    return result
