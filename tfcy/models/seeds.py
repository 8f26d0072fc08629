"""Finds the seeds that a model's call advances although no result depends on them."""

from __future__ import annotations

from tfcy._ir.op_effects import MAY_WRITE, Effect
from tfcy.models.context import ModelContext
from tfcy.models.outline import Run


def unused_seeds(context: ModelContext, run: Run) -> list[str]:
    """Return the variables that a run writes, if all are seeds that no signature's result uses."""
    if context.effects(run) & MAY_WRITE != Effect.WRITES:
        return []
    if not all(":" in name for name in context.entry_points):  # A training op may use anything.
        return []
    from tfcy._ir.seeds import find_unused_seeds

    excerpt = context.excerpt(Run((), (*run.fetches, *context.entry_points)))
    own, others = excerpt.fetches[: len(run.fetches)], excerpt.fetches[len(run.fetches) :]
    return find_unused_seeds(excerpt.graph, own, others)
