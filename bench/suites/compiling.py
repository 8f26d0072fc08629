"""How the time from a GraphDef to its programs grows with the number of ops."""

import gc
import math
import time

from bench.report import Row
from bench.timing import duration
from tests.backends.large_graphs import FORMS, compile_graph, written

FEW, MANY = 12_500, 100_000
MAX_GROWTH = 2.3  # for each doubling


def cpu_seconds(form, count):
    arguments = written(form, count)
    gc.collect()
    start = time.process_time()
    compile_graph(*arguments)
    return time.process_time() - start


def rows():
    for name, form in FORMS.items():
        few, many = cpu_seconds(form, FEW), cpu_seconds(form, MANY)
        growth = (many / few) ** (1 / math.log2(MANY / FEW))
        yield Row(
            f"compiling {MANY:,} ops: {name}",
            duration(many),
            f"{FEW:,} ops: {duration(few)}",
            f"{growth:.2f}× the time for each doubling",
            f"linear: at most {MAX_GROWTH}×",
            growth <= MAX_GROWTH,
        )
