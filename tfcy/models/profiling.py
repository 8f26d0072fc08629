"""Times the ops of a signature's call, for `Signature.profile`."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tfcy._ir.op_effects import CHANGES, Effect
from tfcy._run.profiles import Profile, summarize
from tfcy.models.assembly import assemble
from tfcy.models.signature import Signature
from tfcy.models.snapshot import snapshot

_SECONDS = 0.2
_LEAST_RUNS, _MOST_RUNS = 3, 25


def profile(signature: Signature, request: Any) -> Profile:
    with _stand_in(signature) as used:
        plan = used._plan
        time_ops = partial(plan.choice.time_ops, partial(plan.run_on, request=request))
        time_ops()  # a first run prepares the later ones
        runs: list[Any] = []
        end = time.monotonic() + _SECONDS
        while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.monotonic() < end):
            runs.append(time_ops())
    return summarize(runs)


@contextmanager
def _stand_in(signature: Signature) -> Iterator[Signature]:
    """Yield a copy if calls would change the model, or if its executor cannot time its ops."""
    router, effects = signature._origin.session._router, signature._all_effects
    is_untimed = signature.backend != "compiled" and router.must_use_single(effects)
    # The state of an op that tfcy does not know, such as an iterator's, cannot be copied.
    if not is_untimed and (not effects & CHANGES or Effect.UNKNOWN in effects):
        yield signature
        return
    # A model with a timeout never gets the single-threaded executor for its variables.
    options = {**signature._origin.options}
    options["timeout"] = options.get("timeout") or math.inf
    if router.executor == "single":
        options["executor"] = "inline"
    with assemble(snapshot([signature], freeze=False), options) as model:
        copy = model.signatures[signature.name]
        copy._ignored = signature._ignored
        yield copy
