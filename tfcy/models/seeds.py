"""Finds the seeds that a model's call advances although no result depends on them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfcy._ir.op_effects import MAY_WRITE, Effect
from tfcy.models.context import ModelContext
from tfcy.models.outline import Run

if TYPE_CHECKING:
    from tfcy._ir.excerpt import Excerpt


def unused_seeds(context: ModelContext, run: Run) -> list[str]:
    """Return the variables that a run writes, if all are seeds that no signature's result uses."""
    if context.effects(run) & MAY_WRITE != Effect.WRITES or not context.may_have_unused_seeds:
        return []
    from tfcy._ir.seeds import seeds_advanced_by

    def cut(fetches: tuple[str, ...]) -> Excerpt:
        return context.excerpt(Run((), fetches))

    return seeds_advanced_by(cut, run.fetches, context.entry_points)
