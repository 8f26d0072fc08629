"""Times the ops of a signature's call, for `Signature.profile`."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tfcy._ir.op_effects import CHANGES, Effect
from tfcy._run.profiles import OpTime, Profile, summarize
from tfcy._run.signature import NamedPlan
from tfcy.models.context import ModelContext, PlanRequest

# After a warm-up, runs are timed for this long, within these bounds on their number.
_SECONDS = 0.2
_MIN_RUNS = 3
_MAX_RUNS = 25


def profile(context: ModelContext, wanted: PlanRequest, plan: NamedPlan, request: Any) -> Profile:
    """Time the ops of a call. If the compiled code hands it to TensorFlow, time it there.

    `plan` is what `context` has made for `wanted`.
    """
    for on_tensorflow in (False, True):
        uses_tensorflow = on_tensorflow or plan.executable.backend != "compiled"
        with _safe_to_time(context, wanted, uses_tensorflow) as copy:
            if runs := _time_runs(copy or plan, request, on_tensorflow):
                break
    return summarize(runs)


def _time_runs(plan: NamedPlan, request: Any, on_tensorflow: bool) -> list[list[OpTime]]:
    """Return the ops' times in each of several runs, or no runs if one fell back to TensorFlow."""
    run = partial(plan._run_on, request=request)
    if plan.choice.time_ops(run, on_tensorflow) is None:  # This run is the warm-up.
        return []
    end = time.monotonic() + _SECONDS
    runs: list[list[OpTime]] = []
    while len(runs) < _MIN_RUNS or (len(runs) < _MAX_RUNS and time.monotonic() < end):
        times = plan.choice.time_ops(run, on_tensorflow)
        if times is None:
            return []
        runs.append(times)
    return runs


@contextmanager
def _safe_to_time(
    context: ModelContext, wanted: PlanRequest, uses_tensorflow: bool
) -> Iterator[NamedPlan | None]:
    """Yield the plan of a copy, if calls change the model or its executor records no times."""
    if not context.has_session:
        yield None
        return
    router = context.session._router
    effects = context.effects(wanted.outline.run())
    records_no_times = uses_tensorflow and router.must_use_single(effects)
    # The state of an op that tfcy does not know, such as an iterator's, cannot be copied.
    changes_copyable_state = effects & CHANGES and Effect.UNKNOWN not in effects
    if not records_no_times and not changes_copyable_state:
        yield None
        return
    from tfcy.models.loading.importing import open_in_session
    from tfcy.models.snapshot import snapshot

    # A model with a timeout never gets the single-threaded executor for its variables.
    options = {**context.options}
    options["timeout"] = options.get("timeout") or math.inf
    if router.executor == "single":
        options["executor"] = "inline"
    copy = open_in_session(snapshot(context, [wanted.outline], freeze=False), options)
    try:
        copy.session._backends.has_taken_over = context.session._backends.has_taken_over
        copy.take_names_of([wanted.outline])
        yield copy.plan(wanted)
    finally:
        copy.close()
