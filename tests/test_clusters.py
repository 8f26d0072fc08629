"""`Predictor` on the real engines, each in a network namespace that has only loopback."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tfcy
from tests.support import DIGITS, ROOT, installed


def run_isolated(*arguments):
    command = [sys.executable, ROOT / "tools" / "isolated.py", sys.executable, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout


pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("script", "package"), [("process_pool", "numpy"), ("ray_data", "ray"), ("spark", "pyspark")]
)
def test_example(script, package):
    installed(package)
    with np.load(DIGITS.parent / "held_out.npz") as held_out:
        right = tfcy.load(DIGITS)(held_out["images"])["digit"] == held_out["labels"]
    printed = run_isolated(ROOT / "examples" / "clusters" / f"{script}.py")
    assert f"accuracy on {len(right)} images: {right.mean():.1%}" in printed


def test_killing_a_ray_worker_still_gives_every_row_once(tmp_path):
    installed("ray")
    code = """
        import os, signal, sys, numpy as np, ray, tfcy
        images = np.random.default_rng(0).random((2000, 8, 8), np.float32) * 16
        predictor, marker = tfcy.Predictor(sys.argv[1]), sys.argv[2]

        class Worker:
            def __call__(self, batch):
                result = predictor({"image": images[batch["id"]], "id": batch["id"]})
                assert "tensorflow" not in sys.modules
                if 1050 in batch["id"] and not os.path.exists(marker):
                    open(marker, "w").close()
                    os.kill(os.getpid(), signal.SIGKILL)
                return {**result, "process": np.full(len(batch["id"]), os.getpid())}

        ray.init(num_cpus=3, include_dashboard=False)
        dataset = ray.data.range(len(images), override_num_blocks=20).materialize()
        pool = ray.data.ActorPoolStrategy(size=2)
        rows = dataset.map_batches(Worker, batch_size=32, compute=pool).take_all()
        rows.sort(key=lambda row: row["id"])
        assert [row["id"] for row in rows] == list(range(len(images)))
        assert len({row["process"] for row in rows}) > 1
        expected = tfcy.load(sys.argv[1])(images)["probabilities"]
        np.testing.assert_allclose([row["probabilities"] for row in rows], expected, atol=1e-4)
    """
    run_isolated("-c", textwrap.dedent(code), DIGITS, tmp_path / "killed")
    assert (tmp_path / "killed").exists()


def test_spark_maps_batches_and_reads_a_jobs_folder(tmp_path):
    installed("pyspark")
    code = """
        import sys, numpy as np, tfcy
        from pyspark.sql import SparkSession
        images = np.random.default_rng(0).random((101, 8, 8), np.float32) * 16
        predictor = tfcy.Predictor(sys.argv[1])
        builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False)
        spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
        schema = "id long, image array<array<float>>"
        table = spark.createDataFrame(enumerate(images.tolist()), schema)
        rows = table.mapInArrow(
            lambda batches: map(predictor.call_arrow, batches),
            "id long, digit long, probabilities array<float>",
        ).collect()
        ids, digits, probabilities = zip(*sorted(rows))
        expected = tfcy.load(sys.argv[1])(images)
        assert list(zip(ids, digits)) == list(enumerate(expected["digit"]))
        np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)

        source, output = sys.argv[2:]
        pixels = table.selectExpr("id % 2 AS day", "id", "to_json(image)")
        pixels.write.partitionBy("day").csv(source)
        predictor.score_files(source, output, names=["id", "image"], output_format="parquet")
        rows = spark.read.parquet(output).select("id", "day", "digit").collect()
        assert sorted(map(tuple, rows)) == [(at, at % 2, digit) for at, digit in enumerate(digits)]
    """
    run_isolated("-c", textwrap.dedent(code), DIGITS, tmp_path / "in", tmp_path / "out")
