"""Times rivals in turns, so that a machine whose speed drifts treats them all alike."""

import statistics
import time
import timeit
from dataclasses import dataclass

ROUNDS = 31
TURN_SECONDS = 0.03


def looped(statement, **names):
    """Turn a statement into a rival: something that takes how many times to run."""
    return timeit.Timer(statement, "import gc; gc.enable()", globals=names).timeit


def _seconds(rival, count):
    start = time.perf_counter()
    rival(count)
    return time.perf_counter() - start


@dataclass
class Race:
    """Seconds for one run of each rival, in each round."""

    rounds: dict

    def seconds(self, name):
        return statistics.median(self.rounds[name])

    def ratio(self, name, other):
        """The median over the rounds of how many times longer `name` took than `other`."""
        pairs = zip(self.rounds[name], self.rounds[other], strict=True)
        return statistics.median(a / b for a, b in pairs)


def race(rivals, rounds=ROUNDS, turn_seconds=TURN_SECONDS, pause=0):
    counts = {}
    for name, rival in rivals.items():
        rival(2)
        count = 1
        while (elapsed := _seconds(rival, count)) < turn_seconds / 4:
            count *= 4
        counts[name] = max(1, round(count * turn_seconds / elapsed))
    results = {name: [] for name in rivals}
    names = list(rivals)
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            if pause:
                time.sleep(pause)
                rivals[name](counts[name] // 8 + 1)  # to wake its threads and fill the caches
            results[name].append(_seconds(rivals[name], counts[name]) / counts[name])
    return Race(results)


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 1 or unit == "µs":
            value = seconds * scale
            return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
