"""`Profile`: the time of each op of a call."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfcy._ir.names import own_name

_MAX_ROWS_SHOWN = 40
_OP_TYPE = re.compile(r" = (\w+)\(")
# TensorFlow adds some of these ops itself, and the others take no time but that of tracing them.
_UNREPORTED_OPS = re.compile(
    r"_(Arg|Retval|Send|Recv)|NoOp|Const|Identity|Placeholder|VarHandleOp|Enter|Exit|Merge|Switch"
    r"|NextIteration|LoopCond"
)


class OpTime(NamedTuple):
    """The time that one op takes in a call, in all turns of the loops around it.

    Attributes
    ----------
    name : str
        The op's name in the model.
    op_type : str
        Its type, such as 'Conv2D'.
    backend : str
        'compiled' or 'tensorflow'.
    seconds : float
        Its time, with that of the `absorbed` ops.
    absorbed : tuple of str
        The names of the ops that are compiled into the same step.
    """

    name: str
    op_type: str
    backend: str
    seconds: float
    absorbed: tuple[str, ...] = ()


class Profile(list[OpTime]):
    """A list of `OpTime`, slowest first, which prints as a table."""

    def __repr__(self) -> str:
        total = sum(op.seconds for op in self) or 1
        lines = [f"{'us':>10} {'share':>6}  {'back end':10}  {'type':22}  name"]
        for name, op_type, backend, seconds, absorbed in self[:_MAX_ROWS_SHOWN]:
            label = f"{name} (and {len(absorbed)} more)" if absorbed else name
            time = f"{seconds * 1e6:10,.1f} {seconds / total:6.1%}"
            line = f"{time}  {backend:10}  {op_type:22}  {label}"
            lines.append(line if line.isprintable() else ascii(line))
        if len(self) > _MAX_ROWS_SHOWN:
            lines.append(f"and {len(self) - _MAX_ROWS_SHOWN} more")
        return "\n".join(lines)


def op_type_in(node_stats: Any) -> str:
    """Return the op type in the label of a NodeExecStats, or '' if it has none."""
    found = _OP_TYPE.search(node_stats.timeline_label)
    return found[1] if found else ""


def read_step_stats(metadata: Any) -> Iterator[OpTime]:
    """Yield the time of each op that a RunMetadata has traced."""
    for device in metadata.step_stats.dev_stats:
        for node in device.node_stats:
            op_type = op_type_in(node)
            if op_type and not _UNREPORTED_OPS.fullmatch(op_type):
                nanoseconds = node.op_end_rel_nanos - node.op_start_rel_nanos
                yield OpTime(own_name(node.node_name), op_type, "tensorflow", nanoseconds / 1e9)


def summarize(runs: Iterable[Iterable[OpTime]]) -> Profile:
    """Give each op the median of its total times in several runs."""
    totals = [_total_seconds(run) for run in runs]
    ops = dict.fromkeys(op for total in totals for op in total)
    medians = [op._replace(seconds=_median(total.get(op, 0) for total in totals)) for op in ops]
    return Profile(sorted(medians, key=lambda op: -op.seconds))


def _total_seconds(run: Iterable[OpTime]) -> dict[OpTime, float]:
    """Add up the times of each op in one run. A key is the op with its time set to 0."""
    totals: defaultdict[OpTime, float] = defaultdict(float)
    for op in run:
        totals[op._replace(seconds=0)] += op.seconds
    return totals


def _median(values: Iterable[float]) -> float:
    return float(np.median(list(values)))
