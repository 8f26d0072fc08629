"""Gets each carry's next value into it at the end of an iteration, without a copy if possible."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from tfcy._compiler.layouts import Buffer, Layout
from tfcy._compiler.primitives.interfaces import Emitter
from tfcy._compiler.primitives.views import base_of
from tfcy._compiler.steps import Step, reserve_step
from tfcy._ir.node import Value

_JUMPS = ("leave", "repeat", "skip")
# The carries that are tried, since each takes a pass through the loop's steps.
_MAX_IN_PLACE, _MAX_CHANGED_IN_PLACE = 16, 256


def update_carries(
    emitter: Emitter, head: Step, carries: Sequence[Value], nexts: Sequence[Value]
) -> None:
    """Get each carry's next value into it, as if all were copied at once."""
    pairs = [(old, new) for old, new in zip(carries, nexts, strict=True) if new is not old]
    changes = {emitter.layouts[old]: emitter.layouts[new] for old, new in pairs}
    changes = _without_changes_in_place(emitter, head, changes)
    grown = {target.buffer for target in changes if target.buffer.kind == "grown"}
    for target, source in changes.items():
        if source.buffer.owner in grown:  # which may move
            changes[target] = emitter.copied(source)
    for target in [target for target in changes if target.buffer in grown]:
        source = changes.pop(target)
        if source.is_whole_buffer:  # so that the limit holds before the memory is taken
            source.buffer.limit = target.buffer.limit
        refill(emitter, target.buffer, source)
    pairs = [(old, new) for old, new in pairs if emitter.layouts[old] in changes]
    body = emitter.steps_after(head)
    end, taken = _straight_end(body), {target.buffer for target in changes}
    for old, new in pairs[:_MAX_IN_PLACE]:
        target = emitter.layouts[old]
        source = changes[target]
        is_own = base_of(new).producer.loop is old.producer.loop and source.buffer not in taken
        is_needed = any(other.buffer.owner is target.buffer for other in changes.values())
        if any(step not in end for step in emitter.redirected.get(source.buffer, ())):
            continue  # such as an invariant part of a concatenation, written before the loop
        if is_own and not is_needed and _may_write_in_place(body, end, source, target):
            move = partial(_in_buffer, old=source.buffer, new=target.buffer)
            for step in end:
                step.operands = list(map(move, step.operands))
            changes = {other: move(x) for other, x in changes.items() if other is not target}
    overwritten = {target.buffer for target in changes}
    for target, source in changes.items():
        if source.buffer.owner in overwritten:  # as when two carries swap
            changes[target] = emitter.copied(source)
    for target, source in changes.items():
        emitter.copy_into(target, source)


def _without_changes_in_place(
    emitter: Emitter, head: Step, changes: dict[Layout, Layout]
) -> dict[Layout, Layout]:
    """Change a carry where it is, if its next value begins as a copy of it. Return the others.

    A list or a cache that gets one item in each iteration then takes linear time.
    """
    body = emitter.steps_after(head)
    end, others = _straight_end(body), dict(changes)
    owners = Counter(source.buffer.owner for source in changes.values())
    for target, source in islice(changes.items(), _MAX_CHANGED_IN_PLACE):
        if owners[target.buffer] or owners[source.buffer] != 1:
            continue
        if any(step not in end for step in emitter.redirected.get(source.buffer, ())):
            continue
        if (copy := _copy_that_stays(body, end, source, target)) is None:
            continue
        kept = copy.operands[1].nbytes
        for step in end:
            step.operands = [_in_buffer(x, source.buffer, target.buffer) for x in step.operands]
        if target.buffer.kind == "grown":
            longer = reserve_step(
                Layout.dense(target.buffer, source.shape), target.buffer.limit, kept
            )
            vars(copy).update(vars(longer), sources=copy.sources)
        else:
            emitter.remove(copy)
        del others[target]
    return others


def refill(emitter: Emitter, grown: Buffer, source: Layout) -> None:
    """Give a buffer the size and the elements of `source`."""
    target = Layout.dense(grown, source.shape)
    emitter.emit(reserve_step(target, grown.limit))
    emitter.copy_into(target, source)


def _straight_end(steps: Sequence[Step]) -> Sequence[Step]:
    """Return the last steps, which no jump leaves out or repeats."""
    ends = {step.partner for step in steps if step.kernel == "skip"}
    start = len(steps)
    while start and steps[start - 1].kernel not in _JUMPS and steps[start - 1] not in ends:
        start -= 1
    return steps[start:]


def _may_write_in_place(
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


def _copy_that_stays(
    body: Sequence[Step], end: Sequence[Step], new: Layout, carry: Layout
) -> Step | None:
    """Return the copy with which `new` begins, if `new` could be made by changing `carry` instead.

    That copy takes the first elements of `carry` to the same places in `new`.
    """
    if new.buffer.kind != "temporary" or not new.is_whole_buffer:
        return None
    first = next((step for step in body if _uses(step, new.buffer)), None)
    if first is None or first not in end or first.kernel != "copy":
        return None
    buffers = [x.buffer for x in first.operands if x.offset == 0 and x.is_dense_from(0)]
    if buffers != [new.buffer, carry.buffer]:
        return None
    if any(_uses(step, carry.buffer) for step in end[end.index(first) + 1 :]):
        return None
    has_alias = any(step.kernel == "point" and _uses(step, new.buffer) for step in end)
    return None if has_alias else first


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


def _in_buffer(layout: Layout, old: Buffer, new: Buffer) -> Layout:
    return replace(layout, buffer=new) if layout.buffer is old else layout
