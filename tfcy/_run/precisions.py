"""The precisions in which a signature may multiply by its weights, and which ops use which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tfcy._cpu.compiled import StepSummary
from tfcy._messages import list_names
from tfcy.errors import InvalidArgumentError

FULL = "float32"
PRECISIONS = (FULL, "int8", "bfloat16")
_OTHER_NAMES = {
    FULL: ("f32", "fp32", "float"),
    "int8": ("i8", "s8", "qint8", "uint8"),
    "bfloat16": ("bf16", "bfloat"),
}
_PRODUCTS = ("MatMul", "Conv", "Einsum")  # parts of the names of op types
LACKS_BFLOAT16 = (
    "bfloat16 needs the AVX512-BF16 instructions, which this CPU lacks or TFCY_ISA rules out"
)
WRITES_FLOATS = "each run writes floats into the model's state, which must stay exact"
NOTHING_TO_LOWER = (
    "no compiled op is a matrix product or a convolution with a float32 weight of at least 256 "
    "elements and 16 terms in each sum, or a lookup in a large float32 table"
)


def checked_precision(precision: object) -> str:
    if isinstance(precision, str) and precision in PRECISIONS:
        return str(precision)
    spelled = str(getattr(precision, "__name__", precision)).strip().lower()
    meant = [name for name, others in _OTHER_NAMES.items() if spelled in (name, *others)]
    hint = f". Did you mean the string {meant[0]!r}?" if meant else ""
    raise InvalidArgumentError(f"precision must be one of {PRECISIONS}, got {precision!r}{hint}")


class CompiledOp(NamedTuple):
    """An op that a step computes, and the precision of the weights that it reads."""

    name: str
    op_type: str
    precision: str


def compiled_ops(steps: Iterable[StepSummary], op_types: dict[str, str]) -> list[CompiledOp]:
    """List the ops that the steps compute. What follows a product in its step is in float32."""
    precisions: dict[str, str] = {}
    for step in steps:
        for name in step.sources:
            precisions.setdefault(name, FULL)
        if step.precision != FULL:
            products = (name for name in step.sources if _is_product(op_types.get(name, "")))
            precisions[next(products, step.sources[0])] = step.precision
    return [CompiledOp(name, op_types.get(name, "Identity"), x) for name, x in precisions.items()]


class Lowered(NamedTuple):
    """What has come of the precision that a plan was `asked` to run in."""

    asked: str
    ops: list[CompiledOp]
    obstacle: str = ""
    """What ruled the precision out, whatever the weights are."""

    @property
    def precision(self) -> str:
        return next((op.precision for op in self.ops if op.precision != FULL), FULL)

    @property
    def why_unchanged(self) -> str:
        return self.obstacle or NOTHING_TO_LOWER

    def explain(self) -> list[str]:
        if self.asked == FULL:
            return []
        if self.precision == FULL:
            return [f"Nothing runs in {self.asked}: {self.why_unchanged}."]
        lines = [f"In {self.asked}: {_counted(op for op in self.ops if op.precision != FULL)}."]
        kept = [op for op in self.ops if op.precision == FULL and _is_product(op.op_type)]
        if not kept:
            return [*lines, "In float32: all other ops."]
        names = list_names(op.name for op in kept)
        return [*lines, f"In float32: all other ops, among them {_counted(kept)} ({names})."]


def _is_product(op_type: str) -> bool:
    return any(part in op_type for part in _PRODUCTS)


def _counted(ops: Iterable[CompiledOp]) -> str:
    counts = Counter(op.op_type for op in ops).most_common()
    return ", ".join(f"{count} {op_type}" for op_type, count in counts)
