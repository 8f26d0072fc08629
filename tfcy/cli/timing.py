"""Times a function on several threads, in turns with its rivals."""

from __future__ import annotations

import time
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

_TURNS = 5


class Turn(NamedTuple):
    latencies: array[float]
    seconds: float


def take_turn(call: Callable[[], object], threads: int, seconds: float) -> Turn:
    """Call in a loop on each thread, at least once."""
    start = time.perf_counter()

    def loop() -> array[float]:
        latencies, before = array("d"), time.perf_counter()
        while not latencies or before < start + seconds:
            call()
            after = time.perf_counter()
            latencies.append(after - before)
            before = after
        return latencies

    with ThreadPoolExecutor(threads) as pool:
        loops = [pool.submit(loop) for _ in range(threads - 1)]
        latencies = sum((done.result() for done in loops), loop())
    return Turn(latencies, time.perf_counter() - start)


def race(rivals: Sequence[Callable[[float], Turn]], seconds: float) -> list[dict[str, float]]:
    """Give each rival `seconds` in several turns, so that a drifting machine treats all alike."""
    turns = [[rival(seconds / _TURNS) for rival in rivals] for _ in range(_TURNS)]
    return [_summarize(own) for own in zip(*turns, strict=True)]


def _summarize(turns: Sequence[Turn]) -> dict[str, float]:
    latencies = np.concatenate([turn.latencies for turn in turns])
    figures = {f"p{p}_us": float(np.percentile(latencies, p)) * 1e6 for p in (50, 90, 99)}
    return {**figures, "calls_per_second": len(latencies) / sum(turn.seconds for turn in turns)}
