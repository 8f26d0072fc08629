"""Many requests: merged, streamed, and from many threads."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

import tfcy
from bench import rivals, workloads
from bench.report import Row, faster, within
from bench.suites.startup import in_new_process
from bench.timing import looped, race
from bench.workloads import ordinary

REQUESTS = 256
BATCH = 64
CLIENTS = 32


def merged():
    rows = [ordinary((1, 32)) for _ in range(REQUESTS)]
    subject = rivals.Subject("small", {"x": np.concatenate(rows)})
    # Iterating over a new axis is NumPy's fastest way to split.
    template = "x = concatenate(rows); list({}[:, None])"
    field = rivals.at_their_best(
        subject, template, rivals.CONVERTERS, concatenate=np.concatenate, rows=rows
    )
    signature, requests = tfcy.load(subject.path).default_signature, [{"x": row} for row in rows]
    [(output, expected)] = subject.expected.items()
    results = [result[output] for result in signature.run_batch(requests, merge=True)]
    rivals.assert_agree(np.concatenate(results), expected)
    field["merged"] = looped("f(requests, merge=True)", f=signature.run_batch, requests=requests)
    result = race(field, pause=rivals.PAUSE)
    for rounds in result.rounds.values():
        rounds[:] = [seconds / REQUESTS for seconds in rounds]
    peer = min(rivals.CONVERTERS, key=lambda name: result.ratio(name, "merged"))
    yield faster(f"{REQUESTS} one-row requests merged, for each", result, "merged", peer, 1)


def _shared_among(pool, workers, rival):
    """Return a rival that shares its runs among some of a pool's workers."""

    def run(count):
        shares = [(count + i) // workers for i in range(workers)]
        for done in [pool.submit(rival, share) for share in shares]:
            done.result()

    return run


@functools.cache
def _lstm_batch():
    model = tfcy.load(workloads.saved_model("keras_lstm"))
    requests = [{"x": ordinary((1, 50, 32))} for _ in range(BATCH)]
    return looped("f(requests)", f=model.default_signature.run_batch, requests=requests)


def _run_lstm_batch(count):
    _lstm_batch()(count)


def _load_then_meet(barrier):
    _lstm_batch()
    barrier.wait()


def tiny_calls(pool):
    signature = tfcy.load(workloads.saved_model("small")).default_signature
    calls = looped("f(x=x)", f=signature, x=ordinary((1, 32)))
    field = {"tfcy": _shared_among(pool, 2, calls), "one thread": _shared_among(pool, 1, calls)}
    result = race(field, turn_seconds=0.15)
    yield faster("tiny calls on two threads, for each", result, "tfcy", "one thread", 0.9)


def two_threads(pool):
    """Processes share only the hardware, so they show what its second core is worth just then."""
    _lstm_batch()  # or both processes would write the model
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, spawn, _load_then_meet, [spawn.Barrier(2)]) as processes:
        field = {
            "tfcy": _shared_among(pool, 2, _run_lstm_batch),
            "one thread": _shared_among(pool, 1, _run_lstm_batch),
            "two processes": _shared_among(processes, 2, _run_lstm_batch),
        }
        result = race(field, turn_seconds=0.15)
    measure = f"`run_batch` of {BATCH} on the LSTM, on two threads"
    yield faster(measure, result, "tfcy", "one thread", 1.6)
    yield faster("the same in two processes", result, "two processes", "one thread", 1.6)


def batcher(pool):
    path, x = workloads.saved_model("wide"), ordinary((1, 512))
    direct, joined = {}, {}
    with ExitStack() as stack:
        for threads, workers in ((None, 1), (1, os.cpu_count())):
            signature = tfcy.load(path, intra_op_threads=threads).default_signature
            joining = stack.enter_context(tfcy.Batcher(signature, workers=workers))
            rivals.assert_agree(joining(x=x)["output_0"], signature(x=x)["output_0"])
            direct[threads] = looped("f(x=x)", f=signature, x=x)
            joined[threads] = looped("f(x=x)", f=joining, x=x)
        result = race({"tfcy": joined[None], "direct calls": direct[None]})
        yield within("`Batcher`, one client", result, "tfcy", "direct calls", 1.2)
        crowd = {}
        for name, settings in (("tfcy", joined), ("direct calls", direct)):
            field = {key: _shared_among(pool, CLIENTS, rival) for key, rival in settings.items()}
            crowd[name] = field[min(field, key=race(field, rounds=7, turn_seconds=0.3).seconds)]
        result = race(crowd, rounds=21, turn_seconds=0.3)
        measure = f"`Batcher`, {CLIENTS} clients, for each call"
        yield faster(measure, result, "tfcy", "direct calls", 1.5)


_MAP = """
import sys, numpy as np, tfcy
signature = tfcy.load(sys.argv[1]).default_signature
for _ in signature.map((np.ones((8, 32), np.float32) for _ in range(int(sys.argv[2]))), workers=2):
    pass
"""


def map_memory():
    path = workloads.saved_model("small")
    few, many = (in_new_process(_MAP, path, items)[1] for items in (30_000, 300_000))
    yield Row(
        "peak memory of `map` over 300,000 items",
        f"{many:.1f} MB",
        f"30,000 items: {few:.1f} MB",
        f"{many / few:.3f}× the memory",
        "the same, within 1%",
        many / few < 1.01,
    )


def rows():
    yield from merged()
    with ThreadPoolExecutor(CLIENTS) as pool:
        yield from tiny_calls(pool)
        yield from two_threads(pool)
        yield from batcher(pool)
    yield from map_memory()
