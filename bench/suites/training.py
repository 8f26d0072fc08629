"""Datasets and training steps beside tf.data's and Keras's, and their memory."""

import itertools
import json
import subprocess
import sys
import tempfile

import keras
import numpy as np
import tensorflow as tf

import tfcy
from bench.report import Row, faster
from bench.timing import looped, race

BATCH = 32
IMAGES = np.random.default_rng(0).random((1024, 8, 8, 1), np.float32)
LABELS = np.arange(1024) % 10


def _iterating():
    for measure, start in (("tensors", iter), ("arrays", lambda d: d.as_numpy_iterator())):
        rivals, firsts = {}, []
        for name, data in (
            ("tfcy", tfcy.data),
            ("tf.data", tf.data),
            ("tf.data prefetch", tf.data),
        ):
            dataset = data.Dataset.from_tensor_slices((IMAGES, LABELS)).batch(8).repeat()
            iterator = start(dataset.prefetch(data.AUTOTUNE) if "prefetch" in name else dataset)
            firsts.append(np.asarray(next(iterator)[0]))
            rivals[name] = looped("next(iterator)", iterator=iterator)
        np.testing.assert_array_equal(firsts[0], firsts[1])
        result = race(rivals)
        best = min(list(rivals)[1:], key=result.seconds)
        yield faster(f"next batch of 8, as {measure}", result, "tfcy", best, 2)


def _network(layers, sequential, **options):
    model = sequential(
        [
            layers.Input((8, 8, 1)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dropout(0.2),
            layers.Dense(64, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def _stepping():
    models = {
        "tfcy": _network(tfcy.nn, tfcy.nn.Sequential),
        "Keras": _network(keras.layers, keras.Sequential, jit_compile=False),
        "Keras with XLA": _network(keras.layers, keras.Sequential, jit_compile=True),
    }
    x, y = IMAGES[:BATCH], LABELS[:BATCH]
    result = race({k: looped("f(x, y)", f=m.train_on_batch, x=x, y=y) for k, m in models.items()})
    best = min(list(models)[1:], key=result.seconds)
    yield faster(f"`train_on_batch`, {BATCH} images", result, "tfcy", best, 3)


_MEMORY = """
import json, sys
import numpy as np
import tfcy
from tfcy import data, nn

kind, count, file = sys.argv[1], int(sys.argv[2]), sys.argv[3]
if kind == "records":
    features = {"x": data.FixedLenFeature([64], "float32")}
    batches = data.TFRecordDataset(file).batch(8).map(lambda r: data.parse_example(r, features))
    assert sum(len(batch["x"]) for batch in batches.prefetch(2)) == count
else:
    layers = [nn.Conv2D(16, 3), nn.MaxPool2D(), nn.Flatten(), nn.Dropout(0.2), nn.Dense(10)]
    model = nn.Sequential(layers)
    model.compile("adam", nn.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(np.ones((3200, 8, 8, 1)), np.ones(3200), epochs=count // 100, verbose=0)
    assert int(model.optimizer.iterations) == count
status = dict(line.split(":") for line in open("/proc/self/status"))
print(json.dumps(int(status["VmHWM"].split()[0]) / 1e3))
"""


def _peak_megabytes(kind, count):
    with tempfile.NamedTemporaryFile() as file:
        example = tf.train.Example()
        example.features.feature["x"].float_list.value.extend(range(64))
        with tf.io.TFRecordWriter(file.name) as writer:
            for record in itertools.repeat(example.SerializeToString(), count):
                writer.write(record)
        command = [sys.executable, "-c", _MEMORY, kind, str(count), file.name]
        return json.loads(subprocess.check_output(command))


def rows():
    yield from _iterating()
    yield from _stepping()
    for kind, count in (("steps", 2_000), ("records", 100_000)):
        few, many = _peak_megabytes(kind, count), _peak_megabytes(kind, 10 * count)
        yield Row(
            f"peak memory, {10 * count:,} {kind}",
            f"{many:.0f} MB",
            f"{count:,} {kind}: {few:.0f} MB",
            f"{many / few:.3f}× the memory",
            "flat: at most 1.02×",
            many / few <= 1.02,
        )
