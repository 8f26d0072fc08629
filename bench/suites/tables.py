"""Scoring the click model's 30 raw columns: files, one pandas row, and peak memory."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfcy
from bench import report, workloads
from bench.timing import duration, looped, race

ROWS, LOOP_BATCH = 500_000, 4096
FILES, ROWS_IN_A_FILE = 100, 5000
_PEAK = """
import pathlib, sys, tfcy
tfcy.Predictor(sys.argv[1], keep=["id"]).score_files(*sys.argv[2:])
print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


def clicks(rows):
    random = np.random.default_rng(0)
    words = pa.array([f"w{i}" for i in range(1100)])
    keys = pa.array([f"user {i}" for i in range(20_000)])
    columns = {"id": np.arange(rows)}
    for i in range(10):
        columns[f"word{i}"] = words.take(random.integers(len(words), size=rows))
        columns[f"key{i}"] = keys.take(random.integers(len(keys), size=rows))
        columns[f"number{i}"] = random.random(rows, np.float32)
    return pa.table(columns)


def _files(model, folder):
    import tensorflow as tf

    loaded = tf.saved_model.load(model)
    signature = loaded.signatures["serving_default"]
    names = list(signature.structured_input_signature[1])
    schema = pa.schema({"id": pa.int64(), "output_0": pa.float32()})
    source, ours, theirs = (folder / f"{name}.parquet" for name in ("small", "ours", "theirs"))

    def loop():
        with pq.ParquetWriter(theirs, schema) as writer:
            for batch in pq.ParquetFile(source).iter_batches(LOOP_BATCH):
                arrays = {name: batch[name].to_numpy(zero_copy_only=False) for name in names}
                result = signature(**{k: tf.constant(v[:, None]) for k, v in arrays.items()})
                writer.write_batch(
                    pa.record_batch([batch["id"], result["output_0"].numpy()[:, 0]], schema)
                )

    predictor = tfcy.Predictor(model, keep=["id"])
    rivals = {
        "tfcy": looped("f(a, b)", f=predictor.score_files, a=source, b=ours),
        "TensorFlow's loop": looped("f()", f=loop),
    }
    result = race(rivals, rounds=5)
    np.testing.assert_allclose(*(pq.read_table(p)["output_0"] for p in (ours, theirs)), atol=1e-5)
    return report.faster(f"Parquet to Parquet, {ROWS:,} rows", result, *rivals, 4)


def _one_row(model):
    predictor = tfcy.Predictor(model, keep=[])
    frame = clicks(1).drop_columns("id").to_pandas()
    arrays = {name: frame[name].to_numpy()[:, None] for name in frame}
    names = {"frame": frame, "arrays": arrays, "p": predictor, "s": predictor.signature}
    entries = {"signature": "s(frame)", "`Predictor`": "p(frame)", "`score`": "p.score(frame)"}
    statements = {
        **entries,
        "NumPy": "s(arrays)",
        "pandas": "{name: frame[name] for name in arrays}",
    }
    result = race({name: looped(text, **names) for name, text in statements.items()})
    for name in entries:
        rounds = zip(*(result.rounds[key] for key in (name, "pandas", "NumPy")), strict=True)
        ratio = float(np.median([ours / (pandas + 2 * numpy) for ours, pandas, numpy in rounds]))
        yield report.Row(
            f"One pandas row, {name}",
            duration(result.seconds(name)),
            ", ".join(f"{key}: {duration(result.seconds(key))}" for key in ("NumPy", "pandas")),
            f"{ratio:.2f}× the limit",
            "the time to read the columns in pandas, and twice that of a call with arrays",
            ratio <= 1,
        )


def _memory(model, what, small, large, output):
    small, large = (
        int(subprocess.check_output([sys.executable, "-c", _PEAK, model, path, output]))
        for path in (small, large)
    )
    return report.Row(
        f"Peak memory, {what}",
        f"{large / 1024:.0f} MiB",
        f"a tenth as many: {small / 1024:.0f} MiB",
        f"{large / small:.2f}×",
        "at most 1.1×",
        large <= 1.1 * small,
    )


def _many_files(model, folder):
    table = clicks(ROWS_IN_A_FILE)
    for name, count in (("few", FILES), ("many", 10 * FILES)):
        for number in range(count):
            partition = folder / name / f"day={number // 10}"
            partition.mkdir(parents=True, exist_ok=True)
            pq.write_table(table, partition / f"part-{number}.parquet")
    paths = (folder / name for name in ("few", "many", "out"))
    return _memory(model, f"{10 * FILES:,} files", *paths)


def section():
    model = workloads.saved_model("clicks")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pq.write_table(clicks(ROWS), folder / "small.parquet")
        pq.write_table(clicks(10 * ROWS), folder / "large.parquet")
        paths = (folder / f"{name}.parquet" for name in ("small", "large", "out"))
        shown = [
            _files(model, folder),
            _memory(model, f"{10 * ROWS:,} rows", *paths),
            _many_files(model, folder),
        ]
        return report.Section(report.comparison_table(shown), [*shown, *_one_row(model)])
