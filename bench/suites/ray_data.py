"""Ray Data's `map_batches` with `Predictor.score`, and with TensorFlow's Python package."""

import json
import statistics
import subprocess
import sys
import time

import numpy as np

ROWS, BATCH, ROUNDS = 2_000_000, 256, 3


class Worker:
    def __init__(self, kind, path):
        start = time.monotonic()
        if kind == "tfcy":
            import tfcy

            self.score = tfcy.Predictor(path).score
        else:
            import tensorflow as tf

            tf.config.threading.set_intra_op_parallelism_threads(1)
            self.model = tf.saved_model.load(path)
            call = self.model.signatures["serving_default"]
            self.score = lambda b: {"output_0": call(x=tf.constant(b["x"]))["output_0"].numpy()}
        self.score({"x": np.ones((BATCH, 32), np.float32)})
        self.start_seconds = time.monotonic() - start

    def __call__(self, batch):
        y = self.score(batch)["output_0"]
        times = {"start": self.start_seconds, "clock": time.monotonic()}
        return {"y": y, **{key: np.full(len(y), value) for key, value in times.items()}}


def _measure(path):
    import ray

    # One CPU more than the two workers, so that Ray can schedule its own tasks.
    ray.init(num_cpus=3, include_dashboard=False)
    x = np.random.default_rng(0).random((ROWS, 32), np.float32)
    dataset = ray.data.from_numpy(np.array_split(x, 40)).rename_columns({"data": "x"}).materialize()
    figures, totals = {"tfcy": [], "TensorFlow": []}, []
    for _ in range(ROUNDS):
        for kind, results in figures.items():
            start = time.monotonic()
            done = dataset.map_batches(
                Worker,
                fn_constructor_args=(kind, path),
                batch_size=BATCH,
                compute=ray.data.ActorPoolStrategy(size=2),
            ).materialize()
            whole = time.monotonic() - start
            [columns] = done.iter_batches(batch_size=ROWS)
            totals.append(columns["y"].sum(0, np.float64))
            results.append([ROWS / np.ptp(columns["clock"]), columns["start"].max(), whole])
    np.testing.assert_allclose(totals, [totals[0]] * len(totals), rtol=1e-4)
    print("RESULT", json.dumps(figures))


def section():
    from bench import report, workloads
    from bench.timing import duration

    isolated = [sys.executable, workloads.ROOT / "tools" / "isolated.py", sys.executable]
    command = [*isolated, __file__, workloads.saved_model("small")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    figures = json.loads(done.stdout.partition("RESULT")[2].splitlines()[0])
    rows = []
    for kind, results in figures.items():
        rate, start, whole = map(statistics.median, zip(*results, strict=True))
        rows.append([kind, f"{rate:,.0f}", duration(start), duration(whole)])
    ratios = np.median(np.divide(*figures.values()), axis=0)
    rows.append(["ratio", *(f"{ratio:.2f}×" for ratio in ratios)])
    header = ["Worker", "Rows a second", "Worker start", "Whole job"]
    return report.Section(report.table(header, rows), [])


if __name__ == "__main__":
    _measure(sys.argv[1])
