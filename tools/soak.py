"""Call a model from many threads, one call in ten failing, then load and close it again and again.

It checks every answer, and fails if memory, threads or open files grow after the warm-up.
"""

import argparse
import gc
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tfcy
from tfcy import errors

MOST_GROWTH_MB = 5
WIDTH, ROUNDS = 16, 10
WEIGHTS = np.arange(WIDTH, dtype=np.float32)


def write_model(folder):
    weights = tfcy.Variable(WEIGHTS)

    @tfcy.function(input_signature=[tfcy.TensorSpec([None, WIDTH])])
    def shift(x):
        return {"y": tfcy.raw_ops.CheckNumerics(x, message="bad row") * 2 + weights, "echo": x}

    tfcy.save(shift, folder)


def usage():
    """Return the megabytes in memory, the threads and the open files."""
    gc.collect()
    time.sleep(0.2)  # a thread that was joined is listed for a moment longer
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    counts = (len(list(Path("/proc/self", part).iterdir())) for part in ("task", "fd"))
    return pages * os.sysconf("SC_PAGESIZE") / 1e6, *counts


def entry_points(model, batcher):
    signature = model.default_signature
    x, outputs = signature.input_tensors["x"], dict(signature.output_tensors)
    return [
        *[signature] * 7,
        model.session.make_callable(outputs, [x]),
        lambda value: model.session.run(outputs, {x: value}),
        lambda value: signature.run_batch([value])[0],
        lambda value: signature.run_batch([value, value], merge=True)[1],
        batcher,
        lambda value: batcher.submit(value).result(),
    ]


def call_many(calls, first, count):
    """Return how many calls gave a wrong answer, or none where an error was due."""
    aligned = tfcy.empty((2, WIDTH), np.float32)
    good = [aligned, aligned[:1], np.empty((3, WIDTH)), np.empty((WIDTH, 2), np.float32).T]
    bad = [np.full((2, WIDTH), np.nan, np.float32), np.zeros((1, 3), np.float32), [["text"]]]
    wrong = 0
    for number in range(first, first + count):
        call = calls[number % len(calls)]
        if number % 10 == 9:
            try:
                call(bad[number % len(bad)])
                wrong += 1
            except errors.InvalidArgumentError:
                pass
            continue
        value, level = good[number % len(good)], number % 1_000_003
        value[...] = level
        result, rows = call(value), len(value)
        wrong += result["y"].tobytes() != (WEIGHTS + 2 * level).tobytes() * rows
        wrong += result["echo"].tobytes() != np.float32(level).tobytes() * (rows * WIDTH)
    return wrong


def soak_calls(folder, count, threads):
    """Yield the wrong answers of the warm-up, and then those of each round."""
    share, everyone = count // (ROUNDS * threads), threading.Barrier(threads)

    def call_together(first, size):
        everyone.wait()  # or the pool would reuse a thread that is done, and start others later
        return call_many(calls, first, size)

    with (
        tfcy.load(folder) as model,
        tfcy.Batcher(model) as batcher,
        ThreadPoolExecutor(threads) as pool,
    ):
        calls = entry_points(model, batcher)
        for turn in range(ROUNDS + 1):
            size = share if turn else min(share, 20_000)
            starts = [(turn * threads + thread) * share for thread in range(threads)]
            yield sum(pool.map(call_together, starts, [size] * threads))


def soak_loads(folder, count):
    for turn in range(ROUNDS + 1):
        wrong = 0
        for cycle in range(count // ROUNDS):
            options = {"executor": ("auto", "pool")[cycle % 2], "inter_op_threads": cycle % 3}
            model = tfcy.load(folder, freeze=cycle % 5 == 0, **options)
            with model, tfcy.Batcher(model) as batcher:
                wrong += call_many(entry_points(model, batcher), turn, 13)
        del model, batcher
        yield wrong


def judge(name, rounds):
    start, wrong, readings = time.monotonic(), 0, []
    for wrong_in_round in rounds:
        wrong += wrong_in_round
        readings.append(usage())
    megabytes, threads, files = zip(*readings, strict=True)
    growth = max(megabytes) - megabytes[0]
    print(
        f"{name} in {time.monotonic() - start:.0f} s: {wrong} wrong, {growth:.2f} MB of growth, "
        f"{min(threads)} to {max(threads)} threads, {min(files)} to {max(files)} files",
        flush=True,
    )
    return not wrong and growth < MOST_GROWTH_MB and len({*threads}) == len({*files}) == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--loads", type=int, default=500)
    options = parser.parse_args()
    if options.threads < 1 or options.calls < 100 * options.threads or options.loads < ROUNDS:
        parser.error(f"it needs 100 calls for each thread, and {ROUNDS} loads")
    with tempfile.TemporaryDirectory() as folder:
        write_model(folder)
        verdicts = [
            judge(f"{options.calls:,} calls", soak_calls(folder, options.calls, options.threads)),
            judge(f"{options.loads:,} loads", soak_loads(folder, options.loads)),
        ]
    sys.exit(not all(verdicts))


main()
